package run_test

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/machine"
	"census/harness/model"
	"census/harness/run"
	"census/harness/runtime"
	"census/harness/stage"
	"census/stages/ppl"
	"census/stages/verify"
)

// lab runs the real planner, store and stages against a fake engine and a fake runtime.
// A checkpoint is a file that holds its NLL, and optionally a fault, a KL as in kl=0.1, and a time to take.
type lab struct {
	tb     testing.TB
	dir    string
	config string
	// during runs inside each pass.
	during func(ctx context.Context, s *engine.Session)
	// drift is added to every NLL, as by a driver gone wrong.
	drift float64
	// extra are stages beside verify and ppl.
	extra   []stage.Stage
	runtime *fakeRuntime
	machine machine.Root

	mu     sync.Mutex
	passes []string
	output bytes.Buffer
}

const labConfig = `
engine: fake
image: engine
cache: cache
corpus: corpus.txt
reference: base
checkpoints:
  base: base.bin
  tuned: tuned.bin
`

func newLab(tb testing.TB) *lab {
	tb.Helper()
	l := &lab{
		tb: tb, dir: tb.TempDir(), config: labConfig, runtime: &fakeRuntime{
			images: map[string]string{"engine": "sha256:1"},
		},
	}
	tb.Setenv("XDG_STATE_HOME", l.dir)
	tb.Setenv("CENSUS_LOCK_DIR", l.dir)
	l.write("corpus.txt", "some text\n")
	l.write("base.bin", "1.0")
	l.write("tuned.bin", "1.5")
	return l
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) write(name, content string) {
	l.tb.Helper()
	require.NoError(l.tb, os.WriteFile(l.path(name), []byte(content), 0o600))
}

func (l *lab) edit(old, replacement string) {
	l.tb.Helper()
	require.Contains(l.tb, l.config, old)
	l.config = strings.ReplaceAll(l.config, old, replacement)
}

func (l *lab) load() (*config.Config, stage.Catalog) {
	cfg, err := config.Parse(l.path("census.yaml"), []byte(l.config))
	require.NoError(l.tb, err)
	return cfg, stage.Catalog{
		Stages: append([]stage.Stage{verify.Stage, ppl.Stage}, l.extra...),
		Engines: []engine.Definition{
			{Name: "fake", Formats: []model.Format{model.GGUF}, New: func(*config.Config) engine.Engine { return l }},
		},
		NewRuntimes: l.runtime.alone,
	}
}

func (l *lab) plan(options run.Options) (*run.Plan, error) {
	cfg, catalog := l.load()
	options.Machine = l.machine
	return run.NewPlan(l.tb.Context(), cfg, catalog, options)
}

func (l *lab) run(words ...string) *evidence.Run {
	l.tb.Helper()
	return l.runWith(l.tb.Context(), run.Options{Selectors: words})
}

func (l *lab) runWith(ctx context.Context, options run.Options) *evidence.Run {
	l.tb.Helper()
	l.passes = nil
	l.output.Reset()
	plan, err := l.plan(options)
	require.NoError(l.tb, err)
	record, err := plan.Run(ctx, progress.New(&l.output))
	require.NoError(l.tb, err)
	return record
}

// summary gives each entry as "stage checkpoint status", with a star if it was reused.
func summary(record *evidence.Run) (lines []string) {
	for _, entry := range record.Results {
		line := strings.Join([]string{string(entry.Stage), entry.Checkpoint, string(entry.Status)}, " ")
		if entry.Reused {
			line += "*"
		}
		lines = append(lines, line)
	}
	return lines
}

func (*lab) Files(checkpoint config.Checkpoint) ([]model.File, error) {
	if checkpoint.Path == "" {
		return nil, nil
	}
	files := []model.File{{Role: evidence.RoleWeights, Path: string(checkpoint.Path)}}
	if _, err := os.Stat(files[0].Path + ".2"); err == nil {
		files = append(files, model.File{Role: evidence.RoleWeights + ".2", Path: files[0].Path + ".2"})
	}
	return files, nil
}

func (*lab) VerifyProtocol() (evidence.Fields, bool) {
	return evidence.Fields{"verifier": "fake"}, false
}

