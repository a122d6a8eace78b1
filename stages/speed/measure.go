package speed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/machine"
	"census/harness/stage"
	"census/stages/internal/haystack"
	"census/stages/internal/timing"
)

// task keeps a model writing on a server that cannot be told to pass over the end of a reply.
const task = "Write a very long story."

type meter struct {
	server   engine.Server
	settings Settings
	context  int
}

// trial is one prompt, and the metrics that its timings go to. A metric that it does not measure is empty.
type trial struct {
	timer           *timing.Timer
	depth, tokens   int
	prefill, decode evidence.Metric
}

func (e meter) measure(ctx context.Context, m *stage.Measurement) error {
	needed := e.settings.deepest() + int(e.settings.Tokens)
	client, err := chat.Open(ctx, m.Session, e.server,
		engine.ServeRequest{Context: needed, Spare: e.context - needed, Exact: true})
	if past, tooDeep := errors.AsType[*engine.ContextError](err); tooDeep {
		return evidence.Problemf(evidence.CauseBadInput, "depth %d, with %d tokens to write, is %v",
			e.settings.deepest(), e.settings.Tokens, past).
			Then("keep stages.speed.depths at or below %d", max(0, past.Limit-int(e.settings.Tokens)))
	}
	if err != nil {
		return err
	}
	trials, err := e.prepare(ctx, client)
	if err != nil {
		return err
	}
	r := run{Measurement: m, client: client, samples: map[evidence.Metric][]float64{}}
	r.watchForOtherWork(ctx)
	if err := r.time(ctx, trials, int(e.settings.Repeats)); err != nil {
		return err
	}
	r.watchForOtherWork(ctx)
	return r.record(trials, int(e.settings.Repeats))
}

// prepare sizes the prompts, the deepest first.
func (e meter) prepare(ctx context.Context, client *chat.Client) (trials []trial, err error) {
	add := func(t trial, length int) error {
		h := haystack.New(haystack.Prose(length), uint64(length))
		h.Task = task
		// The seed differs from stage probe's, whose prompts this server may have seen.
		t.timer = timing.New(client, h, haystack.Needle{}, 1<<32|uint64(length))
		trials = append(trials, t)
		if length == 0 {
			return nil
		}
		err := h.Fit(ctx, client.Count, haystack.Needle{}, length)
		if short, tooShort := errors.AsType[*haystack.TooShortError](err); tooShort {
			return evidence.Problemf(evidence.CauseBadInput, "a prompt of %d tokens is %v", length, short).
				Then("list only greater depths in stages.speed.depths")
		}
		return err
	}
	for _, depth := range slices.Backward(e.settings.Depths) {
		prefill, decode, tokens := evidence.PrefillTPS, evidence.DecodeTPS, int(e.settings.Tokens)
		if depth != e.settings.deepest() {
			prefill, decode = prefill.AtDepth(depth), decode.AtDepth(depth)
		}
		if depth > 0 {
			err = add(trial{depth: depth, tokens: tokens, prefill: prefill, decode: decode}, depth)
		} else {
			length := min(shallowPrompt, cmp.Or(client.Context, e.context)-leastTokens)
			err = cmp.Or(add(trial{tokens: 1, prefill: prefill}, length), add(trial{tokens: tokens, decode: decode}, 0))
		}
		if err != nil {
			return nil, err
		}
	}
	return trials, nil
}

// run is a measurement under way.
type run struct {
	*stage.Measurement
	client   *chat.Client
	samples  map[evidence.Metric][]float64
	gpuBytes int64
}

// time warms the server up on the deepest prompt, and then takes the depths in turn, so that a slow spell hits all
// alike.
func (r *run) time(ctx context.Context, trials []trial, repeats int) error {
	r.client.Step("warming up", 0, 0)
	if _, err := trials[0].timer.Take(ctx, leastTokens); err != nil {
		return err
	}
	for done, t := range slices.Repeat(trials, repeats) {
		r.client.Step(fmt.Sprintf("depth %d", t.depth), done, repeats*len(trials))
		sample, err := t.timer.Take(ctx, t.tokens)
		if err != nil {
			return err
		}
		r.Effective("clock", sample.Clock)
		r.add(t.prefill, sample.PrefillRate)
		r.add(t.decode, sample.DecodeRate)
		if r.GPUBytes != nil {
			r.gpuBytes = max(r.gpuBytes, r.GPUBytes())
		}
	}
	return nil
}

func (r *run) add(metric evidence.Metric, rate float64) {
	if metric != "" && rate > 0 {
		r.samples[metric] = append(r.samples[metric], rate)
	}
}

// watchForOtherWork is called while the server is idle. A server that census did not start may be on another host.
func (r *run) watchForOtherWork(ctx context.Context) {
	if r.client.Endpoint.Process == nil || r.Result.Disturbed {
		return
	}
	if !machine.This.AwaitIdle(ctx) {
		r.Result.Disturbed = true
		r.Noticef("other work kept this host busy, so these speeds may be too low; " +
			"run `census run speed --fresh` when it is idle")
	}
}

// record leaves out a rate that some repeat did not show, since the other repeats would be no fair sample.
func (r *run) record(trials []trial, repeats int) error {
	metrics := evidence.Metrics{}
	for _, t := range trials {
		for _, rate := range []struct {
			metric evidence.Metric
			why    string
		}{
			{t.prefill, "the server took most of a new prompt from a cache"},
			{t.decode, "the replies were too short to time"},
		} {
			if samples := r.samples[rate.metric]; len(samples) == repeats {
				mean, _ := stats.Repeats(samples)
				metrics[rate.metric] = mean.Value
			} else if rate.metric != "" {
				delete(r.samples, rate.metric)
				r.Noticef("there is no %s, since %s", rate.metric, rate.why)
			}
		}
	}
	if len(metrics) == 0 {
		return evidence.Problemf(evidence.CauseBadOutput, "neither prefill nor decoding could be timed").
			Then("turn off the server's cache of replies, and check that it honours max_tokens")
	}
	endpoint := r.client.Endpoint
	seen := evidence.Metrics{
		evidence.LoadSeconds: endpoint.LoadTime.Seconds(), evidence.PeakBytes: float64(endpoint.PeakBytes()),
		evidence.CacheBytes: float64(endpoint.CacheBytes), evidence.ServedContext: float64(r.client.Context),
	}
	if r.GPUBytes != nil {
		seen[evidence.HostBytes], seen[evidence.PeakBytes] = seen[evidence.PeakBytes], float64(r.gpuBytes)
	}
	for metric, value := range seen {
		if value > 0 {
			metrics[metric] = value
		}
	}
	r.Result.Metrics, r.Result.Samples = metrics, r.samples
	return nil
}
