package nightly

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

// crashStages are one job of each kind that writes differently: a dump, its use, and neither.
var crashStages = []string{"ref", "cand", "niah-cur"}

// ledger holds a results folder to its promises from one crash to the next.
type ledger struct {
	t *testing.T
	// truth is what an undisturbed run measured.
	truth    evidence.Run
	finished map[evidence.Key]*evidence.Result
}

func (l *ledger) audit(results store.Results) {
	l.t.Helper()
	_, damaged := results.AllRuns()
	require.Empty(l.t, damaged)
	all, damaged := results.AllResults()
	require.Empty(l.t, damaged)
	finished := map[evidence.Key]*evidence.Result{}
	for _, result := range all {
		for _, artifact := range result.Artifacts {
			_, err := results.ReadArtifact(result, artifact.Name)
			require.NoError(l.t, err)
		}
		if result.Status == evidence.Error {
			require.Empty(l.t, result.Metrics)
			continue
		}
		require.NotContains(l.t, finished, result.Key, "%s was measured twice", result.Stage)
		require.Equal(l.t, entryOf(l.t, l.truth, result.Stage).Metrics, result.Metrics)
		finished[result.Key] = result
	}
	for key, result := range l.finished {
		require.Equal(l.t, result, finished[key], "a finished result must survive unchanged")
	}
	l.finished = finished
}

// askedFor counts the finished results, less the checks of files and settings, which run unasked.
func (l *ledger) askedFor() (count int) {
	for _, result := range l.finished {
		if result.Stage != evidence.StageSettings && result.Stage != evidence.StageVerify {
			count++
		}
	}
	return count
}

// TestKilledAtSeededMoments kills census 100 times.
func TestKilledAtSeededMoments(t *testing.T) {
	for seed, host := range []newHost{testhost.Podman, testhost.Rootless, testhost.Podman, testhost.Rootless} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			n := newNight(t, host).boot()
			n.Configure(stopServe + oneGPU)
			n.killAtSeededMoments(seed, func() {})
		})
	}
}

// killAtSeededMoments kills census 25 times. Each run takes over from the one killed before it,
// so some are killed while they clean up. Once one gets to its end, the next starts from nothing.
func (n *night) killAtSeededMoments(seed int, afterKill func()) {
	const killsEach = 25
	t := n.t
	book := ledger{t: t, truth: n.run(0, crashStages...)}
	whole := book.truth.Finished.Sub(book.truth.Started)
	random := rand.New(rand.NewPCG(uint64(seed), 6))
	reached := map[int]int{}

	for kills, ended := 0, true; kills < killsEach; {
		if ended {
			n.assertClean()
			n.Run("sh", "-c", `rm -r results "$XDG_CACHE_HOME/census"`).Exits(0)
			book.finished = nil
		}
		moment := time.Millisecond + time.Duration(random.Float64()*float64(whole)*0.8)
		output := n.Run("timeout", append([]string{
			"--foreground", "--preserve-status", "--signal=KILL", fmt.Sprint(moment.Seconds()), testhost.Census(
				t), "run",
		}, crashStages...)...)
		book.audit(n.results())
		if ended = output.Code != 137; ended {
			output.Exits(0)
		} else {
			kills++
			reached[book.askedFor()]++
			afterKill()
		}
	}
	t.Logf("kills by the number of results finished: %v", reached)

	left := len(crashStages) - book.askedFor()
	assert.Len(t, measured(n.run(0, crashStages...)), left)
	book.audit(n.results())
	n.assertClean()
}
