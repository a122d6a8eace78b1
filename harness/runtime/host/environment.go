package host

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/redact"
	"census/harness/runtime"
)

// locationVariables say where libraries are. A process gets them, and gpuVariables, from census's own environment.
// It gets no others, so that a stray LLAMA_ARG_* or GGML_* cannot move a number unrecorded.
var locationVariables = []string{
	"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CUDA_HOME", "ROCM_PATH", "PYTHONUSERBASE", "USER",
}

// gpuVariables choose among GPUs or their drivers. They are part of the host's state.
var gpuVariables = []string{
	"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES",
	"HSA_OVERRIDE_GFX_VERSION", "VK_DRIVER_FILES", "VK_ICD_FILENAMES",
}

// IsPassedOn reports whether a variable of census's own reaches its processes.
func IsPassedOn(name string) bool {
	return slices.Contains(locationVariables, name) || slices.Contains(gpuVariables, name)
}

// inherited is what a process gets of census's own variables.
func inherited(path []string) evidence.Fields {
	env := evidence.Fields{"PATH": strings.Join(path, string(os.PathListSeparator))}
	if home := os.Getenv("HOME"); home != "" { // the process has another home, but still finds this user's Python packages
		env["PYTHONUSERBASE"] = filepath.Join(home, ".local")
	}
	for _, assignment := range os.Environ() {
		if name, value, _ := strings.Cut(assignment, "="); IsPassedOn(name) {
			env[name] = value
		}
	}
	return env
}

// environmentOf is all of a process's variables, less those that tie it to its run.
func environmentOf(spec runtime.Spec) (evidence.Fields, error) {
	env := inherited(pathOf(spec.Image))
	err := chooseGPU(env, machine.This, spec.GPU, spec.Device)
	return env.With(spec.Env), err
}

func assignments(env evidence.Fields) (list []string) {
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	return list
}

// chooseGPU hides the GPUs of other back ends, and all but the job's device if it has one.
func chooseGPU(env evidence.Fields, root machine.Root, backend config.GPU, device *int) error {
	const none = "-1"
	if backend != config.Vulkan {
		env["GGML_VK_VISIBLE_DEVICES"] = ""
	}
	if backend != config.ROCm {
		env["HIP_VISIBLE_DEVICES"] = none
	}
	if backend != config.CUDA && backend != config.ROCm { // HIP heeds this one too
		env["CUDA_VISIBLE_DEVICES"] = none
	}
	gpus, err := root.Select(backend, device)
	if err != nil || device == nil || len(gpus) == 0 {
		return err
	}
	switch gpu := gpus[0]; backend {
	case config.CUDA:
		// An index would depend on which GPUs Slurm or a pod lets this process see.
		env["CUDA_VISIBLE_DEVICES"], err = gpu.UUID()
	case config.ROCm:
		delete(env, "CUDA_VISIBLE_DEVICES")
		delete(env, "HIP_VISIBLE_DEVICES")
		env["ROCR_VISIBLE_DEVICES"] = root.ROCmVisible([]int{*device})
	case config.Vulkan:
		// Vulkan has an order of its own, so Mesa's layer is asked for this bus address alone.
		delete(env, "GGML_VK_VISIBLE_DEVICES")
		env["DRI_PRIME"] = "pci-" + strings.NewReplacer(":", "_", ".", "_").Replace(gpu.Address) + "!"
	}
	return err
}

// CommandLine is an `env` line that starts the same process, with each mounted file under its own path.
func (r *Runtime) CommandLine(spec runtime.Spec) string {
	env, _ := environmentOf(spec) // a dry run needs no GPU
	return commandLine(spec, env, func(file string) string { return file })
}

// recordOf leaves out the folder of each file, since evidence is meant to be shared.
func recordOf(spec runtime.Spec, env evidence.Fields, confined bool) evidence.Container {
	shown := evidence.Fields{}
	for name, value := range env {
		if name != "PATH" && !slices.Contains(locationVariables, name) {
			shown[name] = redact.Value(name, value)
		}
	}
	return evidence.Container{
		Command: commandLine(spec, shown, func(file string) string {
			return filepath.Join("HOST", filepath.Base(file))
		}),
		Env:      shown,
		Settings: evidence.Fields{"runtime": string(config.Host), "writes_blocked": strconv.FormatBool(confined)},
	}
}

func commandLine(spec runtime.Spec, env evidence.Fields, show func(file string) string) string {
	words := []string{"env", "-i"}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		words = append(words, name+"="+redact.Value(name, env[name]))
	}
	var replacements []string
	for _, mount := range spec.Mounts {
		replacements = append(replacements, mount.Target, show(mount.Source))
	}
	if program := spec.Entrypoint[0]; filepath.IsAbs(program) {
		replacements = append(replacements, filepath.Dir(program)+"/", filepath.Dir(show(program))+"/")
	}
	replacer := strings.NewReplacer(replacements...)
	for _, word := range redact.Args(slices.Concat(spec.Entrypoint, spec.Args)) {
		words = append(words, replacer.Replace(word))
	}
	return display.Shell(words...)
}
