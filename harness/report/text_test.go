package report

import (
	"bytes"
	"encoding/csv"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

// markupText would act in a spreadsheet, a page, Markdown and a terminal.
const markupText = "=1+1 <script>document.title='ran'</script> | [a](b) \x1b[2J\n# \u202e 模型"

// markupFolder has markupText wherever a user or a model may put text.
func markupFolder(t *testing.T) *reporttest.Folder {
	t.Helper()
	folder := reporttest.New(t)
	census := reporttest.Census{
		Corpora: []string{markupText}, Host: markupText, Protocol: evidence.Fields{"knobs." + markupText: markupText},
		Checkpoints: []reporttest.Checkpoint{
			{Name: "ref " + markupText, BitsPerWeight: 16},
			{
				Name: markupText, BitsPerWeight: 4, KL: 0.2, Misses: 1,
				Overrides: evidence.Fields{markupText: markupText},
			},
		},
		Edit: func(result *evidence.Result, entry *evidence.Entry) {
			result.Checks = []evidence.Check{
				{Name: markupText, Outcome: evidence.Fail, Detail: markupText, Request: markupText},
			}
			entry.Notices = []string{markupText}
			entry.Problem = &evidence.Problem{Message: markupText, Next: markupText}
		},
	}
	folder.Run(census)
	census.State = evidence.Fields{"kernel": markupText}
	folder.Run(census)
	return folder
}

func historyOf(folder *reporttest.Folder, c *comparison.Comparison) *comparison.History {
	return new(comparison.Library).HistoryOf(c, []comparison.Source{{Folder: folder.Results}}, 0)
}

func TestTextStaysText(t *testing.T) {
	folder := markupFolder(t)
	c := compare(t, folder, comparison.Options{Detail: true, Passages: true, Against: markupText, AllPairs: true})
	var terminal, md, sheet, page bytes.Buffer
	require.NoError(t, Terminal(&terminal, c, true))
	require.NoError(t, History(&terminal, historyOf(folder, c)))
	require.NoError(t, Markdown(&md, c, true))
	require.NoError(t, CSV(&sheet, c))
	require.NoError(t, Page(&page, markupText, c, historyOf(folder, c)))
	for _, out := range []bytes.Buffer{terminal, md, sheet, page} {
		assert.Contains(t, out.String(), "模型")
		assert.False(t, strings.ContainsFunc(out.String(), func(r rune) bool {
			return r != '\n' && unicode.IsControl(r) || r == '\u202e'
		}))
	}
	assertFits(t, terminal.String())
	assert.NotContains(t, page.String(), "<script>document")
	assert.NotRegexp(t, `[^\\][<\[]`, md.String())

	records, err := csv.NewReader(&sheet).ReadAll()
	require.NoError(t, err)
	for _, record := range records {
		for _, value := range record {
			assert.NotRegexp(t, `^=`, value)
		}
	}
}

func TestMarkdownEscapes(t *testing.T) {
	for text, want := range map[string]string{
		"Q4_K_M":                  "Q4_K_M",
		"_a_ *b* `c` $d$ a|b &lt": `\_a\_ \*b\* \` + "`c\\`" + ` \$d\$ a\|b \&lt`,
		"http://a.b www.c.d":      `http\://a.b www\.c.d`,
		"- item":                  `\- item`,
		"1. item":                 `1\. item`,
		`\(x\)`:                   "&#92;(x&#92;)",
		"1.5 GB":                  "1.5 GB",
		"a_www.b.c":               `a_www\.b.c`,
	} {
		assert.Equal(t, want, escaped(text))
	}
}

func TestWrap(t *testing.T) {
	assert.Equal(t, []string{"a few words", "Llama-3.1-", "abliteratedx", "yz", "模型模型模型", "模型"},
		wrap("a few words Llama-3.1-abliteratedxyz 模型模型模型模型", 12))
}

func TestWrapKeepsACommandWhole(t *testing.T) {
	for text, want := range map[string][]string{
		"now run `census gc` again":           {"now run", "`census gc`", "again"},
		"run `census run ref --fresh`; or so": {"run", "`census run ref --fresh`;", "or so"},
		"add `--vary image,gpu_model`":        {"add", "`--vary image,gpu_model`"},
		"`a b` or `c d e` and ` on its own":   {"`a b` or", "`c d e` and", "` on its own"},
	} {
		assert.Equal(t, want, wrap(text, 12))
	}
}
