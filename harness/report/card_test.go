package report

import (
	"bytes"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/report/comparison"
)

func cardOf(t *testing.T, folder store.Results, options CardOptions, vary ...string) *Card {
	t.Helper()
	c, err := new(comparison.Library).Compare([]comparison.Source{{Folder: folder}},
		comparison.Options{Public: true, Spread: true, NoGates: !options.Gates, Vary: vary})
	require.NoError(t, err)
	options.CanPack = func(engine string) bool { return engine == "llama.cpp" }
	card, err := NewCard(c, options)
	require.NoError(t, err)
	return card
}

const commit = "0123456789abcdef0123456789abcdef01234567"

// published is a sweep on the Hub, in which Q2_K fails a gate and Q4_0 has a fault.
func published(t *testing.T) *reporttest.Folder {
	t.Helper()
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Windows, sweep.Stages = 400, []evidence.Stage{"verify", "settings", "ref", "cand", "niah", "speed"}
	sweep.Checkpoints[1].Misses = 1
	terms := &evidence.Terms{Corpora: []string{"prose"}, Gates: []evidence.Limit{
		{Stage: evidence.StageCand, Metric: evidence.KLMean, Bound: evidence.Max, Limit: 0.15},
	}}
	for i, checkpoint := range sweep.Checkpoints {
		sweep.Checkpoints[i].Decode, sweep.Checkpoints[i].Cache = 200/checkpoint.BitsPerWeight, 1e9
		terms.Checkpoints = append(terms.Checkpoints, evidence.Listing{
			Name:   checkpoint.Name,
			Source: "hf://owner/model-GGUF@main:" + commit + "/model-" + checkpoint.Name + ".gguf",
		})
	}
	sweep.Edit = func(result *evidence.Result, _ *evidence.Entry) {
		name := result.Checkpoint
		if result.Model != nil {
			types := map[string]int64{name[:min(4, len(name))]: 995, "F32": 5}
			result.Model.Recipe = &evidence.Recipe{Name: name, Bytes: types}
		}
		if result.Model != nil && name == "Q2_K" {
			result.Model.Recipe.Importance = &evidence.Importance{
				File: "imatrix.gguf", Dataset: "mixed.txt", Chunks: 125,
			}
		}
		if result.Stage == evidence.StageSettings && name == "Q4_0" {
			result.Differences = []evidence.Difference{{
				Key: "tokenizer.ggml.eos_token_id", Reference: `2 "</s>"`, Candidate: "0", Severity: evidence.Breaking,
			}}
		}
	}
	run := folder.Measure(sweep)
	run.Terms = terms
	require.NoError(t, folder.SaveRun(run))
	return folder
}

func TestCard(t *testing.T) {
	folder := published(t)
	card := cardOf(t, folder.Results, CardOptions{Pack: "hf://owner/model-GGUF/reference.census"})
	golden(t, "card.md", func(w *bytes.Buffer) error {
		_, err := w.WriteString(card.Markdown)
		return err
	})
	assert.NotRegexp(t, `FAIL|\bgate|verdict|0\.15\b`, card.Markdown, "a small file is not a broken one")
	assert.NotContains(t, string(card.Charts["census-kl.svg"]), "gate")
	assert.Equal(t, 1, strings.Count(string(card.Charts["census-kl.svg"]), `<circle class="other failed"`))
	assert.Empty(t, card.Advice)

	gated := cardOf(t, folder.Results, CardOptions{Gates: true})
	assert.Regexp(t, `(?m)^\| \[Q2_K\]\S+ \| \*\*FAIL\*\* `, gated.Markdown)
	assert.Regexp(t, `Q2_K: kl_mean \S+ is \S+ above its max of 0.15`, gated.Markdown)
	assert.Contains(t, gated.Markdown, "gates: cand.kl_mean at most 0.15")
}

func TestCardOfReleasedEvidence(t *testing.T) {
	card := cardOf(t, "../../results/example", CardOptions{})
	for _, want := range []string{
		"| 144,810,624 | `828cf7dc5ceeb06f522a4be44950f1188cc0e82b901657ce9412ab6f538fa4b6` |",
		"| 0.00107<br><sub>", "| 0.74%<br><sub>", "| too few |", "image: census-llama.cpp-b9222:8f6f83d3",
		"census check reference.census SmolLM2-135M-Instruct-Q8_0.gguf SmolLM2-135M-Instruct-Q4_K_M.gguf",
		"were not compared with the reference's",
	} {
		assert.Contains(t, card.Markdown, want)
	}
	assert.NotRegexp(t, `/home|localhost|\bvm\b`, card.Markdown)
	assert.Len(t, card.Charts, 2)
	assert.Len(t, card.Advice, 2)
}

func TestCardComputesTheTailThatAnEarlierReleaseDidNotStore(t *testing.T) {
	cards := map[bool]string{}
	for _, stored := range []bool{true, false} {
		folder, sweep := reporttest.New(t), reporttest.Sweep()
		sweep.Checkpoints, sweep.Windows = sweep.Checkpoints[:2], 400
		sweep.Edit = func(result *evidence.Result, _ *evidence.Entry) {
			if !stored {
				delete(result.Metrics, evidence.KLP999)
			}
		}
		folder.Run(sweep)
		cards[stored] = cardOf(t, folder.Results, CardOptions{}).Markdown
	}
	assert.Contains(t, cards[false], "| 99.9% KL |")
	assert.NotRegexp(t, `Q2_K.*(fails|fault)`, cards[false], "its gates fail in a record that has no terms")
	assert.Equal(t, cards[true], cards[false])
}

