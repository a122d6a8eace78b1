package stages_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/pythontest"
	"census/harness/dev/servertest"
	"census/harness/dev/smoltest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/kl/dump"
	"census/harness/model/gguf"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

func dumpOf(t *testing.T, h *testhost.Host, result *evidence.Result) dump.Index {
	t.Helper()
	require.NotNil(t, result.Scoring, result.Problem)
	file, err := dump.Open(filepath.Join(h.Getenv("XDG_CACHE_HOME"), "census/dumps", string(result.Scoring.Dump)))
	require.NoError(t, err)
	require.NoError(t, file.Close())
	return file.Index
}

// spell writes a sequence with its scored stretches in square brackets.
func spell(index dump.Index, sequence dump.Sequence) string {
	var text strings.Builder
	for i, token := range sequence.Tokens {
		if sequence.Scored[i] {
			text.WriteString("[" + index.Spellings[token] + "]")
		} else {
			text.WriteString(index.Spellings[token])
		}
	}
	return strings.ReplaceAll(text.String(), "][", "")
}

func TestScoredRetrievalScoresTheRightCodesAtExactDepths(t *testing.T) {
	t.Parallel()
	// Like Qwen3's, this template leaves thinking open for a new answer, and closes it in a finished last one.
	const thinking = `{% for m in messages %}<{{ m.role }}>` +
		`{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}` +
		`{{ m.content }}{% endfor %}{% if add_generation_prompt %}<assistant><think>{% endif %}`
	const chatML = "<|im_end|>\n<|im_start|>assistant\n"
	withTemplate := func(template any) toy.Options {
		return toy.Options{Settings: map[string]any{gguf.KeyChatTemplate: template}}
	}
	for name, c := range map[string]struct {
		build    int
		options  toy.Options
		handover string
	}{
		"thinking":       {toolbox.NewestLlama, withTemplate(thinking), "<assistant><think></think>"},
		"base":           {toolbox.NewestLlama, withTemplate(nil), "\nAnswer: "},
		"sliding window": {testhost.OldestLlama, toy.Options{SlidingWindow: 128}, chatML},
		"recurrent":      {toolbox.NewestLlama, toy.Options{Recurrent: true}, chatML},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := testhost.New(t)
			c.options.Context = 1024
			writeToy(t, h, "a", toy.NewRandom(toy.Shape{Layers: 1, Width: 32}, c.options))
			c.options.Noise = 0.3
			writeToy(t, h, "b", toy.NewRandom(toy.Shape{Layers: 1, Width: 32}, c.options))
			configureHostLlama(
				t,
				h,
				c.build,
				"reference: a\ncheckpoints: {b: {path: b.gguf, accept: endless_replies}, same: a.gguf, a: a.gguf}\n"+
					"stages: {niah: {method: scored, depths: [512, 1k], haystacks: 2}}",
			)
			results := servertest.Results(t, h, h.Census("run", "--json", "niah").Exits(0).Record())

			index, asked := dumpOf(t, h, results["niah a"]), 0
			require.Len(t, index.Sequences, 4)
			for i, sequence := range index.Sequences {
				assert.Len(t, sequence.Tokens, 512<<(i/2))
				text := spell(index, sequence)
				answers := regexp.MustCompile(`of the (\w+) door\?`+regexp.QuoteMeta(c.handover)+`\[(\d{6})\]`).
					FindAllStringSubmatch(text, -1)
				require.Len(t, answers, strings.Count(text, "["), text)
				for _, answer := range answers {
					assert.Contains(t, text, fmt.Sprintf("of the %s door is %s.", answer[1], answer[2]))
					assert.True(t, strings.HasSuffix(results["niah b"].Cases[asked].Name, "/"+answer[1]))
					asked++
				}
				assert.Greater(t, strings.Count(text, "door is"), strings.Count(text, "door?"),
					"some codes are never asked for")
			}
			assert.Len(t, results["niah b"].Cases, asked)
			assert.Positive(t, results["niah b"].Metrics[evidence.NeedleKL])
			assert.Equal(t, results["niah a"].Cases, results["niah same"].Cases)
			assert.Equal(t, 3, results["replies b"].Replies.Asked)
		})
	}
}

func TestScoredRetrievalFromFirstRunToTable(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	writeToy(t, h, "a", bigram(toy.Options{Context: 1024}))
	writeToy(t, h, "b", bigram(toy.Options{Context: 1024, Noise: 0.2}))
	configure := func(more string) {
		configureHostLlama(t, h, toolbox.NewestLlama, "reference: a\ncheckpoints: {a: a.gguf, b: b.gguf}\n"+more)
	}
	configure("stages: {niah: {method: scored, depths: [512]}}\ngates: {needle_kl: {max: 1e-6}}")
	alone := servertest.Results(t, h, h.Census("run", "--json", "niah-new").Exits(0).Record())["niah b"]
	assert.NotContains(t, alone.Metrics, evidence.NeedleKL, "the reference has no result yet")

	output := h.Census("run", "niah").Exits(1).Stdout
	assert.Regexp(t, `b \(niah\): needle_kl \S+ is \S+ above its max`, output)
	assert.Regexp(t, `needle NLL +NLL change +needle KL +matches to`, output)
	assert.Regexp(t, `the\s+reference\s+finds\s+no\s+code`, output)
	assert.NotContains(t, output, "Table 2")
	h.Census("gc").Exits(0)
	record := h.Census("run", "--json", "niah").Exits(1).Record()
	assert.False(t, slices.ContainsFunc(record.Results, func(e evidence.Entry) bool { return !e.Reused }))
	assert.InDelta(t, alone.Metrics[evidence.NeedleNLL],
		servertest.Results(t, h, record)["niah b"].Metrics[evidence.NeedleNLL], 1e-5)
	assert.Contains(t, h.Census("compare", "--format", "csv").Exits(0).Stdout, "needle_kl,needle_kl_low,needle_kl_high")
	assert.Regexp(t, `(?s)b: scored retrieval.*depth +hits.*position +hits`,
		h.Census("compare", "--detail").Exits(0).Stdout)

	for depth, want := range map[int]string{2048: "at or below 1024", 128: "depth 128 is too short"} {
		configure(fmt.Sprintf("stages: {niah: {method: scored, depths: [%d]}}", depth))
		result := servertest.Results(t, h, h.Census("run", "--json", "niah-cur").Exits(3).Record())["niah a"]
		assert.ErrorContains(t, result.Problem, want)
	}
	for more, want := range map[string]string{
		"stages: {niah: {method: scord}}":                 `did you mean "scored"`,
		"stages: {niah: {method: scored, max_tokens: 9}}": "generates no answer",
		"stages: {niah: {method: scored, haystacks: 1}}":  "at least two",
		"stages: {niah: {haystacks: 8}}":                  "only scored retrieval",
		"gates: {matched_depth: {min: 4096}}":             "only scored retrieval",
	} {
		configure(more)
		assert.Contains(t, h.Census("run", "niah").Exits(2).Stderr, want)
	}
}

