package api

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"census/harness/config"
	"census/harness/dev/servertest"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/stage"
	"census/harness/tool/demo/toy"
)

const (
	withReload = "stages: {api: {reload_to: b, bad_input: true}}"
	fileDigest = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03"
	fileBytes  = 1234
)

// knowing tells a job its checkpoint's file, as the harness does for a server that it starts.
func knowing(t *testing.T, width int) func(*stage.Measurement) {
	t.Helper()
	const notAToy = 20_000 // words, which at this width make over a million parameters
	path, err := toy.NewRandom(toy.Shape{Layers: 1, Width: width},
		toy.Options{Vocabulary: notAToy}).Write(filepath.Join(t.TempDir(), "m"))
	require.NoError(t, err)
	return func(m *stage.Measurement) {
		m.Files = []model.File{{Role: evidence.RoleWeights, Path: path}}
		m.Result.Subject.Files = []evidence.File{
			{Role: evidence.RoleWeights, Name: "m.gguf", SHA256: fileDigest, Bytes: fileBytes},
		}
	}
}

func TestASoundServerPassesEveryCheck(t *testing.T) {
	server := &servertest.Server{Metadata: map[string]any{
		"size_bytes": fileBytes, "quantization": "F32", "architecture": "llama", "context_length": 8192,
		"model_max_context_length": 8192, "lineage": map[string]any{"content_hash": "sha256:" + fileDigest},
	}}
	got := server.Start(t).Measure(t, Stage, withReload, knowing(t, servertest.Width))
	require.NoError(t, got.Err)
	require.Len(t, got.Checks, 31)
	for _, c := range got.Checks {
		assert.Equal(t, evidence.Pass, c.Outcome, "%s: %s", c.Name, c.Detail)
		assert.Regexp(t, "^(GET|POST) /", c.Request, c.Name)
	}
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 0}, got.Metrics)
}

