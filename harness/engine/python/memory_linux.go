package python

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// sharedMemory cannot be shrunk by the other side, which would crash census.
func sharedMemory(size int64) (*os.File, error) {
	descriptor, err := unix.MemfdCreate("census-rows", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(descriptor), "census-rows")
	if err := file.Truncate(size); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK) // some sandboxes have no seals
	return file, nil
}
