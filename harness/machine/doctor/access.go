package doctor

import (
	"os"
	"os/user"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/runtime/podman"
)

const crunFix = "`sudo apt install crun` (or dnf), and take any other `runtime` out of containers.conf"

// nodes are the device files that a container needs, apart from those that CDI brings.
func (e *examination) nodes(gpus []machine.GPU) []string {
	var nodes []string
	if e.Config.GPU == config.ROCm {
		nodes = append(nodes, "/dev/kfd")
	}
	for _, gpu := range gpus {
		if gpu.RenderNode != "" {
			nodes = append(nodes, gpu.RenderNode)
		}
	}
	return nodes
}

func (e *examination) checkDevices(gpus []machine.GPU) {
	if !e.native() && slices.ContainsFunc(gpus, func(gpu machine.GPU) bool { return gpu.Vendor == machine.NVIDIA }) {
		e.checkCDI()
	}
	for _, node := range e.nodes(gpus) {
		var stat unix.Stat_t
		if err := unix.Stat(e.Root.Path(node), &stat); err != nil {
			e.fail("devices", evidence.CauseGPUUnused,
				"see what the driver said with `sudo dmesg | grep -i -e kfd -e drm`", "%s: %v", node, err)
		} else if e.native() || podman.OwnService() {
			e.checkAccess(node, stat)
		}
	}
}

func (e *examination) checkAccess(node string, stat unix.Stat_t) {
	const check, readWrite = "devices", 0o6
	gid := strconv.Itoa(int(stat.Gid))
	group := gid
	if entry, err := user.LookupGroupId(gid); err == nil {
		group = entry.Name
	}
	account, err := user.Current()
	if err != nil {
		account = &user.User{Username: strconv.Itoa(os.Getuid())}
	}
	listed, _ := account.GroupIds()
	held, _ := os.Getgroups()
	join := "`" + display.Shell("sudo", "usermod", "-aG", group, account.Username) + "`, then log in again"
	path := e.Root.Path(node)
	_, aclErr := unix.Getxattr(path, "system.posix_acl_access", nil)

	switch usable := unix.Access(path, unix.R_OK|unix.W_OK) == nil; {
	case !usable && slices.Contains(listed, gid) && !slices.Contains(held, int(stat.Gid)):
		e.fail(check, evidence.CausePermission, "log in again; for a timer, `sudo systemctl restart user@"+
			strconv.Itoa(os.Getuid())+".service`, which ends your session",
			"%s needs the group %s, which you joined after this session began", node, group)
	case !usable:
		e.fail(check, evidence.CausePermission, join, "%s may not use %s, which belongs to the group %s",
			account.Username, node, group)
	case os.Geteuid() == 0 || int(stat.Uid) == os.Geteuid() || int(stat.Gid) == os.Getegid() ||
		stat.Mode&readWrite == readWrite:
		e.pass(check, "%s is usable", node)
	case !slices.Contains(held, int(stat.Gid)):
		e.warn(check, join, "%s is usable only through an access list, which a desktop takes away at logout", node)
	case aclErr != nil && e.dropsGroups():
		e.fail(check, evidence.CausePermission, crunFix,
			"%s needs the group %s, and only crun passes your groups to a rootless container", node, group)
	default:
		e.pass(check, "%s is usable through the group %s", node, group)
	}
}

func (e *examination) dropsGroups() bool {
	if e.Runtime == nil || e.native() {
		return false
	}
	info, err := e.info()
	return err == nil && info.OCIRuntime != "crun"
}

func (e *examination) checkMemlock() {
	limit, capped := podman.MemlockCap()
	if !capped {
		e.pass("memlock", "this session sets no cap on it")
		return
	}
	fix := "`echo \"$USER - memlock unlimited\" | sudo tee /etc/security/limits.d/memlock.conf`, then log in again"
	if os.Getenv("INVOCATION_ID") != "" {
		fix += "; for a unit, also set LimitMEMLOCK=infinity with `sudo systemctl edit user@.service`"
	}
	e.warn("memlock", fix, "an engine may lock only %s, so it cannot pin its weights", display.Bytes(int64(limit)))
}
