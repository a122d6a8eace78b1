package llamacpp_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

const conversations = `{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "a"}]}

{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}, {"role": "Assistant", "content": "Hello"},` +
	` {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Café"}, {"role": "user", "content": "Bye"}]}
`

func TestOnlyTheAssistantsTokensAreScored(t *testing.T) {
	// A toy token is a byte. Here ^ is the BOS, and < and > start and end a turn.
	rendered := []string{
		"^<user\na>\n<assistant\na>",
		"^<system\nBe brief.>\n<user\nHi>\n<assistant\nHello>\n<user\nHello>\n<assistant\nCafé>",
	}
	for _, build := range builds {
		t.Run(strconv.Itoa(build), func(t *testing.T) {
			r := newRig(t, build)
			r.Write("chat.JSONL", conversations)
			r.settings["corpus"] = "chat.JSONL"
			base := r.addBigram("base", toy.BigramOptions{})
			r.addBigram("same", toy.BigramOptions{Options: toy.Options{Shards: 2}})
			results := r.score(0)
			requireIdentical(t, results["same"])
			scored, pairs := make([]string, 2), []toy.Pair{}
			for _, p := range r.positions(results["base"]) {
				scored[p.Sequence] += rendered[p.Sequence][p.Offset : p.Offset+1]
				pairs = append(pairs, toy.Pair{Before: int(rendered[p.Sequence][p.Offset-1])})
			}
			assert.Equal(t, []string{"a>", "Hello>Café>"}, scored)

			// The tokens are in the dump, so a new candidate needs neither a server nor the reference.
			weights, err := os.ReadFile(r.Path("base.gguf"))
			require.NoError(t, err)
			r.models["base"] = fmt.Sprintf("{path: base.gguf, sha256: %s, accept: dead_model}", store.DigestOf(weights))
			require.NoError(t, os.Remove(r.Path("base.gguf")))
			candidate := r.addBigram("rare", toy.BigramOptions{RareMass: 0.01})
			rare := r.score(0)["rare"]
			assert.InEpsilon(t, base.KL(candidate, pairs), rare.Metrics[evidence.KLMean], 0.2,
				"14 positions give a rough figure")
			assert.Len(t, rare.Provenance.Containers, 1)
		})
	}
}

func TestConversationsAreNeverScoredAsPlainText(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.addBigram("base", toy.BigramOptions{})
	r.Write("chat.json", "[\n"+strings.Replace(conversations, "\n\n", ",\n", 1)+"]\n")
	r.settings["corpus"] = "chat.json"
	result := r.score(0)["base"]
	assert.Equal(t, "chat", result.Protocol["corpus_format"])
	assert.Len(t, r.positions(result), len("a>Hello>Café>"))

	r.Write("chat.json",
		`{"conversations": [{"from": "human", "value": "a", "name": null}, {"from": " gpt", "value": "bc"},`+
			` {"from": "asistant", "value": "d"}]}
{"tools": "", "messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{}"}]}]}`)
	result = r.score(0)["base"]
	assert.Len(t, r.positions(result), len("bc>"))
	assert.Contains(t, result.Notices,
		"skipped 1 of 2 conversations, which have no answer to score; the first is on line 2")
	assert.Contains(t, strings.Join(result.Notices, "\n"), "line 1 of the chat corpus has an unusual role")

	r.Write("chat.json", `{"messages": [{"role": "user", "content": "a"}]}`)
	requireProblem(t, r.score(3)["base"], evidence.CauseBadInput, "nothing to score")
}

func TestABadChatCorpusNamesItsLine(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["corpus"] = "chat.jsonl"
	r.addBigram("base", toy.BigramOptions{Options: toy.Options{Context: 256}})
	for line, want := range map[string]string{
		`secret`:                                "line 4 of the chat corpus is not a JSON object",
		`{"messages": [{"content": "secret"}]}`: "line 4 of the chat corpus has a message without a role",
		`{"messages": [{"role": "assistant", "content": 7}]}`: "refused line 4",
		`{"messages": [{"role": "assistant", "content": "` + strings.Repeat("secret",
			50) + `"}]}`: "line 4 of the chat corpus has 313 tokens",
	} {
		r.Write("chat.jsonl", conversations+line)
		result := r.score(3)["base"]
		requireProblem(t, result, evidence.CauseBadInput, want)
		assert.NotContains(t, result.Problem.Error(), "secret")
	}
}
