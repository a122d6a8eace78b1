package nightly

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
)

// oneGPU has a lock without a real GPU.
const oneGPU = "devices: [0]\n"

func TestSecondCensusWaitsForTheGPU(t *testing.T) {
	for _, signal := range []string{"TERM", "KILL"} {
		t.Run(signal, func(t *testing.T) {
			n := newNight(t, testhost.Rootless).boot()
			n.Configure(oneGPU + stopServe)
			n.Behave(reference, forever)
			holder := n.start("ref")
			container := holder.awaitJob("ref base")

			waiter := n.start("niah-new")
			waiter.awaitLine("pid " + holder.pid())
			assert.NotContains(t, waiter.said(), "niah-new tuned: measuring")
			assert.Equal(t, []string{container}, n.Containers(), "a living census keeps its container")
			assert.False(t, n.serving())

			holder.end(signal)
			waiter.wait().Exits(0)
			n.assertClean()
		})
	}
}

func TestTimeoutAndStall(t *testing.T) {
	for cause, c := range map[evidence.Cause]struct {
		limit     string
		behaviour standin.Behaviour
	}{
		evidence.CauseTimeout: {"timeout: 1s", forever},
		evidence.CauseStalled: {"stall: 1s", standin.Behaviour{Takes: time.Hour, Silent: true}},
	} {
		t.Run(string(cause), func(t *testing.T) {
			n := newNight(t, testhost.Podman)
			n.Configure("stages: {ppl: {seq: 256, " + c.limit + "}, niah: {depths: [512], positions: [0.5]}}")
			n.Behave(reference, c.behaviour)
			run := n.run(3, "ref", "niah-new")
			assert.Equal(t, cause, entryOf(t, run, evidence.StageRef).Problem.Cause)
			assert.Equal(t, evidence.OK, entryOf(t, run, evidence.StageNiah).Status, "the next job still runs")
			n.assertClean()
		})
	}
}

func TestTalkingEngineIsNotStalled(t *testing.T) {
	n := newNight(t, testhost.Podman)
	n.Configure("stages: {ppl: {seq: 256, stall: 9s}}")
	n.Behave(reference, standin.Behaviour{Takes: 10 * time.Second})
	n.run(0, "ref")
}

func TestFaultsAreToldApart(t *testing.T) {
	n := newNight(t, testhost.Podman)
	for fault, want := range map[standin.Fault]struct {
		cause    evidence.Cause
		lastLine string
	}{
		standin.OutOfMemory: {evidence.CauseOutOfMemory, "| dmalloc: FAILED"},
		standin.AccessFault: {evidence.CauseGPUFault, "| Memory access fault"},
		standin.SELinux:     {evidence.CausePermission, "| Memory critical error"},
	} {
		n.Behave(reference, standin.Behaviour{Fault: fault})
		output := n.census("run", "--json", "ref").Exits(3)
		problem := entryOf(t, output.Record(), evidence.StageRef).Problem
		assert.Equal(t, want.cause, problem.Cause)
		assert.NotEmpty(t, problem.Next)
		assert.Contains(t, output.Stderr, want.lastLine)
	}
}

func TestMissingImageIsToldApart(t *testing.T) {
	n := newNight(t, testhost.Podman).boot() // which has no network to pull from
	n.Configure(stopServe + "image: localhost/absent:1")
	problem := entryOf(t, n.run(3, "ref"), evidence.StageRef).Problem
	assert.Equal(t, evidence.CauseMissingImage, problem.Cause)
	assert.NotEmpty(t, problem.Next)
	assert.Empty(t, n.serveChanges())
}

func TestOnlyLeftoversAreRemoved(t *testing.T) {
	n := newNight(t, testhost.Podman)
	n.Behave(reference, forever)
	run := n.start("ref")
	leftover := run.awaitJob("ref base")
	others := []string{
		n.Podman("run", "--detach", "--network=none", "--name=census-of-the-user", "--entrypoint=sleep",
			n.Image, "900"),
		n.Podman("create", "--network=none", "--label=census=mine", n.BaseImage(), "true"),
	}
	run.end("KILL")
	require.Contains(t, n.Containers(), leftover)

	n.Configure("cache: another") // so that only the label can lead to it
	n.run(0, "niah-new")
	assert.ElementsMatch(t, others, n.Containers())
	assert.Equal(t, "running", n.Podman("inspect", "--format={{.State.Status}}", others[0]))
}

func TestPartKilledUnderACensus(t *testing.T) {
	for part, kill := range map[string]func(n *night, run background, container string){
		"container": func(n *night, _ background, container string) { n.Podman("kill", container) },
		"conmon": func(n *night, _ background, container string) {
			n.kill("KILL", n.Podman("inspect", "--format={{.State.ConmonPid}}", container))
		},
		"podman service": func(n *night, run background, _ string) {
			const services = `for pid in $(cat /proc/$0/task/*/children); do
				if grep -q api.sock /proc/$pid/cmdline; then echo $pid; fi
			done`
			children := n.Run("sh", "-c", services, run.pid()).Exits(0).Stdout
			require.Len(n.t, strings.Fields(children), 1)
			n.kill("KILL", "-"+strings.TrimSpace(children)) // the service leads a process group
		},
	} {
		t.Run(part, func(t *testing.T) {
			onBothPodmans(t, func(t *testing.T, n *night) {
				n.boot().Configure(stopServe)
				n.Behave(candidate, standin.Behaviour{Takes: time.Hour, Modes: []string{"ppl"}})
				run := n.start("ref", "cand", "niah-cur")
				kill(n, run, run.awaitJob("cand tuned"))
				cand := entryOf(t, run.wait().Exits(3).Record(), evidence.StageCand)
				assert.Equal(t, evidence.Error, cand.Status)
				assert.Empty(t, cand.Metrics)
				assert.NotEmpty(t, cand.Problem.Next)
				n.assertClean()

				n.Behave(candidate, standin.Behaviour{})
				assert.Equal(t, []evidence.Stage{evidence.StageCand}, measured(n.run(0, "ref", "cand", "niah-cur")))
			})
		})
	}
}
