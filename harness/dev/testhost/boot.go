package testhost

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// bootScript hides the machine's own units, generators and state, so that systemd runs only bootUnits.
const bootScript = `
mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys
for dir in /run /etc/systemd/system /var/lib/systemd /etc/polkit-1/rules.d /sys/fs/cgroup; do
	if [ -d $dir ]; then mount -t tmpfs -o mode=755 tmpfs $dir; fi
done
mount -t cgroup2 none /sys/fs/cgroup
mkdir /run/proc; mount -t proc proc /run/proc # a rootless container may mount proc only where one is wholly visible
tr -d - < /proc/sys/kernel/random/uuid > /run/id; mount --bind /run/id /etc/machine-id
exec env -i container=census-test SYSTEMD_UNIT_PATH="/etc/systemd/system:/run/systemd/transient:$1" \
	SYSTEMD_GENERATOR_PATH=/run/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none \
	/lib/systemd/systemd --system --log-target=null --show-status=no --default-standard-output=null`

var bootUnits = map[string]string{
	"default.target":        "[Unit]\nWants=timers.target dbus.service\n",
	"sysinit.target":        "[Unit]\nDefaultDependencies=no\n",
	"timers.target":         "[Unit]\nDefaultDependencies=no\n",
	"network-online.target": "[Unit]\nDefaultDependencies=no\n",
	"dbus.socket":           "[Socket]\nListenStream=/run/dbus/system_bus_socket\n",
	"dbus.service": "[Unit]\nRequires=dbus.socket\n[Service]\nType=notify\n" +
		"ExecStart=dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation\n",
	"polkit.service": "[Service]\nType=dbus\nBusName=org.freedesktop.PolicyKit1\nExecStart=/usr/lib/polkit-1/polkitd --no-debug\n",
}

const userManager = `[Service]
Type=notify
User=%s
Delegate=yes
KillMode=mixed
Environment=HOME=%s XDG_CONFIG_HOME=%s XDG_RUNTIME_DIR=%s
Environment=SYSTEMD_GENERATOR_PATH=/run/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none
ExecStart=/lib/systemd/systemd --user --log-target=null --default-standard-output=null --unit=timers.target
`

// Machine is a host that has booted systemd.
type Machine struct {
	*Host
	// Root runs commands in the same machine as root.
	Root *Host
}

// Boot starts a real system manager as process 1 of new namespaces, with a system bus and polkit,
// and under it a user manager if the host has an account. The host's commands run in there from
// now on, with no network and behind a parent process, so import images first.
func (h *Host) Boot() Machine {
	t := h.t
	t.Helper()
	NeedRoot(t)
	for _, program := range []string{"systemctl", "dbus-daemon", "nsenter"} {
		Program(t, program)
	}
	cgroup := h.newCgroup()
	units := h.writeBootUnits()
	hasPodman := h.podman.Command != nil
	if hasPodman {
		// Under a hybrid host, the unified hierarchy has no controller to enforce a limit with.
		h.Run("sed", "--in-place", `/^\[containers]/a pids_limit = 0`, h.Getenv("CONTAINERS_CONF_OVERRIDE")).Exits(0)
		if h.account != nil {
			h.endPause()
		}
	}

	// The timeout ends the machine of a test that dies without cleaning up.
	words := slices.Concat(joining(cgroup), h.wrapper[:len(h.wrapper)-len(h.becoming())],
		strings.Fields(
			"unshare --mount --cgroup --pid --uts --ipc --net --fork --kill-child --mount-proc setsid sh -ec"),
		[]string{bootScript, "sh", units})
	boot := exec.Command("timeout", append([]string{"--signal=KILL", "900"}, words...)...)
	require.NoError(t, boot.Start())
	t.Cleanup(func() {
		_ = os.WriteFile(filepath.Join(cgroup, "cgroup.kill"), []byte("1"), 0)
		_ = boot.Wait()
	})
	pid, err := awaitInit(cgroup)
	Need(t, "systemd in namespaces", err)

	shell := filepath.Join(cgroup, "shell")
	require.NoError(t, os.Mkdir(shell, 0o755))
	enter := append(joining(shell), "nsenter", "--target="+pid, "--all", "--wdns="+h.Dir)
	outside, root := h.wrapper, h.asRoot(enter)
	h.wrapper = slices.Concat(enter, h.becoming())
	h.Env = append(h.Env, "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/dbus/system_bus_socket")
	t.Cleanup(func() {
		if hasPodman { // its process IDs mean nothing outside
			h.Run("podman", "rm", "--all", "--force", "--time=0")
			h.endPause()
		}
		h.wrapper = outside
	})

	root.Run("sh", "-c", "until systemctl start dbus.service; do sleep 0.1; done").Exits(0)
	if h.account != nil {
		root.Run("systemctl", "start", "user-manager.service").Exits(0)
	}
	return Machine{h, root}
}

