package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// assertShows looks for patterns in what census printed, wherever its lines were wrapped.
func assertShows(t *testing.T, printed testhost.Output, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		assert.Regexp(t, pattern, strings.Join(strings.Fields(printed.Stdout), " "))
	}
}

// The tests of package report use synthetic evidence. These hold the reports to what real runs write.
func TestReportsFollowACensusThroughItsChanges(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Networked(t))
	c.Write("prose.txt", halogentest.Text(4200, 2))
	const settings = `corpus: [prose.txt, corpus.txt]
checkpoints:
  base: models/base/base.hgn
  tuned: {path: models/tuned/tuned.hgn, knobs: {HALOGEN_WEIGHTS_LOCK: 1}}
stages: {ppl: {seq: 256, noise_floor: true}, probe: {lengths: [512], repeats: 1}}
gates: {kl_mean: {max: 0.1}}
`
	c.Configure(settings)
	assertShows(t, c.Census("run", "ref", "cand", "probe").Exits(0),
		`Table 1: prose `, `Table 2: corpus `, `noise floor - `, `95% intervals`,
		`tuned: no intervals, since \d+ positions are too few`,
		`tuned: has its own knobs.HALOGEN_WEIGHTS_LOCK=1`, `probe .* tuned 3/3`)
	assertShows(t, c.Census("compare", "--detail").Exits(0), `tuned: probe .* context 512: .*tokens/s`)

	c.Behave(halogentest.Candidate, standin.Behaviour{Drift: 0.3})
	c.Census("run", "cand", "--corpus", "prose", "--fresh").Exits(exitFailed)
	assertShows(t, c.Census("compare").Exits(0), `FAIL tuned \(cand\): drifted from \S+: kl_mean \S+ → `)
	c.Behave(halogentest.Candidate, standin.Behaviour{})

	changed := settings + "image: " + halogentest.Image(t, c.Host, "LABEL release=2") +
		"\nknobs: {HALOGEN_HOST_RESERVE_GIB: 20}"
	c.Configure(changed)
	c.Census("run", "ref", "cand", "--corpus", "prose").Exits(0)
	const fields = "image,knobs.HALOGEN_HOST_RESERVE_GIB"
	assertShows(t, c.Census("compare").Exits(0), "earlier results are left out .* add `--vary "+fields+"`")
	assertShows(t, c.Census("compare", "--vary", fields).Exits(0),
		`base @\w{12},20 gives the same numbers as base @\w{12},unset`,
		`tuned @\w{12},20 is closer to the reference than tuned @\w{12},unset`)
	assert.NotContains(t, c.Census("report", "--vary", fields, "-o", "-").Exits(0).Stdout, "Closest to the reference",
		"nothing is ranked across protocols")
	assertShows(t, c.Census("history", "tuned").Exits(0),
		`tuned on prose .* ≥0\.\d+ .* ok .* DRIFT .* ok changed: image \w{12} → \w{12}; knobs.HALOGEN_HOST_RESERVE_GIB unset → 20`)
	assertShows(t, c.Census("report", "-o", "-").Exits(0), `>noise floor<`, `has its own`, `kl_mean of tuned over time`,
		`context 512`)
}

func TestReportsMarkPartialResults(t *testing.T) {
	t.Parallel()
	h, text := testhost.Podman(t), corpus.Text[:6000]
	h.Write("corpus.txt", text)
	for name, noise := range map[string]float64{"base": 0, "tuned": 0.1} {
		_, err := toy.NewBigram(text, toy.BigramOptions{Options: toy.Options{Noise: noise}}).Write(h.Path(name))
		require.NoError(t, err)
	}
	gate := func(limit float64) {
		h.Write("census.yaml", fmt.Sprintf("engine: llama.cpp\nimage: %s\ncorpus: corpus.txt\nreference: base\n"+
			"checkpoints: {base: base.gguf, tuned: tuned.gguf}\nstages: {ppl: {seq: 24}}\n"+
			"gates: {kl_mean: {max: %f}}\n", h.LlamaImage(toolbox.NewestLlama), limit))
	}
	gate(1)
	assertShows(t, h.Census("run", "ref", "cand", "--quick").Exits(0), `pass\?`,
		`\? tuned: partial, stopped after 352 positions`, `verdict: provisional pass`)
	h.Census("run", "cand").Exits(0)
	gate(0.00001)
	h.Census("run", "cand", "--quick", "--fresh").Exits(exitFailed)
	assertShows(t, h.Census("compare").Exits(0), `\? tuned: partial`, `FAIL tuned \(cand\): kl_mean`)
	assertShows(t, h.Census("history", "tuned").Exits(0), ` partial .* ok .* FAIL`)
}
