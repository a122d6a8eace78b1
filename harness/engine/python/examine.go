package python

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/runtime"
)

// Environment is what a Python on this host has.
type Environment struct {
	// Programs is its folder, and Engines are those that it can import.
	Programs string
	Engines  []string
	// GPU is the back end that its PyTorch was built for.
	GPU config.GPU
}

// examination imports none of the engines, which would take seconds.
const examination = `
import importlib.util, json, os, runpy
find = importlib.util.find_spec
torch = runpy.run_path(os.path.join(os.path.dirname(find("torch").origin), "version.py")) if find("torch") else {}
has = {"transformers": torch and find("transformers"), "vllm": find("vllm"), "mlx": find("mlx_lm")}
gpu = "rocm" if torch.get("hip") else "cuda" if torch.get("cuda") else "none"
print(json.dumps({"Engines": [name for name in has if has[name]], "GPU": gpu}))
`

// Examine finds the first Python among some folders that has any of the engines.
func Examine(ctx context.Context, folders []string) (found Environment, _ bool) {
	for _, folder := range folders {
		program, exists := runtime.Find([]string{folder}, interpreter)
		if !exists {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		cmd := exec.CommandContext(ctx, program, "-c", examination)
		cmd.Dir = "/"             // Python would import from the working folder, which may be a stranger's checkpoint
		answer, _ := cmd.Output() // a Python that cannot run has no engine
		cancel()
		if json.Unmarshal(answer, &found) == nil && len(found.Engines) > 0 {
			found.Programs = folder
			return found, true
		}
	}
	return Environment{}, false
}

// Choose picks the engine for a folder, by its method of quantisation and those of the folders that it is compared
// with. Plain weights go to the same engine as the others, so that KL shows the quantisation and not the engine.
func (e Environment) Choose(method string, others []string) (engine string, _ error) {
	quantised := slices.ContainsFunc(append([]string{method}, others...), func(m string) bool {
		return m != "" && m != mlx
	})
	preferred := []string{transformers, vllm, mlx}
	switch {
	case method == mlx:
		preferred = []string{mlx}
	case quantised:
		preferred = []string{vllm, transformers}
	case slices.Contains(others, mlx):
		preferred = []string{mlx, transformers, vllm}
	}
	for _, name := range preferred {
		if slices.Contains(e.Engines, name) {
			return name, nil
		}
	}
	return "", fmt.Errorf("it needs %s; get that with `pip install %[1]s`, or name its environment with --programs",
		packages[preferred[0]])
}
