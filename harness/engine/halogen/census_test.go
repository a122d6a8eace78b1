package halogen_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/configs"
	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/toy"
)

// These tests drive the real binary and real podman, with the stand-in image.

func newCensus(t *testing.T) *halogentest.Census {
	t.Helper()
	t.Parallel()
	return halogentest.New(t, testhost.Podman(t))
}

// run returns the results of a census by stage and checkpoint, as in "cand tuned".
func run(t *testing.T, c *halogentest.Census, code int, args ...string) (map[string]*evidence.Result, testhost.Output) {
	t.Helper()
	output := c.Census(append([]string{"run", "--json"}, args...)...).Exits(code)
	results := map[string]*evidence.Result{}
	for _, entry := range output.Record().Results {
		result, err := resultsOf(c).Result(entry.Key, entry.Result)
		require.NoError(t, err, output.Stderr)
		result.Status, result.Notices = entry.Status, entry.Notices
		results[string(entry.Stage)+" "+entry.Checkpoint] = result
	}
	assert.Empty(t, c.Containers())
	return results, output
}

func resultsOf(c *halogentest.Census) store.Results { return store.Results(c.Path("results")) }

func artifact(t *testing.T, c *halogentest.Census, result *evidence.Result, name string) []byte {
	t.Helper()
	content, err := resultsOf(c).ReadArtifact(result, name)
	require.NoError(t, err)
	return content
}

// stored is the content of every file in the results folder whose mode has these bits.
func stored(t *testing.T, c *halogentest.Census, bits fs.FileMode) string {
	t.Helper()
	var all []byte
	require.NoError(t, filepath.Walk(c.Path("results"), func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() || info.Mode()&bits != bits {
			return err
		}
		content, err := os.ReadFile(path)
		all = append(all, content...)
		return err
	}))
	return string(all)
}

func TestWholeCensus(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Rootless(t))
	c.Add(halogentest.Candidate, standin.Weights{Noise: 0.3, Misses: 1})
	c.Behave(halogentest.Candidate, standin.Behaviour{Fault: standin.Warnings})
	c.Write("corpus.txt", "\ufeff"+strings.ReplaceAll(halogentest.Text(halogentest.Words, 1), "\n", "\r\n"))
	c.Configure("knobs: {HALOGEN_CTX: 4096}\nstages: {ppl: {seq: 256, noise_floor: true}, niah: {depths: [512, 1k], " +
		"positions: [0.05, 0.95]}}")
	results, _ := run(t, c, 0)
	require.Len(t, results, 9)

	assert.Equal(t, &evidence.Model{Architecture: "qwen3.8-flash-next-v2", Parameters: 512, BitsPerWeight: 4},
		results["verify tuned"].Model)
	ref, cand := results["ref base"], results["cand tuned"]
	assert.Equal(t, 3, ref.Scoring.Sequences)
	assert.EqualValues(t, 32+(halogentest.Words-1)*(16+12*128), ref.Scoring.DumpBytes)
	assert.Greater(t, len(ref.Scoring.Text), 1, "says that the text was cleaned")

	var printed struct {
		PPL float64
		Ref struct{ KL struct{ Mean float64 } }
	}
	raw := string(artifact(t, c, cand, "ppl.stdout"))
	assert.Contains(t, raw, "unknown_to_census")
	require.NoError(t, json.Unmarshal([]byte(raw[strings.Index(raw, "{"):]), &printed))
	assert.InDelta(t, printed.PPL, cand.Metrics[evidence.PPL], 1e-5)
	assert.InDelta(t, printed.Ref.KL.Mean, cand.Metrics[evidence.KLMean], 1e-6)
	assert.InDelta(t, printed.PPL/ref.Metrics[evidence.PPL], cand.Metrics[evidence.PPLRatio], 1e-5)
	assert.Equal(t, "top-128 lower bound", cand.Scoring.Estimator)
	assert.Subset(t, cand.Protocol,
		evidence.Fields{"chunk": "1024", "seq": "256", "knobs.HALOGEN_CTX": "4096", "dump": string(ref.Scoring.Dump)})
	assert.Subset(t, cand.Provenance.Containers[0].Env,
		evidence.Fields{"HALOGEN_CTX": "4096", "HALOGEN_IMAGE_VERSION": "0.0.0-standin"})
	assert.Len(t, cand.Notices, 2, "locking and tuning")
	assert.Contains(t, cand.PhaseSeconds, "load")

	floor := results["floor base"].Metrics[evidence.KLMean]
	assert.True(t, floor > 0 && floor < cand.Metrics[evidence.KLMean]/10, floor)
	assert.Subset(t, results["niah tuned"].Metrics, evidence.Metrics{evidence.Hits: 11, evidence.Cases: 12})

	assert.Equal(t, 5, strings.Count(string(artifact(t, c, cand, evidence.ArtifactPassages)), `"context": "private`))
	assert.NotRegexp(t, `private\d`, stored(t, c, 0o004), "the corpus is in no public file")
}

