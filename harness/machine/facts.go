package machine

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
)

// Facts describe a host and the GPUs that one job sees. What cannot be read is left empty.
type Facts struct {
	Name, CPU string
	// GPUModel is the same for the same hardware on any host. Several GPUs are joined by " + ".
	GPUModel string
	// State is kernel, driver and firmware.
	State evidence.Fields
	// MemoryBytes is the GPU memory that a model can use. An integrated GPU beside a card adds none.
	MemoryBytes int64
}

// description is what a GPU's driver says of it.
type description struct {
	model, driver, firmware string
	memoryBytes             int64
}

// Detect reads this machine.
func Detect(backend config.GPU, device *int) (Facts, error) { return This.Detect(backend, device) }

// Detect fails for a device that is not there. A host with no GPU at all is no error, so that a dry run needs none.
func (r Root) Detect(backend config.GPU, device *int) (Facts, error) {
	name, _ := os.Hostname()
	facts := Facts{Name: name, CPU: cmp.Or(r.cpuModel(), runtime.GOARCH), State: evidence.Fields{}}
	var models, drivers, firmware []string
	if len(r.GPUs(backend)) > 0 {
		gpus, err := r.Select(backend, device)
		if err != nil {
			return facts, err
		}
		for _, gpu := range gpus {
			described, err := r.describe(gpu, backend)
			if err != nil {
				return facts, err
			}
			models = append(models, described.model)
			drivers = append(drivers, described.driver)
			firmware = append(firmware, described.firmware)
			if slices.Contains(r.cardsAmong(gpus), gpu) {
				facts.MemoryBytes += described.memoryBytes
			}
		}
	}
	facts.GPUModel = strings.Join(slices.Sorted(slices.Values(models)), " + ")
	for name, values := range map[string][]string{
		"kernel": {r.Read("proc/sys/kernel/osrelease")}, "driver": drivers, "firmware": firmware,
	} {
		if value := strings.Trim(strings.Join(slices.Compact(values), "; "), "; "); value != "" {
			facts.State[name] = value
		}
	}
	return facts, nil
}

func (r Root) describe(gpu GPU, backend config.GPU) (description, error) {
	if gpu.Vendor == NVIDIA {
		return describeNVIDIA(gpu)
	}
	if apple, isMac := describeApple(); isMac {
		return apple, nil
	}
	return r.describeDRM(gpu, backend), nil
}

// cpuModel reads only the first processor's lines: the whole file is slow on a large machine.
func (r Root) cpuModel() string {
	file, err := os.Open(r.Path("proc/cpuinfo"))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	head := make([]byte, 1024)
	n, _ := file.Read(head)
	return pairs(string(head[:n]), ":")["model name"]
}

// Backend guesses the back end of this machine.
func Backend() config.GPU { return This.Backend() }

// Backend prefers the maker's own back end, where llama.cpp's image for it can use the GPU.
func (r Root) Backend() config.GPU {
	switch {
	case len(r.GPUs(config.CUDA)) > 0:
		return config.CUDA
	case len(r.GPUs(config.ROCm)) > 0 && len(r.Glob("dev/kfd")) > 0 && r.builtForROCm():
		return config.ROCm
	case len(r.GPUs(config.Vulkan)) > 0:
		return config.Vulkan
	case len(r.GPUs(config.Metal)) > 0:
		return config.Metal
	}
	return config.NoGPU
}
