package niah

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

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

	// Method is scored, which has the engine's scorer read the right answers, or generated, which asks a server for
	// them.
	Method string `yaml:"method" jsonschema:"enum=scored,enum=generated"`
	// Depths are prompt lengths in tokens.
	Depths []int `yaml:"depths"`
	// Positions are shares of the text that lie before a needle.
	Positions []float64 `yaml:"positions"`
	// Haystacks is how many are scored at each depth.
	Haystacks config.Count `yaml:"haystacks"`
	// MaxTokens is the budget for a generated answer, thinking included.
	MaxTokens config.Count `yaml:"max_tokens"`
}

const (
	section          = "niah"
	selectReference  = "niah-cur"
	selectCandidates = "niah-new"

	methodScored, methodGenerated = "scored", "generated"
)

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{
	Section:   section,
	Settings:  Settings{},
	Selectors: []string{section, selectReference, selectCandidates},
	Measures: stage.Measures{
		evidence.StageNiah: slices.Concat(evidence.Describe(evidence.Hits, evidence.Cases, evidence.HitRate),
			evidence.NeedleMetrics),
	},
	Plan: plan,
}

type retrieve func(
	context.Context, *stage.Measurement, engine.RetrievalRequest,
) ([]evidence.Case, []evidence.Answer, error)

func plan(request stage.Request) ([]*stage.Job, error) {
	cfg := request.Config
	settings := readSettings(cfg)
	grid := engine.RetrievalRequest{
		Depths:    settings.Depths,
		Positions: settings.Positions,
		MaxTokens: int(settings.MaxTokens),
	}
	var filler *config.Corpus
	if i := slices.IndexFunc(cfg.Corpora, func(c config.Corpus) bool { return !c.Chat() && !c.ScoreOnly }); i >= 0 {
		filler, grid.Corpus = &cfg.Corpora[i], cfg.Corpora[i]
	}
	p := planner{Request: request, settings: settings, grid: grid, scorers: map[*stage.Target]engine.ScorePlan{}}
	// The reference goes first, since its candidates are scored on its tokens.
	checkpoints := slices.Clone(cfg.Checkpoints)
	i := slices.IndexFunc(checkpoints, func(c config.Checkpoint) bool { return c.Name == cfg.Reference })
	if i > 0 && p.scores(checkpoints[i]) {
		checkpoints = slices.Concat(checkpoints[i:i+1], checkpoints[:i], checkpoints[i+1:])
	}
	var jobs []*stage.Job
	for _, checkpoint := range checkpoints {
		job, err := p.newJob(checkpoint)
		if err != nil {
			return nil, err
		}
		selector := selectCandidates
		if checkpoint.Name == cfg.Reference {
			selector = selectReference
		}
		job.Checkpoint, job.Corpus, job.Limits = checkpoint, filler, settings.Limits
		job.Selectors = []string{stage.All, section, selector}
		job.Protocol = job.Protocol.With(evidence.Fields{
			evidence.FieldDepths: display.Numbers(grid.Depths, ","), "positions": display.Numbers(grid.Positions, ","),
		})
		jobs = append(jobs, job)
	}
	p.checkUnusedSettings()
	return jobs, nil
}

// planner makes the stage's jobs.
type planner struct {
	stage.Request
	settings Settings
	grid     engine.RetrievalRequest
	scorers  map[*stage.Target]engine.ScorePlan
	// reference is the reference's job, if that is scored.
	reference *stage.Job
	// generates is set once some checkpoint's answers are generated.
	generates bool
}

// scores reports whether a checkpoint's retrieval is scored. With no method named, it is only where it cannot be
// generated.
func (p *planner) scores(checkpoint config.Checkpoint) bool {
	e := p.Target(checkpoint).Engine
	_, canScore := e.(engine.SequenceScorer)
	_, serves := e.(engine.Server)
	return canScore && (p.settings.Method == methodScored || p.settings.Method == "" && !serves)
}

func (p *planner) newJob(checkpoint config.Checkpoint) (*stage.Job, error) {
	target := p.Target(checkpoint)
	if !p.scores(checkpoint) {
		p.generates = true
		job, err := newGeneratedJob(target, p.grid)
		if _, listed := p.Config.Stages[section]; err == nil && !listed {
			job.Context = 0 // Stage speed should not be measured at a context that the config does not show.
		}
		if _, canScore := target.Engine.(engine.SequenceScorer); err != nil && canScore {
			p.Config.Problemf("stages.niah.method", "engine %s has no server to generate answers; write %s",
				target.Name, methodScored)
		}
		return job, err
	}
	if _, planned := p.scorers[target]; !planned {
		p.scorers[target] = target.Engine.(engine.SequenceScorer).PlanSequences()
	}
	s := scored{p.scorers[target], p.settings}
	job := s.newJob()
	if checkpoint.Name == p.Config.Reference {
		job.DumpBytes, p.reference = s.dumpBytes, job
	} else {
		job.Input, job.InputOptional = p.reference, true
	}
	return job, nil
}

