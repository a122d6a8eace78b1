package report

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/olekukonko/tablewriter/pkg/twwidth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var longFraction = regexp.MustCompile(`\d\.\d{9,}`)

// golden rounds unrounded numbers, whose last digits differ between processors. Text for a terminal must fit it.
func golden(t *testing.T, name string, write func(*bytes.Buffer) error) {
	t.Helper()
	var out bytes.Buffer
	require.NoError(t, write(&out))
	got := longFraction.ReplaceAllStringFunc(out.String(), func(number string) string {
		value, _ := strconv.ParseFloat(number, 64)
		return strconv.FormatFloat(value, 'f', 5, 64)
	})
	path := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), got, "if the change is meant, run go test ./harness/report -update")
	if filepath.Ext(name) == ".txt" {
		assertFits(t, got)
	}
}

func assertFits(t *testing.T, text string) {
	t.Helper()
	for line := range strings.Lines(text) {
		assert.LessOrEqual(t, twwidth.Width(strings.TrimSuffix(line, "\n")), 80, line)
	}
}

func compare(t *testing.T, folder *reporttest.Folder, options comparison.Options) *comparison.Comparison {
	t.Helper()
	c, err := new(comparison.Library).Compare([]comparison.Source{{Folder: folder.Results}}, options)
	require.NoError(t, err)
	return c
}

func TestFormatsOfASweep(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Stages = []evidence.Stage{"verify", "ref", "floor", "cand", "niah"}
	folder.Run(sweep)
	c := compare(t, folder, comparison.Options{})
	golden(t, "sweep.txt", func(w *bytes.Buffer) error { return Terminal(w, c, false) })
	golden(t, "sweep.md", func(w *bytes.Buffer) error { return Markdown(w, c, false) })

	paired := compare(t, folder,
		comparison.Options{Against: "Q4_K_M", Only: []string{"Q8_0", "Q4_K_M", "Q4_K_S", "Q2_K"}})
	golden(t, "against.txt", func(w *bytes.Buffer) error { return Terminal(w, paired, false) })
	golden(t, "against.csv", func(w *bytes.Buffer) error { return CSV(w, paired) })
}

func TestDetail(t *testing.T) {
	folder := reporttest.New(t)
	folder.Run(reporttest.Census{Windows: 128, Checkpoints: []reporttest.Checkpoint{
		{Name: "F16", BitsPerWeight: 16}, {Name: "Q4_0", BitsPerWeight: 4.5, KL: 0.01, FaultFrom: 448, Misses: 3},
	}})
	c := compare(t, folder, comparison.Options{Detail: true, Passages: true})
	golden(t, "detail.txt", func(w *bytes.Buffer) error { return Terminal(w, c, true) })
	golden(t, "detail.md", func(w *bytes.Buffer) error { return Markdown(w, c, true) })
}

func TestDetailShowsAStagesOwnMetric(t *testing.T) {
	row := &comparison.Row{Metrics: evidence.Metrics{"quiz.accuracy": 0.5, evidence.PPL: 7}}
	row.Descriptors = evidence.Descriptors{{Metric: "quiz.accuracy"}}
	assert.Equal(t, []fact{{"ppl", "7"}, {"quiz.accuracy", "0.5"}}, metricsOf(row))
}

func TestJSON(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints, sweep.Stages = sweep.Checkpoints[:2], []evidence.Stage{"ref", "cand"}
	folder.Run(sweep)
	golden(t, "pair.json", func(w *bytes.Buffer) error { return JSON(w, compare(t, folder, comparison.Options{})) })
}

func TestTablesSetApart(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints, sweep.Corpora = sweep.Checkpoints[:2], []string{"prose", "code"}
	folder.Run(sweep)
	sweep.Corpora, sweep.Protocol = []string{"prose"}, evidence.Fields{evidence.FieldGPUModel: "Radeon RX 7900 XTX"}
	folder.Run(sweep)
	golden(t, "apart.txt", func(w *bytes.Buffer) error {
		return Terminal(w, compare(t, folder, comparison.Options{}), false)
	})
}

