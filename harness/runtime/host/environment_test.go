package host

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/evidence"
)

func TestGPUVariables(t *testing.T) {
	const cuda, hip, rocr, vulkan = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES"
	tree := machinetest.New(t, t.TempDir())
	tree.AddAMD(0, machinetest.StrixHalo)
	tree.AddAMD(1, machinetest.Radeon)
	tree.AddNVIDIA(2, "first")
	tree.AddNVIDIA(3, "second")
	shell := evidence.Fields{cuda: "own", hip: "own", rocr: "own", vulkan: "own"}
	choose := func(backend config.GPU, device *int) evidence.Fields {
		env := shell.With(nil)
		require.NoError(t, chooseGPU(env, tree.Root, backend, device))
		return env
	}

	noGPU := evidence.Fields{cuda: "-1", hip: "-1", rocr: "own", vulkan: ""}
	assert.Equal(t, noGPU, choose("", nil))
	assert.Equal(t, noGPU, choose(config.NoGPU, nil))
	assert.Equal(t, noGPU, choose(config.NoGPU, new(1)))
	assert.Equal(t, evidence.Fields{cuda: "own", hip: "-1", rocr: "own", vulkan: ""}, choose(config.CUDA, nil))
	assert.Equal(t, evidence.Fields{cuda: "GPU-3", hip: "-1", rocr: "own", vulkan: ""}, choose(config.CUDA, new(1)))
	assert.Equal(t, evidence.Fields{cuda: "own", hip: "own", rocr: "own", vulkan: ""}, choose(config.ROCm, nil))
	assert.Equal(t, evidence.Fields{rocr: "1", vulkan: ""}, choose(config.ROCm, new(1)))
	assert.Equal(t, evidence.Fields{cuda: "-1", hip: "-1", rocr: "own", vulkan: "own"}, choose(config.Vulkan, nil))
	assert.Equal(t, evidence.Fields{cuda: "-1", hip: "-1", rocr: "own", "DRI_PRIME": "pci-0000_c1_00_0!"},
		choose(config.Vulkan, new(1)))
	assert.ErrorContains(t, chooseGPU(evidence.Fields{}, tree.Root, config.CUDA, new(2)), "there is no GPU 2")

	// A folder stands in for a device file that Slurm keeps this job from opening.
	require.NoError(t, os.Remove(tree.Path("dev/dri/renderD128")))
	require.NoError(t, os.Mkdir(tree.Path("dev/dri/renderD128"), 0o700))
	assert.Equal(t, "0", choose(config.ROCm, new(1))[rocr])
}
