// Package niah asks whether a checkpoint can find a code hidden in a long text.
package niah

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/stage"
	"census/stages/internal/haystack"
)

// Settings is stages.niah.
type Settings struct {
	config.Limits `yaml:",inline"`

	// Depths are prompt lengths in tokens.
	Depths []int `yaml:"depths"`
	// Positions are shares of the text that lie before a needle.
	Positions []float64 `yaml:"positions"`
	// MaxTokens is the budget for an answer, thinking included.
	MaxTokens config.Count `yaml:"max_tokens"`
}

const (
	section          = "niah"
	selectReference  = "niah-cur"
	selectCandidates = "niah-new"
)

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section:   section,
	Settings:  Settings{},
	Selectors: []string{section, selectReference, selectCandidates},
	Measures:  stage.Measures{evidence.StageNiah: evidence.Describe(evidence.Hits, evidence.Cases, evidence.HitRate)},
	Plan:      plan,
}

type retrieve func(context.Context, *stage.Measurement, engine.RetrievalRequest) ([]evidence.Case, []evidence.Answer, error)

func plan(request stage.Request) ([]*stage.Job, error) {
	cfg := request.Config
	settings := readSettings(cfg)
	grid := engine.RetrievalRequest{Depths: settings.Depths, Positions: settings.Positions, MaxTokens: int(settings.MaxTokens)}
	var filler *config.Corpus
	if i := slices.IndexFunc(cfg.Corpora, func(c config.Corpus) bool { return !c.Chat() }); i >= 0 {
		filler, grid.Corpus = &cfg.Corpora[i], cfg.Corpora[i]
	}
	var jobs []*stage.Job
	for _, checkpoint := range cfg.Checkpoints {
		job, err := newJob(request.Target(checkpoint), grid)
		if err != nil {
			return nil, err
		}
		selector := selectCandidates
		if checkpoint.Name == cfg.Reference {
			selector = selectReference
		}
		job.Checkpoint, job.Corpus, job.Limits = checkpoint, filler, settings.Limits
		job.Selectors = []string{stage.All, section, selector}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

// newJob prefers the engine's own battery.
func newJob(target *stage.Target, grid engine.RetrievalRequest) (*stage.Job, error) {
	job := &stage.Job{Stage: evidence.StageNiah}
	var run retrieve
	switch e := target.Engine.(type) {
	case engine.Retriever:
		job.Needs, job.Protocol = stage.NeedsGPU, e.PlanRetrieval(grid)
		run = func(ctx context.Context, m *stage.Measurement, grid engine.RetrievalRequest) ([]evidence.Case, []evidence.Answer, error) {
			return e.Retrieve(ctx, m.Session, grid)
		}
	case engine.Server:
		own := battery{e}
		job.Needs, job.Protocol, job.Outdated, run = stage.NeedsServer, own.plan(grid), own.outdated, own.retrieve
		job.Context = slices.Max(append([]int{0}, grid.Depths...)) + cmp.Or(grid.MaxTokens, defaultMaxTokens)
	default:
		return nil, errors.New("this engine can neither serve a model nor run retrieval itself")
	}
	job.Protocol = job.Protocol.With(evidence.Fields{
		"depths": display.Numbers(grid.Depths, ","), "positions": display.Numbers(grid.Positions, ","),
	})
	job.Measure = func(ctx context.Context, m *stage.Measurement) error {
		grid := grid
		grid.Corpus = m.Corpus // by now a local file
		cases, answers, err := run(ctx, m, grid)
		return record(m, cases, answers, err)
	}
	return job, nil
}

func readSettings(cfg *config.Config) Settings {
	const maxPositions = 100
	settings := Settings{Depths: []int{4096, 32768}, Positions: []float64{0.05, 0.5, 0.95}}
	cfg.Settings(section, &settings)
	settings.Depths = haystack.CheckLengths(cfg, "stages.niah.depths", settings.Depths)
	slices.Sort(settings.Positions)
	settings.Positions = slices.Compact(settings.Positions)
	if p := settings.Positions; len(p) == 0 || len(p) > maxPositions || p[0] < 0 || p[len(p)-1] > 1 {
		cfg.Problemf("stages.niah.positions", "list 1 to %d fractions from 0 to 1, as in [0.05, 0.5, 0.95]", maxPositions)
	}
	if cfg.Has("stages.niah.max_tokens") && settings.MaxTokens == 0 {
		cfg.Problemf("stages.niah.max_tokens", "an answer needs some tokens; remove this to get the default")
	}
	return settings
}

// record keeps the answers of a broken run, but gives it no numbers.
func record(m *stage.Measurement, cases []evidence.Case, answers []evidence.Answer, err error) error {
	if len(answers) > 0 {
		err = cmp.Or(err, m.AttachJSON(evidence.ArtifactAnswers, answers, true))
	}
	if err != nil {
		return err
	}
	if len(cases) == 0 {
		return evidence.Problemf(evidence.CauseBadOutput, "the engine ran no retrieval case").Then("its log should say why")
	}
	outcomes := map[evidence.Retrieval]float64{}
	for _, c := range cases {
		outcomes[c.Outcome]++
	}
	if cut := outcomes[evidence.Truncated]; cut > 0 {
		m.Noticef("%v of %d answers ran out of tokens before giving the code; if the model was still thinking, raise stages.niah.max_tokens",
			cut, len(cases))
	}
	hits, total := outcomes[evidence.Hit], float64(len(cases))
	m.Result.Cases = cases
	m.Result.Metrics = evidence.Metrics{evidence.Hits: hits, evidence.Cases: total, evidence.HitRate: hits / total}
	return nil
}
