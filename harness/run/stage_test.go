package run_test

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/report"
	"census/harness/report/comparison"
	"census/harness/report/export"
	"census/harness/run"
	"census/harness/stage"
)

// addStage adds a stage of one task, on the candidate, as adjust leaves it.
func (l *lab) addStage(adjust func(request stage.Request, job *stage.Job)) {
	l.extra = append(l.extra, stage.Stage{
		Section: "new", Selectors: []string{"new"}, Measures: stage.Measures{"new": {{Metric: "novelty"}}},
		Plan: func(request stage.Request) ([]*stage.Job, error) {
			job := &stage.Job{
				Stage: "new", Selectors: []string{stage.All, "new"}, Checkpoint: request.Config.Checkpoints[1],
				Measure: func(ctx context.Context, m *stage.Measurement) error {
					if m.Result.Metrics["novelty"] = 2; l.during != nil {
						l.during(ctx, m.Session)
					}
					return nil
				},
			}
			adjust(request, job)
			return []*stage.Job{job}, nil
		},
	})
}

func TestSecondCheckpointIsPartOfTheKey(t *testing.T) {
	l := newLab(t)
	l.addStage(func(request stage.Request, job *stage.Job) { job.Second = &request.Config.Checkpoints[0] })
	l.run("new")
	assert.Equal(t, []string{"new tuned ok*"}, summary(l.run("new")))
	l.write("base.bin", "1.1")
	assert.Contains(t, l.run("new").Results[0].Reason, "second.weights changed")

	l.write("base.bin", "1.2")
	l.during = func(context.Context, *engine.Session) { l.write("base.bin", "1.3") }
	assert.Equal(t, evidence.CauseFileChanged, l.run("new").Results[0].Problem.Cause)
}

func TestStageMayGateItsOwnMetric(t *testing.T) {
	l := newLab(t)
	l.addStage(func(stage.Request, *stage.Job) {})
	l.config += "gates: {new.novelty: {max: 1}}\ndrift: {tolerance: {novelty: 0.1}}\n"
	assert.Equal(t, []string{"new tuned failed"}, summary(l.run("new")))
}

func TestJobWithoutAGPUMayFollowOneWithIt(t *testing.T) {
	l := newLab(t)
	l.addStage(func(stage.Request, *stage.Job) {})
	plan := l.extra[0].Plan
	l.extra[0].Plan = func(request stage.Request) ([]*stage.Job, error) {
		jobs, err := plan(request)
		first := *jobs[0]
		first.Stage, first.Needs, jobs[0].Input = "first", stage.NeedsGPU, &first
		return append([]*stage.Job{&first}, jobs...), err
	}
	assert.Equal(t, []string{"first tuned ok", "new tuned ok"}, summary(l.run("new")))
}

// measuring is a stage that gives every checkpoint some metrics, as a new one would.
func measuring(name string, described evidence.Descriptors, metrics func() evidence.Metrics) stage.Stage {
	return stage.Stage{
		Section: name, Selectors: []string{name}, Measures: stage.Measures{evidence.Stage(name): described},
		Plan: func(request stage.Request) (jobs []*stage.Job, _ error) {
			for _, checkpoint := range request.Config.Checkpoints {
				jobs = append(jobs, &stage.Job{
					Stage: evidence.Stage(name), Selectors: []string{stage.All, name}, Checkpoint: checkpoint,
					Needs: stage.NeedsGPU,
					Measure: func(_ context.Context, m *stage.Measurement) error {
						m.Result.Metrics = metrics()
						return nil
					},
				})
			}
			return jobs, nil
		},
	}
}

var decodeTPS = evidence.Descriptor{
	Metric: "decode_tps", Unit: "tokens/s", Better: evidence.Higher, Headline: true, Digits: 4, Tolerance: 0.2,
}

// outputs renders the results folder as `census compare` and `census history` would.
func (l *lab) outputs() (table string, columns map[string]string, history string) {
	library, sources := new(comparison.Library), []comparison.Source{{Folder: store.Results(l.path("results"))}}
	c, err := library.Compare(sources, comparison.Options{})
	require.NoError(l.tb, err)
	steps, err := library.History(sources, []string{"tuned"}, 0)
	require.NoError(l.tb, err)
	var markdown, sheet, past strings.Builder
	require.NoError(l.tb,
		errors.Join(report.Markdown(&markdown, c, false), report.CSV(&sheet, c), report.History(&past, steps)))
	lines, err := csv.NewReader(strings.NewReader(sheet.String())).ReadAll()
	require.NoError(l.tb, err)
	columns = map[string]string{}
	for i, name := range lines[0] {
		columns[name] = lines[len(lines)-1][i]
	}
	return markdown.String(), columns, past.String()
}

