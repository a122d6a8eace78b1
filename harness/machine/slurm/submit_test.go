package slurm_test

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// outcomes says how each job ended, as in "cand tuned": "ok, reused".
func outcomes(whole evidence.Run) map[string]string {
	ends := map[string]string{}
	for _, entry := range whole.Results {
		end := string(entry.Status)
		if entry.Reused {
			end += ", reused"
		}
		ends[string(entry.Stage)+" "+entry.Checkpoint] = end
	}
	return ends
}

func TestNumbersEqualALocalRuns(t *testing.T) {
	c := newCluster(t)
	const odd = `it's 100%j, "é": $(x) y`
	c.Add(odd, standin.Weights{Noise: 1})
	c.Write("code.txt", halogentest.Text(300, 2))
	// The reference misses its gate, which must not hold back the candidates.
	shared := "gpu: rocm\ncorpus: {prose: corpus.txt, my code: code.txt}\ngates: {ref.ppl: {max: 1}}\n"
	c.Configure(shared + "results: local\ncache: local-cache")
	local := c.Host.Census("run", "--json").Exits(1).Record()

	c.Configure(shared + fmt.Sprintf("results: %q\ncache: %q\non_finish: cat >> announced",
		odd+"/results", odd+"/cache"))
	c.Env = append(c.Env, "SLURM_STEP_GPUS=7") // of an allocation that submits
	wait := c.Start(c.submitCommand("--wait", "--json", "--time=10", "--account=lab", "--sbatch=--hold"))
	c.await("every job", func() bool { return len(c.queue("%i")) == len(local.Results)+1 })
	c.Run("scontrol", "release", strings.Join(c.queue("%i"), ",")).Exits(0) // at once, so that one node cannot take them all
	whole := wait().Exits(1).Record()
	results := store.Results(c.Path(odd, "results"))
	require.Len(t, whole.Results, len(local.Results))
	for i, entry := range whole.Results {
		assert.Equal(t, local.Results[i].JobName(), entry.JobName())
		assert.Equal(t, local.Results[i].Status, entry.Status, entry.JobName())
		assert.Equal(t, local.Results[i].Metrics, entry.Metrics, entry.JobName())
	}
	_, damaged := results.AllResults()
	assert.Empty(t, damaged)
	runs, _ := results.RunIDs()
	assert.Equal(t, whole.ID, runs[len(runs)-1])
	announced, err := os.ReadFile(c.Path("announced"))
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(announced), `"verdict"`), "the hook hears of the whole census, once")

	nodes := map[string]bool{}
	for job := range strings.Lines(c.Run("scontrol", "--details", "--oneliner", "show", "jobs").Exits(0).Stdout) {
		assert.Regexp(t, `Account=lab .*TimeLimit=00:10:00`, job)
		nodes[regexp.MustCompile(`BatchHost=(\w+)`).FindStringSubmatch(job)[1]] = true
	}
	for _, entry := range whole.Results {
		result, err := results.Result(entry.Key, entry.Result)
		require.NoError(t, err)
		if entry.Stage != evidence.StageVerify && entry.Stage != "replies" { // whose server has no network here
			assert.Regexp(t, `GPUs \[/dev/dri/renderD12[89]\]$`, result.Provenance.Effective["engine"])
		}
	}
	assert.Len(t, nodes, 2)
	assert.Empty(t, c.Containers())
}

func TestLlamaCppNumbersEqualALocalRuns(t *testing.T) {
	c := newCluster(t)
	c.Write("corpus.txt", corpus.Text[:4000])
	for name, noise := range map[string]float64{"a": 0, "b": 0.1} {
		_, err := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Noise: noise}}).Write(c.Path(name))
		require.NoError(t, err)
	}
	shared := "engine: llama.cpp\nimage: " + c.LlamaImage(toolbox.NewestLlama) +
		"\nknobs: {threads: 1}\nreference: a\ncheckpoints: {a: a.gguf, b: b.gguf}\n"
	c.Configure(shared + "results: local\ncache: local-cache")
	local := c.Host.Census("run", "ref", "cand", "--json").Exits(0).Record().Results[1]
	c.Configure(shared)
	submitted := c.submit("ref", "cand", "--wait", "--json").Exits(0).Record().Results[1]
	assert.Positive(t, local.Metrics[evidence.KLMean])
	assert.Equal(t, local.Metrics, submitted.Metrics)
	assert.False(t, submitted.Reused)
}

