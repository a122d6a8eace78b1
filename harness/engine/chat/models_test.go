package chat

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/engine"
	"census/harness/evidence"
)

// Entries of /v1/models, in the shapes that real servers give.
const (
	vllmAliases  = `{"id":"first","root":"/w","parent":null},{"id":"second","root":"/w","parent":null}`
	vllmAdapter  = `{"id":"base","root":"/w"},{"id":"tuned","root":"/adapter","parent":"base"}`
	llamaAliases = `{"id":"one","aliases":["one","zed"]}`
	aprender     = `{"id":"default","owned_by":"realizar"}`
)

func entries(ids ...string) string {
	var list []string
	for _, id := range ids {
		list = append(list, fmt.Sprintf(`{"id":%q}`, id))
	}
	return strings.Join(list, ",")
}

// describeAndAsk puts one question to a stand-in server that has this list and answers under this name.
func describeAndAsk(t *testing.T, endpoint engine.Endpoint, list, answersAs string) (*Client, *watcher, error) {
	t.Helper()
	w := &watcher{}
	c := clientOf(t, w, func(out http.ResponseWriter, r *http.Request) {
		if r.URL.Path == ModelsPath {
			_, _ = fmt.Fprintf(out, `{"data":[%s]}`, list)
		} else {
			_, _ = fmt.Fprint(out, strings.Replace(whole, `"m"`, strconv.Quote(answersAs), 1))
		}
	})
	c.Model, c.Endpoint.Identity, c.Endpoint.ListedAs = endpoint.Model, endpoint.Identity, endpoint.ListedAs
	if err := c.describe(t.Context()); err != nil {
		return c, w, err
	}
	_, err := c.Ask(t.Context(), "?", 8)
	return c, w, err
}

type naming struct {
	identity              engine.Identity
	list, asked, answered string
}

func (n naming) try(t *testing.T) (*watcher, error) {
	t.Helper()
	_, w, err := describeAndAsk(t, engine.Endpoint{Model: n.asked, Identity: n.identity}, n.list, n.answered)
	return w, err
}

func TestOtherNamesOfTheSameModelAreTaken(t *testing.T) {
	for _, n := range []naming{
		{engine.ByName, entries("gpt-4o", "gpt-4o-2024-08-06"), "gpt-4o", "gpt-4o-2024-08-06"},
		{engine.ByName, entries("gpt-4", "gpt-4-0613"), "gpt-4", "gpt-4-0613"},
		{engine.ByName, "", "hosted-latest", "hosted-20241022"},
		{engine.ByName, entries("mine:latest"), "mine", "mine:latest"},
		{engine.ByName, entries("mine:latest", "mine:q4"), "mine:latest", "mine"},
		{engine.ByName, entries("org/mine"), "Org/Mine", "org/mine"},
		{engine.ByName, vllmAliases, "second", "first"},
		{engine.ByName, vllmAliases, "second", "/w"},
		{engine.ByName, llamaAliases, "zed", "one"},
		{engine.ByName, entries("openai/gpt-4o", "x"), "openai/gpt-4o", "gpt-4o-2024-08-06"},
		{engine.ByName, entries("mine", "x"), "mine", "/models/Mine.gguf"},
		{engine.ByName, aprender, "default", "cached-q4k"},
		{engine.ByName, entries("mine"), "mine", ""},
		{engine.ByFile, entries("default"), "", "cached-q4k"},
		{engine.ByFile, entries("weights.gguf"), "my label", "weights.gguf"},
		{engine.ByFile, entries("mine", "x"), "mine", "cached-q4k"},
		{engine.ByEngine, entries("halogen", "npu-embedder"), "", "halogen"},
		{engine.ByEngine, entries("checkpoint"), "checkpoint", "weights.gguf"},
	} {
		w, err := n.try(t)
		require.NoError(t, err, "%+v", n)
		assert.Equal(t, n.answered, w.effective[AnsweredAs], "%+v", n)
		assert.Empty(t, w.notices, "%+v", n)
	}
}

