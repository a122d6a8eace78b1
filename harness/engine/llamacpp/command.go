package llamacpp

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/runtime"
)

const (
	// appDir is where the official images keep programs and libraries, on no search path.
	appDir        = "/app"
	serverProgram = "llama-server"
	defaultPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// newCommand runs a program with the checkpoint mounted, and says where the model is.
func newCommand(s *engine.Session, program ...string) (command engine.Command, model string) {
	mounts := make([]runtime.Mount, len(s.Files))
	for i, file := range s.Files {
		// llama.cpp finds the other shards by name, and a resolved symlink has lost it.
		mounts[i] = runtime.Mount{Source: file.Path, Target: s.Path("models/model.gguf")}
		if len(s.Files) > 1 {
			mounts[i].Target = s.Path(fmt.Sprintf("models/model-%05d-of-%05d.gguf", i+1, len(s.Files)))
		}
	}
	// A variable, unlike the flag, is harmless to builds that do not know it.
	env := map[string]string{"LLAMA_ARG_FIT": "off"}
	if !s.Image.IsNative() {
		env["PATH"] = cmp.Or(s.Image.Env["PATH"], defaultPath) + ":" + appDir
		env["LD_LIBRARY_PATH"] = libraryPath(appDir, s.Image.Env["LD_LIBRARY_PATH"])
	} else if library := libraryOf(s.Image); library != "" {
		// The libraries that were hashed go before any other build's.
		env["LD_LIBRARY_PATH"] = libraryPath(filepath.Dir(library), os.Getenv("LD_LIBRARY_PATH"))
	}
	return engine.Command{Markers: markers(), Spec: runtime.Spec{Entrypoint: program, Mounts: mounts, Env: env}},
		mounts[0].Target
}

// programOf is how a process names one of llama.cpp's programs.
func programOf(s *engine.Session, name string) string {
	if s.Image.IsNative() {
		return filepath.Join(filepath.Dir(s.Image.Files[0]), name)
	}
	return name
}

// tool runs one of llama.cpp's programs on the checkpoint. Recent builds log the load only from verbosity 4.
func tool(s *engine.Session, program string, knobs config.Knobs, args ...string) engine.Command {
	command, model := newCommand(s, programOf(s, program))
	command.Args = append(append([]string{"--model", model, "--verbosity", "4"}, args...), knobs.Flags()...)
	maps.Copy(command.Env, knobs.Variables())
	return command
}