func TestEachFailureIsNamed(t *testing.T) {
	c := newCensus(t)
	faults := map[standin.Fault]struct {
		cause evidence.Cause
		words string
	}{
		standin.OutOfMemory:      {evidence.CauseOutOfMemory, "GPU memory"},
		standin.HIPOutOfMemory:   {evidence.CauseOutOfMemory, "GPU memory"},
		standin.RefusesToPin:     {evidence.CauseOutOfMemory, "16 GiB"},
		standin.NotRegistered:    {evidence.CauseGPUFault, "register"},
		standin.AccessFault:      {evidence.CauseGPUFault, "faulted"},
		standin.MemoryFault:      {evidence.CauseGPUFault, "faulted"},
		standin.IllegalAccess:    {evidence.CauseGPUFault, "faulted"},
		standin.SELinux:          {evidence.CausePermission, "SELinux"},
		standin.OldFirmware:      {evidence.CauseGPUFault, "firmware"},
		standin.SizingBug:        {evidence.CauseOther, "sizing"},
		standin.BadMagic:         {evidence.CauseBadCheckpoint, "not a checkpoint"},
		standin.TruncatedFile:    {evidence.CauseBadCheckpoint, "truncated"},
		standin.NotADump:         {evidence.CauseBadInput, "damaged"},
		standin.DumpDoesNotFit:   {evidence.CauseBadInput, "damaged"},
		standin.OtherPositions:   {evidence.CauseBadInput, "tokens are not the reference's"},
		standin.OtherSeq:         {evidence.CauseBadInput, "another `seq`"},
		standin.OtherVocabulary:  {evidence.CauseBadInput, "tokens are not the reference's"},
		standin.Killed:           {evidence.CauseOther, "killed"},
		standin.UnexplainedCrash: {evidence.CauseOther, "exit code 1"},
		standin.NaN:              {evidence.CauseNotFinite, "position 0"},
		standin.NoObject:         {evidence.CauseBadOutput, "no JSON object"},
		standin.CutObject:        {evidence.CauseBadOutput, "cut short"},
		standin.WrongTotal:       {evidence.CauseBadOutput, "disagree on nll"},
		standin.ShortFile:        {evidence.CauseBadOutput, "per-position file"},
	}
	for i, fault := range slices.Sorted(maps.Keys(faults)) {
		c.Add(string(fault), standin.Weights{Seed: uint64(i + 1)})
		c.Behave(string(fault), standin.Behaviour{Fault: fault})
	}
	results, output := run(t, c, 1, "ref", "cand")
	for fault, want := range faults {
		result := results["cand "+string(fault)]
		require.NotNil(t, result.Problem, fault)
		assert.Equal(t, want.cause, result.Problem.Cause, fault)
		assert.Contains(t, result.Problem.Message, want.words, fault)
		assert.NotEmpty(t, result.Problem.Next, fault)
		assert.Empty(t, result.Metrics, fault)
	}
	assert.Equal(t, evidence.OK, results["cand tuned"].Status)
	assert.Contains(t, output.Stderr, "PPL 3.8522, and no JSON", "what could not be parsed is shown")
	assert.NotRegexp(t, `private\d`, stored(t, c, 0o004))
}

