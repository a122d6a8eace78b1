package explain_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/faults"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// rig is a folder with base.gguf, a toy in F16, and sound.gguf, its Q8_0. Real llama.cpp scores them.
type rig struct {
	*testhost.Host
	t        *testing.T
	programs string
	place    string
	faults.Planter
}

var shape = toy.Shape{Layers: 3, Width: 64}

func newRig(t *testing.T, h *testhost.Host, build int, options toy.Options) *rig {
	t.Helper()
	r := &rig{Host: h, t: t, programs: testhost.Tool(t, toolbox.Llama(build))}
	r.place = "runtime: host\nprograms: " + r.programs
	source, err := toy.NewRandom(shape, options).Write(r.Path("source"))
	require.NoError(t, err)
	r.quantise(source, "base.gguf", "F16")
	r.quantise("base.gguf", "sound.gguf", "Q8_0")
	r.Planter, err = faults.Open(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), r.Path("base.gguf"),
		r.Path("sound.gguf"))
	require.NoError(t, err)
	r.Host.Write("corpus.txt", corpus.Text[:1100])
	return r
}

func onHost(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, testhost.New(t), toolbox.NewestLlama, toy.Options{})
}

func (r *rig) quantise(args ...string) {
	r.Run(filepath.Join(r.programs, "llama-quantize"), append(args, "1")...).Exits(0)
}

func (r *rig) plant(name string, plants ...faults.Plant) {
	require.NoError(r.t, r.Planter.Write(r.Path(name+".gguf"), plants...))
}

// configure takes each candidate as its name, or as a line of the config.
func (r *rig) configure(explain string, candidates ...string) {
	text := fmt.Sprintf(
		"engine: llama.cpp\n%s\ncache: cache\ncorpus: corpus.txt\nknobs: {threads: 1}\nreference: base\n"+
			"gates: {kl_mean: {max: 0.02}}\nstages: {ppl: {seq: 128}, %s}\ncheckpoints:\n",
		r.place,
		explain,
	)
	for _, name := range append(candidates, "base") {
		if !strings.Contains(name, ":") {
			name = fmt.Sprintf("%s: {path: %[1]s.gguf, accept: dead_model}", name) // random weights predict nothing
		}
		text += "  " + name + "\n"
	}
	r.Host.Write("census.yaml", text)
}

func entriesOf(run evidence.Run, stage evidence.Stage) map[string]evidence.Entry {
	entries := map[string]evidence.Entry{}
	for _, entry := range run.Results {
		if entry.Stage == stage {
			entries[entry.Checkpoint] = entry
		}
	}
	return entries
}

func (r *rig) result(entry evidence.Entry) *evidence.Result {
	r.t.Helper()
	require.Nil(r.t, entry.Problem)
	result, err := store.Results(r.Path("results")).Result(entry.Key, entry.Result)
	require.NoError(r.t, err)
	return result
}

// explain runs the stage by name, for every candidate.
func (r *rig) explain() map[string]*evidence.Explanation {
	r.t.Helper()
	explanations := map[string]*evidence.Explanation{}
	for name, entry := range entriesOf(r.Census("run", "ref", "explain", "--json").Record(), evidence.StageExplain) {
		explanations[name] = r.result(entry).Explanation
	}
	return explanations
}

func (r *rig) klOf(name string) float64 {
	run := r.Census("run", "cand", "--only", name, "--json").Record()
	return entriesOf(run, evidence.StageCand)[name].Metrics[evidence.KLMean]
}

const victim = "blk.1.ffn_down.weight"

