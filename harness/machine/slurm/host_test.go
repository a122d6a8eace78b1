package slurm_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/machinetest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

const hostConfig = "engine: llama.cpp\nruntime: host\nknobs: {threads: 1}\ncorpus: corpus.txt\nreference: a\n"

// newHostCluster has the real llama.cpp on the login node's PATH, and these models.
func newHostCluster(t *testing.T, models map[string]*toy.Model) *cluster {
	t.Helper()
	t.Parallel()
	h, _ := testhost.ROCm(t, machinetest.StrixHalo, machinetest.StrixHalo)
	h.Env = append(h.Env, "PATH="+h.Getenv("PATH")+":"+testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)))
	for name, model := range models {
		_, err := model.Write(h.Path(name))
		require.NoError(t, err)
	}
	return &cluster{Census: &halogentest.Census{Host: h}, t: t, root: h.JoinSlurm()}
}

func TestOnHostNumbersEqualALocalRuns(t *testing.T) {
	c := newHostCluster(t, map[string]*toy.Model{
		"a": toy.NewBigram(corpus.Text, toy.BigramOptions{}).Model,
		"b": toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Noise: 0.1}}).Model,
	})
	c.Write("corpus.txt", corpus.Text[:4000])
	shared := hostConfig + "checkpoints: {a: a.gguf, b: b.gguf}\n"
	c.Write("local.yaml", shared+"results: local\ncache: local-cache")
	local := c.Host.Census("run", "-c", "local.yaml", "ref", "cand", "--json").Exits(0).Record().Results
	require.Positive(t, local[1].Metrics[evidence.KLMean])

	c.Write("census.yaml", shared)
	submitted := c.submit("ref", "cand", "--wait", "--json", "--gres=gpu:1").Exits(0).Record()
	require.Equal(t, map[string]string{"ref a": "ok", "cand b": "ok"}, outcomes(submitted))
	for i, entry := range submitted.Results {
		assert.Equal(t, local[i].Key, entry.Key)
		assert.Equal(t, local[i].Metrics, entry.Metrics)
	}
	again := c.Host.Census("run", "ref", "cand", "--json").Exits(0).Record()
	assert.Equal(t, map[string]string{"ref a": "ok, reused", "cand b": "ok, reused"}, outcomes(again),
		"Slurm's variables are no host state")
}

func TestOnHostScancelLeavesNoProcess(t *testing.T) {
	c := newHostCluster(t,
		map[string]*toy.Model{"a": toy.NewRandom(toy.Shape{Layers: 4, Width: 256}, toy.Options{Context: 32768})})
	c.Write("corpus.txt", strings.Repeat(corpus.Text[:3000], 300)) // enough for minutes
	c.Write("census.yaml", hostConfig+"checkpoints: {a: a.gguf}\nstages: {niah: {depths: [30000]}}")
	engines := func() string { return c.Run("sh", "-c", `grep -ls "$0" /proc/[0-9]*/maps`, c.Path("a.gguf")).Stdout }
	for _, stage := range []string{"ref", "niah"} {
		wait := c.Start(c.submitCommand(stage, "--wait", "--json"))
		c.await("the engine", func() bool { return engines() != "" })
		c.Run("scancel", "--me").Exits(0)
		whole := wait().Exits(3).Record()
		assert.Empty(t, engines())
		assert.Equal(t, evidence.CauseInterrupted, whole.Results[0].Problem.Cause, stage)
	}
}