func TestAScoredHitIsWhatGreedyDecodingWrites(t *testing.T) {
	t.Parallel()
	h, model := testhost.New(t), smoltest.Model(t)
	configureHostLlama(t, h, toolbox.NewestLlama,
		"checkpoints: {smol: "+model+"}\nstages: {niah: {method: scored, depths: [512], haystacks: 2}}")
	result := servertest.Results(t, h, h.Census("run", "--json", "niah").Exits(0).Record())["niah smol"]
	url := servertest.Llama(t, model, "--threads", "1", "--ctx-size", "2048")
	cases, outcomes := result.Cases, map[evidence.Retrieval]int{}
	for _, sequence := range dumpOf(t, h, result).Sequences {
		for start, scored := range sequence.Scored {
			if !scored || sequence.Scored[start-1] {
				continue
			}
			code := sequence.Tokens[start:][:cases[0].Tokens]
			written := greedy(t, url, sequence.Tokens[:start], len(code))
			assert.Equal(t, cases[0].Outcome == evidence.Hit, slices.Equal(code, written), cases[0])
			outcomes[cases[0].Outcome]++
			cases = cases[1:]
		}
	}
	t.Log(outcomes)
	assert.Empty(t, cases)
	assert.Len(t, outcomes, 2, "the sample must hold both hits and misses")
}

// greedy has llama-server continue some tokens.
func greedy(t *testing.T, url string, prefix []int32, count int) []int32 {
	t.Helper()
	body, err := json.Marshal(map[string]any{
		"prompt": prefix, "n_predict": count, "temperature": 0, "return_tokens": true,
	})
	require.NoError(t, err)
	response, err := http.Post(url+"/completion", "application/json", bytes.NewReader(body))
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	var reply struct{ Tokens []int32 }
	require.NoError(t, json.NewDecoder(response.Body).Decode(&reply))
	require.NotEmpty(t, reply.Tokens)
	return reply.Tokens
}

func TestAReplyThatNeverEndsIsCaughtBesideScoredRetrieval(t *testing.T) {
	t.Parallel()
	h := testhost.New(t)
	writeEndlessPair(t, h)
	configureHostLlama(t, h, toolbox.NewestLlama,
		"reference: sound\nstages: {niah: {method: scored, depths: [512]}}\n"+endlessPair)
	assert.Contains(t, h.Census("run", "niah").Exits(1).Stdout, "endless (replies): its replies do not end")
}

func TestScoredRetrievalGivesTheSameCasesOnEveryEngine(t *testing.T) {
	t.Parallel()
	h, python := testhost.New(t), testhost.Tool(t, testhost.Python)
	model := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{NoBOS: true}})
	require.NoError(t, model.WriteFolder(h.Path("folder")))
	writeToy(t, h, "file", model.Model)
	knobs, err := pythontest.Knobs("mlx", python, h.Dir)
	require.NoError(t, err)
	h.Write("census.yaml", fmt.Sprintf(`engine: transformers
runtime: host
programs: %s
knobs: {dtype: float32, OMP_NUM_THREADS: 1}
reference: transformers
checkpoints:
  transformers: folder
  mlx: {path: folder, engine: mlx, knobs: {dtype: float32, LD_LIBRARY_PATH: %s}}
  llama: {path: file.gguf, engine: llama.cpp, programs: %s, knobs: {threads: 1}}
stages: {niah: {method: scored, depths: [512], haystacks: 2}}`,
		python, knobs["LD_LIBRARY_PATH"], testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))))

	results := servertest.Results(t, h, h.Census("run", "--json", "niah").Exits(0).Record())
	for _, name := range []string{"niah mlx", "niah llama"} {
		require.Contains(t, results[name].Metrics, evidence.NeedleKL, name)
		assert.InDelta(t, 0, results[name].Metrics[evidence.NeedleKL], 1e-4, name)
		assert.InEpsilon(t, results["niah transformers"].Metrics[evidence.NeedleNLL],
			results[name].Metrics[evidence.NeedleNLL], 1e-4, name)
	}
	assert.Contains(t, results, "replies llama", "it alone has a server")
	assert.NotContains(t, h.Census("compare").Exits(0).Stdout, "Table 2")
}