func TestTheCulpritIsFoundAndItsShareIsWhatRestoringItWins(t *testing.T) {
	r := onHost(t)
	minor := faults.Plant{Name: "blk.2.attn_v.weight", Fault: faults.Drift(0.2)}
	r.plant("bad", faults.Plant{Name: victim, Fault: faults.Drift(0.5)}, minor)
	r.plant("restored", faults.Plant{Name: victim, Fault: faults.Keep, As: r.Reference.Tensors[0].Type}, minor)
	r.configure("", "bad", "restored")
	r.Census("run", "ref").Exits(0)
	run := r.Census("run", "explain", "--only", "bad", "--json").Exits(0).Record()
	entry := entriesOf(run, evidence.StageExplain)["bad"]

	require.Len(t, entry.Culprits, 2)
	first, found := entry.Culprits[0], r.result(entry).Explanation
	assert.Equal(t, []string{victim}, first.Tensors)
	assert.Equal(t, []string{minor.Name}, entry.Culprits[1].Tensors)
	assert.Equal(t, evidence.BlameTensors, found.Blame)
	assert.InEpsilon(t, r.klOf("bad"), found.KL, 1e-3, "it scored all 8 windows")
	assert.InDelta(t, 1-r.klOf("restored")/found.KL, first.Share, 0.005)
	assert.Less(t, *first.Low, first.Share)
	assert.Greater(t, *first.High, first.Share)
	assert.EqualValues(t, 64*64*2-64*64/32*34, first.Bytes)
	assert.Contains(t, first.Weights, "Q8_0, moved")
	assert.Empty(t, found.Advice.Arguments, "damage is repaired by quantising again")
	assert.Greater(t, found.Advice.Share, 0.95)

	again := entriesOf(r.Census("run", "explain", "--only", "bad", "--json").Record(), evidence.StageExplain)["bad"]
	assert.True(t, again.Reused)
	assert.Equal(t, entry.Culprits, again.Culprits)
}

// Q4_K_M gives some layers of a role a finer type, and which ones depends on the patterns that it is given.
func TestTheAdviceGivesWhatWasPromised(t *testing.T) {
	r := onHost(t)
	r.quantise("base.gguf", "mixed.gguf", "Q4_K_M")
	var err error
	r.Candidate, err = r.Library.OpenModel([]string{r.Path("mixed.gguf")})
	require.NoError(t, err)
	const q4_0 = 2
	r.plant("coarse", faults.Plant{Name: "blk.0.attn_v.weight", Fault: faults.Keep, As: r.Library.Type(q4_0)})
	r.configure("", "coarse")
	found := r.explain()["coarse"]
	require.NotNil(t, found.Advice)
	assert.Contains(t, strings.Join(found.Advice.Arguments, " "), `2)\.attn_v\.weight$=q8_0`, "layer 2 keeps its type")
	assert.Less(t, found.Advice.KL, found.KL)

	r.quantise(slices.Concat(found.Advice.Arguments, []string{"base.gguf", "advised.gguf", "Q4_K_M"})...)
	r.configure("", "advised")
	assert.InEpsilon(t, found.Advice.KL, r.klOf("advised"), 0.01)
	before, _ := os.Stat(r.Path("coarse.gguf"))
	after, _ := os.Stat(r.Path("advised.gguf"))
	assert.Equal(t, found.Advice.Bytes, after.Size()-before.Size())
}

func TestLossesThatAreNoTensorsFault(t *testing.T) {
	r := onHost(t)
	r.quantise("--override-kv", "llama.rope.freq_base=float:100", "--override-kv", "llama.context_length=int:4096",
		"base.gguf", "rope.gguf", "Q8_0")
	r.configure("", "sound", "rope", "same: {path: base.gguf, accept: dead_model}",
		"cache: {path: sound.gguf, accept: dead_model, knobs: {cache-type-k: q4_0}}")
	found := r.explain()

	assert.Equal(t, evidence.BlameEven, found["sound"].Blame)
	assert.Contains(t, found["sound"].Summary, "spread over the model")
	assert.Equal(t, evidence.BlameNothing, found["same"].Blame)
	assert.Equal(t, evidence.BlameSetting, found["rope"].Blame)
	assert.Contains(t, found["rope"].Summary, "with the reference's llama.rope.freq_base, ")
	assert.Empty(t, found["rope"].Culprits)
	assert.Contains(t, found["cache"].Summary, "The cause is a setting, not a weight: with the reference's knobs, ")
	assert.Empty(t, r.Run("grep", "-rl", "--include=*.json", r.Dir, "results").Stdout,
		"a result names a folder of this host")
}