func TestEveryCheckFindsItsFault(t *testing.T) {
	const fail, warning = evidence.Fail, evidence.Warning
	hash := func(value string) map[string]any {
		return map[string]any{"lineage": map[string]any{"content_hash": value}}
	}
	file := knowing(t, servertest.Width)
	covered := map[int]bool{}
	for _, c := range []struct {
		number   int
		want     evidence.Outcome
		fault    string
		metadata map[string]any
		// also are the other checks that the fault cannot help showing in.
		also []int
	}{
		{number: 1, want: fail, fault: "nests the vector"},
		{number: 1, want: fail, fault: "null in the vector"},
		{number: 2, want: warning, fault: "not normalised"},
		{number: 3, want: fail, fault: "width follows the text", also: []int{7}},
		{number: 4, want: fail, fault: "swaps a batch"},
		{number: 4, want: warning, fault: "items out of order"},
		{number: 5, want: warning, fault: "routes embed differently"},
		{number: 6, want: fail, fault: "embeds nothing"},
		{number: 7, want: warning, fault: "all vectors alike"},
		{number: 8, want: fail, fault: "usage is zero"},
		{number: 8, want: warning, fault: "usage is constant"},
		{number: 9, want: fail, fault: "list lacks created"},
		{number: 9, want: fail, fault: "refuses its own model"},
		{number: 10, want: warning, metadata: map[string]any{"size_bytes": 0}},
		{number: 10, want: warning, metadata: map[string]any{"size_bytes": fileBytes + 1}},
		{number: 10, want: warning, metadata: map[string]any{"quantization": "Q4_K_M"}},
		{number: 10, want: warning, metadata: map[string]any{"architecture": "qwen2"}},
		{number: 10, want: warning, metadata: map[string]any{"context_length": 4096}},
		{number: 10, want: warning, metadata: map[string]any{"model_max_context_length": 4096}},
		{number: 11, want: warning, metadata: hash(strings.Repeat("blake3:0", 16))},
		{number: 11, want: warning, metadata: hash("blake3:" + strings.Repeat("0", 64))},
		{number: 11, want: warning, metadata: hash("sha256:0" + fileDigest[1:])},
		{number: 12, want: warning, fault: "health denies the model"},
		{number: 12, want: warning, metadata: map[string]any{"format": "apr"}, also: []int{10}},
		{number: 13, want: fail, fault: "divides by temperature", also: []int{12}},
		{number: 14, want: warning, fault: "never repeats"},
		{number: 15, want: fail, fault: "ignores stop", also: []int{16, 18, 19}},
		{number: 15, want: fail, fault: "ignores a stop that is no list"},
		{number: 16, want: fail, fault: "cuts at the first stop listed"},
		{number: 17, want: fail, fault: "cuts at a missing stop"},
		{number: 17, want: warning, fault: "cuts at an empty stop"},
		{number: 18, want: warning, fault: "budget wins over stop"},
		{number: 19, want: fail, fault: "stream leaks the stop"},
		{number: 19, want: fail, fault: "stream never done"},
		{number: 20, want: fail, fault: "overruns the budget"},
		{number: 21, want: fail, fault: "always says length"},
		{number: 22, want: fail, fault: "total leaves out the prompt"},
		{number: 23, want: fail, fault: "takes temperature -1"},
		{number: 24, want: warning, fault: "takes temperature 2.5"},
		{number: 25, want: fail, fault: "breaks on an empty prompt"},
		{number: 26, want: fail, fault: "cuts long prompts"},
		{number: 27, want: fail, fault: "echoes any model"},
		{number: 27, want: warning, fault: "takes any model"},
		{number: 28, want: fail, fault: "error is a string"},
		{number: 28, want: warning, fault: "error has only a message"},
		{number: 29, want: fail, fault: "dies of a bad temperature", also: []int{23}},
		{number: 29, want: fail, fault: "dies of a stop on the last token", also: []int{18}},
		{number: 30, want: warning, fault: "reload takes anything", also: []int{31}},
		{number: 31, want: warning, fault: "reload does nothing"},
	} {
		covered[c.number] = true
		t.Run(fmt.Sprint(c.number, " ", c.fault, c.metadata), func(t *testing.T) {
			got := (&servertest.Server{Context: 512, Fault: c.fault, Metadata: c.metadata}).Start(t).Measure(t, Stage,
				withReload, file)
			var flagged []int
			for i, check := range got.Checks {
				if check.Outcome == fail || check.Outcome == warning {
					flagged = append(flagged, i+1)
				}
			}
			require.ElementsMatch(t, append(c.also, c.number), flagged, "%+v", got.Checks)
			check := got.Checks[c.number-1]
			assert.Equal(t, c.want, check.Outcome, check.Detail)
			assert.NotEmpty(t, check.Request)
			assert.Equal(t, len(failedChecks(got.Checks)) > 0, got.Status == evidence.Failed,
				"only a failure fails the stage")
		})
	}
	assert.Len(t, covered, len(checks))
}

func TestAWidthOtherThanTheHeadersIsAWarning(t *testing.T) {
	got := new(servertest.Server).Start(t).Measure(t, Stage, "", knowing(t, 2*servertest.Width))
	assert.Equal(t, evidence.Warning, got.Checks[2].Outcome)
}

func TestAHangIsAFailure(t *testing.T) {
	t.Parallel()
	server := (&servertest.Server{Fault: "hangs on NaN"}).Start(t)
	got := server.Measure(t, Stage, "stages: {api: {request_timeout: 2s, bad_input: true}}")
	assert.Equal(t, evidence.Fail, got.Checks[22].Outcome)
	assert.Contains(t, got.Checks[22].Detail, "NaN got no reply: it hung for 2s")
}

func TestARunningServerIsReloadedOnlyOnRequest(t *testing.T) {
	got := (&servertest.Server{Fault: "reload takes anything"}).Start(t).Measure(t, Stage, "")
	for _, check := range got.Checks[29:] {
		assert.Equal(t, evidence.NotApplicable, check.Outcome)
		assert.Empty(t, check.Request)
	}
}

func TestAnUnknownModelUnderTestIsAnError(t *testing.T) {
	got := new(servertest.Server).Start(t).Measure(t, Stage, "", func(m *stage.Measurement) {
		m.Checkpoint.Model = "typo"
	})
	assert.Equal(t, evidence.Error, got.Status)
	assert.ErrorContains(t, got.Err, `one model, "stand-in", and not "typo"`)
}