func TestBadDumpsAndBatteriesAreErrors(t *testing.T) {
	c := newCensus(t)
	for _, test := range []struct {
		stage, words string
		fault        standin.Fault
	}{
		{"ref", "header calls for", standin.ShortFile}, {"ref", "sequences of 257", standin.IgnoresSeq},
		{"niah", "ran 2 cases, not the 3", standin.SkipsACase}, {"niah", "add up to", standin.WrongTotal},
	} {
		c.Behave(halogentest.Reference, standin.Behaviour{Fault: test.fault})
		results, _ := run(t, c, 3, test.stage, "--only", halogentest.Reference)
		assert.Contains(t, results[test.stage+" base"].Problem.Message, test.words)
	}
	dumps, _ := os.ReadDir(store.Cache(filepath.Join(c.Getenv("XDG_CACHE_HOME"), "census")).DumpsDir())
	assert.Empty(t, dumps)
}

func TestFalseFailCanBeAccepted(t *testing.T) {
	c := newCensus(t)
	weights := standin.Weights{BadChecksum: true}
	c.Add(halogentest.Candidate, weights)
	results, _ := run(t, c, 1, "verify", "ref", "cand")
	assert.Equal(t, evidence.Failed, results["verify tuned"].Status)
	assert.Contains(t, results["verify tuned"].Checks[0].Detail, "1 problem: standin.weight: checksum")
	assert.Equal(t, evidence.OK, results["cand tuned"].Status)

	c.Configure(fmt.Sprintf("checkpoints: {base: {path: %s, accept_verify: %s}}",
		halogentest.Model(halogentest.Candidate), store.DigestOf(weights.Bytes())))
	results, _ = run(t, c, 0, "verify")
	assert.NotEmpty(t, results["verify base"].Notices)
}

func TestFilesBesideACheckpoint(t *testing.T) {
	c := newCensus(t)
	base := halogentest.Model(halogentest.Reference)
	c.Write("else, where: é/table.hgn", string(standin.Weights{Noise: 1}.Bytes()))
	c.Write("letters/tokenizer.json", `"letters"`)
	c.Write("models/tuned/tuned.overlay.hgn", string(standin.Weights{Noise: 3, Seed: 1}.Bytes()))
	c.Write("bare/a.hgn", string(standin.Weights{}.Bytes()))
	// As in Hugging Face's cache, every file is a link to a blob.
	for i, name := range []string{"base.hgn", standin.TableName, "tokenizer/tokenizer.json"} {
		content, err := os.ReadFile(c.Path("models/base", name))
		require.NoError(t, err)
		blob, link := c.Write(fmt.Sprint("hub/blobs/", i), string(content)), c.Path("hub/snapshots/a", name)
		target, _ := filepath.Rel(filepath.Dir(link), blob)
		require.NoError(t, os.MkdirAll(filepath.Dir(link), 0o755))
		require.NoError(t, os.Symlink(target, link))
	}
	c.Configure(fmt.Sprintf(`checkpoints:
  base: %[1]s
  linked: hub/snapshots/a/base.hgn
  table: {path: %[1]s, ngram_table: "else, where: é/table.hgn"}
  letters: {path: %[1]s, tokenizer: letters}
  overlaid: models/tuned/tuned.hgn
  plain: {path: models/tuned/tuned.hgn, knobs: {HALOGEN_CK_OVERLAY: none}}
  no-table: {path: bare/a.hgn, tokenizer: models/base/tokenizer}`, base))
	results, _ := run(t, c, 1, "ref", "cand")
	assert.Equal(t, evidence.Failed, results["settings letters"].Status)
	kl := func(name string) float64 { return results["cand "+name].Metrics[evidence.KLMean] }
	assert.Equal(t, results["ref base"].Subject.Fields(), results["cand linked"].Subject.Fields())
	assert.Equal(t, evidence.OK, results["cand linked"].Status)
	assert.InDelta(t, 0, kl("linked"), 1e-9)
	assert.Greater(t, kl("table"), 0.05)
	assert.Greater(t, kl("overlaid"), 10*kl("plain"))
	assert.Contains(t, results["cand letters"].Problem.Message, "tokens are not the reference's")
	assert.Contains(t, results["cand no-table"].Problem.Message, "no n-gram table")
	run(t, c, 0, "verify", "--only", "linked", "--only", "no-table")
}