// checkUnusedSettings reports what no checkpoint's method would honour.
func (p *planner) checkUnusedSettings() {
	cfg := p.Config
	if !p.generates && cfg.Has("stages.niah.max_tokens") {
		cfg.Problemf("stages.niah.max_tokens",
			"scored retrieval generates no answer; remove this, or write `method: %s`", methodGenerated)
	}
	if len(p.scorers) > 0 || cfg.ErrAt("engine") != nil {
		return
	}
	if p.settings.Method == methodScored {
		cfg.Problemf("stages.niah.method",
			"engine %s cannot score given tokens, so its answers are generated; remove this", cfg.Engine)
		return
	}
	const onlyScored = "only scored retrieval has this; write `method: scored` under stages.niah, or remove it"
	if cfg.Has("stages.niah.haystacks") {
		cfg.Problemf("stages.niah.haystacks", onlyScored)
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.Gates)) {
		if _, metric := config.GateTarget(key); evidence.NeedleMetrics.Has(metric) {
			cfg.Problemf("gates."+key, onlyScored)
		}
	}
}

// newGeneratedJob prefers the engine's own battery.
func newGeneratedJob(target *stage.Target, grid engine.RetrievalRequest) (*stage.Job, error) {
	job := &stage.Job{Stage: evidence.StageNiah}
	var run retrieve
	switch e := target.Engine.(type) {
	case engine.Retriever:
		job.Needs, job.Protocol = stage.NeedsGPU, e.PlanRetrieval(grid)
		run = func(
			ctx context.Context, m *stage.Measurement, grid engine.RetrievalRequest,
		) ([]evidence.Case, []evidence.Answer, error) {
			return e.Retrieve(ctx, m.Session, grid)
		}
	case engine.Server:
		own := battery{e}
		job.Needs, job.Protocol, job.Outdated, run = stage.NeedsServer, own.plan(grid), own.outdated, own.retrieve
		job.Context = slices.Max(append([]int{0}, grid.Depths...)) + cmp.Or(grid.MaxTokens, defaultMaxTokens)
	default:
		return nil, errors.New("this engine can neither serve a model nor run retrieval itself")
	}
	job.Measure = func(ctx context.Context, m *stage.Measurement) error {
		grid := grid
		grid.Corpus = m.Corpus // by now a local file
		cases, answers, err := run(ctx, m, grid)
		return record(m, cases, answers, err)
	}
	return job, nil
}

func readSettings(cfg *config.Config) Settings {
	const maxPositions, maxHaystacks = 100, 1000
	settings := Settings{Depths: []int{4096, 32768}, Positions: []float64{0.05, 0.5, 0.95}}
	cfg.Settings(section, &settings)
	settings.Method = strings.ToLower(settings.Method)
	methods := []string{methodScored, methodGenerated}
	if settings.Method != "" && !slices.Contains(methods, settings.Method) {
		cfg.Problemf("stages.niah.method", "unknown value %q (%s)", settings.Method,
			config.Suggest(settings.Method, methods))
	}
	settings.Depths = haystack.CheckLengths(cfg, "stages.niah.depths", settings.Depths)
	if settings.Haystacks == 0 && !cfg.Has("stages.niah.haystacks") {
		settings.Haystacks = config.Count(defaultHaystacks(len(settings.Depths)))
	} else if settings.Haystacks < 2 || settings.Haystacks > maxHaystacks {
		cfg.Problemf("stages.niah.haystacks", "write a number from 2 to %d; an interval needs at least two",
			maxHaystacks)
	}
	slices.Sort(settings.Positions)
	settings.Positions = slices.Compact(settings.Positions)
	if p := settings.Positions; len(p) == 0 || len(p) > maxPositions || p[0] < 0 || p[len(p)-1] > 1 {
		cfg.Problemf("stages.niah.positions", "list 1 to %d fractions from 0 to 1, as in [0.05, 0.5, 0.95]",
			maxPositions)
	}
	if cfg.Has("stages.niah.max_tokens") && settings.MaxTokens == 0 {
		cfg.Problemf("stages.niah.max_tokens", "an answer needs some tokens; remove this to get the default")
	}
	return settings
}

// defaultHaystacks gives each depth enough for an interval, and all together the six that a test of signs needs.
func defaultHaystacks(depths int) int {
	if depths == 1 {
		return 6
	}
	return 4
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
		return evidence.Problemf(evidence.CauseBadOutput, "the engine ran no retrieval case").
			Then("its log should say why")
	}
	outcomes := map[evidence.Retrieval]float64{}
	for _, c := range cases {
		outcomes[c.Outcome]++
	}
	if cut := outcomes[evidence.Truncated]; cut > 0 {
		m.Noticef(
			"%v of %d answers ran out of tokens before giving the code; "+
				"if the model was still thinking, raise stages.niah.max_tokens",
			cut,
			len(cases),
		)
	}
	hits, total := outcomes[evidence.Hit], float64(len(cases))
	m.Result.Cases = cases
	m.Result.Metrics = evidence.Metrics{evidence.Hits: hits, evidence.Cases: total, evidence.HitRate: hits / total}
	return nil
}