func (*lab) Verify(_ context.Context, s *engine.Session) (model.Verification, error) {
	content, err := os.ReadFile(s.Weights())
	check := evidence.Check{Name: "weights", Outcome: evidence.Pass}
	if bytes.Contains(content, []byte("torn")) {
		check.Outcome, check.Detail = evidence.Fail, "torn"
	}
	verification := model.Verification{Model: new(evidence.Model)}
	if bytes.Contains(content, []byte("zeros")) {
		verification.Zeros = []evidence.Zeros{{Tensor: "blk.1.ffn_down.weight", Share: 1, Suspect: true}}
	}
	verification.Checks = []evidence.Check{check, model.Check(verification.Zeros)}
	return verification, err
}

func (l *lab) PlanScore(read func(any), _ bool) engine.ScorePlan {
	var settings struct {
		Seq int `yaml:"seq"`
	}
	read(&settings)
	return engine.ScorePlan{Protocol: evidence.Fields{"seq": strconv.Itoa(settings.Seq)}, Score: l.score}
}

func (l *lab) score(ctx context.Context, s *engine.Session, request engine.ScoreRequest) (kl.Score, error) {
	command := engine.Command{Spec: runtime.Spec{Args: []string{"score", s.Path("model")}}}
	if err := s.Run(ctx, command); err != nil {
		return kl.Score{}, err
	}
	l.mu.Lock()
	l.passes = append(l.passes, s.Checkpoint.Name)
	l.mu.Unlock()
	content, err := os.ReadFile(s.Weights())
	if err != nil {
		return kl.Score{}, err
	}
	if l.during != nil {
		l.during(ctx, s)
	}
	words := strings.Fields(string(content))
	if took, err := time.ParseDuration(words[len(words)-1]); err == nil {
		select {
		case <-time.After(took):
		case <-ctx.Done():
		}
	}
	if slices.Contains(words, "crash") {
		return kl.Score{}, evidence.Problemf(evidence.CauseGPUFault, "the GPU faulted")
	}
	nll, _ := strconv.ParseFloat(words[0], 32)
	nll += l.drift
	divergence, _ := strconv.ParseFloat(valueOf(words, "kl"), 32)
	position := evidence.Position{NLL: float32(nll), KL: float32(divergence)}
	score := kl.Score{Positions: []evidence.Position{position, position}}
	score.Positions[0].Offset, score.Positions[1].Offset = 1, 2
	if score.Partial = len(request.StopOn) > 0; request.Reference {
		err = os.WriteFile(request.Dump, append(content, request.Corpus.Name...), 0o600)
	} else {
		_, err = os.Stat(request.Dump)
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return score, err
}

func valueOf(words []string, name string) string {
	for _, word := range words {
		if value, found := strings.CutPrefix(word, name+"="); found {
			return value
		}
	}
	return ""
}

// The lab's only setting is the word eos=N, and its vocabulary has 1,000 tokens.
func (*lab) CompareProtocol(config.Checkpoint) (evidence.Fields, bool) {
	return evidence.Fields{"comparer": "fake"}, false
}

func (*lab) ReadSettings(s *engine.Session) (model.Settings, error) {
	content, err := os.ReadFile(s.Weights())
	return model.Settings{Content: []byte(valueOf(strings.Fields(string(content)), "eos")), Vocabulary: 1000}, err
}

func (l *lab) CompareSettings(_ context.Context, s *engine.Session, reference []byte) ([]evidence.Difference, error) {
	own, err := l.ReadSettings(s)
	if bytes.Equal(own.Content, reference) {
		return nil, err
	}
	return []evidence.Difference{
		{Key: "fake.eos", Reference: string(reference), Candidate: string(own.Content), Severity: evidence.Breaking},
	}, err
}

// The lab retrieves all of 9 cases, or as many as the word hits=N says.
func (*lab) PlanRetrieval(engine.RetrievalRequest) evidence.Fields {
	return evidence.Fields{"battery": "fake"}
}

func (*lab) Retrieve(
	_ context.Context, s *engine.Session, _ engine.RetrievalRequest,
) (cases []evidence.Case, _ []evidence.Answer, _ error) {
	content, err := os.ReadFile(s.Weights())
	hits, _ := strconv.Atoi(cmp.Or(valueOf(strings.Fields(string(content)), "hits"), "9"))
	for i := range 9 {
		c := evidence.Case{Name: strconv.Itoa(i), Haystack: strconv.Itoa(i / 3), Depth: 512, Outcome: evidence.Miss}
		if i < hits {
			c.Outcome = evidence.Hit
		}
		cases = append(cases, c)
	}
	return cases, nil, err
}
