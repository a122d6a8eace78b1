package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

func jobsOf(record evidence.Run) (jobs []string) {
	for _, entry := range record.Results {
		jobs = append(jobs, string(entry.Stage)+" "+entry.Checkpoint)
	}
	return jobs
}

func TestRunStageWords(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	assert.Contains(t, c.Census("run", "cand").Exits(exitError).Stderr, "run `census run ref` first")
	for _, step := range []struct {
		word string
		jobs []string
	}{
		{"verify", []string{"verify base", "verify tuned"}},
		{"ref", []string{"ref base"}},
		{"cand", []string{"cand tuned"}},
		{"niah-cur", []string{"niah base"}},
		{"niah-new", []string{"niah tuned"}},
		{"settings", []string{"settings base", "settings tuned"}},
		{"replies", []string{"replies base", "replies tuned"}},
	} {
		assert.Equal(t, step.jobs, jobsOf(c.Census("run", step.word, "--json").Exits(0).Record()))
	}
	all := c.Census("run", "--json").Exits(0).Record()
	require.Len(t, all.Results, 8)
	for _, entry := range all.Results {
		assert.True(t, entry.Reused, entry.JobName())
	}

	cand, err := store.Results(c.Path("results")).Result(all.Results[3].Key, all.Results[3].Result)
	require.NoError(t, err)
	assert.Regexp(t, `^sha256:[0-9a-f]{64}$`, cand.Protocol[evidence.FieldImage])
	assert.Len(t, cand.Protocol[evidence.FieldDump], 64)
	assert.NotEmpty(t, cand.Host.State["kernel"])
	assert.NotEmpty(t, cand.Provenance.Podman)
	assert.Contains(t, cand.Provenance.Containers[0].Command, "podman run")

	// Whatever others may read must not quote the corpus, each of whose words starts with "private".
	files, err := filepath.Glob(c.Path("results/*/*/*"))
	require.NoError(t, err)
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(t, err)
		if content, _ := os.ReadFile(file); info.Mode().Perm() != store.Private {
			assert.NotRegexp(t, `private[a-z0-9]`, string(content), file)
		}
	}
}

func TestRunExitCodes(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	c.Configure("gatse: {}")
	assert.Regexp(t, `^census.yaml:\d+: .*did you mean "gates"`, c.Census("run").Exits(exitUsage).Stderr)
	c.Configure("gates: {kl_mean: {max: 0.0001}}")
	c.Census("run", "everything").Exits(exitUsage)
	c.Census("run", "--frsh").Exits(exitUsage)
	assert.NoDirExists(t, c.Path("results"))

	assert.Contains(t, c.Census("run", "ref", "cand").Exits(exitFailed).Stdout, "kl_mean")
	c.Behave(halogentest.Reference, standin.Behaviour{Fault: standin.OutOfMemory})
	c.Census("run", "niah-cur").Exits(exitError)
	c.Census("run", "cand", "niah-cur").Exits(exitFailed)
}

func TestDryRunNeedsNoGPUAndStoresNothing(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	c.Configure("gpu: rocm\nimage: localhost/not-here")
	lines := strings.Split(c.Census("run", "--dry-run").Exits(0).Stdout, "\n")
	require.Len(t, lines, 2*8+2+1, "a comparison of settings starts no container")
	assert.NotContains(t, lines[1], "/dev/kfd", "verify needs no GPU")
	assert.Contains(t, lines[6], "# ref base: measure")
	assert.Regexp(t, `^podman run .*--device /dev/kfd.* localhost/not-here ppl `, lines[7])
	assert.NoDirExists(t, c.Path("results"))
}

func TestSignalLeavesNoContainer(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	c.Behave(halogentest.Reference, standin.Behaviour{Takes: time.Hour})
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		cmd := c.Command(testhost.Census(t), "run", "ref", "cand", "--json")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		wait := c.Start(cmd)
		require.Eventually(t, func() bool {
			return c.Podman("ps", "--quiet") != ""
		}, 2*time.Minute, 100*time.Millisecond)
		// A terminal signals the whole process group.
		require.NoError(t, syscall.Kill(-cmd.Process.Pid, signal))
		assert.True(t, wait().Exits(code).Record().Interrupted)
		assert.Empty(t, c.Containers())
	}
}

