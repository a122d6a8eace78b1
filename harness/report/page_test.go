package report

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/report/comparison"
)

var keep = flag.String("keep", "", "copy the pages and the chart that Chromium is shown into this folder")

// thirty has long names, three engines, clusters of points, every column, and 11 places of the needle.
func thirty(t *testing.T) *reporttest.Folder {
	t.Helper()
	const model = "Qwen3-235B-A22B-Instruct-2507-"
	census := reporttest.Census{
		Stages:      []evidence.Stage{"verify", "settings", "ref", "cand", "niah", "probe", "api", "speed"},
		Checkpoints: []reporttest.Checkpoint{{Name: model + "BF16", BitsPerWeight: 16, Decode: 10}},
		Edit: func(result *evidence.Result, entry *evidence.Entry) {
			for i := range result.Cases {
				c := &result.Cases[i]
				c.Position, c.Tokens, c.NLL = float64(i%11)/10, 6, float64(i+len(entry.Checkpoint))/20
			}
			if entry.Stage == evidence.StageSettings && strings.HasSuffix(entry.Checkpoint, "Q5_K_M") {
				entry.Faults = []evidence.Fault{
					{Name: "tokenizer.chat_template", Message: "it differs", Accepted: true},
				}
				entry.NotJudged = "this is a test of the widest verdict"
			}
		},
	}
	for i := range 29 {
		bits := []float64{2.1, 3.3, 4.3, 4.5, 5.5, 8.5}[i/5] + 0.04*float64(i%5)
		checkpoint := reporttest.Checkpoint{
			Name:          fmt.Sprintf("%sUD-Q%d_K_%s", model, i/5+2, []string{"XXS", "S", "M", "L", "XL"}[i%5]),
			BitsPerWeight: bits, KL: 9 * math.Exp(-1.2*bits), Misses: max(0, 6-i), Decode: 160 / bits,
		}
		if i%7 == 6 {
			checkpoint.Overrides = evidence.Fields{evidence.FieldEngine: []string{"vllm", "transformers"}[i%2]}
		}
		census.Checkpoints = append(census.Checkpoints, checkpoint)
	}
	folder := reporttest.New(t)
	folder.Run(census)
	return folder
}

// view is what testdata/viewer.html found of one page, or of one chart.
type view struct {
	Page, Scheme, Title                                            string
	Scripts                                                        bool
	Width, Overflow, Cut, Overlaps, Verdicts, Outside, BrokenLinks int
	Controls, ErrorBars, Points, Identified, Collisions            int
	Background, Ink                                                float64
	Headings                                                       []string
}

func TestPageInChromium(t *testing.T) {
	chromium, h := testhost.Program(t, "chromium"), testhost.New(t)
	write := func(name string, content []byte) {
		h.Write(name, string(content))
		if *keep != "" {
			require.NoError(t, os.WriteFile(filepath.Join(*keep, name), content, 0o644))
		}
	}
	sweep, many := reporttest.New(t), thirty(t)
	sweep.Run(reporttest.Sweep())
	sweep.Run(reporttest.Sweep())
	for name, folder := range map[string]*reporttest.Folder{"sweep": sweep, "markup": markupFolder(t), "thirty": many} {
		var page bytes.Buffer
		c := compare(t, folder, comparison.Options{Detail: true, Passages: true, AllPairs: true})
		require.NoError(t, Page(&page, "A title", c, historyOf(folder, c)))
		write(name+".html", page.Bytes())
	}
	write("census-kl.svg", cardOf(t, many.Results, CardOptions{}).Charts["census-kl.svg"])
	viewer, err := os.ReadFile("testdata/viewer.html")
	require.NoError(t, err)
	write("viewer.html", viewer)
	dom := h.Run(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files", "--user-data-dir="+h.Path("profile"),
		"--dump-dom", "file://"+h.Path("viewer.html")).Exits(0).Stdout

	var seen struct {
		Views, Drawings []view
		Actions         map[string]string
	}
	output := regexp.MustCompile(`<output>(.*)</output>`).FindStringSubmatch(dom)
	require.NotNil(t, output, dom)
	require.NoError(t, json.Unmarshal([]byte(html.UnescapeString(output[1])), &seen), output[1])
	require.Len(t, seen.Views, 15)
	require.Len(t, seen.Drawings, 2)
	rows := map[string]int{"sweep": 6, "markup": 2, "thirty": 30, "": 30}
	for _, v := range append(seen.Views, seen.Drawings...) {
		about := fmt.Sprintf("%+v", v)
		assert.Zero(t, v.Overflow+v.Cut+v.Overlaps+v.Collisions+v.Outside+v.BrokenLinks, about)
		assert.Equal(t, []int{rows[v.Page] - 1, rows[v.Page] - 1}, []int{v.Points, v.Identified}, about)
		assert.Equal(t, v.Scheme == "dark", v.Background < 50 && v.Ink > 200, about)
		assert.Equal(t, v.Scheme == "light", v.Background > 200 && v.Ink < 50, about)
	}
	for _, v := range seen.Views {
		about := fmt.Sprintf("%+v", v)
		assert.Equal(t, "A title", v.Title, about)
		assert.Subset(t, v.Headings,
			[]string{"KL against size", "KL by position in the context", "Retrieval", "Worst passages", "Provenance"})
		assert.Equal(t, []int{rows[v.Page], rows[v.Page] - 1}, []int{v.Verdicts, v.ErrorBars}, about)
		assert.Equal(t, v.Page == "thirty", slices.Contains(v.Headings, "Scored retrieval"), about)
		assert.Equal(t, v.Scripts, v.Controls > 0, about)
	}

	paired := compare(t, sweep, comparison.Options{Against: "Q4_K_M", Only: []string{"Q2_K"}}).Tables[0].Pairs[1]
	assert.Contains(t, seen.Actions["pair"],
		"Q2_K is further from the reference than Q4_K_MKL"+factsOf(paired)[0].Value)
	delete(seen.Actions, "pair")
	assert.Equal(t, map[string]string{
		"bySize": "Q2_K Q4_K_S Q4_K_M Q4_0 Q8_0 F16 (ref)", "reversed": "F16 (ref) Q8_0 Q4_0 Q4_K_M Q4_K_S Q2_K",
		"hidden": "F16 (ref) Q8_0 Q4_0 Q4_K_S, 3 points", "restored": "F16 (ref) Q8_0 Q4_0 Q4_K_M Q4_K_S Q2_K",
	}, seen.Actions)
}