func TestJobUsesOnlyTheGPUItWasGiven(t *testing.T) {
	c := newCluster(t)
	c.Configure("gpu: rocm\ndevices: [0]")
	c.Run("sbatch", "--partition=gpu", "--nodelist=n1", "--gres=gpu:1",
		"--wrap=echo $SLURM_JOB_GPUS > taken; exec sleep 600").Exits(0)
	c.await("another job to take GPU 0", func() bool {
		taken, _ := os.ReadFile(c.Path("taken"))
		return string(taken) == "0\n"
	})
	entry := c.submit("ref", "--wait", "--json", "--sbatch=--nodelist=n1").Exits(0).Record().Results[0]
	result, err := store.Results(c.Path("results")).Result(entry.Key, entry.Result)
	require.NoError(t, err)
	assert.Contains(t, result.Provenance.Effective["engine"], "[/dev/dri/renderD129]")

	refused := c.submit("ref", "--wait", "--json", "--gres=none").Exits(3).Record().Results[0]
	log, err := os.ReadFile(c.Getenv("HOME") +
		regexp.MustCompile(`~(/.*\.log)`).FindStringSubmatch(refused.Problem.Next)[1])
	require.NoError(t, err)
	assert.Contains(t, string(log), "named no GPU")
}

func TestFailedParentLeavesNothingPending(t *testing.T) {
	c := newCluster(t)
	c.Behave(halogentest.Reference, standin.Behaviour{Fault: standin.OutOfMemory, Modes: []string{"ppl"}})
	c.Add(halogentest.Candidate, standin.Weights{Noise: 0.3, BadChecksum: true})
	first := c.submit("--wait", "--json").Exits(1).Record()
	assert.Equal(t, map[string]string{
		"verify base": "ok", "verify tuned": "failed", "ref base": "error", "cand tuned": "skipped", "niah base": "ok",
		"niah tuned":   "ok",
		"replies base": "ok", "replies tuned": "ok",
	}, outcomes(first))
	assert.Empty(t, c.queue("%i"))
	assert.Equal(t, []string{"CANCELLED"}, c.queue("%T", "--states=all", "--name=census cand tuned"))

	// Slurm accepts the verify jobs and then refuses the first that loads a model.
	refusal := c.submit("--gres=unheard-of:1", "--sbatch=--hold").Exits(3)
	assert.Contains(t, refusal.Stderr, "submit ref base: sbatch: error")
	assert.Empty(t, c.queue("%i"))
}

func TestInterruptedWaitLeavesTheJobs(t *testing.T) {
	c := newCluster(t)
	submit := c.submitCommand("ref", "--wait", "--sbatch=--hold")
	stderr, err := submit.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, submit.Start())
	lines, cancel := bufio.NewScanner(stderr), ""
	for lines.Scan() {
		if strings.Contains(lines.Text(), "ref base: pending (JobHeldUser)") {
			require.NoError(t, submit.Process.Signal(os.Interrupt))
		}
		cancel = cmp.Or(cancel, regexp.MustCompile(`scancel [\d ]+$`).FindString(lines.Text()))
	}
	require.EqualError(t, submit.Wait(), "exit status 130")
	assert.Len(t, c.queue("%i"), 2)
	c.Run("sh", "-c", cancel).Exits(0)
	assert.Empty(t, c.queue("%i"))
}

func TestScancelRemovesTheContainer(t *testing.T) {
	c := newCluster(t)
	c.Behave(halogentest.Reference, standin.Behaviour{Takes: time.Hour, IgnoreTerm: true})
	wait := c.Start(c.submitCommand("ref", "cand", "--wait", "--json"))
	c.awaitContainer("ref base")
	c.Run("scancel", "--me").Exits(0) // the job that gathers, too
	whole := wait().Exits(3).Record()
	assert.Empty(t, c.Containers())
	assert.Equal(t, map[string]string{"ref base": "error", "cand tuned": "skipped"}, outcomes(whole))
	assert.Equal(t, evidence.CauseInterrupted, whole.Results[0].Problem.Cause)
}

