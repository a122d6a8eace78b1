// Package runtime is the contract between an engine, which describes a process, and whatever starts it.
package runtime

import (
	"context"
	"errors"
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

// Runtime starts engines' processes. It connects on first use, and is safe for concurrent use.
type Runtime interface {
	// Connect says whether the runtime works on this host.
	Connect(ctx context.Context) error
	// Identify looks up an image by the config's name for it. If it is absent, the error wraps ErrNoImage.
	Identify(ctx context.Context, name string, parts Parts) (Image, error)
	// Pull fetches an image. progress may be nil. It gets bytes, where a total of 0 is unknown.
	Pull(ctx context.Context, name string, progress func(done, total int64)) error
	// Root is the folder under which a process finds its mounts, given its session's scratch folder.
	Root(scratch string) string
	// Start starts a process. If it fails or is cancelled, none is left.
	Start(ctx context.Context, spec Spec) (Process, error)
	// CommandLine is the shell line that would start the same process, with secrets redacted. It needs no connection.
	CommandLine(spec Spec) string
	// Owned lists every process that was started with an owner and has not been removed, by any census.
	// It may leave out those of a census that is alive.
	Owned(ctx context.Context) ([]Owned, error)
	// Remove ends one of those gently. One that is already gone is no error.
	Remove(ctx context.Context, id string) error
	// Describe may be slow, so only the doctor asks.
	Describe(ctx context.Context) (Info, error)
	// Version is empty until the runtime has connected.
	Version() string
	// Close ends the connection and leaves processes alone. The next use connects again.
	Close()
}

// Set is one of each runtime, by the config's name for it.
type Set map[config.Runtime]Runtime

// Close closes them all.
func (s Set) Close() {
	for _, one := range s {
		one.Close()
	}
}

// Parts lists the programs and libraries of an engine, given the folders to search. Only the host runtime asks.
type Parts func(searched []string) (files []string, err error)

// Find looks for a program in some folders. A name with a slash is taken as it is.
func Find(folders []string, name string) (program string, found bool) {
	if strings.Contains(name, "/") {
		folders = []string{""}
	}
	for _, folder := range folders {
		program = filepath.Join(folder, name)
		if _, err := exec.LookPath(program); err == nil && filepath.IsAbs(program) {
			return program, true
		}
	}
	return "", false
}

// ErrNoImage is in the error for an image that is not on this host.
var ErrNoImage = errors.New("no such image")

// Spec is a process to run. The zero value of each field grants the least.
type Spec struct {
	Image string
	// Entrypoint replaces the image's unless it is nil.
	Entrypoint []string
	Args       []string
	Env        map[string]string
	Mounts     []Mount

	// GPU decides the devices and privileges. Empty is the same as none.
	GPU config.GPU
	// Device is the index of the one GPU that the process may see; nil shows them all.
	Device *int

	// Port is a TCP port of the process that the host must reach, on loopback only.
	// Without one the process has no network.
	Port int
	// Loopback lets the process use TCP among its own parts, as it always can within a container.
	Loopback bool
	// Owner is the run's scratch folder, whose lock shows whether the run is alive.
	Owner string
	// Scratch is the session's folder, as it was given to Root.
	Scratch string
	// StopTimeout is the time between SIGTERM and SIGKILL. Zero means ten seconds.
	StopTimeout time.Duration

	// Stdout and Stderr get the output as it comes, kept apart. Nil discards it.
	Stdout, Stderr io.Writer
}

// Mount shows a file or folder of this host to a process, at Target. Symlinks in Source are resolved.
type Mount struct {
	Source, Target string
	Writable       bool
}

// Image is what an engine runs from: an image that is present on this host, or programs of the host's own.
type Image struct {
	// ID names exactly this image to its runtime, whatever happens to its tags.
	ID string
	// Digest identifies the image across hosts. It starts with "sha256:".
	Digest string
	Env    map[string]string
	Labels map[string]string
	// Files are the host's own programs and libraries, as Parts gave them.
	Files []string
	// Stamps are those of the files that Digest rests on, as they were then.
	Stamps map[string]store.Stamp
	// State is what else on the host the programs depend on. It decides reuse and nothing else.
	State evidence.Fields
}

// IsNative reports whether processes run on the host itself.
func (i Image) IsNative() bool { return len(i.Files) > 0 }

// CheckUnchanged fails once the host's programs are no longer those of Digest. A container's image cannot change.
func (i Image) CheckUnchanged() error {
	for _, file := range slices.Sorted(maps.Keys(i.Stamps)) {
		if err := i.Stamps[file].Check(file); err != nil {
			return err
		}
	}
	return nil
}

// Process is a process that has started.
type Process interface {
	// Wait returns once it has ended and all its output is written.
	Wait(ctx context.Context) (Exit, error)
	// Remove stops it gently and removes it, under a deadline of its own. No output is written after that.
	Remove() error
	// Address is the host:port on loopback that reaches Spec.Port.
	Address() string
	// Record is the process as it was really set up.
	Record() evidence.Container
	// PeakMemory is the most that it has held so far, or zero if that cannot be seen.
	PeakMemory() int64
}

// Exit is how a process ended.
type Exit struct {
	Code      int
	OOMKilled bool
}

// Owned is a process that some census started.
type Owned struct {
	ID, Owner string
	// Kind is what to call some of them, such as "container(s)".
	Kind string
}

// Info is how a runtime is set up.
type Info struct {
	Rootless bool
	// OCIRuntime is a name such as crun.
	OCIRuntime string
	// BlocksWrites is set where the host runtime can keep a process from writing outside its own folders.
	BlocksWrites bool
}
