package llamacpp_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/dev/llamacpptest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

var (
	builds = []int{testhost.OldestLlama, toolbox.NewestLlama}
	// prose is 12 windows of 512 to a toy model, and ends in a line end that is not scored.
	prose = corpus.Text[:6300] + "\n"
)

// rig is a folder with a config whose reference is called base. Each checkpoint is NAME.gguf.
type rig struct {
	*testhost.Host
	t        *testing.T
	build    int
	settings map[string]string
	models   map[string]string
}

func newRig(t *testing.T, build int) *rig {
	t.Parallel()
	return rigOn(t, testhost.Podman(t), build)
}

func rigOn(t *testing.T, host *testhost.Host, build int) *rig {
	r := &rig{Host: host, t: t, build: build, models: map[string]string{}}
	// One thread keeps tests that run side by side from spinning on each other.
	r.settings = map[string]string{
		"engine": "llama.cpp", "corpus": "corpus.txt", "reference": "base", "knobs": "{threads: 1}",
	}
	r.Write("corpus.txt", prose)
	return r
}

func (r *rig) add(name string, model *toy.Model) {
	path, err := model.Write(r.Path(name))
	require.NoError(r.t, err)
	r.models[name] = fmt.Sprintf("{path: %q, accept: dead_model}", path) // random weights predict no better than chance
}

func (r *rig) addBigram(name string, options toy.BigramOptions) *toy.Bigram {
	bigram := toy.NewBigram(prose, options)
	r.add(name, bigram.Model)
	return bigram
}

func (r *rig) census(args ...string) testhost.Output {
	if r.settings["image"] == "" && r.settings["runtime"] == "" {
		r.settings["image"] = r.LlamaImage(r.build)
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(r.settings)) {
		fmt.Fprintf(&text, "%s: %s\n", key, r.settings[key])
	}
	text.WriteString("checkpoints:\n")
	for _, name := range slices.Sorted(maps.Keys(r.models)) {
		fmt.Fprintf(&text, "  %s: %s\n", name, r.models[name])
	}
	r.Write("census.yaml", text.String())
	return r.Census(args...)
}

// score runs ref and cand, and returns the stored results by checkpoint. A noise floor's is called "floor".
func (r *rig) score(exit int, args ...string) map[string]*evidence.Result {
	r.t.Helper()
	results := map[string]*evidence.Result{}
	for _, entry := range r.census(append([]string{"run", "ref", "cand", "--json"},
		args...)...).Exits(exit).Record().Results {
		if entry.Stage == evidence.StageVerify || entry.Stage == evidence.StageSettings {
			continue
		}
		if entry.Stage == evidence.StageFloor {
			entry.Checkpoint = "floor"
		}
		if entry.Result != "" {
			result, err := r.results().Result(entry.Key, entry.Result)
			require.NoError(r.t, err)
			results[entry.Checkpoint] = result
		}
	}
	if r.settings["image"] != "" {
		require.Empty(r.t, r.Containers())
	}
	return results
}

func (r *rig) results() store.Results { return store.Results(r.Path("results")) }

func (r *rig) positions(result *evidence.Result) []evidence.Position {
	data, err := r.results().ReadArtifact(result, evidence.ArtifactPositions)
	require.NoError(r.t, err)
	positions, err := evidence.DecodePositions(data)
	require.NoError(r.t, err)
	return positions
}

func (r *rig) passages(result *evidence.Result) (passages []evidence.Passage) {
	data, err := r.results().ReadArtifact(result, evidence.ArtifactPassages)
	require.NoError(r.t, err)
	require.NoError(r.t, json.Unmarshal(data, &passages))
	return passages
}

// program runs one of the build's own programs on this host.
func (r *rig) program(name string, args ...string) testhost.Output {
	return r.Run(testhost.Tool(r.t, toolbox.Llama(r.build))+"/"+name, args...).Exits(0)
}

// peer returns figures that llama-perplexity prints, by their labels.
func (r *rig) peer(args []string, labels ...string) []float64 {
	return llamacpptest.Perplexity(r.t, r.build, r.Dir,
		append([]string{"--kl-divergence-base", "base.logits"}, args...), labels...)
}

func requireProblem(t *testing.T, result *evidence.Result, cause evidence.Cause, message string) {
	t.Helper()
	require.NotNil(t, result.Problem, message)
	require.Contains(t, result.Problem.Message, message)
	require.Equal(t, cause, result.Problem.Cause)
	require.NotEmpty(t, result.Problem.Next)
	require.Empty(t, result.Metrics, "a broken run gives no number")
}

func requireIdentical(t *testing.T, result *evidence.Result) {
	t.Helper()
	require.Equal(t, evidence.OK, result.Status)
	for metric, want := range (evidence.Metrics{
		evidence.KLMean: 0, evidence.KLMax: 0, evidence.DPRMS: 0, evidence.Top1: 1, evidence.PPLRatio: 1,
	}) {
		require.Contains(t, result.Metrics, metric)
		require.Equal(t, want, result.Metrics[metric], metric)
	}
}