func TestAnotherModelIsAnErrorThatNamesIt(t *testing.T) {
	for _, n := range []naming{
		{engine.ByName, entries("mine"), "mine", "other"},
		{engine.ByName, "", "mine", "other"},
		{engine.ByName, entries("gpt-4o", "x"), "gpt-4o", "gpt-4o-mini-2024-07-18"},
		{engine.ByName, "", "gpt-4o-2024-05-13", "gpt-4o-2024-08-06"},
		{engine.ByName, "", "mine-20250301", "mine"},
		{engine.ByName, "", "DeepSeek-V3", "DeepSeek-V3-0324"},
		{engine.ByName, entries("mine"), "mine", "mine-4bit"},
		{engine.ByName, entries("mine"), "mine", "not-mine"},
		{engine.ByName, entries("mine:latest", "mine:q4"), "mine:q4", "mine:latest"},
		{engine.ByName, entries("a/mine"), "a/mine", "b/mine"},
		{engine.ByName, entries("mine", "tuned/mine"), "tuned/mine", "mine"},
		{engine.ByName, entries("model.gguf"), "/q4/model.gguf", "model.gguf"},
		{engine.ByName, vllmAdapter, "tuned", "base"},
		{engine.ByName, `{"id":"base","root":"base"},{"id":"tuned","root":"base","parent":"base"}`, "tuned", "base"},
		{engine.ByFile, vllmAdapter, "tuned", "base"},
	} {
		w, err := n.try(t)
		var problem *evidence.Problem
		require.ErrorAs(t, err, &problem, "%+v", n)
		assert.Equal(t, evidence.Error, problem.Status())
		assert.Contains(t, problem.Message, strconv.Quote(n.asked))
		assert.Contains(t, problem.Message, strconv.Quote(n.answered))
		assert.NotEmpty(t, problem.Next)
		assert.Equal(t, n.answered, w.effective[AnsweredAs], "%+v", n)
	}
}

func TestAServerThatRepeatsAnyNameIsHeldToItsList(t *testing.T) {
	for _, list := range []string{entries("q8"), entries("q4-20250301"), vllmAliases, aprender} {
		_, err := naming{engine.ByName, list, "q4", "q4"}.try(t)
		assert.ErrorContains(t, err, "the server has one model", list)
	}
	w, err := naming{engine.ByName, entries("q8", "f16"), "q4", "q4"}.try(t)
	require.NoError(t, err)
	require.Len(t, w.notices, 1)
	assert.Contains(t, w.notices[0], `does not list "q4"`)
}

func TestTheCheckpointIsFoundInAListOnlyIfNothingElseCouldBeIt(t *testing.T) {
	started := engine.Endpoint{Identity: engine.ByFile, ListedAs: []string{"checkpoint", "/models/m"}}
	for list, want := range map[string]string{
		entries("default"):                    "default",
		vllmAliases:                           "first",
		entries("other", "checkpoint"):        "checkpoint",
		entries("other", "checkpoint:latest"): "checkpoint:latest",
		entries("cached/other", "/models/m"):  "/models/m",
		`{"id":"base","root":"/w"},{"id":"tuned","root":"/models/m","parent":"base"}`: "tuned",
	} {
		c, _, err := describeAndAsk(t, started, list, want)
		require.NoError(t, err, list)
		assert.Equal(t, want, c.Model)
	}
	for _, list := range []string{entries("base", "tuned"), vllmAdapter} {
		_, _, err := describeAndAsk(t, started, list, "base")
		assert.ErrorContains(t, err, `several models ("base", "tuned")`)
		assert.ErrorContains(t, err, "set the checkpoint's `model`")
	}
}

func TestANameFromTheServerIsRedactedAndBounded(t *testing.T) {
	w, err := naming{engine.ByName, "", "mine", "hush-hush" + strings.Repeat("é", 1000)}.try(t)
	require.Error(t, err)
	for _, text := range []string{err.Error(), w.effective[AnsweredAs]} {
		assert.NotContains(t, text, "hush")
		assert.Less(t, len(text), 500)
	}
}

// No model that can run in a test thinks, so a stand-in for Ollama shows what is sent.
func TestOnlyOllamaIsAskedForNoReasoning(t *testing.T) {
	const ollamas = `{"models": [{"name": "m:latest", "context_length": 4096}]}`
	for loaded, want := range map[string]bool{ollamas: true, "{}": false} {
		var sent []byte
		client := clientOf(t, new(watcher), func(w http.ResponseWriter, r *http.Request) {
			sent, _ = io.ReadAll(r.Body)
			replies := map[string]string{ModelsPath: `{"data": [{"id": "m:latest"}]}`, "/api/ps": loaded,
				ChatPath: endingWith("stop")}
			_, _ = io.WriteString(w, replies[r.URL.Path])
		})
		require.NoError(t, client.describe(t.Context()))
		_, err := client.Ask(t.Context(), "?", 1)
		require.NoError(t, err)
		assert.Equal(t, want, strings.Contains(string(sent), `"reasoning_effort":"none"`))
		assert.Equal(t, want, client.Context == 4096)
	}
}
