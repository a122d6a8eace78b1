package machine_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/evidence"
	"census/harness/machine"
)

const gib = machinetest.GiB

func layOut(t *testing.T, gpus ...machinetest.AMD) machinetest.Tree {
	tree := machinetest.New(t, t.TempDir())
	for n, gpu := range gpus {
		tree.AddAMD(n, gpu)
	}
	return tree
}

func detect(t *testing.T, tree machinetest.Tree, backend config.GPU, device *int) machine.Facts {
	t.Helper()
	facts, err := tree.Detect(backend, device)
	require.NoError(t, err)
	return facts
}

func TestDetectReadsAnAPU(t *testing.T) {
	tree := layOut(t, machinetest.StrixHalo)
	facts := detect(t, tree, config.ROCm, nil)
	assert.Equal(t, "AMD gfx1151 1002:1586 rev c1", facts.GPUModel)
	assert.Equal(t, evidence.Fields{
		"kernel": "6.18.4", "driver": "amdgpu", "firmware": "113-STANDIN-001 mec=0x0000001f",
	}, facts.State)
	assert.EqualValues(t, 120*gib, facts.MemoryBytes)
	assert.EqualValues(t, 120*gib+gib/2, detect(t, tree, config.Vulkan, nil).MemoryBytes)
	assert.Equal(t, "Stand-in CPU", facts.CPU)

	tree.Write(machinetest.Device(0, "fw_version/mec_fw_version"), "0x00000020")
	tree.Write("sys/module/amdgpu/version", "6.16.6")
	upgraded := detect(t, tree, config.ROCm, nil)
	assert.Len(t, facts.State.Changes(upgraded.State), 2)
	assert.Equal(t, facts.GPUModel, upgraded.GPUModel, "state is no part of the model")
}

func TestDetectTellsDevicesApart(t *testing.T) {
	tree := layOut(t, machinetest.StrixHalo, machinetest.Radeon)
	tree.Write(machinetest.Device(2, "uevent"), "MODALIAS=platform:amdgpu_xcp_0")
	card := detect(t, tree, config.ROCm, new(1))
	assert.Equal(t, "AMD gfx1100 1002:744c rev c1", card.GPUModel)
	assert.EqualValues(t, 24*gib, card.MemoryBytes, "a card's GTT is no place for a model")
	assert.Equal(t, card.GPUModel+" + AMD gfx1151 1002:1586 rev c1", detect(t, tree, config.Vulkan, nil).GPUModel)
	_, err := tree.Detect(config.ROCm, new(2))
	assert.ErrorContains(t, err, "there is no GPU 2")

	t.Setenv("SLURM_JOB_GPUS", "1")
	assert.Equal(t, card, detect(t, tree, config.ROCm, nil))
}

func TestDetectWithoutAGPU(t *testing.T) {
	for _, facts := range []machine.Facts{
		detect(t, layOut(t), config.ROCm, new(3)), detect(t, layOut(t, machinetest.Radeon), config.NoGPU, new(3)),
	} {
		assert.Empty(t, facts.GPUModel)
		assert.Equal(t, evidence.Fields{"kernel": "6.18.4"}, facts.State)
	}
}

func TestDetectAsksNVIDIASMI(t *testing.T) {
	tree := layOut(t)
	tree.AddNVIDIA(0, "NVIDIA GeForce RTX 4090")
	facts := detect(t, tree, config.CUDA, nil)
	assert.Equal(t, "NVIDIA GeForce RTX 4090", facts.GPUModel)
	assert.Equal(t, evidence.Fields{"kernel": "6.18.4", "driver": "nvidia 580.65.06", "firmware": "95.02.18.80.5F"},
		facts.State)
	assert.EqualValues(t, 24564<<20, facts.MemoryBytes)

	tree.Write("smi/--id=0000:c0:00.0/--query-gpu=driver_version,vbios_version,memory.total,name",
		"Failed to initialize NVML")
	_, err := tree.Detect(config.CUDA, nil)
	assert.ErrorContains(t, err, "Failed to initialize NVML")
}

func TestBackendPrefersTheMakersOwn(t *testing.T) {
	tree := layOut(t)
	assert.Equal(t, config.NoGPU, tree.Backend())
	tree.AddDRM(0, "i915", "0x8086", "8086:A780")
	assert.Equal(t, config.Vulkan, tree.Backend())
	tree.AddAMD(1, machinetest.Radeon)
	assert.Equal(t, config.ROCm, tree.Backend())
	tree.AddNVIDIA(2, "card")
	assert.Equal(t, config.CUDA, tree.Backend())
}

