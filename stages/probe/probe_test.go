package probe

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/servertest"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
)

func detailsOf(t *testing.T, got servertest.Outcome) (details Details) {
	t.Helper()
	require.NoError(t, json.Unmarshal(got.Details, &details), got.Err)
	return details
}

func TestEachLengthGetsItsOwnOutcome(t *testing.T) {
	server := (&servertest.Server{Context: 8192, Reach: 500, Memory: 5000}).Start(t)
	got := server.Measure(t, Stage, "stages: {probe: {lengths: [512, 4096, 6000, 8192, 16384]}}")
	require.NoError(t, got.Err)
	details := detailsOf(t, got)
	assert.Equal(t, evidence.Hit, details.Code.Outcome)
	assert.Zero(t, details.LoadSeconds, "census did not load it")

	type row struct {
		accepted bool
		outcome  evidence.Retrieval
		cause    evidence.Cause
	}
	var rows []row
	for _, length := range details.Lengths {
		rows = append(rows, row{length.Accepted, length.Outcome, length.Cause})
		assert.Zero(t, length.CacheBytes+length.PeakBytes, "neither can be seen")
		assert.Equal(t, length.Accepted, len(length.PrefillSeconds) == 3 && length.TokensPerSecond > 0)
	}
	assert.Equal(t, []row{
		{true, evidence.Hit, ""}, {true, evidence.Miss, ""},
		{false, "", evidence.CauseOutOfMemory}, {false, "", evidence.CauseOutOfMemory},
		{false, "", evidence.CauseBadInput},
	}, rows)
	assert.Len(t, got.Checks, 2+len(rows))
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 0}, got.Metrics)
	assert.Equal(t, evidence.OK, got.Judged().Status)
}

func TestAServerThatDiesLeavesTheShorterLengths(t *testing.T) {
	server := (&servertest.Server{Memory: 1000, Fault: "dies for want of memory"}).Start(t)
	lengths := detailsOf(t, server.Measure(t, Stage, "stages: {probe: {lengths: [512, 2048, 4096]}}")).Lengths
	assert.Equal(t, evidence.Hit, lengths[0].Outcome)
	for _, length := range lengths[1:] {
		assert.False(t, length.Accepted)
		assert.Contains(t, length.Reason, "did not answer")
	}
}

func TestAFullDiskIsNoFindingAboutALength(t *testing.T) {
	for cause, finding := range map[evidence.Cause]bool{
		evidence.CauseOutOfMemory: true, evidence.CauseDiskFull: false,
	} {
		died := &engine.ExitError{Code: 1, Problem: evidence.Problemf(cause, "the server died")}
		assert.Equal(t, finding, new(Length).reject(t.Context(), died), cause)
	}
}

func TestTheWholeContextCanBeProbedAndTimingsDefeatTheCache(t *testing.T) {
	server := (&servertest.Server{Context: 4096, Tokenizes: true}).Start(t)
	length := detailsOf(t, server.Measure(t, Stage, "stages: {probe: {lengths: [4096], repeats: 4}}")).Lengths[0]
	assert.Equal(t, evidence.Hit, length.Outcome)
	assert.Equal(t, 4096-512, length.PromptTokens)
	assert.InDelta(t, 4*length.PromptTokens, server.Prefilled(), 100)
}

func TestSilentTruncationIsNotAcceptance(t *testing.T) {
	server := (&servertest.Server{Context: 1024, Unlisted: true, Tokenizes: true, Fault: "cuts long prompts"}).Start(t)
	lengths := detailsOf(t, server.Measure(t, Stage, "stages: {probe: {lengths: [512, 4096]}}")).Lengths
	assert.True(t, lengths[0].Accepted)
	assert.Equal(t, Length{
		Tokens: 4096, Cause: evidence.CauseBadInput,
		Reason: "the server counts 1024 tokens in a prompt meant to have 3584",
	}, lengths[1])
}

