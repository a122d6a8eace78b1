package llamacpp_test

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/machinetest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

func TestAnImageLaidOutAsTheOfficialServer(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	bin := testhost.Tool(t, toolbox.Llama(r.build))
	var conda toolbox.Image
	require.NoError(t, conda.AddPrograms(t.Context(), "/app/real", filepath.Dir(bin), bin+"/llama-perplexity"))
	// This build has no `llama` program, so a script stands in for its perplexity subcommand.
	files := map[string]string{
		"/app/llama": r.Write("llama",
			"#!/bin/sh\n[ \"$1\" = perplexity ] && shift && exec /app/real/llama-perplexity \"$@\"\n"),
	}
	for inside, file := range conda.Files {
		if strings.HasPrefix(inside, "/usr/local/") {
			inside = "/app/" + path.Base(inside)
		}
		files[inside] = file
	}
	r.settings["image"] = r.Import("official",
		testhost.Image{Files: files, Changes: []string{`ENTRYPOINT ["/app/llama-server"]`, "WORKDIR /app"}})
	// A batch of under 32 tokens stays off MKL, most of which the image lacks.
	r.settings["knobs"] = "{threads: 1, ubatch-size: 16}"
	base := r.addBigram("base", toy.BigramOptions{})
	for _, scorer := range []string{"built-in", "llama-perplexity"} {
		r.settings["stages"] = "{ppl: {scorer: " + scorer + "}}"
		assert.InEpsilon(t, base.Perplexity(base.Pairs(prose, 512, 256)), r.score(0)["base"].Metrics[evidence.PPL],
			1e-4, scorer)
	}
}

func TestAnImageThatCannotScoreIsRefused(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.addBigram("base", toy.BigramOptions{})
	r.settings["image"] = r.BaseImage()
	requireProblem(t, r.score(3)["base"], evidence.CauseUnsupported, "no libllama.so")

	other := filepath.Dir(testhost.Tool(t, toolbox.Llama(r.build))) + "/lib/libgcc_s.so.1"
	r.settings["image"] = r.Import("fork", testhost.Image{Files: map[string]string{"/app/libllama.so": other}})
	requireProblem(t, r.score(3)["base"], evidence.CauseUnsupported, "so it is a fork")

	r.Run("tar", "-cf", "bare.tar", "corpus.txt").Exits(0)
	r.Podman("import", "bare.tar", "localhost/no-glibc")
	r.settings["image"] = "localhost/no-glibc"
	requireProblem(t, r.score(3)["base"], evidence.CauseUnsupported, "no glibc")
	r.settings["stages"] = "{ppl: {scorer: llama-perplexity}}"
	requireProblem(t, r.score(3)["base"], evidence.CauseUnsupported, "neither llama-perplexity nor llama")
}

// The host's GPU is a stand-in: podman passes its nodes in, and llama.cpp finds nothing behind them.
func TestAGPUAskedForAndNotUsedGivesNoNumber(t *testing.T) {
	t.Parallel()
	host, _ := testhost.ROCm(t, machinetest.StrixHalo)
	r := rigOn(t, host, toolbox.NewestLlama)
	r.settings["gpu"] = "rocm"
	r.addBigram("base", toy.BigramOptions{})
	for _, scorer := range []string{"built-in", "llama-perplexity"} {
		r.settings["stages"] = "{ppl: {scorer: " + scorer + "}}"
		requireProblem(t, r.score(3)["base"], evidence.CauseGPUUnused,
			"gpu is rocm, but llama.cpp found no such device")
	}
}

func TestCensusScoresWhetherOrNotItWasBuiltWithCgo(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.addBigram("base", toy.BigramOptions{})
	usual := r.score(0)["base"]
	other := "CGO_ENABLED=0"
	if strings.Contains(r.Run("go", "version", "-m", testhost.Census(t)).Exits(0).Stdout, other) {
		other = "CGO_ENABLED=1"
		testhost.Program(t, "gcc")
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-o", r.Path("other"), "census/cmd/census")
	build.Env = append(os.Environ(), other)
	output, err := build.CombinedOutput()
	require.NoError(t, err, string(output))
	assert.Equal(t, usual.Metrics,
		r.Run(r.Path("other"), "run", "ref", "--fresh", "--json").Exits(0).Record().Results[0].Metrics)
}
