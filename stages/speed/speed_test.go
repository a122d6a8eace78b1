package speed

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/servertest"
	"census/harness/evidence"
	"census/harness/stage"
)

// paced is a stand-in server whose tokens are words. It reads 2,000 and writes 100 a second, or takes longer under
// load.
type paced struct {
	// timings has it report those rates itself instead of taking the time.
	timings bool
	// strict refuses a request with ignore_eos, and cached says that every prompt came from a cache.
	strict, cached bool
	// brief is the length of every reply, if set.
	brief int
}

func (p paced) start(t *testing.T) *servertest.Server {
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	t.Cleanup(server.Close)
	return &servertest.Server{URL: server.URL}
}

func (p paced) serve(w http.ResponseWriter, r *http.Request) {
	type object = map[string]any
	var in struct {
		Content   string
		Messages  []struct{ Content string }
		Stream    bool
		MaxTokens int  `json:"max_tokens"`
		IgnoreEOS bool `json:"ignore_eos"`
	}
	_ = json.NewDecoder(r.Body).Decode(&in) // A GET has no body.
	send := func(reply object) {
		data, _ := json.Marshal(reply)
		if in.Stream {
			data = fmt.Appendf(nil, "data: %s\n\n", data)
		}
		_, _ = w.Write(data)
		_ = http.NewResponseController(w).Flush()
	}
	if len(in.Messages) == 0 {
		send(object{"tokens": make([]int, len(strings.Fields(in.Content)))})
		return
	}
	if p.strict && in.IgnoreEOS {
		http.Error(w, "unknown field", http.StatusBadRequest)
		return
	}
	read, written := len(strings.Fields(in.Messages[0].Content)), in.MaxTokens
	if p.brief > 0 {
		written = min(written, p.brief)
	}
	usage := object{"prompt_tokens": read, "completion_tokens": written}
	if p.cached {
		usage["prompt_tokens_details"] = object{"cached_tokens": read - 1}
	}
	last := object{"choices": []object{{"finish_reason": "length"}}, "usage": usage}
	if p.timings {
		if p.cached {
			read = 1
		}
		last["timings"] = object{"prompt_n": read, "prompt_ms": float64(read) / 2, "predicted_ms": 10 * (written - 1)}
		send(last)
		return
	}
	first := time.Now().Add(time.Duration(read) * time.Second / 2000)
	for i := range written {
		time.Sleep(time.Until(first.Add(time.Duration(i) * 10 * time.Millisecond)))
		if in.Stream {
			send(object{"choices": []object{{"delta": object{"content": " word"}}}})
		}
	}
	send(last)
}

func TestEachDepthHasItsRatesAndTheirRepeats(t *testing.T) {
	got := paced{timings: true}.start(t).Measure(t, Stage, "stages: {speed: {depths: [4k, 0, 1k], repeats: 4}}")
	require.NoError(t, got.Err)
	want := evidence.Metrics{
		"prefill_tps": 2000, "decode_tps": 100,
		"prefill_tps_0": 2000, "decode_tps_0": 100, "prefill_tps_1024": 2000, "decode_tps_1024": 100,
	}
	assert.InDeltaMapValues(t, want, got.Metrics, 1e-6)
	for metric := range want {
		assert.Len(t, got.Samples[metric], 4)
		assert.True(t, Stage.Measures[evidence.StageSpeed].Has(metric) || got.Job.Metrics.Has(metric), metric)
	}
}

// The bounds are wide, since only a mistake in the method should fail this: prefill counted as decoding gives 37.
func TestAServerWithoutTimingsIsTimedByTheClient(t *testing.T) {
	for name, server := range map[string]paced{"from its stream": {}, "by two requests": {strict: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := server.start(t).Measure(t, Stage, "stages: {speed: {depths: [2000], tokens: 61, repeats: 1}}")
			require.NoError(t, got.Err)
			assert.Equal(t, "client", got.Provenance.Effective["clock"])
			assert.InDelta(t, 1700, got.Metrics[evidence.PrefillTPS], 350)
			assert.InDelta(t, 120, got.Metrics[evidence.DecodeTPS], 60)
		})
	}
}

func TestWhatCannotBeTimedIsAbsent(t *testing.T) {
	const settings = "stages: {speed: {depths: [1k]}}"
	got := paced{timings: true, cached: true}.start(t).Measure(t, Stage, settings)
	assert.InDeltaMapValues(t, evidence.Metrics{evidence.DecodeTPS: 100}, got.Metrics, 1e-6)
	assert.Contains(t, got.Notices[0], "from a cache")

	got = paced{timings: true, brief: 3}.start(t).Measure(t, Stage, settings)
	assert.InDeltaMapValues(t, evidence.Metrics{evidence.PrefillTPS: 2000}, got.Metrics, 1e-6)
	assert.Contains(t, got.Notices[0], "too short")

	got = paced{timings: true, brief: 3, cached: true}.start(t).Measure(t, Stage, settings)
	assert.Equal(t, evidence.Error, got.Status)
}

func TestOnAGPUThePeakIsTheGPUs(t *testing.T) {
	readings := []int64{5e9, 7e9, 6e9}
	server := paced{timings: true}.start(t)
	got := server.Measure(t, Stage, "stages: {speed: {depths: [1k]}}", func(m *stage.Measurement) {
		m.GPUBytes = func() (bytes int64) {
			bytes, readings = readings[0], readings[1:]
			return bytes
		}
	})
	assert.InDelta(t, 7e9, got.Metrics[evidence.PeakBytes], 0)
}

func TestEveryTimedPromptIsReadAfresh(t *testing.T) {
	server := (&servertest.Server{Tokenizes: true}).Start(t)
	require.NoError(t, server.Measure(t, Stage, "stages: {speed: {depths: [2000], repeats: 3}}").Err)
	// The stand-in answers in one piece, so the warm-up and each repeat take two requests.
	assert.InDelta(t, 8*2000, server.Prefilled(), 150)
}

func TestADepthPastTheContextNamesTheSetting(t *testing.T) {
	got := (&servertest.Server{Context: 4096}).Start(t).Measure(t, Stage, "stages: {speed: }")
	assert.ErrorContains(t, got.Err, "stages.speed.depths at or below 3968")
}

func TestBadSettings(t *testing.T) {
	for _, setting := range []string{
		"depths: []", "depths: [0, 5]", "depths: [-1]", "repeats: 0", "tokens: 2", "context: 4k",
	} {
		_, cfg := servertest.Plan(t, Stage, "http://127.0.0.1:1", "stages: {speed: {"+setting+"}}")
		assert.ErrorContains(t, cfg.Err(), "stages.speed."+setting[:5], setting)
	}
}
