package llamacpp

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/testhost"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/evidence"
)

// follow reads a log as a run would, and returns the cause of its failure, if it has one.
func follow(text string, gpu config.GPU, knobs config.Knobs) (*toolLog, evidence.Cause) {
	log := &toolLog{gpu: gpu, knobs: knobs}
	var err error
	for line := range strings.Lines(text) {
		if err = log.observe(strings.TrimRight(line, "\r\n")); err != nil {
			break
		}
	}
	if err == nil && log.printed.Windows < max(1, log.windows) {
		err = log.whyIncomplete()
	}
	if problem, failed := errors.AsType[*evidence.Problem](err); failed {
		return log, problem.Cause
	}
	return log, ""
}

func TestPublishedLogsAreClassified(t *testing.T) {
	for name, want := range map[string]struct {
		gpu        config.GPU
		perplexity float64
		cause      evidence.Cause
		layers     string
	}{
		"ppl-rocm-2026-08.log":      {config.NoGPU, 6.1261, "", ""}, // it has no lines of the load
		"ref-cpu-2026-08.log":       {config.NoGPU, 55470.5168, "", ""},
		"ref-ik-cuda-2026-03.log":   {config.CUDA, 9.6856, "", "25/25"},
		"ppl-ik-cuda-2025-07.log":   {config.CUDA, 3.1467, "", "62/62"},
		"nan-ik-cuda-2024-10.log":   {config.CUDA, 0, evidence.CauseNotFinite, "33/33"},
		"nan-ik-vulkan-2025-07.log": {config.NoGPU, 0, evidence.CauseNotFinite, ""},
		"oom-cuda-2025-08.log":      {config.NoGPU, 0, evidence.CauseOutOfMemory, ""},
		"too-short.log":             {config.NoGPU, 0, evidence.CauseBadInput, ""},
	} {
		text, err := os.ReadFile(testhost.Data(t, "samples", "llama-perplexity", name))
		require.NoError(t, err)
		log, cause := follow(string(text), want.gpu, nil)
		assert.Equal(t, want.cause, cause, name)
		assert.Equal(t, want.perplexity, log.printed.Perplexity, name)
		assert.Equal(t, want.layers, log.effective()["gpu_layers"], name)
	}
}

func TestAGPUMustHaveADeviceAndLayers(t *testing.T) {
	const (
		device = "0.00.1 I llama_model_load_from_file_impl: using device ROCm0 (Radeon(TM) 8060S (gfx1151)) " +
			"(0000:c5:00.0) - 9000 MiB free\n"
		all  = "load_tensors: offloaded 33/33 layers to GPU\n"
		none = "load_tensors: offloaded 0/33 layers to GPU\n"
		rest = "perplexity: calculating perplexity over 2 chunks, n_ctx=512\n[1]5.1000,[2]6.2000,"
	)
	for _, c := range []struct {
		log, layers string
		gpu         config.GPU
		want        evidence.Cause
	}{
		{device + all, "999", config.ROCm, ""},
		{device + none, "0", config.ROCm, ""},
		{device + none, "999", config.ROCm, evidence.CauseGPUUnused},
		{device + all, "999", config.Vulkan, evidence.CauseGPUUnused},
		{all, "999", config.ROCm, evidence.CauseGPUUnused},
		{"f: using device Meta(CUDA0,CUDA1) (Meta(A,B)) (unknown id) - 9 MiB free\n" + all, "999", config.CUDA, ""},
		{"f: - device 0: CUDA0 (A)\nf: using device Meta() (Meta()) - 9 MiB free\n" + all, "999", config.CUDA, ""},
		{"f: using device Meta(CPU) (Meta(A)) - 9 MiB free\n" + all, "999", config.CUDA, evidence.CauseGPUUnused},
	} {
		_, cause := follow(c.log+rest, c.gpu, config.Knobs{knobGPULayers: c.layers})
		assert.Equal(t, c.want, cause, c)
	}
	log, _ := follow(device+all+rest, config.ROCm, nil)
	assert.Equal(t, evidence.Fields{"devices": "ROCm0 (Radeon(TM) 8060S (gfx1151))", "gpu_layers": "33/33"},
		log.effective())
	assert.Equal(t, scorer.Printed{Perplexity: 6.2, Windows: 2}, log.printed,
		"the last running figure will do where the summary was lost")
}

func TestOnlyFiguresAreReadFromTheEndOfAVeryLongLog(t *testing.T) {
	log := &toolLog{gpu: config.NoGPU}
	log.bytes = searchedBytes - 1
	for _, line := range []string{"filler", "out of memory", "offloaded 1/2 layers to GPU", "[1]5.1000,"} {
		require.NoError(t, log.observe(line))
	}
	assert.Empty(t, log.complaints)
	assert.Empty(t, log.effective())
	assert.Equal(t, scorer.Printed{Perplexity: 5.1, Windows: 1}, log.printed)
}

func FuzzToolLog(f *testing.F) {
	f.Add("calculating perplexity over 1 chunks\n[1]5.0,\nFinal estimate: PPL = 5.0 +/- 1")
	f.Add("you need at least 1024 tokens\ntokenizes to only 3 tokens\n[1]-nan,")
	f.Fuzz(func(t *testing.T, text string) {
		log, cause := follow(text, config.CUDA, nil)
		require.True(t, cause != "" || log.printed.Windows > 0)
	})
}
