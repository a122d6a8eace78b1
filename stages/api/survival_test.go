package api

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/servertest"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/engine/openai"
	"census/harness/evidence"
	"census/harness/stage"
)

const (
	withBadInput = "stages: {api: {bad_input: true}}"
	emptyPrompt  = `"prompt":""`
)

// badInputs has a piece of each kind of bad request, with its check and the words that name it.
var badInputs = []struct {
	poison string
	check  int
	named  string
}{
	{`"input":[]`, 6, "input []"},
	{`"stop":[""]`, 17, "an empty stop string"},
	{`"temperature":1e40`, 23, "temperature 1e40"},
	{`"temperature":2.5`, 24, "temperature 2.5"},
	{emptyPrompt, 25, "an empty prompt"},
	{"no-such-model", 27, "an unknown model name"},
	{"/no/such/", 30, "a reload of nothing"},
}

func TestBadInputThatStopsTheServerIsAFailureThatCannotBeAccepted(t *testing.T) {
	var all []int
	for number := range len(checks) {
		all = append(all, number+1)
	}
	settings := "stages: {api: {bad_input: true, reload_to: b, accept: [" + display.Numbers(all, ", ") + "]}}"
	for _, c := range badInputs {
		t.Run(c.named, func(t *testing.T) {
			t.Parallel()
			got := (&servertest.Server{Context: 512, Poison: c.poison}).Start(t).Measure(t, Stage, settings)
			assert.ElementsMatch(t, []int{c.check, survivalCheck}, failedChecks(got.Checks))
			assert.Contains(t, survivalOf(got.Checks).Request, c.poison)

			order := runOrder()
			for _, number := range order[slices.Index(order, c.check)+1:] {
				if later := got.Checks[number-1]; number != survivalCheck {
					assert.Equal(t, evidence.NotApplicable, later.Outcome, later.Name)
				}
			}

			entry := got.Judged()
			assert.Equal(t, evidence.Failed, entry.Status)
			assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 1}, entry.Metrics)
			assert.Contains(t, entry.Problem.Message, fmt.Sprintf("after %s in check %d", c.named, c.check))
			assert.NoError(t, outdated(got.Result, nil))
		})
	}
}

func TestEveryWayOfNoLongerServingIsSeen(t *testing.T) {
	for want, server := range map[string]*servertest.Server{
		"/v1/chat/completions then got status 404":     {Poison: emptyPrompt, Kills: "/v1/chat"},
		"/v1/embeddings then got status 404":           {Poison: `"input":""`, Kills: "/v1/embeddings"},
		"/v1/completions then gave no finished answer": {Poison: emptyPrompt, Fault: "aborts once poisoned"},
		"after a prompt past the context in check 26":  {Fault: "dies of a long prompt"},
		"a request that had worked before": {
			Poison: emptyPrompt, Fault: "gives only short answers once poisoned",
		},
		"on valid requests, by check 21": {Poison: "Answer with one word"},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			server.Context = 512
			survival := survivalOf(server.Start(t).Measure(t, Stage, withBadInput).Checks)
			assert.Equal(t, evidence.Fail, survival.Outcome)
			assert.Contains(t, survival.Detail, want)
		})
	}
}

func TestAPassingErrorOrARateLimitIsNoLossOfTheServer(t *testing.T) {
	t.Parallel()
	for want, server := range map[evidence.Outcome]*servertest.Server{
		evidence.Pass:          {Poison: emptyPrompt, Revives: 2},
		evidence.NotApplicable: {Poison: emptyPrompt, Fault: "limits the rate once poisoned"},
	} {
		server.Context = 512
		got := server.Start(t).Measure(t, Stage, withBadInput)
		require.True(t, server.Poisoned())
		require.NoError(t, got.Err)
		assert.Equal(t, want, survivalOf(got.Checks).Outcome)
	}
}

func TestARunningServerGetsBadInputOnlyOnRequest(t *testing.T) {
	for _, c := range badInputs {
		server := (&servertest.Server{Poison: c.poison}).Start(t)
		require.NoError(t, server.Measure(t, Stage, "").Err, c.named)
		assert.False(t, server.Poisoned(), c.named)
	}
	got := (&servertest.Server{Fault: "dies of a long prompt"}).Start(t).Measure(t, Stage, "")
	require.NoError(t, got.Err)
	assert.Contains(t, got.Checks[16].Detail, "the empty stop string was left out")
	for _, number := range []int{6, 23, 24, 25, 26, 27, 28, 29} {
		check := got.Checks[number-1]
		assert.Equal(t, evidence.NotApplicable, check.Outcome, check.Name)
		assert.Contains(t, check.Detail, "stages.api.bad_input", check.Name)
	}
}

func TestAServerLostToValidRequestsFailsWithoutBadInputToo(t *testing.T) {
	t.Parallel()
	got := (&servertest.Server{Poison: "Answer with one word"}).Start(t).Measure(t, Stage, "")
	assert.Equal(t, []int{survivalCheck}, failedChecks(got.Checks))
}

func TestAServerThatAnEarlierRunKilledCannotPass(t *testing.T) {
	t.Parallel()
	server := (&servertest.Server{Poison: emptyPrompt}).Start(t)
	require.Error(t, server.Measure(t, Stage, withBadInput).Err)
	got := server.Measure(t, Stage, "stages: {api: {accept: [9]}}")
	require.Equal(t, []int{9}, failedChecks(got.Checks))
	assert.Equal(t, evidence.Failed, got.Judged().Status)
	assert.Contains(t, got.Judged().Problem.Message, "served no valid request")
}

func TestOnlyARunWithoutBadInputHasAnotherProtocol(t *testing.T) {
	planStarted := func(more string) (evidence.Fields, error) {
		const started = "engine: openai\nimage: i\ncache: c\nserver: {port: 1, command: [s]}\ncheckpoints: {m: {model: m}}\n"
		cfg, err := config.Parse("census.yaml", []byte(started+more))
		require.NoError(t, err)
		catalog := stage.Catalog{Engines: []engine.Definition{openai.Definition}}
		jobs, err := plan(stage.Request{Config: cfg, Target: catalog.Targets(cfg, nil)})
		require.NoError(t, err)
		return jobs[0].Protocol, cfg.Err()
	}
	for _, more := range []string{"", withBadInput} {
		protocol, err := planStarted(more)
		require.NoError(t, err)
		assert.NotContains(t, protocol, "bad_input")
	}
	_, err := planStarted("stages: {api: {bad_input: false}}")
	assert.ErrorContains(t, err, "stages.api.bad_input")

	with, _ := servertest.Plan(t, Stage, "http://127.0.0.1:1", withBadInput)
	without, _ := servertest.Plan(t, Stage, "http://127.0.0.1:1", "")
	assert.NotEqual(t, with[0].Protocol, without[0].Protocol)
}

func TestOnlyAStoredWarningOnSurvivalIsOutdated(t *testing.T) {
	assert.NoError(t, outdated(&evidence.Result{Status: evidence.Error}, nil))
	for _, outcome := range []evidence.Outcome{evidence.Pass, evidence.Fail, evidence.NotApplicable, evidence.Warning} {
		stored := &evidence.Result{Checks: slices.Repeat([]evidence.Check{{Outcome: evidence.Warning}}, len(checks))}
		stored.Checks[survivalCheck-1].Outcome = outcome
		assert.Equal(t, outcome == evidence.Warning, outdated(stored, nil) != nil, outcome)
	}
}