func TestANewMetricReachesEveryOutput(t *testing.T) {
	l, speed := newLab(t), 41.237
	l.extra = append(l.extra, measuring("speed", evidence.Descriptors{decodeTPS}, func() evidence.Metrics {
		return evidence.Metrics{"decode_tps": speed}
	}))
	l.config += "gates: {decode_tps: {min: 10}}\n"
	record := l.run()
	assert.Equal(t, evidence.VerdictNotJudged, record.Verdict, "a gate on speed says nothing of quality")

	table, columns, history := l.outputs()
	assert.Regexp(t, `(?s)speed.decode.?_tps.*41\.24`, table)
	assert.Regexp(t, `(?s) decode .*41\.24`, history)
	assert.Equal(t, "41.237", columns["speed.decode_tps"])
	require.NoError(t, export.Textfile(l.path("census.prom"), record))
	gauges, err := os.ReadFile(l.path("census.prom"))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)tokens/s.*census_decode_tps{checkpoint="tuned"[^}]*stage="speed"} 41.237`, string(gauges))

	again := run.Options{Selectors: []string{"speed"}, Only: []string{"tuned"}, Fresh: true}
	speed = 36
	assert.Equal(t, evidence.Warning, l.runWith(t.Context(), again).Results[0].Drift.Outcome)
	speed = 30
	assert.Equal(t, evidence.Fail, l.runWith(t.Context(), again).Results[0].Drift.Outcome)
	speed = 9
	assert.Equal(t, evidence.Fail, l.runWith(t.Context(), again).Results[0].Gates[0].Outcome)
}

func TestTwoStagesMayHaveAMetricOfOneName(t *testing.T) {
	l := newLab(t)
	described := append(evidence.Describe(evidence.PPL), decodeTPS)
	l.extra = append(l.extra,
		measuring("first", described, func() evidence.Metrics {
			return evidence.Metrics{"decode_tps": 1, evidence.PPL: 100}
		}),
		measuring("second", described, func() evidence.Metrics { return evidence.Metrics{"decode_tps": 2} }))
	l.run()
	_, columns, history := l.outputs()
	assert.Regexp(t, `first.decode_tps .* second.decode_tps`, history)
	assert.Equal(t, []string{"1", "2", "100"},
		[]string{columns["first.decode_tps"], columns["second.decode_tps"], columns["first.ppl"]})
	assert.Regexp(t, `^4\.48`, columns["ppl"])
}

func TestAStoredInputMayHaveAnInputOfItsOwn(t *testing.T) {
	l := newLab(t)
	explain := measuring("explain", nil, func() evidence.Metrics { return evidence.Metrics{} })
	l.extra = append(l.extra, stage.Stage{
		Section: "chain", Selectors: []string{"1", "2", "3"},
		Plan: func(request stage.Request) (chain []*stage.Job, _ error) {
			var input *stage.Job
			for _, name := range []string{"1", "2", "3"} {
				jobs, _ := explain.Plan(request)
				jobs[1].Stage, jobs[1].Selectors, jobs[1].Input = evidence.Stage(name), []string{name}, input
				input, chain = jobs[1], append(chain, jobs[1])
			}
			return chain, nil
		},
	})
	assert.Equal(t, []string{"3 tuned skipped"}, summary(l.run("3")))
	l.run("1", "2")
	assert.Equal(t, []string{"3 tuned ok"}, summary(l.run("3")))
	assert.Equal(t, []string{"1 tuned ok*", "3 tuned ok*"}, summary(l.run("1", "3")))
}

func TestAReferenceMayHaveNoLocalFiles(t *testing.T) {
	l := newLab(t)
	l.addStage(func(request stage.Request, job *stage.Job) {
		job.Checkpoint = request.Config.Checkpoints[0]
		job.Corpus = &request.Config.Corpora[0]
		job.DumpBytes = func(int64) int64 { return 1 }
		job.Measure = func(_ context.Context, m *stage.Measurement) error {
			m.Result.Scoring = new(evidence.Scoring)
			return os.WriteFile(m.Dump, []byte("rows"), 0o600)
		}
	})
	l.edit("base: base.bin", "base: {model: served}")
	assert.Equal(t, []string{"new base ok"}, summary(l.run("new")))
}

func TestAQuietJobHasTheMachineToItself(t *testing.T) {
	l := newLab(t)
	l.addCandidates(6, func(i int) string { return fmt.Sprint(2+i, " 20ms") })
	l.config += "  large: large.bin\ndevices: [0, 1, 2]\n"
	l.write("large.bin", "9"+strings.Repeat(" ", 50<<20))
	var busy, disturbed, timed atomic.Int64
	l.during = func(context.Context, *engine.Session) {
		busy.Add(1)
		time.Sleep(10 * time.Millisecond)
		busy.Add(-1)
	}
	timer := measuring("timed", nil, func() evidence.Metrics {
		_, hashed := store.Cache(l.path("cache")).KnownHash(l.path("large.bin"))
		timed.Add(1)
		for range 10 {
			if busy.Load() > 0 || timed.Load() > 1 || !hashed {
				disturbed.Add(1)
			}
			time.Sleep(time.Millisecond)
		}
		timed.Add(-1)
		return evidence.Metrics{}
	})
	plan := timer.Plan
	timer.Plan = func(request stage.Request) ([]*stage.Job, error) {
		jobs, err := plan(request)
		for _, job := range jobs {
			job.Quiet = true
		}
		return jobs, err
	}
	l.extra = append(l.extra, timer)
	assert.Contains(t, summary(l.run()), "timed large ok")
	assert.Zero(t, disturbed.Load())
}