func TestProgressSuitsItsOutput(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	c.Behave(halogentest.Reference, standin.Behaviour{Takes: 2 * time.Second})
	piped := c.Census("run", "ref").Exits(0)
	assert.Regexp(t, `(?m)^ref base: measuring \(no earlier result\)\n`, piped.Stderr)
	assert.NotContains(t, piped.Stderr+piped.Stdout, "\x1b")

	c.Env = append(c.Env, "TERM=xterm")
	terminal := c.Run(testhost.Program(t, "script"),
		"-qec", "stty cols 80 rows 24; "+testhost.Census(t)+" run ref --fresh", "/dev/null").Exits(0)
	assert.Regexp(t, `ref base +\[=*>?-*\].*%, ETA \d`, terminal.Stdout)
	brief := c.Run(testhost.Program(t, "script"), "-qec", "stty cols 80 rows 24; "+testhost.Census(t)+" run ref",
		"/dev/null").Exits(0)
	assert.Contains(t, brief.Stdout, "ref base: ok, reused")
}

// In `census run 2>&1 | tee log`, Ctrl-C ends tee at once, and census still has lines to write.
func TestClosedPipeCutsNoRunShort(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	c.Run("sh", "-c", `"$0" run verify 2>&1 | true`, testhost.Census(t)).Exits(0)
	runs, err := store.Results(c.Path("results")).RunIDs()
	require.NoError(t, err)
	assert.Len(t, runs, 1)
	assert.Empty(t, c.Containers())
}

func TestAwkwardPathsAndSpellingsGiveTheSameResults(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Podman(t))
	plain := c.Census("run", "--json").Exits(0).Record()

	// As in Hugging Face's cache, the model is a symlink to a file of another name.
	const dir = "é, [a]: 100% b"
	require.NoError(t, os.Mkdir(c.Path(dir), 0o700))
	for _, name := range []string{"models", "corpus.txt"} {
		require.NoError(t, os.Rename(c.Path(name), filepath.Join(c.Path(dir), name)))
	}
	model := filepath.Join(c.Path(dir), halogentest.Model(halogentest.Candidate))
	require.NoError(t, os.Rename(model, filepath.Join(c.Path(dir), "blob:1,2")))
	require.NoError(t, os.Symlink("../../blob:1,2", model))
	c.Write(dir+"/my census.yaml", `
x-shared: &shared {engine: halogen, image: `+c.Image+`}
<<: *shared
cache: "the cache: é,1"
corpus: corpus.txt
reference: &trusted base
checkpoints: {*trusted : models/base/base.hgn, tuned: models/tuned/tuned.hgn}
stages: {ppl: {seq: 2_56, chunk: 1k}, niah: {depths: [512], positions: [.50]}}
`)
	awkward := c.Census("run", "--json", "-c", dir+"/my census.yaml").Exits(0).Record()
	require.Len(t, awkward.Results, len(plain.Results))
	for i, entry := range awkward.Results {
		assert.Equal(t, plain.Results[i].Key, entry.Key, entry.JobName())
		assert.Equal(t, plain.Results[i].Metrics, entry.Metrics, entry.JobName())
	}
}

func TestResultsFolderThatCannotBeToldIsNamed(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "census.yaml")
	require.NoError(t, os.WriteFile(path, []byte("results: ${CENSUS_UNSET}/results"), 0o600))
	for _, command := range []string{"accept", "compare", "gc"} {
		var said strings.Builder
		assert.Equal(t, exitUsage, execute([]string{command, "-c", path}, &said, &said), command)
		assert.Contains(t, said.String(), "the variable CENSUS_UNSET is not set", command)
	}
}