func pageOf(t *testing.T, folder *reporttest.Folder, options comparison.Options) string {
	t.Helper()
	var page bytes.Buffer
	require.NoError(t, Page(&page, "", compare(t, folder, options), new(comparison.History)))
	return page.String()
}

func TestAFailedFileWinsNothing(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints[5].Misses = 9 // Q8_0, which has the lowest KL
	folder.Run(sweep)
	page := pageOf(t, folder, comparison.Options{})
	assert.Contains(t, page, "Closest to the reference</small><strong>Q4_K_S")
	assert.Equal(t, 1, strings.Count(page, `<b class="mark">*</b>`))
}

func TestPageHoldsWhatTheVerdictRestsOn(t *testing.T) {
	folder, sweep := reporttest.New(t), reporttest.Sweep()
	sweep.Checkpoints = sweep.Checkpoints[:2]
	folder.Run(sweep)
	image := "sha256:" + strings.Repeat("b2", 32)
	sweep.Protocol = evidence.Fields{evidence.FieldImage: image}
	folder.Run(sweep)
	// A closed fold is not printed.
	printed := regexp.MustCompile(`(?s)<details.*?</details>`).
		ReplaceAllString(pageOf(t, folder, comparison.Options{Vary: []string{"image"}}), "")
	for _, want := range []string{
		image, "cand.kl_mean at most 0.15", "niah.hit_rate at least 0.8", "16,060,000,000", "llama.cpp 9222",
		string(store.DigestOf([]byte("Q2_K"))),
	} {
		assert.Contains(t, printed, want)
	}
}

func TestPassages(t *testing.T) {
	folder := reporttest.New(t)
	folder.Run(reporttest.Sweep())
	assert.Contains(t, pageOf(t, folder, comparison.Options{Passages: true}), " open><summary>Q2_K</summary>")
	private, err := filepath.Glob(filepath.Join(string(folder.Results), "*", "*", "*."+evidence.ArtifactPassages))
	require.NoError(t, err)
	for _, path := range private {
		require.NoError(t, os.Remove(path))
	}
	assert.Contains(t, pageOf(t, folder, comparison.Options{Passages: true}), "There are no passages for 5 candidates")
	assert.NotContains(t, pageOf(t, folder, comparison.Options{}), "no passages")
}

func TestAPairSaysWhyItHasNoFigures(t *testing.T) {
	folder := reporttest.New(t)
	folder.Run(reporttest.Census{
		Edit: trouble, Stages: []evidence.Stage{"ref", "cand"},
		Checkpoints: []reporttest.Checkpoint{{Name: "F16"}, {Name: "huge"}, {Name: "Q4_0", KL: 0.05}},
	})
	assert.Contains(t, pageOf(t, folder, comparison.Options{Only: []string{"huge"}, Against: "Q4_0"}),
		"huge cannot be tested against Q4_0, since huge could not be scored: the GPU ran out of memory")
}

func TestPageDrawsDegenerateNumbers(t *testing.T) {
	for name, census := range map[string]reporttest.Census{
		"itself": {
			Windows: 2, Checkpoints: []reporttest.Checkpoint{
				{Name: "a", BitsPerWeight: 16}, {Name: "b", File: "a", BitsPerWeight: 16},
			},
		},
		"verify only": {Stages: []evidence.Stage{"verify"}, Checkpoints: []reporttest.Checkpoint{{Name: "a"}}},
	} {
		folder := reporttest.New(t)
		folder.Run(census)
		folder.Run(census)
		var page bytes.Buffer
		c := compare(t, folder, comparison.Options{Detail: true})
		require.NoError(t, Page(&page, "", c, historyOf(folder, c)), name)
		assert.NotRegexp(t, `NaN|Inf|ZgotmplZ`, strings.Replace(page.String(), pageScript, "", 1), name)
		assert.Equal(t, name == "itself", bytes.Contains(page.Bytes(), []byte("confounded with the text")), name)
	}
}

func TestABrokenReferenceRecommendsNothing(t *testing.T) {
	for status, recommends := range map[evidence.Status]bool{evidence.OK: true, evidence.Failed: false} {
		folder, sweep := reporttest.New(t), reporttest.Sweep()
		sweep.Stages, sweep.Edit = []evidence.Stage{"ref", "cand"}, func(_ *evidence.Result, entry *evidence.Entry) {
			if entry.Stage == evidence.StageRef {
				entry.Status = status
			}
		}
		folder.Run(sweep)
		var page bytes.Buffer
		require.NoError(t, Page(&page, "", compare(t, folder, comparison.Options{}), new(comparison.History)))
		assert.Equal(t, recommends,
			bytes.Contains(page.Bytes(), []byte("Smallest that passes its gates</small><strong>Q4_K_S")))
		assert.Equal(t, !recommends, bytes.Contains(page.Bytes(), []byte("the reference itself failed")))
	}
}