func TestGGUFCheckpoint(t *testing.T) {
	c := newCensus(t)
	c.Write("models/tuned/"+standin.HeadName, string(standin.Weights{}.Bytes()))
	path, err := toy.NewBigram("some text",
		toy.BigramOptions{Options: toy.Options{Shards: 2}}).Write(c.Path("models/tuned/q"))
	require.NoError(t, err)
	c.Configure(fmt.Sprintf("checkpoints: {base: %s, tuned: %s}", halogentest.Model(halogentest.Reference), path))
	results, _ := run(t, c, 0, "verify", "ref", "cand")
	assert.Equal(t, evidence.Pass, results["verify tuned"].Checks[0].Outcome)
	assert.Subset(t, slices.Collect(maps.Keys(results["cand tuned"].Subject.Fields())),
		[]string{"file.weights.2", "file.draft_head"})

	require.NoError(t, os.Truncate(path, 100))
	run(t, c, 1, "verify", "--only", "tuned")
}

func TestQuickMakesAFullPassAndSaysSo(t *testing.T) {
	c := newCensus(t)
	c.Configure("gates: {kl_mean: {max: 1}}")
	results, _ := run(t, c, 0, "ref", "cand", "--quick")
	assert.False(t, results["cand tuned"].Partial)
	assert.Equal(t, []string{"halogen cannot stop early, so --quick makes a full pass"}, results["cand tuned"].Notices)
}

func TestQuietBatteryIsNoStall(t *testing.T) {
	c := newCensus(t)
	c.Behave(halogentest.Reference, standin.Behaviour{Takes: 8 * time.Second})
	c.Configure("stages: {niah: {depths: [512, 1k, 2k], stall: 6s}}")
	run(t, c, 0, "niah-cur")
}

func TestOldImageIsRefused(t *testing.T) {
	c := newCensus(t)
	c.Configure("image: " + halogentest.Image(t, c.Host, "LABEL ai.peonist.halogen.modes=all,engine"))
	results, _ := run(t, c, 3, "ref")
	assert.Equal(t, evidence.CauseUnsupported, results["ref base"].Problem.Cause)
}

func TestPresetDryRun(t *testing.T) {
	c := newCensus(t)
	preset, err := configs.Preset("halogen")
	require.NoError(t, err)
	c.Write("census.yaml", strings.ReplaceAll(string(preset), "~/", ""))
	c.Write("eval/wikitext-2-raw-test.txt", "some text")
	for dir, name := range map[string]string{
		"halogen-flashnext-v2": "v2-swift15-abliterated", "halogen-v2-abliterated": "v2-abliterated",
	} {
		for _, file := range []string{
			"qwen38-flash-next-" + name + ".hgn", standin.TableName, "tokenizer/tokenizer.json",
		} {
			c.Write(filepath.Join("models", dir, file), name)
		}
	}
	lines := c.Census("run", "--dry-run").Exits(0).Stdout
	assert.Equal(t, 10, strings.Count(lines, "podman run"), lines)
	for _, words := range []string{
		"HALOGEN_NGRAM_TABLE=/models/" + standin.TableName, "HALOGEN_TOKENIZER=/tokenizer", "HALOGEN_WEIGHTS_LOCK=1",
		"/dev/kfd", "keep-groups",
	} {
		assert.Equal(t, 8, strings.Count(lines, words), words)
	}
	assert.Equal(t, 2, strings.Count(lines, "--chunk 1024 --seq 262144"))
	assert.Equal(t, 2, strings.Count(lines, "--depths 4096,32768 --positions 0.05,0.5,0.95"))
	assert.Contains(t, lines, "--worst 5")
}

