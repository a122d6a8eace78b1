package niah

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/servertest"
	"census/harness/evidence"
)

const oneDepth = "stages: {niah: {depths: [4096]}}"

func TestNineCasesCostThreePrefills(t *testing.T) {
	server := (&servertest.Server{Tokenizes: true}).Start(t)
	got := server.Measure(t, Stage, oneDepth)
	require.NoError(t, got.Err)
	assert.Equal(t, evidence.Metrics{evidence.Hits: 9, evidence.Cases: 9, evidence.HitRate: 1}, got.Metrics)
	assert.InDelta(t, 3*4096, server.Prefilled(), 200)
	assert.Equal(t, []evidence.Artifact{{Name: evidence.ArtifactAnswers, Private: true}}, got.Artifacts)

	perPosition, perHaystack, names := map[float64]int{}, map[string]int{}, map[string]bool{}
	for _, c := range got.Cases {
		perPosition[c.Position]++
		perHaystack[c.Haystack]++
		names[c.Name] = true
	}
	assert.Equal(t, map[float64]int{0.05: 3, 0.5: 3, 0.95: 3}, perPosition)
	assert.Equal(t, map[string]int{"4096/1": 3, "4096/2": 3, "4096/3": 3}, perHaystack)
	assert.Len(t, names, 9)
}

func TestEveryServerGetsTheSameCases(t *testing.T) {
	want := (&servertest.Server{Tokenizes: true}).Start(t).Measure(t, Stage, oneDepth)
	for name, server := range map[string]*servertest.Server{
		"no tokenizer":               {},
		"a tokenizer that is off":    {Tokenizes: true, Miscounts: 20},
		"a context that barely fits": {Context: 4096 + 64, Unlisted: true},
	} {
		got := server.Start(t).Measure(t, Stage, oneDepth)
		require.NoError(t, got.Err, name)
		assert.Equal(t, want.Cases, got.Cases, name)
		assert.Equal(t, want.Attached, got.Attached, name)
		assert.Less(t, server.Prefilled(), 9*4096, name)
		t.Log(name, server.Prefilled())
	}
}

func TestMissesFollowThePosition(t *testing.T) {
	got := (&servertest.Server{Tokenizes: true, Reach: 1000}).Start(t).Measure(t, Stage, oneDepth)
	require.NoError(t, got.Err)
	for _, c := range got.Cases {
		assert.Equal(t, map[bool]evidence.Retrieval{true: evidence.Hit, false: evidence.Miss}[c.Position == 0.95],
			c.Outcome, c.Name)
	}
	assert.InDelta(t, 1.0/3, got.Metrics[evidence.HitRate], 1e-9)
}

func TestAModelThatThinksGetsItsTokens(t *testing.T) {
	for _, thinking := range []servertest.Thinking{servertest.Apart, servertest.Tagged, servertest.Unmarked} {
		server := (&servertest.Server{Tokenizes: true, Thinks: 600, Thinking: thinking}).Start(t)
		got := server.Measure(t, Stage, "stages: {niah: {depths: [512]}}")
		assert.InDelta(t, 9, got.Metrics[evidence.Hits], 0)

		got = server.Measure(t, Stage, "stages: {niah: {depths: [512], max_tokens: 300}}")
		require.Len(t, got.Cases, 9)
		assert.Equal(t, evidence.Truncated, got.Cases[0].Outcome)
		assert.Contains(t, got.Notices[0], "9 of 9 answers ran out of tokens")
	}
}

func TestAModelThatLoopsGetsNoMore(t *testing.T) {
	got := (&servertest.Server{Tokenizes: true, Fault: "loops"}).Start(t).Measure(t, Stage,
		"stages: {niah: {depths: [512]}}")
	var answers []evidence.Answer
	require.NoError(t, json.Unmarshal(got.Attached[evidence.ArtifactAnswers], &answers))
	assert.Len(t, answers[0].Got, 32*len(" and so"))
	assert.Equal(t, evidence.Truncated, got.Cases[0].Outcome)
}

func TestADepthPastTheContextGivesNoNumber(t *testing.T) {
	for name, server := range map[string]*servertest.Server{
		"listed":                          {},
		"no room to answer":               {Context: 4096},
		"refused":                         {Unlisted: true},
		"refused, with a tokenizer":       {Unlisted: true, Tokenizes: true},
		"cut in silence":                  {Unlisted: true, Fault: "cuts long prompts"},
		"cut in silence, and a tokenizer": {Unlisted: true, Tokenizes: true, Fault: "cuts long prompts"},
		"cut by a little":                 {Context: 4090, Unlisted: true, Fault: "cuts long prompts"},
	} {
		if server.Context == 0 {
			server.Context = 2048
		}
		got := server.Start(t).Measure(t, Stage, "stages: {niah: {depths: [512, 4096]}}")
		require.Error(t, got.Err, name)
		assert.Equal(t, evidence.CauseBadInput, got.Problem.Cause, name)
		assert.Regexp(t, "depth 4096.*context", got.Err.Error(), name)
		assert.Empty(t, got.Metrics, name)
		assert.Empty(t, got.Cases, name)
	}
}