func TestVaryAndHistory(t *testing.T) {
	folder := reporttest.New(t)
	census := reporttest.Census{
		Checkpoints: []reporttest.Checkpoint{
			{Name: "F16", BitsPerWeight: 16}, {Name: "Q4_0", BitsPerWeight: 4.5, KL: 0.05},
		},
	}
	folder.Run(census)
	census.State = evidence.Fields{"kernel": "6.19.1", "firmware": "20260221"}
	folder.Run(census)
	census.Protocol = evidence.Fields{evidence.FieldImage: "sha256:" + strings.Repeat("b2", 32)}
	census.Checkpoints[1].KL, census.Checkpoints[1].Misses = 0.08, 1
	folder.Run(census)
	golden(t, "earlier.txt", func(w *bytes.Buffer) error {
		return Terminal(w, compare(t, folder, comparison.Options{}), false)
	})
	golden(t, "vary.txt", func(w *bytes.Buffer) error {
		return Terminal(w, compare(t, folder, comparison.Options{Vary: []string{"image"}}), false)
	})

	census.Checkpoints[1].File, census.Checkpoints[1].KL = "Q4_0-v2", 0.2
	census.Stages = []evidence.Stage{"cand"}
	folder.Run(census)
	history, err := new(comparison.Library).History([]comparison.Source{{Folder: folder.Results}}, nil, 0)
	require.NoError(t, err)
	golden(t, "history.txt", func(w *bytes.Buffer) error { return History(w, history) })
}

func TestRunWithEveryKindOfTrouble(t *testing.T) {
	folder := reporttest.New(t)
	run := folder.Run(reporttest.Census{
		Stages: []evidence.Stage{"verify", "ref", "cand", "niah", "api"},
		Checkpoints: []reporttest.Checkpoint{
			{Name: "F16", BitsPerWeight: 16},
			{
				Name: "kv-q8", File: "F16", BitsPerWeight: 16, KL: 0.001,
				Overrides: evidence.Fields{"knobs.cache-type-k": "q8_0"},
			},
			{Name: "quick", BitsPerWeight: 5.5, KL: 0.02, StopAfter: 4},
			{Name: "drifted", BitsPerWeight: 4.5, KL: 0.04},
			{Name: "Meta-Llama-3.1-8B-Instruct-abliterated-i1-IQ3_XXS", BitsPerWeight: 3.2, KL: 0.09},
			{Name: "huge", BitsPerWeight: 32},
			{Name: "gone"},
		},
		Edit: trouble,
	})
	run.Notices = []string{"model-Q5_K_M.gguf is still being written, and is left for the next run"}
	golden(t, "run.txt", func(w *bytes.Buffer) error { return Run(w, folder.Results, run) })
}

func trouble(result *evidence.Result, entry *evidence.Entry) {
	stop := func(status evidence.Status, problem *evidence.Problem) {
		entry.Status, entry.Problem, entry.Metrics, entry.Gates = status, problem, nil, nil
		result.Metrics, result.Scoring, result.Cases = nil, nil, nil
	}
	switch entry.Checkpoint + " " + string(entry.Stage) {
	case "drifted cand":
		entry.Status, entry.Drift = evidence.Failed, &evidence.Drift{
			Baseline: "20260201T020000000Z-abcdef", Outcome: evidence.Fail,
			Moves:   []evidence.Move{{Metric: evidence.KLMean, From: 0.03, To: 0.04, Tolerance: 0.003}},
			Changes: []evidence.Change{{Field: "kernel", From: "6.17.9", To: "6.18.4"}},
		}
	case "drifted verify":
		result.Checks[1] = evidence.Check{
			Name: "finite", Outcome: evidence.Fail, Detail: "blk.3.ffn_up.weight holds 2 NaN",
		}
	case "drifted api":
		entry.Status = evidence.Failed
		result.Checks[1] = evidence.Check{Name: "tools", Outcome: evidence.Fail, Detail: "the arguments are not JSON"}
	case "quick cand":
		entry.Gates[0].Outcome = evidence.Unchecked
	case "huge cand":
		stop(evidence.Error, evidence.Problemf(evidence.CauseOutOfMemory, "the GPU ran out of memory").
			Then("lower n-gpu-layers"))
	}
	if entry.Checkpoint == "gone" {
		stop(evidence.Error, evidence.Problemf(evidence.CauseBadInput, "there is no gone.gguf").Then("mend the path"))
		entry.Key, entry.Result = "", ""
	}
}

func TestTheManualShowsRealOutput(t *testing.T) {
	manual, err := os.ReadFile("../../docs/compare.md")
	require.NoError(t, err)
	var printed string
	for _, name := range []string{"sweep.txt", "against.txt", "apart.txt", "history.txt"} {
		content, err := os.ReadFile(filepath.Join("testdata", name))
		require.NoError(t, err)
		printed += string(content)
	}
	samples := regexp.MustCompile("(?s)```text\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	require.NotEmpty(t, samples)
	for _, sample := range samples {
		assert.Contains(t, printed, sample[1])
	}
}
