// Package halogentest sets up a census of the stand-in halogen image, whose jobs
// take next to no time, or as long as a test asks, and fail on request.
package halogentest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/dev/standin"
	"census/harness/dev/testhost"
)

// The checkpoints that a census starts with, and the size of its corpus.
const (
	Reference = "base"
	Candidate = "tuned"
	Words     = 600
)

// Census is census.yaml, corpus.txt and models/NAME/ in a host's folder.
type Census struct {
	*testhost.Host
	Image string

	t     testing.TB
	names []string
	extra string
}

// New writes a census of Reference and Candidate, with no GPU and no gates, in which every job is ok.
// The reference's perplexity is about 3.2, the candidate's KL about 0.01, and each has 3 retrieval cases.
func New(t testing.TB, h *testhost.Host) *Census {
	t.Helper()
	c := &Census{Host: h, Image: Image(t, h), t: t}
	h.Write("corpus.txt", Text(Words, 1))
	c.Add(Reference, standin.Weights{})
	c.Add(Candidate, standin.Weights{Noise: 0.3})
	return c
}

// Image imports the stand-in image and returns its name. Changes are further Containerfile instructions.
func Image(t testing.TB, h *testhost.Host, changes ...string) string {
	t.Helper()
	return h.Import("halogen-standin", testhost.Image{
		Files: map[string]string{"/entrypoint": testhost.Build(t, "census/harness/dev/standin/halogen-standin")},
		Changes: append([]string{
			`ENTRYPOINT ["/entrypoint"]`, "ENV HALOGEN_IMAGE_VERSION=0.0.0-standin",
			"LABEL census.stand-in=true", "LABEL ai.peonist.halogen.modes=" + standin.Modes,
		}, changes...),
	})
}

// Text is a corpus of so many tokens. Each starts with "private", so that a test can look for leaks.
func Text(words int, seed uint64) string {
	var text strings.Builder
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range words {
		fmt.Fprintf(&text, "private%d%c", random.IntN(500), " \n"[i%12/11])
	}
	return text.String()
}

// Model is the path of a checkpoint's weights, from the host's folder.
func Model(name string) string { return filepath.Join("models", name, name+".hgn") }

// Add writes a checkpoint with its table and tokenizer and lists it in the config, or replaces its weights.
func (c *Census) Add(name string, weights standin.Weights) {
	c.t.Helper()
	c.Write(Model(name), string(weights.Bytes()))
	if slices.Contains(c.names, name) {
		return
	}
	c.names = append(c.names, name)
	c.Write(filepath.Join("models", name, standin.TableName),
		string(standin.Weights{ModelID: "qwen3.8-flash-next-ngram"}.Bytes()))
	c.Write(filepath.Join("models", name, "tokenizer", "tokenizer.json"), `{"stand_in": "words"}`)
	c.Configure(c.extra)
}

// Behave sets how a checkpoint's jobs go from now on. It changes no key.
func (c *Census) Behave(name string, behaviour standin.Behaviour) {
	c.t.Helper()
	content, err := json.Marshal(behaviour)
	require.NoError(c.t, err)
	c.Write(Model(name)+standin.BehaviourSuffix, string(content))
}

// Configure writes census.yaml anew. Each top-level key in extra is added, or replaces the default.
func (c *Census) Configure(extra string) {
	c.t.Helper()
	c.extra = extra
	checkpoints := ""
	for _, name := range c.names {
		checkpoints += fmt.Sprintf("\n  %q: {path: %q}", name, Model(name))
	}
	config := ""
	for _, setting := range []string{
		"engine: halogen", "image: " + c.Image, "gpu: none", "corpus: corpus.txt", "reference: " + Reference,
		"checkpoints:" + checkpoints, "stages: {ppl: {seq: 256}, niah: {depths: [512], positions: [0.5]}}",
	} {
		if key, _, _ := strings.Cut(setting, ":"); !strings.Contains("\n"+extra, "\n"+key+":") {
			config += setting + "\n"
		}
	}
	c.Write("census.yaml", config+extra+"\n")
}
