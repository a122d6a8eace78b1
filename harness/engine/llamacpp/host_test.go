package llamacpp_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// onHost makes the rig run the programs of a folder, with no container.
func (r *rig) onHost(programs string) {
	delete(r.settings, "image")
	r.settings["runtime"], r.settings["programs"] = "host", programs
}

func TestHostAndPodmanGiveTheSameNumbers(t *testing.T) {
	for _, build := range builds {
		for _, scorer := range []string{"built-in", "llama-perplexity"} {
			t.Run(fmt.Sprint(build, " ", scorer), func(t *testing.T) {
				r := newRig(t, build)
				r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{Shards: 2}))
				r.add("noisy", toy.NewRandom(toy.Shape{}, toy.Options{Noise: 0.3}))
				r.settings["stages"] = "{ppl: {scorer: " + scorer + "}}"
				contained := r.score(0)
				r.onHost(testhost.Tool(t, toolbox.Llama(build)))
				native := r.score(0)
				for name, result := range contained {
					assert.NotEqual(t, result.Key, native[name].Key)
					if scorer != "built-in" {
						// The tool's NLL is fitted to the last figure that it printed, and under load it loses some.
						for _, fitted := range []evidence.Metric{evidence.NLL, evidence.PPL, evidence.PPLRatio} {
							assert.InDelta(t, result.Metrics[fitted], native[name].Metrics[fitted],
								1e-5*result.Metrics[fitted])
							delete(result.Metrics, fitted)
							delete(native[name].Metrics, fitted)
						}
					}
					assert.Equal(t, result.Metrics, native[name].Metrics)
				}
				assert.Positive(t, native["noisy"].Metrics[evidence.KLMean])
				stored, err := os.ReadFile(r.results().ResultPath(native["noisy"].Key, native["noisy"].ID))
				require.NoError(t, err)
				assert.NotContains(t, string(stored), r.settings["programs"])
				assert.NotContains(t, string(stored), "/tmp/")
			})
		}
	}
}

// ownBuild is a copy of llama.cpp's files that a test may change.
// Like a build folder, it has the libraries beside the programs.
func (r *rig) ownBuild(libraries bool) string {
	bin := testhost.Tool(r.t, toolbox.Llama(r.build))
	script := `mkdir "$1"; cp "$0"/llama-server "$0"/llama-perplexity "$1"`
	if libraries {
		script += `; cp -d "$0"/../lib/libllama* "$0"/../lib/libggml* "$0"/../lib/libmtmd* "$1"`
	}
	r.Run("sh", "-ec", script, bin, r.Path("my [build]")).Exits(0)
	r.Env = append(r.Env, "LD_LIBRARY_PATH="+filepath.Join(bin, "..", "lib"))
	return r.Path("my [build]")
}

func TestARebuildIsANewProtocolAndIsNamed(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.addBigram("base", toy.BigramOptions{})
	programs := r.ownBuild(true)
	r.onHost(strconv.Quote(programs))
	first := r.score(0)["base"]
	assert.Equal(t, first.ID, r.score(0)["base"].ID)
	assert.Equal(t, "libllama.so.0.0.1", first.Provenance.Effective["library"])

	r.Run("sh", "-ec", `echo >> "$0/libggml-cpu.so"`, programs).Exits(0)
	output := r.census("run", "ref").Exits(0)
	assert.Regexp(t, `ref base: measuring \(programs changed from \w{12} to \w{12} \(libggml-cpu.so\)\)`, output.Stderr)
	assert.Contains(t, r.census("compare").Exits(0).Stdout, "(libggml-cpu.so)")
	assert.Regexp(t, `(?m)^base @\w{12} .*\nbase @\w{12} `, r.census("compare", "--vary", "programs").Exits(0).Stdout)
	assert.Regexp(t, `(?m)^env -i .*PATH=.* scorer `, r.census("run", "ref", "--dry-run").Exits(0).Stdout)
	assert.Regexp(t, `ok +programs +.*llama-server, whose build is sha256:`, r.census("doctor").Exits(0).Stdout)
}

// The programs here load their libraries from elsewhere, so to census they are a static build.
func TestABuildWithoutLibllamaIsScoredByItsOwnTool(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.addBigram("base", toy.BigramOptions{})
	r.addBigram("noisy", toy.BigramOptions{Options: toy.Options{Noise: 0.1}})
	programs := r.ownBuild(false)
	r.onHost(strconv.Quote(programs))
	requireProblem(t, r.score(3)["base"], evidence.CauseUnsupported, "static build")

	output := r.Census("check", "base.gguf", "noisy.gguf", "--programs", programs, "--corpus", "corpus.txt",
		"--stages", "ref,cand")
	assert.Contains(t, output.Exits(0).Stderr, "so llama-perplexity scores")
	assert.Contains(t, output.Stdout, "verdict: pass")
}