func TestAnAnswerFromAnotherModelIsAnError(t *testing.T) {
	for _, server := range []*servertest.Server{{AnswersAs: "other"}, {EmbedsAs: "other"}} {
		got := server.Start(t).Measure(t, Stage, "")
		assert.Equal(t, evidence.Error, got.Status)
		assert.ErrorContains(t, got.Err, `asked for "stand-in" and answered as "other"`)
		assert.Equal(t, "other", got.Provenance.Effective[chat.AnsweredAs])
		assert.Empty(t, got.Metrics)
	}
	got := (&servertest.Server{AnswersAs: "Stand-In:latest"}).Start(t).Measure(t, Stage, "")
	require.NoError(t, got.Err)
	assert.Equal(t, "Stand-In:latest", got.Provenance.Effective[chat.AnsweredAs])
}

func TestAServerThatBarsEveryRequestIsAnError(t *testing.T) {
	got := (&servertest.Server{Fault: "wants a key"}).Start(t).Measure(t, Stage, "")
	assert.Equal(t, evidence.Error, got.Status)
	assert.ErrorContains(t, got.Err, "neither generates nor embeds")
}

func TestAcceptedFailuresDoNotFailTheRun(t *testing.T) {
	server := (&servertest.Server{Fault: "ignores stop"}).Start(t)
	got := server.Measure(t, Stage, "stages: {api: {accept: [15, 16, 19]}}")
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 0}, got.Judged().Metrics)
	assert.Equal(t, evidence.OK, got.Judged().Status)
	assert.Equal(t, evidence.Metrics{evidence.ChecksFailed: 3}, got.Metrics)

	entry := server.Measure(t, Stage, "stages: {api: {accept: [15]}}").Judged()
	assert.Equal(t, evidence.Failed, entry.Status)
	assert.Contains(t, entry.Problem.Message, "[16, 19]")
}

func TestCosineDrift(t *testing.T) {
	reference := new(servertest.Server).Start(t).Measure(t, Stage, "")
	assert.NotContains(t, reference.Metrics, evidence.CosineDrift)
	against := func(m *stage.Measurement) {
		m.Input = reference.Result
		m.ReadInput = func(name string) ([]byte, error) { return reference.Attached[name], nil }
	}
	drift := func(fault string) evidence.Metrics {
		return (&servertest.Server{Fault: fault}).Start(t).Measure(t, Stage, "", against).Metrics
	}
	require.Contains(t, drift("not normalised"), evidence.CosineDrift)
	assert.InDelta(t, 0, drift("not normalised")[evidence.CosineDrift], 1e-12)
	assert.NotContains(t, drift("width follows the text"), evidence.CosineDrift)

	// Against a vector of equal elements, the cosine of a unit vector is its sum over the root of the width.
	var vectors [][]float64
	require.NoError(t, json.Unmarshal(reference.Attached[artifactEmbeddings], &vectors))
	sum := floats.Sum(slices.Concat(vectors...))
	assert.InDelta(t, 1-sum/math.Sqrt(servertest.Width)/float64(len(vectors)),
		drift("all vectors alike")[evidence.CosineDrift], 1e-9)
}

func TestBadSettings(t *testing.T) {
	for _, setting := range []string{"accept: [32]", "reload_to: nobody", "request_timeout: 0s"} {
		_, cfg := servertest.Plan(t, Stage, "http://127.0.0.1:1", "stages: {api: {"+setting+"}}")
		assert.ErrorContains(t, cfg.Err(), "stages.api."+setting[:5], setting)
	}
}

func TestAReloadFromTheHubIsRefused(t *testing.T) {
	cfg, err := config.Parse("census.yaml",
		[]byte("engine: llama.cpp\nimage: i\ncache: c\ncheckpoints: {b: 'hf://owner/repo/b.gguf'}"))
	require.NoError(t, err)
	(&Settings{ReloadTo: "b", RequestTimeout: 1}).check(cfg, false)
	assert.ErrorContains(t, cfg.Err(), "local path")
}
