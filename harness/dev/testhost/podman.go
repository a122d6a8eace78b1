package testhost

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"census/harness/tool/demo/toolbox"
)

// The pinned tools that only tests and CI use.
var (
	Crun         = toolbox.Package{Name: "crun", Version: "1.27"}
	Ollama       = toolbox.Package{Name: "ollama", Version: "0.24.0", Build: "cpu*"}
	GolangciLint = toolbox.Package{Name: "golangci-lint", Version: "2.12.2"}
)

// OldestLlama is the oldest build of llama.cpp that census is tested with.
const OldestLlama = 5649

// Podman is a host with a podman of its own, run by whoever runs the tests.
func Podman(t testing.TB) *Host {
	t.Helper()
	h := New(t)
	h.addPodman()
	return h
}

// Settings is a containers.conf for machines that are themselves sandboxes. There root cannot
// raise limits to podman's defaults, and crun refuses hybrid cgroups.
func Settings(runtime string) string {
	var files, processes unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &processes)
	return fmt.Sprintf(
		"[containers]\ndefault_ulimits = [\"nofile=%[1]d:%[1]d\", \"nproc=%[2]d:%[2]d\"]\n[engine]\nruntime = %[3]q\n",
		int64(files.Max), int64(processes.Max), runtime)
}

// Tool returns the bin folder of a pinned conda-forge package.
func Tool(t testing.TB, pkg toolbox.Package) string {
	t.Helper()
	Slow(t)
	prefix, err := box(t).Install(context.Background(), pkg)
	Need(t, pkg.Name, err)
	return filepath.Join(prefix, "bin")
}

func (h *Host) addPodman() {
	t := h.t
	t.Helper()
	prefix := podmanPrefix(t)
	h.Env = append(h.Env, "CONTAINERS_CONF_OVERRIDE="+filepath.Join(h.root, "settings.conf"))

	library := filepath.Join(box(t).Dir, "test-images-"+h.userName()+os.Getenv(PodmanVariable))
	require.NoError(t, os.MkdirAll(library, 0o700))
	run := h.Getenv("XDG_RUNTIME_DIR")
	var err error
	h.library, err = toolbox.PrivatePodman(prefix, library, run)
	require.NoError(t, err)
	h.podman, err = toolbox.PrivatePodman(prefix, filepath.Join(h.root, "images"), run, library)
	require.NoError(t, err)
	home := filepath.Join(h.Getenv("XDG_CONFIG_HOME"), "containers") // where a pull looks for its policy
	require.NoError(t, os.Mkdir(home, 0o755))
	require.NoError(t, os.Symlink(h.podman.Policy, filepath.Join(home, "policy.json")))
	h.own(h.root)
	if h.account != nil {
		require.NoError(t, os.Chown(library, h.account.uid, h.account.gid))
	}
	h.library = h.asUser(h.library)
	h.Env = append(h.Env, h.podman.Env...)
	h.UseRuntime("runc")
	h.podman = h.asUser(h.podman)
	t.Cleanup(h.removePodman)
	h.BaseImage() // podman refuses a library that was never written to
}

// UseRuntime names the OCI runtime of the host's podman.
func (h *Host) UseRuntime(runtime string) {
	h.t.Helper()
	settings := Settings(runtime)
	if !h.ownNetwork {
		// No network can have this name, so a published port fails at once and sets up no bridge on the machine.
		settings += "[network]\ndefault_network = \"no network here\"\n"
	}
	require.NoError(h.t, os.WriteFile(h.Getenv("CONTAINERS_CONF_OVERRIDE"), []byte(settings), 0o644))
	h.MergeSettings()
}

func (h *Host) asUser(podman toolbox.Podman) toolbox.Podman {
	podman.Command = slices.Concat(h.wrapper, []string{"env", "--chdir=/"}, podman.Command)
	podman.Env = slices.Concat(h.Env, podman.Env)
	return podman
}

func (h *Host) removePodman() {
	h.Run("podman", "rm", "--all", "--force", "--time=0")
	if h.account != nil || os.Geteuid() != 0 {
		h.Run("podman", "unshare", "rm", "-rf", filepath.Join(h.root, "images", "overlay"))
		h.endPause()
	}
	_ = exec.Command("umount", "--lazy", filepath.Join(h.root, "images", "overlay")).Run()
}

// endPause ends the process that holds rootless podman's namespaces.
func (h *Host) endPause() { h.Run("podman", "system", "migrate") }

// Podman runs the host's podman, which must succeed, and returns what it printed.
func (h *Host) Podman(args ...string) string {
	h.t.Helper()
	return strings.TrimSpace(h.Run("podman", args...).Exits(0).Stdout)
}

// Containers lists the IDs of the host's containers, running or not.
func (h *Host) Containers() []string {
	h.t.Helper()
	return strings.Fields(h.Podman("ps", "--all", "--quiet", "--no-trunc"))
}

// LlamaImage names an image of a llama.cpp build, such as toolbox.NewestLlama.
func (h *Host) LlamaImage(build int) string {
	h.t.Helper()
	Tool(h.t, toolbox.Llama(build))
	return h.shared(fmt.Sprint(build), func() (string, error) {
		return box(h.t).LlamaImage(context.Background(), h.library, build)
	})
}

// BaseImage names a small image with glibc, sh and the common commands.
func (h *Host) BaseImage() string {
	h.t.Helper()
	return h.shared("base", func() (string, error) {
		return box(h.t).Import(context.Background(), h.library, "census-test-base", h.base())
	})
}

var sharedImages sync.Map // user and image → func() (string, error)

func (h *Host) shared(key string, build func() (string, error)) string {
	h.t.Helper()
	once, _ := sharedImages.LoadOrStore(h.userName()+" "+key, sync.OnceValues(build))
	name, err := once.(func() (string, error))()
	Need(h.t, "a working podman", err)
	return name
}

func (h *Host) base() toolbox.Image {
	var programs []string
	for name := range strings.FieldsSeq("sh cat cp cut dd echo env false grep head id ls mkdir mv readlink rm sed " +
		"seq sleep sort stat tail touch tr true wc") {
		programs = append(programs, Program(h.t, name))
	}
	image := toolbox.Image{Changes: []string{"ENV PATH=/usr/local/bin:/bin"}}
	require.NoError(h.t, image.AddPrograms(context.Background(), "/bin", "", programs...))
	return image
}

// Image is a stand-in: the base image with more in it.
type Image struct {
	// Dir is a folder whose files are laid over the root.
	Dir string
	// Files maps a path in the image to the file that is copied there. Every file is executable.
	Files map[string]string
	// Changes are Containerfile instructions: ENTRYPOINT ["/bin/x"], ENV A=b, LABEL a=b, USER 1000.
	Changes []string
}

// Import builds an image that only this host has, as localhost/<repository>:<tag>, and returns that name.
func (h *Host) Import(repository string, standIn Image) string {
	h.t.Helper()
	image := h.base()
	image.Changes = append(image.Changes, standIn.Changes...)
	maps.Copy(image.Files, standIn.Files)
	if standIn.Dir != "" {
		require.NoError(h.t,
			fs.WalkDir(os.DirFS(standIn.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					image.Files["/"+name] = filepath.Join(standIn.Dir, name)
				}
				return err
			}))
	}
	name, err := toolbox.Box{Dir: h.root, Log: io.Discard}.Import(context.Background(), h.podman, repository, image)
	require.NoError(h.t, err)
	return name
}

// OldestLlamaWithCPUMoE is the oldest build that can be installed whose programs have --cpu-moe and --n-cpu-moe.
const OldestLlamaWithCPUMoE = 6191
