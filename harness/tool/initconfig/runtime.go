package initconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"census/configs"
	"census/harness/config"
	"census/harness/engine/llamacpp"
	"census/harness/model"
)

// officialPrograms is where llama.cpp's own images keep their programs, which are on no PATH there.
const officialPrograms = "/app"

// ErrNoEngine is for a host that has neither llama.cpp nor podman.
var ErrNoEngine = errors.New("this host has neither llama.cpp nor podman\n" +
	"  get llama.cpp with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`,\n" +
	"  or name a build of your own with `--programs llama.cpp/build/bin`,\n" +
	"  or get podman with `sudo apt install podman`, and census pulls llama.cpp's image")

// FindLlama gives the folder of this host's llama.cpp.
func FindLlama() (folder string, found bool) {
	return llamacpp.FindPrograms(append(filepath.SplitList(os.Getenv("PATH")), officialPrograms))
}

// choosePrograms gives the folder of the llama.cpp to run on the host, or "" for podman.
func (r Request) choosePrograms(format model.Format) (string, error) {
	_, noPodman := exec.LookPath("podman")
	switch {
	case r.Programs != "" && r.Image != "":
		return "", errors.New("--image is for podman, and --programs for a llama.cpp on this host; give one of the two")
	case r.Programs != "" && format == model.HGN:
		return "", errors.New("only halogen runs .hgn files, and it exists only as an image; leave out --programs")
	case r.Programs != "":
		return programsNear(absolute(r.Programs))
	case r.Image != "" && r.RunsNow && noPodman != nil:
		return "", errors.New("--image needs podman, which is not on PATH; install it, or name a llama.cpp with --programs")
	case r.Image != "" || r.Preset != "" || format == model.HGN:
		return "", nil
	}
	folder, hasLlama := FindLlama()
	switch {
	case hasLlama && (r.RunsNow || noPodman != nil):
		return folder, nil
	case r.RunsNow && noPodman != nil:
		return "", ErrNoEngine
	}
	return "", nil
}

// programsNear also takes one of the programs, or the top of a checkout or an installation.
func programsNear(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		path = filepath.Dir(path)
	}
	folder, found := llamacpp.FindPrograms([]string{path, filepath.Join(path, "bin"), filepath.Join(path, "build", "bin")})
	if !found {
		return "", fmt.Errorf("there is no llama-server or llama-perplexity in %s; give --programs the folder that holds them", path)
	}
	return folder, nil
}

// chooseEngine settles the preset, the runtime and the GPU. A llama.cpp on the host uses whichever GPU it was built for.
func (d *Draft) chooseEngine(ctx context.Context, r Request, reference *found) (err error) {
	d.Programs, err = r.choosePrograms(reference.format)
	if err != nil {
		return err
	}
	if d.Programs != "" {
		if d.Build, err = llamacpp.Examine(ctx, d.Programs); err != nil {
			return err
		}
		r.Backend = d.Build.GPU
	}
	if d.Preset == nil {
		name := r.llamaPreset()
		if reference.format == model.HGN {
			name = reference.halogenPreset()
		}
		if d.Preset, err = configs.Load(name); err != nil {
			return err
		}
	}
	if d.Programs != "" {
		d.Preset.GPU = d.Build.GPU
	}
	d.Preset.Image = cmp.Or(r.Image, d.Preset.Image)
	return nil
}

func (r Request) llamaPreset() string {
	if r.Backend == config.NoGPU || r.Backend == config.Metal {
		return "llama.cpp-cpu"
	}
	return "llama.cpp-" + string(r.Backend)
}
