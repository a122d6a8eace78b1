package podman

import (
	"fmt"
	"os"
	"slices"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/runtime"
)

// grants are what a container gets beyond podman's defaults.
type grants struct {
	devices []string
	// keepGroups passes on the caller's groups, which own the device files. It needs crun.
	keepGroups bool
	// rocm is host IPC, unlimited memlock and no seccomp filter.
	rocm bool
	// env chooses among the devices, where the container must have more than it may use.
	env evidence.Fields
}

// grantsOf works on a host without the GPU too, where it shows the usual device names.
func grantsOf(s runtime.Spec, root machine.Root) grants {
	if !slices.Contains([]config.GPU{config.ROCm, config.Vulkan, config.CUDA}, s.GPU) {
		return grants{}
	}
	g := grants{keepGroups: s.GPU != config.CUDA, rocm: s.GPU == config.ROCm}
	if g.rocm {
		g.devices = []string{"/dev/kfd"}
	}
	gpus, indexes := root.GPUs(s.GPU), machine.Visible(s.Device)
	if g.rocm && indexes != nil && len(gpus) > 1 && os.Geteuid() != 0 {
		// A rootless container has no device cgroup, and ROCm then fails to start unless every render node is there.
		g.devices = append(g.devices, "/dev/dri")
		g.env = evidence.Fields{"ROCR_VISIBLE_DEVICES": root.ROCmVisible(indexes)}
		return g
	}
	usual := func(index int) machine.GPU {
		if s.GPU == config.CUDA {
			return machine.GPU{Vendor: machine.NVIDIA, NVIDIAIndex: index}
		}
		return machine.GPU{RenderNode: fmt.Sprintf("/dev/dri/renderD%d", 128+index)}
	}
	for _, index := range indexes {
		gpu := usual(index)
		if index >= 0 && index < len(gpus) {
			gpu = gpus[index]
		}
		// ROCm and Vulkan list only the GPUs whose render node they can open.
		device := gpu.RenderNode
		if gpu.Vendor == machine.NVIDIA {
			device = fmt.Sprintf("nvidia.com/gpu=%d", gpu.NVIDIAIndex)
		}
		g.devices = append(g.devices, device)
	}
	if indexes != nil {
		return g
	}
	if len(gpus) == 0 {
		gpus = []machine.GPU{usual(0)}
	}
	for _, gpu := range gpus {
		all := "/dev/dri"
		if gpu.Vendor == machine.NVIDIA {
			all = "nvidia.com/gpu=all"
		}
		if !slices.Contains(g.devices, all) {
			g.devices = append(g.devices, all)
		}
	}
	return g
}

// envOf is a container's variables.
func envOf(s runtime.Spec) evidence.Fields { return grantsOf(s, machine.This).env.With(s.Env) }
