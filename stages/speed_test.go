package stages_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/servertest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// configureHostLlama runs a build of the real llama.cpp with no container.
func configureHostLlama(t *testing.T, h *testhost.Host, build int, more string) {
	t.Helper()
	programs := testhost.Tool(t, toolbox.Llama(build))
	h.Write("census.yaml",
		fmt.Sprintf("engine: llama.cpp\nruntime: host\nprograms: %s\nknobs: {threads: 1}\n%s", programs, more))
}

func TestSpeedSharesALoadAndKeepsItsContextWhenRunAlone(t *testing.T) {
	t.Parallel()
	for _, build := range []int{testhost.OldestLlama, toolbox.NewestLlama} {
		h := testhost.New(t)
		writeToy(t, h, "m", bigram(toy.Options{}))
		configureHostLlama(t, h, build, `checkpoints: {m: m.gguf}
stages: {niah: {depths: [2000], positions: [0.5], max_tokens: 48}, speed: {depths: [0, 1k], tokens: 16}}
gates: {decode_tps_0: {min: 1e9}, peak_bytes: {max: 1e12}}`)

		record := h.Census("run", "--json", "niah", "speed").Exits(1).Record()
		together := servertest.Results(t, h, record)
		assert.Equal(t, 1, loads(t, h, together))
		speed := together["speed m"]
		require.Equal(t, evidence.OK, speed.Status, speed.Problem)
		assert.Equal(t, "server", speed.Provenance.Effective["clock"])
		assert.Equal(t, speed.Host.Name, speed.Protocol[evidence.FieldHost])
		assert.Len(t, speed.Samples, 4)
		assert.Positive(t, speed.Metrics[evidence.LoadSeconds])
		assert.InDelta(t, 2048*2*256*2, speed.Metrics[evidence.CacheBytes], 0, "keys and values of one layer in F16")
		assert.Greater(t, speed.Metrics[evidence.PeakBytes], speed.Metrics[evidence.CacheBytes])

		output := h.Census("run", "speed", "--fresh").Exits(1).Stdout
		assert.Regexp(t, `prefill@0 +decode@0 +prefill@1k +decode@1k`, output)
		assert.Regexp(t, `decode_tps_0 \S+ is \S+ below its min`, output)
		assert.Regexp(t, `context\s+of\s+2,048`, output)
		assert.Contains(t, h.Census("compare", "--format", "csv").Exits(0).Stdout,
			"speed.decode_tps,speed.decode_tps_low")
	}
}

func TestSpeedDoesNotMeasureAnotherStagesLargerCache(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	writeToy(t, h, "m", bigram(toy.Options{}))
	configureHostLlama(t, h, toolbox.NewestLlama, `checkpoints: {m: m.gguf}
stages: {niah: {depths: [400], positions: [0.5]}, speed: {depths: [0], tokens: 16, repeats: 1, context: 1k}}`)
	results := servertest.Results(t, h, h.Census("run", "--json", "niah", "speed").Exits(0).Record())
	assert.InDelta(t, 1024*2*256*2, results["speed m"].Metrics[evidence.CacheBytes], 0)
}

func TestSpeedOnTheHalogenStandIn(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Networked(t))
	c.Configure("knobs: {HALOGEN_CTX: 1024}\nstages: {speed: {depths: [0, 512], repeats: 1}}")
	record := c.Census("run", "--json", "--only", halogentest.Reference, "speed").Exits(0).Record()
	assert.Positive(t,
		servertest.Results(t, c.Host, record)["speed "+halogentest.Reference].Metrics[evidence.PrefillTPS])
}
