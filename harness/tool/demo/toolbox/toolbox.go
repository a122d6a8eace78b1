// Package toolbox supplies podman and a llama.cpp image from conda-forge, through
// micromamba, for the demo and the tests. A census itself needs none of it.
package toolbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Package is one pinned conda-forge package.
type Package struct {
	Name, Version string
	// Build is a pattern for the build string; empty takes any.
	Build string
	// With lists other conda-forge packages for its environment.
	// Wheels is a pip requirements file, and needs uv among them.
	With   []string
	Wheels string
}

// PodmanPackage is the podman for a host that has none that works.
var PodmanPackage = Package{Name: "podman", Version: "5.8.2"}

// NewestLlama is the demo's build of llama.cpp, and the newest that census is tested with.
const NewestLlama = 9222

// Llama is a CPU build of llama.cpp.
func Llama(build int) Package {
	return Package{Name: "llama.cpp", Version: strconv.Itoa(build), Build: "cpu*"}
}

// ErrNoMicromamba is in the error for a tool that is absent and cannot be installed.
var ErrNoMicromamba = errors.New("micromamba is not on PATH")

// Box is a folder of tools. Several processes may fill it at once.
type Box struct {
	Dir string
	// Log gets a line before each slow step.
	Log io.Writer
}

// Open uses CENSUS_TOOLS, or else a cache folder. Root's lies outside its home, so that other users can run the tools.
func Open(log io.Writer) (Box, error) {
	dir := os.Getenv("CENSUS_TOOLS")
	if dir == "" && os.Geteuid() == 0 {
		dir = "/var/cache/census-tools"
	} else if dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return Box{}, err
		}
		dir = filepath.Join(cache, "census-tools")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Box{}, err
	}
	return Box{dir, log}, os.MkdirAll(dir, 0o755)
}

// Install returns the folder of the package's environment, whose programs are in bin.
func (b Box) Install(ctx context.Context, pkg Package) (string, error) {
	name := pkg.Name + "-" + pkg.Version
	if pkg.Wheels != "" {
		name += fmt.Sprintf("-%.4x", sha256.Sum256([]byte(pkg.Wheels)))
	}
	prefix := filepath.Join(b.Dir, name)
	// An environment holds its own path, so it cannot be renamed into place.
	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return prefix, nil
	}
	return prefix, b.Locked(ctx, name, func() error {
		if _, err := os.Stat(complete); err == nil {
			return nil
		}
		if _, err := exec.LookPath("micromamba"); err != nil {
			return fmt.Errorf("install %s: %w", name, ErrNoMicromamba)
		}
		if err := os.RemoveAll(prefix); err != nil {
			return err
		}
		_, _ = fmt.Fprintf(b.Log, "installing %s %s from conda-forge into %s\n", pkg.Name, pkg.Version, b.Dir)
		spec := pkg.Name + "=" + pkg.Version
		if pkg.Build != "" {
			spec += "=" + pkg.Build
		}
		create := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", spec)
		create.Args = append(create.Args, pkg.With...)
		if _, err := output(create); err != nil {
			return err
		}
		if pkg.Wheels != "" {
			bin := filepath.Join(prefix, "bin")
			install := exec.CommandContext(ctx, filepath.Join(bin, "uv"), "pip", "install",
				"--quiet", "--no-cache", "--no-deps",
				"--compile-bytecode", "--python", filepath.Join(bin, "python"), "--requirements", "-")
			install.Stdin = strings.NewReader(pkg.Wheels)
			if _, err := output(install); err != nil {
				return err
			}
		}
		return os.WriteFile(complete, nil, 0o644)
	})
}

// Locked does some work while no other process does the work of that name.
func (b Box) Locked(ctx context.Context, name string, work func() error) error {
	lock := flock.New(filepath.Join(b.Dir, name+".lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	return errors.Join(work(), lock.Close())
}

// output runs a command, whose own words explain a failure.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(bytes.TrimSpace(stdout)), nil
}
