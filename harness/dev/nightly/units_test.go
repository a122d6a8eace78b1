package nightly

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
)

func TestServingUnitIsDownOnlyForGPUJobs(t *testing.T) {
	onBothPodmans(t, func(t *testing.T, n *night) {
		n.boot().Configure(stopServe)
		run := n.run(0)
		changes := n.serveChanges()
		require.Len(t, changes, 2, "one stop and one start")
		for _, entry := range run.Results {
			result, err := n.results().Result(entry.Key, entry.Result)
			require.NoError(t, err)
			ended := result.Started.Add(time.Duration(result.DurationSeconds * float64(time.Second)))
			if entry.Stage == evidence.StageVerify {
				assert.Less(t, ended, changes[0])
			} else {
				assert.Less(t, changes[0], result.Started)
				assert.Less(t, ended, changes[1])
			}
		}

		assert.Empty(t, measured(n.run(0)))
		n.run(0, "verify", "--fresh")
		n.census("run", "--dry-run", "--fresh").Exits(0)
		assert.Len(t, n.serveChanges(), 2, "with no GPU job the unit is never touched")
		n.assertClean()
	})
}

func TestServingUnitComesBackAfterAFailure(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Configure(stopServe)
	n.Behave(reference, standin.Behaviour{Fault: standin.AccessFault})
	n.run(3, "ref")
	assert.Len(t, n.serveChanges(), 2)
	n.assertClean()

	n.Systemctl("stop", "serve")
	n.run(3, "ref")
	assert.False(t, n.serving(), "a unit that was stopped stays stopped")
}

func TestServingUnitComesBackAfterASignal(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Configure(stopServe + "on_finish: cat > hook.json")
	n.Behave(reference, forever)
	for signal, code := range map[string]int{"INT": 130, "TERM": 143, "HUP": 129, "QUIT": 131} {
		run := n.start("ref")
		run.awaitJob("ref base")
		assert.False(t, n.serving())
		output := run.end(signal).Exits(code)
		assert.True(t, output.Record().Interrupted)
		assert.JSONEq(t, output.Stdout, n.read("hook.json"))
		n.assertClean()
	}
}

func TestKilledRunIsPutRightByTheNext(t *testing.T) {
	onBothPodmans(t, func(t *testing.T, n *night) {
		n.boot().Configure(stopServe)
		n.Behave(reference, forever)
		run := n.start("ref")
		run.awaitJob("ref base")
		run.end("KILL")
		assert.False(t, n.serving())
		assert.Len(t, n.Containers(), 1)

		// The next census names no unit and needs no GPU.
		n.Configure("results: elsewhere")
		assert.Regexp(t, `(?s)removed 1 container.*starting serve.service`,
			n.census("run", "verify", "--only", reference).Exits(0).Stderr)
		n.assertClean()
	})
}

func TestUnknownUnitStopsTheMeasurement(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Configure("stop_units: [serve, sevre]")
	output := n.census("run", "ref")
	assert.NotZero(t, output.Code)
	assert.Contains(t, output.Stderr, `no unit "sevre.service"`)
	assert.NotContains(t, output.Stderr, "ref base: measuring")
	assert.Empty(t, n.serveChanges())
}