func TestSubmittingAgainDoesOnlyWhatIsMissing(t *testing.T) {
	c := newCluster(t)
	c.Behave(halogentest.Candidate, standin.Behaviour{Takes: time.Hour})
	listed := c.submit("ref", "cand", "--sbatch=--no-requeue").Exits(0).Stdout
	assert.Regexp(t, `^\d+\tref base\n\d+\tcand tuned\n\d+\tgather\n$`, listed)
	c.Write("census.yaml", "an edit that must not reach the pending jobs")
	c.loseNode(c.awaitContainer("cand tuned"))
	c.awaitEmptyQueue()
	results := store.Results(c.Path("results"))
	runs, damaged := results.AllRuns()
	require.Empty(t, damaged)
	assert.Equal(t, map[string]string{"ref base": "ok", "cand tuned": "error"}, outcomes(*runs[len(runs)-1]))

	c.Configure("gpu: rocm")
	c.Behave(halogentest.Candidate, standin.Behaviour{})
	again := c.submit("ref", "cand", "--wait").Exits(0)
	assert.Contains(t, again.Stderr, "ref base: ok, reused")
	assert.Contains(t, again.Stderr, "cand tuned: ok (job")
	assert.Regexp(t, `tuned .* ≥0\.01`, again.Stdout)
	measured, _ := results.AllResults()
	assert.Len(t, measured, 4, "ref, cand and the settings of each")
	assert.Empty(t, c.Containers())
}

func TestDryRunNeedsNeitherSlurmNorPodman(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	for _, name := range []string{"a.gguf", "b.gguf", "prose.txt", "code.txt"} {
		h.Write(name, "some text")
	}
	h.Write("census.yaml", "engine: llama.cpp\nimage: x\ngpu: cuda\ncorpus: [prose.txt, code.txt]\nreference: a\n"+
		"checkpoints: {a: a.gguf, b c: b.gguf}\nstages: {ppl: {noise_floor: true}, probe: {}, api: {embeddings: true}}")
	lines := h.Census("submit", "--dry-run", "-p", "gpus", "-t", "1:00", "-A", "lab").Exits(0).Stdout
	assert.Equal(t, 9, strings.Count(lines, " --partition=gpus --time=1:00 --account=lab "))

	brief := regexp.MustCompile(
		`(?m)^sbatch .*--account=lab |--kill-on-invalid-dep=yes |--wrap=exec \S+ |/\S+/slurm/[\w-]+ ?|['\\]`)
	assert.Equal(t, `# JOB1: verify a
slurm-job verify --only=a
# JOB2: verify b c
slurm-job verify --only=b c
# JOB3: ref a on prose, floor
--gres=gpu:1 --dependency=afterany:JOB1 slurm-job ref --only=a --corpus=prose --feeds=ref
# JOB4: ref a on code, floor
--gres=gpu:1 --dependency=afterany:JOB1 slurm-job ref --only=a --corpus=code --feeds=ref
# JOB5: cand b c on prose
--gres=gpu:1 --dependency=afterany:JOB2:JOB1,afterok:JOB3 slurm-job cand --only=b c --corpus=prose
# JOB6: cand b c on code
--gres=gpu:1 --dependency=afterany:JOB2:JOB1,afterok:JOB4 slurm-job cand --only=b c --corpus=code
# JOB7: niah a on prose, probe, api
--gres=gpu:1 --dependency=afterany:JOB1 slurm-job niah probe api --only=a --corpus=prose
# JOB8: niah b c on prose, probe, api
--gres=gpu:1 --dependency=afterany:JOB2:JOB1:JOB7 slurm-job niah probe api --only=b c --corpus=prose
# JOB9: gather
--dependency=afterany:JOB1:JOB2:JOB3:JOB4:JOB5:JOB6:JOB7:JOB8 slurm-gather 
`, brief.ReplaceAllString(lines, ""))
	assert.NoDirExists(t, filepath.Join(h.Getenv("XDG_CACHE_HOME"), "census", "slurm"))
	assert.NoDirExists(t, h.Path("results"))
}

func TestAFaultHoldsInANarrowerSubmission(t *testing.T) {
	c := newCluster(t)
	c.Add(halogentest.Candidate, standin.Weights{Noise: 0.3, Misses: 3})
	c.Configure("gates: {kl_mean: {max: 1}}")
	c.submit("ref", "niah", "--wait").Exits(1)
	assert.Contains(t, c.submit("cand", "--wait").Exits(1).Stdout, evidence.FaultLostRetrieval)
}
