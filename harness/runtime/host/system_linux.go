package host

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"census/harness/machine"
)

func allPIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc") // without it there is nothing to find
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func environOf(pid int) string { return machine.This.Read("proc", strconv.Itoa(pid), "environ") }

// asSeenBy reaches a path through a process's own mounts, so that a census inside a container is
// not taken for a dead one.
func asSeenBy(pid int, path string) string { return fmt.Sprintf("/proc/%d/root%s", pid, path) }

// landlockVersion is zero where the kernel has no Landlock, or a sandbox denies it.
var landlockVersion = sync.OnceValue(func() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
})

func canConfine() bool { return landlockVersion() > 0 }

// startConfined uses a thread of its own, which takes on the limits, passes them to the process, and ends.
func startConfined(cmd *exec.Cmd, allowed limits) error {
	if !canConfine() {
		return cmd.Start()
	}
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := confineThread(allowed)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
	}()
	return <-started
}

func confineThread(allowed limits) error {
	fileRights := uint64(unix.LANDLOCK_ACCESS_FS_WRITE_FILE)
	rules := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR |
		unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_SYM}
	if landlockVersion() >= 2 {
		rules.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_REFER
	}
	if landlockVersion() >= 3 {
		fileRights |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if landlockVersion() >= 4 && !allowed.network {
		rules.Handled_access_net = unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP
	}
	rules.Handled_access_fs |= fileRights
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&rules)),
		unsafe.Sizeof(rules), 0)
	if errno != 0 {
		return os.NewSyscallError("landlock_create_ruleset", errno)
	}
	defer func() { _ = unix.Close(int(ruleset)) }()
	for _, path := range allowed.writable {
		rights := rules.Handled_access_fs
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			rights = fileRights
		}
		allow(ruleset, path, rights)
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}

// allow passes over a path that cannot be given rights. The process then reports what it was denied.
func allow(ruleset uintptr, path string, rights uint64) {
	descriptor, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(descriptor)}
	_, _, _ = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH,
		uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	_ = unix.Close(descriptor)
}
