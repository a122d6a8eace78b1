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
	"census/harness/engine/python"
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
		return programsNear(r.Programs)
	case r.Image != "" && r.RunsNow && noPodman != nil:
		return "", errors.New(
			"--image needs podman, which is not on PATH; install it, or name a llama.cpp with --programs")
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

// programsNear finds llama.cpp in a list of folders that are separated as in PATH.
func programsNear(list string) (string, error) {
	for _, path := range filepath.SplitList(list) {
		if folder, found := llamacpp.FindPrograms(foldersNear(absolute(path))); found {
			return folder, nil
		}
	}
	return "", fmt.Errorf(
		"there is no llama-server or llama-perplexity in %s; give --programs the folder that holds them, "+
			"or that and a Python's with a colon between",
		list,
	)
}

// foldersNear also takes one of the programs, or the top of a checkout or an installation.
func foldersNear(path string) []string {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		path = filepath.Dir(path)
	}
	return []string{path, filepath.Join(path, "bin"), filepath.Join(path, "build", "bin")}
}

// target is an engine with the place where it runs.
type target struct {
	// Preset has the engine, the image and the GPU.
	Preset *config.Config
	// Programs is the folder of the engine on this host, and Build what a llama.cpp there can do.
	// They are empty under podman.
	Programs string
	Build    llamacpp.Build
}

// chooseEngines gives the config the target of its first model with weights, and each model that needs another its own.
func (d *Draft) chooseEngines(ctx context.Context, r Request) error {
	var methods []string
	for _, m := range d.kept {
		if m.Folder != nil {
			methods = append(methods, m.Folder.Config.Quantisation())
		}
	}
	given, targets := d.Preset, map[string]*target{}
	d.Preset = nil
	for i, m := range d.kept {
		if m.Format == model.Pack && len(d.kept) > 1 {
			continue
		}
		kind, choose := "files", func() (*target, error) { return r.fileTarget(ctx, m, given) }
		if m.Format == model.Safetensors {
			method := ""
			if m.Folder != nil {
				method = m.Folder.Config.Quantisation()
			}
			kind = "folder of " + method
			choose = func() (*target, error) { return r.folderTarget(ctx, method, methods, given) }
		}
		if targets[kind] == nil {
			chosen, err := choose()
			if err != nil && m.Format == model.Safetensors {
				return fmt.Errorf("cannot run %s: %w", m.title(), err)
			} else if err != nil {
				return err
			}
			targets[kind] = chosen
		}
		switch own := targets[kind]; {
		case d.Preset == nil:
			d.target = *own
		case own.Preset.Engine != d.Preset.Engine:
			d.Entries[i].Own = own
			if own.Preset.GPU != d.Preset.GPU && d.Preset.GPU != config.NoGPU {
				d.Notes = append(
					d.Notes,
					fmt.Sprintf("%s is set up for gpu %s and %s for gpu %s, so both run on the CPU",
						d.Preset.Engine, d.Preset.GPU, own.Preset.Engine, own.Preset.GPU),
				)
				d.Preset.GPU = config.NoGPU
			}
		}
	}
	return nil
}

// fileTarget is for GGUF and .hgn files. A llama.cpp on the host uses whichever GPU it was built for.
func (r Request) fileTarget(ctx context.Context, m *found, preset *config.Config) (t *target, err error) {
	t = &target{Preset: preset}
	if t.Programs, err = r.choosePrograms(m.Format); err != nil {
		return nil, err
	}
	if t.Programs != "" {
		if t.Build, err = llamacpp.Examine(ctx, t.Programs); err != nil {
			return nil, err
		}
		r.Backend = t.Build.GPU
	}
	if preset == nil {
		name := r.llamaPreset()
		if m.Format == model.HGN {
			name = m.halogenPreset()
		}
		if t.Preset, err = configs.Load(name); err != nil {
			return nil, err
		}
	}
	if t.Programs != "" {
		t.Preset.GPU = t.Build.GPU
	}
	t.Preset.Image = cmp.Or(r.Image, t.Preset.Image)
	return t, nil
}

// folderTarget is for safetensors. It prefers a Python on this host to vLLM's image, which has tens of gigabytes.
func (r Request) folderTarget(
	ctx context.Context,
	method string,
	methods []string,
	preset *config.Config,
) (t *target, err error) {
	t = &target{Preset: preset}
	if preset == nil || preset.Engine != python.VLLM.Name {
		name := map[bool]string{false: "vllm-cuda", true: "vllm-rocm"}[r.Backend == config.ROCm]
		if t.Preset, err = configs.Load(name); err != nil {
			return nil, err
		}
		t.Preset.GPU = r.Backend
	}
	var folders []string
	for _, named := range filepath.SplitList(r.Programs) {
		folders = append(folders, foldersNear(absolute(named))...)
	}
	environment, onHost := python.Environment{Engines: []string{python.Transformers.Name, python.VLLM.Name}}, false
	if r.Image == "" && (r.Preset == "" || r.Programs != "") {
		var local python.Environment
		if local, onHost = python.Examine(ctx, append(folders, filepath.SplitList(os.Getenv("PATH"))...)); onHost {
			environment = local
		}
	}
	_, noPodman := exec.LookPath("podman")
	switch {
	case onHost && r.Backend != config.Metal && (environment.GPU == config.NoGPU || r.Backend == config.NoGPU):
		t.Preset.GPU = config.NoGPU
	case onHost && r.Backend != config.Metal:
		t.Preset.GPU = environment.GPU
	case !onHost && r.Image == "" && r.Preset == "" &&
		(noPodman != nil || r.Backend != config.CUDA && r.Backend != config.ROCm):
		return nil, errors.New("no Python on PATH has an engine for safetensors\n" +
			"  get one with `pip install torch transformers`, `pip install vllm` or `pip install mlx-lm`,\n" +
			"  or name an environment of your own with `--programs .venv/bin`")
	}
	t.Programs, t.Preset.Image = environment.Programs, cmp.Or(r.Image, t.Preset.Image)
	if r.Preset == "" {
		t.Preset.Engine, err = environment.Choose(method, methods)
	}
	return t, err
}

func (r Request) llamaPreset() string {
	if r.Backend == config.NoGPU || r.Backend == config.Metal {
		return "llama.cpp-cpu"
	}
	return "llama.cpp-" + string(r.Backend)
}