func TestARequiredLengthDecidesTheStatus(t *testing.T) {
	server := (&servertest.Server{Reach: 500}).Start(t)
	assert.Equal(t, evidence.OK,
		server.Measure(t, Stage, "stages: {probe: {lengths: [4096], required: [512]}}").Judged().Status)

	got := server.Measure(t, Stage, "stages: {probe: {lengths: [512], required: [4096, 16384]}}")
	entry := got.Judged()
	assert.Equal(t, evidence.Failed, entry.Status)
	assert.Contains(t, entry.Problem.Message, "4096,16384")
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 2}, entry.Metrics)
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 0}, got.Metrics, "the result stays a measurement")
}

func TestAMissedCodeFailsAndAnUnfinishedReplyDoesNot(t *testing.T) {
	const settings = "stages: {probe: {lengths: [512]}}"
	got := (&servertest.Server{Fault: "ignores the prompt"}).Start(t).Measure(t, Stage, settings)
	assert.Equal(t, evidence.Failed, got.Status)
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 1}, got.Metrics)

	got = (&servertest.Server{Thinks: 600}).Start(t).Measure(t, Stage, settings)
	assert.Equal(t, evidence.OK, got.Status)
	assert.Contains(t, got.Checks[1].Detail, "inconclusive")
}

func TestAModelThatLoopsFails(t *testing.T) {
	got := (&servertest.Server{Fault: "loops"}).Start(t).Measure(t, Stage, "stages: {probe: {lengths: [512]}}")
	assert.Equal(t, evidence.Failed, got.Status)
	assert.Equal(t, evidence.Miss, detailsOf(t, got).Lengths[0].Outcome)
}

func TestAnAnswerCutOffAtOneLengthIsAnErrorAndNoWarning(t *testing.T) {
	for _, reason := range []string{"abort", "error", "content_filter"} {
		server := &servertest.Server{Reasons: map[string]string{"stop": reason, "length": reason}, ReasonsFrom: 1000}
		require.NoError(t, server.Start(t).Measure(t, Stage, "stages: {probe: {lengths: [512]}}").Err)

		got := server.Measure(t, Stage, "stages: {probe: {lengths: [512, 4096]}}")
		assert.Equal(t, evidence.Error, got.Judged().Status, reason)
		assert.ErrorContains(t, got.Err, reason)
		assert.Empty(t, got.Metrics, reason)
		assert.Empty(t, got.Checks, reason)
	}
}

func TestAnotherModelAtOneLengthIsAnErrorAndNoWarning(t *testing.T) {
	server := (&servertest.Server{AnswersAs: "long-context-fallback", AnswersAsFrom: 1000}).Start(t)
	got := server.Measure(t, Stage, "stages: {probe: {lengths: [512]}}")
	require.NoError(t, got.Err)
	assert.Equal(t, servertest.Model, got.Provenance.Effective[chat.AnsweredAs])

	got = server.Measure(t, Stage, "stages: {probe: {lengths: [512, 4096]}}")
	assert.Equal(t, evidence.Error, got.Judged().Status)
	assert.Empty(t, got.Metrics)
	assert.Equal(t, "long-context-fallback", got.Provenance.Effective[chat.AnsweredAs])
}

func TestItIsInAllOnlyWhenListed(t *testing.T) {
	for more, words := range map[string][]string{"": {"probe"}, "stages: {probe: }": {"probe", "all"}} {
		jobs, cfg := servertest.Plan(t, Stage, "http://127.0.0.1:1", more)
		require.NoError(t, cfg.Err())
		assert.Equal(t, words, jobs[0].Selectors)
	}
}

func TestBadSettings(t *testing.T) {
	for _, setting := range []string{"lengths: []", "required: [1]", "repeats: 0", "max_tokens: 0"} {
		_, cfg := servertest.Plan(t, Stage, "http://127.0.0.1:1", "stages: {probe: {"+setting+"}}")
		assert.ErrorContains(t, cfg.Err(), "stages.probe."+setting[:5], setting)
	}
}