func TestAssignedDevicesAreTheNodesOwnNumbers(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "0,1")
	assert.Nil(t, machine.AssignedDevices())
	t.Setenv("SLURM_JOB_GPUS", "2,3")
	assert.Equal(t, []int{2, 3}, machine.AssignedDevices())
	t.Setenv("SLURM_STEP_GPUS", "3")
	assert.Equal(t, []int{3}, machine.AssignedDevices())
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestWatchKeepsThePeakAndWaitsForTheReturn(t *testing.T) {
	tree, gtt := layOut(t, machinetest.StrixHalo, machinetest.Radeon), machinetest.Device(0, "mem_info_gtt_used")
	tree.Write(gtt, 1*gib)
	watch := tree.WatchMemory(config.ROCm, new(0))
	defer watch.Stop()
	tree.Write(machinetest.Device(1, "mem_info_vram_used"), 20*gib)
	tree.Write(gtt, 36*gib)
	require.Eventually(t, func() bool { return watch.Peak() == 35*gib }, time.Minute, 10*time.Millisecond)

	assert.ErrorContains(t, watch.AwaitReturn(briefly(t)), "35.0 GiB of GPU memory is stranded")
	tree.AddProcess(70, 1, "ollama", "/")
	tree.HoldROCm(70, 0)
	assert.ErrorContains(t, watch.AwaitReturn(briefly(t)), "ollama (pid 70) holds the GPU")

	returned := make(chan error)
	go func() { returned <- watch.AwaitReturn(t.Context()) }()
	tree.Write(gtt, gib+gib/2)
	assert.NoError(t, <-returned)
	assert.EqualValues(t, 35*gib, watch.Peak())
}

func TestWatchReadsNVIDIAAndIgnoresWhatItCannotRead(t *testing.T) {
	tree := layOut(t)
	tree.AddDRM(0, "i915", "0x8086", "8086:A780")
	blind := tree.WatchMemory(config.Vulkan, nil)
	assert.NoError(t, blind.AwaitReturn(t.Context()))
	assert.Zero(t, blind.Peak())

	tree.AddNVIDIA(1, "card")
	watch := tree.WatchMemory(config.CUDA, nil)
	defer watch.Stop()
	tree.Write("smi/--id=0000:c1:00.0/--query-gpu=memory.used", 1300)
	assert.EqualValues(t, 1000<<20, watch.Now())
}

func TestAwaitReleaseNamesOnlyMemoryThatNobodyHolds(t *testing.T) {
	assert.NoError(t, layOut(t).AwaitRelease(t.Context()))
	tree := layOut(t, machinetest.StrixHalo)
	tree.Write(machinetest.Device(0, "mem_info_gtt_used"), 35*gib)
	assert.ErrorContains(t, tree.AwaitRelease(briefly(t)), "stranded")

	tree.AddProcess(80, 1, "compositor", "/")
	tree.HoldVulkan(80, 0, 100<<20)
	assert.ErrorContains(t, tree.AwaitRelease(briefly(t)), "stranded", "a small client does not explain it")
	tree.AddProcess(81, 1, "llama-server", "/")
	tree.HoldVulkan(81, 0, 34*gib)
	assert.NoError(t, tree.AwaitRelease(t.Context()))
}

func TestHoldersAreThoseOfTheGPUAsked(t *testing.T) {
	tree := layOut(t, machinetest.Radeon, machinetest.Radeon)
	tree.AddNVIDIA(2, "card")
	tree.AddProcess(70, 1, "vllm", "/")
	tree.HoldROCm(70, 1)
	tree.Write("smi/--id=0000:c2:00.0/--query-compute-apps=pid", 71)
	gpus := tree.GPUs(config.Vulkan)
	assert.Empty(t, tree.Holders(gpus[:1]))
	assert.Equal(t, []machine.Process{{PID: 70, Name: "vllm"}, {PID: 71, Name: "a process"}}, tree.Holders(gpus[1:]))
}

func TestACardCountsAndTheIntegratedGPUBesideItDoesNot(t *testing.T) {
	desktop := layOut(t, machinetest.Radeon,
		machinetest.AMD{Target: 100306, VRAM: gib / 2, GTT: 32 * gib, Integrated: true})
	for _, backend := range []config.GPU{config.ROCm, config.Vulkan} {
		assert.EqualValues(t, 24*gib, detect(t, desktop, backend, nil).MemoryBytes)
	}
	assert.EqualValues(t, 32*gib, detect(t, desktop, config.ROCm, new(1)).MemoryBytes)
	assert.Equal(t, config.ROCm, desktop.Backend())
}

func TestAnAMDGPUThatTheROCmImageLacksGetsVulkan(t *testing.T) {
	for name, gpu := range map[string]machinetest.AMD{
		"780M": {Target: 110003, Integrated: true}, "680M": {Target: 100305, Integrated: true},
		"RX 6600": {Target: 100302}, "RX 6700": {Target: 100301},
	} {
		assert.Equal(t, config.Vulkan, layOut(t, gpu).Backend(), name)
	}
	assert.Equal(t, config.ROCm, layOut(t, machinetest.AMD{Target: 90010}).Backend(), "an MI210, which is gfx90a")
}

func TestMemoryThatNVIDIASMIDoesNotKnowIsNotZero(t *testing.T) {
	tree := layOut(t)
	tree.AddNVIDIA(0, "NVIDIA GB10")
	tree.Write("smi/--id=0000:c0:00.0/--query-gpu=memory.used", "[N/A]")
	_, known := tree.Used(tree.GPUs(config.CUDA))
	assert.False(t, known)
}