// asRoot is the same host for root, whose commands go through another wrapper.
func (h *Host) asRoot(wrapper []string) *Host {
	root := *h
	root.wrapper, root.account = wrapper, nil
	return &root
}

// becoming is the end of the wrapper, which changes the user. What comes before it enters namespaces.
func (h *Host) becoming() []string {
	if at := slices.IndexFunc(h.wrapper, func(word string) bool { return filepath.Base(word) == "setpriv" }); at >= 0 {
		return h.wrapper[at:]
	}
	return nil
}

func joining(cgroup string) []string {
	return []string{"sh", "-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, cgroup}
}

func (h *Host) newCgroup() string {
	mounts, err := exec.Command("findmnt", "--types=cgroup2", "--first-only", "--noheadings", "--output=TARGET").
		Output()
	Need(h.t, "cgroup v2", err)
	cgroup := filepath.Join(strings.TrimSpace(string(mounts)), filepath.Base(h.root))
	Need(h.t, "a cgroup of its own", os.Mkdir(cgroup, 0o755))
	h.t.Cleanup(func() {
		require.Eventually(h.t, func() bool {
			return exec.Command("find", cgroup, "-depth", "-type", "d", "-delete").Run() == nil
		}, time.Minute, 50*time.Millisecond)
	})
	return cgroup
}

func (h *Host) writeBootUnits() string {
	dir := filepath.Join(h.root, "units")
	require.NoError(h.t, os.Mkdir(dir, 0o755))
	write := func(name, text string) {
		require.NoError(h.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for name, text := range bootUnits {
		write(name, text)
	}
	if h.account != nil {
		write("user-manager.service",
			fmt.Sprintf(userManager, User, h.Getenv("HOME"), h.Getenv("XDG_CONFIG_HOME"), h.Getenv("XDG_RUNTIME_DIR")))
	}
	return dir
}

// awaitInit waits for systemd to move itself into init.scope, and returns its process ID.
func awaitInit(cgroup string) (string, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		members, _ := os.ReadFile(filepath.Join(cgroup, "init.scope", "cgroup.procs"))
		for pid := range strings.FieldsSeq(string(members)) {
			status, _ := os.ReadFile(filepath.Join("/proc", pid, "status"))
			if strings.Contains(string(status), "\t"+pid+"\t1\n") { // its IDs outside and inside
				return pid, nil
			}
		}
	}
	return "", errors.New("it did not start within a minute")
}

// Scope is systemctl's flag for the manager of the host's user.
func (h *Host) Scope() string {
	if h.account != nil {
		return "--user"
	}
	return "--system"
}

// Systemctl asks the manager of the host's user, which must succeed, and returns what it printed.
func (h *Host) Systemctl(args ...string) string {
	h.t.Helper()
	return strings.TrimSpace(h.Run("systemctl", append([]string{h.Scope()}, args...)...).Exits(0).Stdout)
}

// AddUnit gives that manager a unit file.
func (h *Host) AddUnit(name, text string) {
	h.t.Helper()
	dir := "/etc/systemd/system"
	if h.account != nil {
		dir = filepath.Join(h.Getenv("XDG_CONFIG_HOME"), "systemd", "user")
	}
	h.Run("sh", "-ec", `mkdir -p "$(dirname "$1")"; printf %s "$2" > "$1"`,
		"sh", filepath.Join(dir, name), text).Exits(0)
	h.Systemctl("daemon-reload")
}
