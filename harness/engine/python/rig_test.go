package python_test

import (
	"encoding/json"
	"maps"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"census/harness/config"
	"census/harness/dev/pythontest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

var prose = corpus.Text[:4000]

type object = map[string]any

// rig is a folder with a config on the host runtime, whose reference is called base.
type rig struct {
	*testhost.Host
	t                     *testing.T
	python                string
	settings, checkpoints object
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigOn(t, testhost.New(t))
}

func rigOn(t *testing.T, host *testhost.Host) *rig {
	r := &rig{Host: host, t: t, python: testhost.Tool(t, testhost.Python), checkpoints: object{}}
	r.settings = object{
		"engine": "transformers", "runtime": "host", "programs": r.python, "corpus": "corpus.txt", "reference": "base",
		"knobs": object{"OMP_NUM_THREADS": 1}, "stages": object{"ppl": object{"seq": 64, "windows": 12}},
		"gates": object{"kl_mean": object{"max": 100}},
	}
	r.Write("corpus.txt", prose)
	return r
}

// on lists a checkpoint under an engine, and returns its entry.
func (r *rig) on(engine, name, path string, more config.Knobs) object {
	knobs, err := pythontest.Knobs(engine, r.python, r.Dir)
	require.NoError(r.t, err)
	// Random weights predict no better than chance.
	entry := object{"path": path, "engine": engine, "knobs": knobs, "accept": "dead_model"}
	switch engine {
	case "llama.cpp":
		entry["programs"], knobs["threads"] = testhost.Tool(r.t, toolbox.Llama(toolbox.NewestLlama)), "1"
	case "vllm", "mlx":
		knobs["OMP_NUM_THREADS"] = "1"
	}
	maps.Copy(knobs, more)
	r.checkpoints[name] = entry
	return entry
}

// addFolder writes a model as the folder NAME, and lists it under transformers.
func (r *rig) addFolder(name string, model *toy.Model) object {
	require.NoError(r.t, model.WriteFolder(r.Path(name)))
	return r.on("transformers", name, name, nil)
}

// addFile writes a model as NAME.gguf, and lists it under llama.cpp.
func (r *rig) addFile(name string, model *toy.Model, knobs config.Knobs) object {
	path, err := model.Write(r.Path(name))
	require.NoError(r.t, err)
	return r.on("llama.cpp", name, path, knobs)
}

// edit lays some values over a JSON file. A nil value removes its key.
func (r *rig) edit(name string, values object) {
	content, _ := os.ReadFile(r.Path(name))
	settings := object{}
	_ = json.Unmarshal(content, &settings)
	maps.Copy(settings, values)
	maps.DeleteFunc(settings, func(_ string, value any) bool { return value == nil })
	content, err := json.Marshal(settings)
	require.NoError(r.t, err)
	r.Write(name, string(content))
}

func (r *rig) census(args ...string) testhost.Output {
	r.settings["checkpoints"] = r.checkpoints
	text, err := yaml.Marshal(r.settings)
	require.NoError(r.t, err)
	r.Write("census.yaml", string(text))
	return r.Census(args...)
}

// run returns the stored results by stage and checkpoint, such as "cand noisy".
func (r *rig) run(exit int, args ...string) map[string]*evidence.Result {
	r.t.Helper()
	record := r.census(append([]string{"run", "--json"}, args...)...).Exits(exit).Record()
	results := map[string]*evidence.Result{}
	for _, entry := range record.Entries() {
		if entry.Result != "" {
			result, err := store.Results(r.Path("results")).Result(entry.Key, entry.Result)
			require.NoError(r.t, err)
			results[string(entry.Stage)+" "+entry.Checkpoint] = result
		}
	}
	return results
}

func requireProblem(t *testing.T, result *evidence.Result, cause evidence.Cause, message string) {
	t.Helper()
	require.NotNil(t, result.Problem, message)
	require.Contains(t, result.Problem.Message, message, result.Problem.Excerpt)
	require.Equal(t, cause, result.Problem.Cause)
	require.NotEmpty(t, result.Problem.Next)
	require.Empty(t, result.Metrics, "a broken run gives no number")
}

func requireSamePredictions(t *testing.T, result *evidence.Result, positions float64) {
	t.Helper()
	require.Equal(t, positions, result.Metrics[evidence.Positions], result.Checkpoint)
	require.Less(t, result.Metrics[evidence.KLMean], 1e-6, result.Checkpoint)
	require.InDelta(t, 1, result.Metrics[evidence.PPLRatio], 1e-3, result.Checkpoint)
}

func random(options toy.Options) *toy.Model {
	return toy.NewRandom(toy.Shape{Width: 128, QueriesPerKV: 2}, options)
}