func TestCardNamesNoPlace(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints, sweep.Host = sweep.Checkpoints[:3], "private-host"
	sweep.Stages = []evidence.Stage{"verify", "ref", "cand", "niah", "speed", "api"}
	sweep.Checkpoints[1].Overrides = evidence.Fields{"knobs.lora": "/srv/private/lora.gguf"}
	sweep.Edit = func(result *evidence.Result, entry *evidence.Entry) {
		result.Provenance.Image = "registry.private.example/team/llama:1"
		entry.Notices = []string{"see /srv/private/log"}
		switch entry.Checkpoint + " " + string(entry.Stage) {
		case "Q4_0 niah":
			entry.Status = evidence.Error
			entry.Problem = evidence.Problemf(evidence.CauseBadInput, "private-host said: "+reporttest.Private)
		case "Q4_0 api":
			result.Checks = []evidence.Check{{Name: "tools", Outcome: evidence.Fail, Detail: reporttest.Private}}
		case "Q4_0 verify":
			result.Checks = []evidence.Check{{Name: "shards", Outcome: evidence.Fail, Detail: "no /srv/private/b.gguf"}}
		}
	}
	for _, folderName := range []string{"/srv/private/a", "/srv/private/b"} {
		sweep.Protocol = evidence.Fields{
			"knobs.slot-save-path": folderName, "knobs.RPC_HOST": "private-rpc", "knobs.api-key": "private-key",
		}
		folder.Run(sweep)
	}
	for _, vary := range [][]string{nil, {"slot-save-path"}} {
		for _, gates := range []bool{false, true} {
			card := cardOf(t, folder.Results, CardOptions{Gates: gates}, vary...)
			all := card.Markdown + string(card.Charts["census-kl.svg"])
			assert.NotRegexp(t, `private|`+reporttest.Private, all)
			assert.Contains(t, all, "stage niah could not be measured")
			assert.Contains(t, all, "verify fails at shards")
		}
	}
}

func TestCardKeepsTextAsText(t *testing.T) {
	card := cardOf(t, markupFolder(t).Results, CardOptions{Title: markupText, Gates: true})
	prose, command, found := strings.Cut(card.Markdown, "```sh\n")
	require.True(t, found)
	prose = strings.NewReplacer("<br><sub>", "", "</sub>", "", "![", "").Replace(prose)
	assert.NotRegexp(t, `[^\\][<\[]|\x1b|\x{202e}`, prose)
	assert.Regexp(t, `'model-=1\+1 <script>.*模型.gguf'\n`, command)
	require.Len(t, card.Charts, 2)
	for _, svg := range card.Charts {
		require.NoError(t, xml.Unmarshal(svg, new(struct{})))
		assert.NotContains(t, string(svg), "<script")
	}
}

func TestCardOfAPackedReferenceNamesThatPack(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints, sweep.Stages = sweep.Checkpoints[:3], []evidence.Stage{"ref", "cand"}
	sweep.Checkpoints[0].Overrides = evidence.Fields{evidence.FieldPack: strings.Repeat("ab", 32)}
	sweep.Checkpoints[2].Overrides = evidence.Fields{"knobs.cache-type-k": "q8_0"}
	run := folder.Measure(sweep)
	run.Terms = &evidence.Terms{Corpora: []string{"prose"}, Checkpoints: []evidence.Listing{
		{Name: "F16", Source: "hf://o/r/f16.census"}, {Name: "Q2_K", Source: "-my folder"}, {Name: "Q4_0"},
	}}
	require.NoError(t, folder.SaveRun(run))
	card := cardOf(t, folder.Results, CardOptions{})
	assert.Contains(t, card.Markdown, "\ncensus check hf://o/r/f16.census './-my folder' --stages ref,cand\n")
	assert.Contains(t, card.Markdown, "It leaves out Q4_0")
	assert.NotContains(t, card.Markdown, "](https", "the pack's address is not that of the file it stands for")
}

func TestLinks(t *testing.T) {
	const blob = "https://huggingface.co/o/r/blob/" + commit
	row := &comparison.Row{Subject: evidence.Subject{Files: []evidence.File{{Name: "a (1).gguf"}}}}
	for source, want := range map[string][2]string{
		"hf://o/r@main:" + commit + "/Q4/a (1).gguf": {blob + "/Q4/a%20%281%29.gguf", blob + "/Q4/b"},
		"hf://o/r@" + commit + "/w4": {
			strings.Replace(blob, "blob", "tree", 1) + "/w4", blob + "/w4/b",
		},
		"hf://o/r@" + commit: {strings.Replace(blob, "blob", "tree", 1) + "/", blob + "/b"},
		"a (1).gguf":         {},
	} {
		row.Source = source
		assert.Equal(t, want, [2]string{linkTo(row, ""), linkTo(row, "b")}, source)
	}
}

func TestSaveReplacesOnlyItsOwnPart(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, cardName)
	card := &Card{Markdown: "new\n", Charts: map[string][]byte{"census-kl.svg": nil}}
	require.NoError(t, os.WriteFile(path, []byte("mine\n"), 0o644))
	_, err := card.Save(dir)
	require.ErrorIs(t, err, ErrForeignCard)
	assert.NoFileExists(t, filepath.Join(dir, "census-kl.svg"))

	const before, after = "---\nlicense: mit\n---\n", "\nThanks.\n"
	require.NoError(t, os.WriteFile(path, []byte(before+cardStart+"\nold\n"+cardEnd+after), 0o644))
	_, err = card.Save(dir)
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, before+cardStart+"\n\nnew\n\n"+cardEnd+after, string(content))
}
