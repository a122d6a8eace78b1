package testhost

import (
	_ "embed"

	"census/harness/tool/demo/toolbox"
)

//go:embed python-packages.txt
var pythonPackages string

// Python is one environment with transformers, vLLM, mlx-lm, ruff and mypy, all for the CPU.
var Python = toolbox.Package{Name: "pytorch-cpu", Version: "2.14.1", With: []string{"python=3.13", "uv"}, Wheels: pythonPackages}