func TestFillerIsTheFirstPlainCorpus(t *testing.T) {
	text := filepath.Join(t.TempDir(), "tale.txt")
	require.NoError(t, os.WriteFile(text, []byte("\ufeffOnce upon a time.\r\n"), 0o600))
	got := (&servertest.Server{Tokenizes: true}).Start(t).Measure(t, Stage, oneDepth+"\ncorpus: [chat.jsonl, "+text+"]")
	require.NoError(t, got.Err)
	assert.Equal(t, "tale", got.Job.Corpus.Name)
	assert.Equal(t, []string{"the corpus is shorter than 4096 tokens, so the deepest prompts repeat it"}, got.Notices)
}

func TestWordsAndProtocol(t *testing.T) {
	jobs, _ := servertest.Plan(t, Stage, "http://127.0.0.1:1",
		"stages: {niah: {depths: [8k, 512, 512], positions: [0.9, 0.1]}}")
	assert.Equal(t, []string{"all", "niah", "niah-cur"}, jobs[0].Selectors)
	assert.Equal(t, []string{"all", "niah", "niah-new"}, jobs[1].Selectors)
	assert.Equal(t, evidence.Fields{
		"battery": batteryVersion, "depths": "512,8192", "positions": "0.1,0.9", "max_tokens": "4096",
	}, jobs[1].Protocol)
}

func TestBadSettings(t *testing.T) {
	for _, setting := range []string{
		"depths: []", "depths: [0]", "depths: [1000m]", "positions: []", "positions: [50]", "max_tokens: 0",
	} {
		_, cfg := servertest.Plan(t, Stage, "http://127.0.0.1:1", "stages: {niah: {"+setting+"}}")
		assert.ErrorContains(t, cfg.Err(), "census.yaml:6: stages.niah."+setting[:5], setting)
	}
}

func TestRepliesThatDoNotEndAreKnownAtTheFirstFew(t *testing.T) {
	for thinks, budgets := range map[int]int{0: 1, 20: 2} {
		server := (&servertest.Server{Tokenizes: true, Fault: "never ends", Thinks: thinks}).Start(t)
		got := server.Measure(t, Stage, "stages: {niah: {depths: [512, 1024]}}")
		assert.Equal(t, &evidence.Replies{Asked: 18, Endless: 18}, got.Replies)
		assert.InDelta(t, 18, got.Metrics[evidence.Hits], 0)
		assert.Less(t, server.Generated(), budgets*defaultMaxTokens, "all 18 together")
	}
}

func TestLongRepliesThatEndAreNotEndless(t *testing.T) {
	for name, server := range map[string]*servertest.Server{"wordy": {Fault: "is wordy"}, "thinking": {Thinks: 600}} {
		got := server.Start(t).Measure(t, Stage, "stages: {niah: {depths: [512]}}")
		assert.Equal(t, &evidence.Replies{Asked: 9}, got.Replies, name)
	}
	got := (&servertest.Server{Thinks: 600}).Start(t).Measure(t, Stage,
		"stages: {niah: {depths: [512], max_tokens: 300}}")
	assert.Zero(t, got.Replies.Endless, "a small budget cut its thinking short")
}

func TestAnAnswerThatListsEveryCodeIsAMiss(t *testing.T) {
	got := (&servertest.Server{Tokenizes: true, Fault: "lists every code"}).Start(t).Measure(t, Stage, oneDepth)
	assert.Equal(t, evidence.Metrics{evidence.Hits: 0, evidence.Cases: 9, evidence.HitRate: 0}, got.Metrics)
}

func TestAnEarlierReleasesResultHoldsOnlyIfItsAnswersShowIt(t *testing.T) {
	stored := &evidence.Result{
		Cases: []evidence.Case{{Name: "a", Outcome: evidence.Hit}, {Name: "b", Outcome: evidence.Miss}},
	}
	for said, holds := range map[string]bool{
		"It is 111111.": true, "111111 or 222222": false, "111111" + strings.Repeat(" and so", 30): false,
	} {
		answers, err := json.Marshal([]evidence.Answer{
			{Case: "a", Want: "111111", Got: said}, {Case: "b", Want: "222222", Got: "No idea."},
		})
		require.NoError(t, err)
		assert.Equal(t, holds, battery{}.outdated(stored, func(string) ([]byte, error) { return answers, nil }) == nil,
			said)
	}
	assert.Error(t, battery{}.outdated(stored, func(string) ([]byte, error) { return nil, os.ErrNotExist }))
}
