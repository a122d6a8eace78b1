package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence"
	"census/harness/machine"
)

// hopeless is more stranded memory than another user's desktop could explain. A start on top of it may hang for good.
const hopeless = 16 << 30

// devices are the census's lanes. Slurm's choice overrides the config's.
func (e *examination) devices() []*int {
	if len(e.Config.Devices) == 0 || machine.AssignedDevices() != nil {
		return []*int{nil}
	}
	devices := make([]*int, len(e.Config.Devices))
	for i := range devices {
		devices[i] = &e.Config.Devices[i]
	}
	return devices
}

func (e *examination) checkGPUs() {
	backend := e.Config.GPU
	if backend == config.NoGPU {
		if found := e.Root.Backend(); found != config.NoGPU {
			e.pass("GPU", "none is used, though `gpu: %s` should work here", found)
		}
		return
	}
	all := e.Root.GPUs(backend)
	if len(all) == 0 {
		fix := map[config.GPU]string{
			config.ROCm: "`sudo modprobe amdgpu`", config.CUDA: "`sudo modprobe nvidia`",
			config.Vulkan: "see whether `lspci -k` shows its driver", config.Metal: "use a Mac",
		}
		e.fail("GPU", evidence.CauseGPUUnused, fmt.Sprintf("%s, or set `gpu: %s`", fix[backend], e.Root.Backend()),
			"this host has no GPU for %s", backend)
		return
	}
	var gpus []machine.GPU
	for _, device := range e.devices() {
		selected, err := e.Root.Select(backend, device)
		if err != nil {
			e.failWith("GPU", err)
			return
		}
		gpus = append(gpus, selected...)
	}
	for index, gpu := range all {
		if slices.Contains(gpus, gpu) {
			e.checkGPU(index, gpu)
		}
	}
	e.checkDevices(gpus)
	if backend == config.ROCm {
		e.checkMemlock()
		e.checkKernel(gpus)
	}
}

func (e *examination) checkGPU(index int, gpu machine.GPU) {
	facts, err := e.Root.Detect(e.Config.GPU, &index)
	if err != nil {
		e.failWith("GPU", err)
		return
	}
	e.pass("GPU", "%d: %s, %s; driver %s; firmware %s", index, facts.GPUModel, display.Bytes(facts.MemoryBytes),
		facts.State["driver"], cmp.Or(facts.State["firmware"], "unknown"))
	if holder := e.Root.LockHolder(e.Config.GPU, &index); holder != "" {
		e.pass("GPU use", "%d: held by %s; a run would wait for it", index, holder)
		return
	}
	gpus := []machine.GPU{gpu}
	holders, stranded := e.Root.Holders(gpus), e.Root.Stranded(gpus)
	for _, holder := range holders {
		e.checkHolder(index, holder)
	}
	switch problem := machine.StrandedProblem(stranded); {
	case stranded >= hopeless && e.Config.GPU == config.ROCm && len(e.Config.StopUnits) == 0:
		e.failWith("GPU use", problem)
	case stranded > 0:
		e.warn("GPU use", "look for another user's process with `sudo fuser -v "+gpu.RenderNode+"`; failing that, "+
			problem.Next, "%s", problem.Message)
	case len(holders) == 0:
		e.pass("GPU use", "%d: idle, with no stranded memory", index)
	}
}

func (e *examination) checkHolder(index int, holder machine.Process) {
	units := e.Root.Units(holder)
	for _, unit := range units {
		if slices.Contains(e.Config.StopUnits, unit) ||
			slices.Contains(e.Config.StopUnits, strings.TrimSuffix(unit, ".service")) {
			e.pass("GPU use", "%d: held by %s of %s, which a run stops", index, holder, unit)
			return
		}
	}
	fix := fmt.Sprintf("end it with `kill %d`, or name its unit in stop_units", holder.PID)
	if len(units) > 0 {
		fix = fmt.Sprintf("add %s to stop_units, or end it with `kill %d`", display.Shell(units[0]), holder.PID)
	}
	e.warn("GPU use", fix, "%s holds GPU %d, so a model may not fit beside it", holder, index)
}

func (e *examination) checkKernel(gpus []machine.GPU) {
	if slices.Contains(strings.Fields(e.Root.Read("proc/cmdline")), "amdgpu.noretry=0") {
		e.warn("kernel",
			"take it out of /etc/default/grub and run `sudo update-grub`, "+
				"or `sudo grubby --update-kernel=ALL --remove-args=amdgpu.noretry`; then reboot",
			"amdgpu.noretry=0 turns a GPU page fault into a silent hang")
	}
	for _, gpu := range gpus {
		if node := e.Root.KFDNode(gpu); node.Target == "gfx1151" && !node.SVM {
			e.warn("kernel",
				"boot Linux 6.18.4 or later; `grep HSA_AMD_SVM /boot/config-*` shows which kernels have it",
				"the kernel gives %s no shared virtual memory, which halogen needs", node.Target)
		}
	}
}
