package llamacpp

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
	"census/harness/runtime"
)

// Programs implements engine.Native. All come from the first folder that has any, so that no two builds are mixed.
func (e *Engine) Programs(searched []string) ([]string, error) {
	_, dir := findPrograms(searched)
	if dir == "" {
		place := "on PATH"
		if len(searched) == 1 {
			place = "in " + searched[0]
		}
		return nil, evidence.Problemf(evidence.CauseMissingImage, "there is no llama-server or llama-perplexity %s",
			place).
			Then("give as `programs` the folder that holds them, such as llama.cpp/build/bin")
	}
	var files []string
	for _, name := range libllama.Programs {
		if program, exists := runtime.Find([]string{dir}, name); exists {
			files = append(files, program)
		}
	}
	return append(files, libllama.Near(dir)...), nil
}

// FindPrograms gives the first of some folders that has a llama.cpp.
func FindPrograms(searched []string) (folder string, found bool) {
	folder, dir := findPrograms(searched)
	return folder, dir != ""
}

// findPrograms also gives the folder in which the programs really lie, since the first may hold only links.
func findPrograms(searched []string) (folder, dir string) {
	for _, folder := range searched {
		for _, name := range libllama.Programs {
			program, exists := runtime.Find([]string{folder}, name)
			if target, err := filepath.EvalSymlinks(program); exists && err == nil {
				return folder, filepath.Dir(target)
			}
		}
	}
	return "", ""
}

// libraryOf is the libllama among a build's files, or "" for a static build.
func libraryOf(image runtime.Image) string {
	for _, file := range image.Files {
		if strings.HasPrefix(filepath.Base(file), "libllama.") {
			return file
		}
	}
	return ""
}

// Build is what a llama.cpp on this host can do.
type Build struct {
	// GPU is the back end of the first device that it finds.
	GPU config.GPU
	// Static is set where it has no libllama for the built-in scorer, and Serves where it has llama-server.
	Static, Serves bool
}

var listedDevice = regexp.MustCompile(`(?m)^\s+(\w+): `)

// Examine asks the llama.cpp in a folder for its devices.
func Examine(ctx context.Context, dir string) (Build, error) {
	files, err := new(Engine).Programs([]string{dir})
	if err != nil {
		return Build{}, err
	}
	build := Build{GPU: config.NoGPU, Static: libraryOf(runtime.Image{Files: files}) == ""}
	build.Serves = filepath.Base(files[0]) == serverProgram
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, files[0], "--list-devices")
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+libraryPath(filepath.Dir(files[0]), os.Getenv("LD_LIBRARY_PATH")))
	listing, _ := cmd.Output() // a build that cannot run says so in its first job
	for _, match := range listedDevice.FindAllStringSubmatch(string(listing), -1) {
		for _, backend := range []config.GPU{config.CUDA, config.ROCm, config.Vulkan, config.Metal} {
			if build.GPU == config.NoGPU && scorer.IsDeviceOf(backend, match[1]) {
				build.GPU = backend
			}
		}
	}
	return build, nil
}

// libraryPath puts a folder before those of a variable such as LD_LIBRARY_PATH.
func libraryPath(first, others string) string { return strings.TrimSuffix(first+":"+others, ":") }
