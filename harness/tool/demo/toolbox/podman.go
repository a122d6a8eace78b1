package toolbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"census/harness/evidence/store"
	"census/harness/machine"
)

// Podman is a way to run podman.
type Podman struct {
	// Command is the program, after any wrapper.
	Command []string
	// Env holds NAME=value settings to lay over the environment.
	Env []string
	// Policy is the signature policy of a podman that has none in /etc.
	Policy string
}

// Run returns what podman printed.
func (p Podman) Run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, p.Command[0], slices.Concat(p.Command[1:], args)...)
	cmd.Env = append(os.Environ(), p.Env...)
	return output(cmd)
}

// Setenv makes this the podman that the process, and so podman.Connect, uses.
func (p Podman) Setenv() error {
	var err error
	for _, variable := range p.Env {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// Try runs this host's own `true` in an empty root, so it needs no image and leaves none.
func (p Podman) Try(ctx context.Context) error {
	if _, err := exec.LookPath(p.Command[0]); err != nil {
		return err
	}
	var files Image
	if files.AddPrograms(ctx, "/bin", "", "/bin/true") != nil {
		_, err := p.Run(ctx, "ps") // a host without ldd or /bin/true
		return err
	}
	root, err := os.MkdirTemp("", "census-root-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(root) }()
	args := []string{"run", "--rm", "--network=none", "--security-opt=label=disable"}
	for target, source := range files.Files {
		args = append(args, "--volume="+source+":"+target+":ro")
	}
	_, err = p.Run(ctx, append(args, "--rootfs", root, "/bin/true")...)
	return err
}

// Podman returns the installed podman if it can run a container, and otherwise conda-forge's.
func (b Box) Podman(ctx context.Context) (Podman, error) {
	installed := Podman{Command: []string{"podman"}}
	broken := installed.Try(ctx)
	if broken == nil {
		return installed, nil
	}
	prefix, err := b.Install(ctx, PodmanPackage)
	if err != nil {
		return Podman{}, fmt.Errorf("no working podman (%w), and none can be fetched: %w; install podman", broken, err)
	}
	// Its images stay in the box, apart from those of a podman that is installed later.
	// Its other state must not outlast a reboot.
	boot := machine.This.Read("proc/sys/kernel/random/boot_id")
	return PrivatePodman(prefix, filepath.Join(b.Dir, "images"), filepath.Join(b.Dir, "run", boot[:min(8, len(boot))]))
}

const (
	storageConf = `[storage]
driver = "overlay"
transient_store = true
graphroot = %[1]q
rootless_storage_path = %[1]q
runroot = %[2]q
[storage.options]
additionalimagestores = [%s]
`
	containersConf = `[engine]
tmp_dir = %q
helper_binaries_dir = [%q, %q]
runtime = "runc"
lock_type = "file"
events_logger = "none"
cgroup_manager = "cgroupfs"
[network]
network_backend = "netavark"
network_config_dir = %q
`
)

// PrivatePodman is the podman of an environment, with its images in one folder and all else in
// the folder run. It can also start the images in other podmans' folders.
func PrivatePodman(prefix, images, run string, otherImages ...string) (Podman, error) {
	var others []string
	for _, other := range otherImages {
		others = append(others, strconv.Quote(other))
	}
	state := filepath.Join(run, filepath.Base(images))
	storage, containers := filepath.Join(state, "storage.conf"), filepath.Join(state, "containers.conf")
	err := errors.Join(
		os.MkdirAll(run, 0o700),
		store.WriteFile(storage, fmt.Appendf(nil, storageConf, images, state, strings.Join(others, ", ")),
			store.Public),
		store.WriteFile(containers, fmt.Appendf(nil, containersConf, filepath.Join(run, "libpod", "tmp"),
			filepath.Join(prefix, "lib", "podman"), filepath.Join(prefix, "libexec", "podman"), filepath.Join(state,
				"networks")), store.Public),
	)
	bin := filepath.Join(prefix, "bin")
	return Podman{
		Command: []string{filepath.Join(bin, "podman")},
		Policy:  filepath.Join(prefix, "etc", "containers", "policy.json"),
		Env: []string{
			"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"),
			"XDG_RUNTIME_DIR=" + run,
			"CONTAINERS_STORAGE_CONF=" + storage,
			"CONTAINERS_CONF=" + containers,
			"PODMAN_IGNORE_CGROUPSV1_WARNING=1",
		},
	}, err
}
