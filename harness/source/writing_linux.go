package source

import (
	"errors"

	"golang.org/x/sys/unix"
)

// isOpenForWriting asks for a read lease, which the kernel refuses while any process can write to the
// file. That catches a download into space that was reserved in advance. Only the file's owner may ask.
func isOpenForWriting(file Model) bool {
	if file.info == nil || !file.info.Mode().IsRegular() {
		return false
	}
	fd, err := unix.Open(file.Path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }() // which ends the lease
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if !errors.Is(err, unix.EAGAIN) {
		return false
	}
	// NFS and SMB give the same answer for any file that the server has not delegated to this host.
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil {
		return false
	}
	return system.Type != unix.NFS_SUPER_MAGIC && system.Type != unix.CIFS_SUPER_MAGIC &&
		system.Type != unix.SMB2_SUPER_MAGIC
}