func TestAWholeCensusExplainsOnlyWhatFailsAKLGate(t *testing.T) {
	r := onHost(t)
	r.plant("bad", faults.Plant{Name: victim, Fault: faults.ShuffleRows})
	const brief = "niah: {depths: [512], positions: [0.5], max_tokens: 1}"
	r.configure(brief, "bad", "sound")
	assert.Contains(t, r.Census("run", "ref", "cand").Exits(1).Stdout, "`census run explain --only bad`")
	assert.NotContains(t, r.Census("run", "--dry-run").Stdout, "explain bad")

	r.configure(brief+", explain: {}", "bad", "sound")
	assert.Contains(t, r.Census("run", "--dry-run").Stdout, "only if cand bad fails a KL gate")
	explained := entriesOf(r.Census("run", "--json").Exits(1).Record(), evidence.StageExplain)
	require.Len(t, explained, 1)
	assert.Equal(t, []string{victim}, explained["bad"].Culprits[0].Tensors)

	shown := r.Census("compare").Stdout
	assert.Regexp(t, `blk.1.ffn_down.weight +(99|100)%`, shown)
	assert.NotContains(t, shown, "census run explain", "the answer is there already")
	r.Census("report", "-o", "page.html").Exits(0)
	page, err := os.ReadFile(r.Path("page.html"))
	require.NoError(t, err)
	assert.Contains(t, string(page), "The loss is concentrated")
}

func TestShardsAndExpertsInAContainerOfTheOldestBuild(t *testing.T) {
	t.Parallel()
	r := newRig(t, testhost.Podman(t), testhost.OldestLlama, toy.Options{Experts: 4})
	r.place = "image: " + r.LlamaImage(testhost.OldestLlama)
	const experts = "blk.0.ffn_up_exps.weight"
	r.plant("bad", faults.Plant{Name: experts, Fault: faults.Overwrite(0.5, 0.75, 1)})
	r.Run(filepath.Join(r.programs, "llama-gguf-split"), "--split-max-tensors", "20", "bad.gguf", "bad").Exits(0)
	r.configure("", "bad: {path: bad-00001-of-00002.gguf, accept: dead_model}")
	first := r.explain()["bad"].Culprits[0]
	assert.Equal(t, []string{experts}, first.Tensors)
	assert.Contains(t, first.Weights, "(expert 2)")
}

func TestAKilledExplanationLeavesNothingAndIsMeasuredAgain(t *testing.T) {
	r := onHost(t)
	r.configure("", "sound")
	r.Census("run", "ref").Exits(0)
	shards := func() []string {
		found, _ := filepath.Glob(r.Path("cache", "scratch", "*", "*", "explain*", "*.gguf"))
		return found
	}
	cmd := r.Command(testhost.Census(t), "run", "explain")
	wait := r.Start(cmd)
	require.Eventually(t, func() bool { return len(shards()) > 0 }, time.Minute, time.Millisecond)
	require.NoError(t, cmd.Process.Signal(syscall.SIGKILL))
	wait()

	entry := entriesOf(r.Census("run", "explain", "--json").Exits(0).Record(), evidence.StageExplain)["sound"]
	assert.False(t, entry.Reused)
	assert.NotEmpty(t, entry.Culprits)
	assert.Empty(t, shards())
}

func TestTooLittleDiskIsRefusedBeforeAnythingStarts(t *testing.T) {
	r := onHost(t)
	r.configure("", "sound")
	// No engine may run on the private mount, since another test's census would take it for an abandoned one.
	r.Census("run", "ref", "verify", "settings").Exits(0)
	const script = `mount -t tmpfs -o size=3m tmpfs cache/scratch && "$0" run explain`
	output := r.Run(testhost.Program(t, "unshare"),
		"--mount", "--map-root-user", "sh", "-c", script, testhost.Census(t)).
		Exits(3)
	assert.Regexp(t, `explain needs 4\.\d+ MiB under the cache`, output.Stderr)
}
