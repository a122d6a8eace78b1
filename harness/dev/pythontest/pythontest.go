// Package pythontest runs the real Python engines on the CPU. Only vLLM's kernels are stood in for.
package pythontest

import (
	_ "embed"
	"os"
	"path/filepath"

	"census/harness/config"
)

//go:embed standin_kernels.py
var standInKernels []byte

// Knobs are what an engine needs in the environment of testhost.Python, whose programs are in bin.
// vLLM's stand-in kernels are written to dir.
func Knobs(engine, bin, dir string) (config.Knobs, error) {
	switch engine {
	case "mlx": // whose wheel would load the system's C++ library, which is too old for conda's PyTorch
		return config.Knobs{"LD_LIBRARY_PATH": filepath.Join(filepath.Dir(bin), "lib")}, nil
	case "vllm":
		return config.Knobs{
			"VLLM_TARGET_DEVICE": "cpu", "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "",
			"VLLM_CPU_OMP_THREADS_BIND": "nobind",
			"PYTHONPATH":                dir, "worker-cls": "standin_kernels.Worker",
			"compilation-config": `{"custom_ops":["none"]}`,
			"enforce-eager":      "true", "kv-cache-memory-bytes": "268435456", "gpu-memory-utilization": "0.05",
		}, os.WriteFile(filepath.Join(dir, "standin_kernels.py"), standInKernels, 0o644)
	}
	return config.Knobs{}, nil
}