func TestServerStagesShareOneLoad(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Networked(t))
	const secret = "s3cret-key"
	c.Configure("knobs: {HALOGEN_CTX: 2048, HALOGEN_API_PORT: 9000, HALOGEN_API_KEY: " + secret +
		"}\nstages: {probe: {lengths: [512, 4096]}, api: {}}")
	results, output := run(t, c, 1, "probe", "api", "--only", halogentest.Reference) // the stand-in is no model API
	probe, api := results["probe base"], results["api base"]
	require.Equal(t, evidence.OK, probe.Status, output.Stderr)
	assert.Equal(t, "2048", probe.Provenance.Effective["kv_pool_positions"])
	assert.Equal(t, evidence.CauseChecksFailed, api.Problem.Cause)
	assert.NotContains(t, api.PhaseSeconds, "load")
	assert.Contains(t, probe.Provenance.Containers[0].Command, "9000")
	assert.NotContains(t, probe.Provenance.Containers[0].Command, "8730")
	assert.NotContains(t, stored(t, c, 0)+output.Stdout+output.Stderr, secret)

	c.Behave(halogentest.Candidate, standin.Behaviour{Fault: standin.OutOfMemory})
	results, _ = run(t, c, 1, "probe", "--only", halogentest.Candidate) // the reference's failure holds
	assert.Equal(t, evidence.CauseOutOfMemory, results["probe tuned"].Problem.Cause)
}

func TestBehaviourFailsACandidateWithNoGate(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Networked(t))
	c.Add("forgetful", standin.Weights{Misses: 3})
	c.Add("unlucky", standin.Weights{Misses: 2})
	c.Add("endless", standin.Weights{Endless: true})
	faults := map[string]string{}
	for _, entry := range c.Census("run", "--json").Exits(1).Record().Results {
		for _, fault := range entry.Faults {
			faults[entry.Checkpoint] += fault.Name
		}
	}
	assert.Equal(t,
		map[string]string{"forgetful": evidence.FaultLostRetrieval, "endless": evidence.FaultEndlessReplies}, faults)
}

func TestTheTokenizerFileThatDiffersIsNamed(t *testing.T) {
	c := newCensus(t)
	write := func(checkpoint, name, content string) { c.Write("models/"+checkpoint+"/tokenizer/"+name, content) }
	write("base", "chat_template.jinja", "{{ a }}\n{{ b }}\n")
	write("base", "tokenizer_config.json", `{"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}`)
	write("tuned", "chat_template.jinja", "{{ a }}\r\n{{ b }}")
	write("tuned", "tokenizer_config.json", `{"pad_token": "<|vision_pad|>", "eos_token": "<|im_end|>"}`)
	write("tuned", "README.md", "Mine.")
	c.Census("run", "ref", "cand").Exits(0)

	write("tuned", "chat_template.jinja", "{{ b }}")
	write("tuned", "tokenizer_config.json", `{"eos_token": "</s>"}`)
	output := strings.Join(strings.Fields(c.Census("run", "ref", "cand").Exits(1).Stdout), " ")
	assert.Contains(t, output, "accept: [tokenizer/chat_template.jinja]")
	assert.Contains(t, output, `tokenizer/tokenizer_config.json is a file whose eos_token is "</s>"`)
}
