package llamacpp_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// sameBatch keeps the tool from putting four windows in one cache, which rounds differently.
const sameBatch = "--batch-size 512 "

func newHostRig(t *testing.T, build int) *rig {
	t.Parallel()
	r := rigOn(t, testhost.New(t), build)
	r.onHost(testhost.Tool(t, toolbox.Llama(build)))
	r.Write("corpus.txt", prose[:1100])
	return r
}

func (r *rig) addWithKnobs(name, knobs string) {
	r.models[name] = "{path: base.gguf, accept: dead_model, knobs: {" + knobs + "}}"
}

func TestCacheKnobsMatchLlamaPerplexity(t *testing.T) {
	for _, build := range builds {
		t.Run(strconv.Itoa(build), func(t *testing.T) {
			r := newHostRig(t, build)
			// Older builds have flash attention off by default and take no value for it. Newer ones have it on.
			on, other, otherFlags := "--flash-attn on", "flash-attn: off", "--flash-attn off"
			if build == testhost.OldestLlama {
				on, other, otherFlags = "--flash-attn", "flash-attn: on", "--flash-attn"
			}
			cases := map[string]struct{ knobs, flags string }{
				"k": {"cache-type-k: q4_0", "--cache-type-k q4_0"},
				"v": {"cache-type-v: q5_1, flash-attn: on", "--cache-type-v q5_1 " + on},
				"both": {
					"cache-type-k: q8_0, cache-type-v: q8_0, flash-attn: on",
					"--cache-type-k q8_0 --cache-type-v q8_0 " + on,
				},
				"flash": {other, otherFlags},
			}
			r.add("base", toy.NewRandom(toy.Shape{Width: 128, HeadWidth: 64}, toy.Options{}))
			for name, c := range cases {
				r.addWithKnobs(name, c.knobs)
			}
			results := r.score(0)
			r.peer([]string{"--model", "base.gguf", "--file", "corpus.txt"}, "Final estimate: PPL")
			for name, c := range cases {
				want := r.peer(strings.Fields("--model base.gguf --kl-divergence "+sameBatch+c.flags), "Mean PPL(Q)",
					"Mean    KLD")
				got := results[name].Metrics
				assert.InEpsilon(t, want[0], got[evidence.PPL], 1e-6, name)
				assert.NotEqual(t, results["base"].Metrics[evidence.PPL], got[evidence.PPL], name)
				assert.InDelta(t, want[1], got[evidence.KLMean], 0.02*want[1]+5e-5, name)
			}
		})
	}
}

var movedTensor = regexp.MustCompile(`tensor (\S+) .*buffer type overridden`)

func movedIn(log string) map[string]bool {
	moved := map[string]bool{}
	for _, match := range movedTensor.FindAllStringSubmatch(log, -1) {
		moved[match[1]] = true
	}
	return moved
}

// On a CPU these knobs change no number, so the two logs must also name the same tensors.
func TestPlacementKnobsMoveTheTensorsThatLlamaPerplexityDoes(t *testing.T) {
	for _, build := range []int{testhost.OldestLlama, testhost.OldestLlamaWithCPUMoE, toolbox.NewestLlama} {
		t.Run(strconv.Itoa(build), func(t *testing.T) {
			r := newHostRig(t, build)
			cases := map[string]struct {
				knobs, flags string
				tensors      int
			}{
				"pattern": {
					`override-tensor: 'blk\.1\.attn_[qk]=CPU,ffn_up=CPU'`,
					`--override-tensor blk\.1\.attn_[qk]=CPU,ffn_up=CPU`,
					14,
				},
				"all": {"cpu-moe: true", "--cpu-moe", 36},
				"two": {"n-cpu-moe: 2", "--n-cpu-moe 2", 6},
			}
			r.add("base", toy.NewRandom(toy.Shape{Layers: 12, Width: 32}, toy.Options{Experts: 4}))
			for name, c := range cases {
				r.addWithKnobs(name, c.knobs)
			}
			results := r.score(0)
			for name, c := range cases {
				log, err := r.results().ReadArtifact(results[name], evidence.ArtifactLog)
				require.NoError(t, err)
				assert.Len(t, movedIn(string(log)), c.tensors, name)
				if name != "pattern" && build == testhost.OldestLlama {
					continue // Its programs lack these flags.
				}
				args := strings.Fields("--model base.gguf --file corpus.txt " + sameBatch + c.flags)
				assert.InEpsilon(t, r.peer(args, "Final estimate: PPL")[0], results[name].Metrics[evidence.PPL], 1e-5,
					name)
				peer := r.program("llama-perplexity", append(args, "--verbose", "--threads", "1", "--chunks", "1")...)
				assert.Equal(t, movedIn(peer.Stderr), movedIn(string(log)), name)
			}
		})
	}
}

func TestAKnobThatHasNoEffectGivesNoNumber(t *testing.T) {
	r := newHostRig(t, toolbox.NewestLlama)
	r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{}))
	r.add("mamba", toy.NewRandom(toy.Shape{}, toy.Options{Recurrent: true}))
	r.models["mamba"] = "{path: mamba.gguf, knobs: {cache-type-k: q8_0}}"
	r.addWithKnobs("dense", "cpu-moe: true")
	r.addWithKnobs("typo", "override-tensor: 'ffn_up=CPU,fnn_down=CPU'")
	r.addWithKnobs("unflashed", "cache-type-v: q8_0, flash-attn: off")
	results := r.score(1) // The recurrent model also fails for its settings.
	requireProblem(t, results["mamba"], evidence.CauseUnsupported, "cache-type-k: q8_0 took effect")
	requireProblem(t, results["dense"], evidence.CauseUnsupported, "cpu-moe: true took effect")
	requireProblem(t, results["typo"], evidence.CauseUnsupported, "fnn_down=CPU took effect")
	requireProblem(t, results["unflashed"], evidence.CauseBadInput, "needs flash attention")

	r.settings["knobs"] = "{cache-type-k: q8, flash-attn: maybe, override-tensor: ffn=CUDA0, n-cpu-moe: -1, cpu-moe: 3}"
	r.addWithKnobs("typo", "override-tensor: 'ffn_(up=CPU'")
	problems := r.census("run", "ref").Exits(2).Stderr
	for _, want := range []string{
		"unknown type", "on, off or auto", "only to the CPU", "from 0 to", "write `true`", "no regular expression",
	} {
		assert.Contains(t, problems, want)
	}
}

func TestALibraryWithOnlyLlamaProcessGivesTheSameNumbers(t *testing.T) {
	r := newHostRig(t, toolbox.NewestLlama)
	r.settings["stages"] = "{ppl: {seq: 128}}" // Several windows then share a batch.
	r.add("base", toy.NewRandom(toy.Shape{}, toy.Options{}))
	r.models["process"] = "{path: base.gguf, accept: dead_model, programs: " + r.withoutDecode() + "}"
	requireIdentical(t, r.score(0)["process"])
}

// withoutDecode builds the stand-in of testdata/process.c, and returns its folder of programs.
func (r *rig) withoutDecode() string {
	prefix := filepath.Dir(r.settings["programs"])
	library, err := os.ReadFile(filepath.Join(prefix, "lib/libllama.so"))
	require.NoError(r.t, err)
	parsed, err := elf.NewFile(bytes.NewReader(library))
	require.NoError(r.t, err)
	symbols, err := parsed.DynamicSymbols()
	require.NoError(r.t, err)
	address := map[string]int64{}
	for _, symbol := range symbols {
		address[symbol.Name] = int64(symbol.Value)
	}
	renamed := strings.NewReplacer("\x00llama_decode\x00", "\x00llama_hidden\x00", "\x00libllama.so.0\x00",
		"\x00libinner.so.0\x00")
	inner := r.Write("standin/libinner.so.0", renamed.Replace(string(library)))
	dir := filepath.Dir(inner)
	source, err := filepath.Abs("testdata/process.c")
	require.NoError(r.t, err)
	r.Run(testhost.Program(r.t, "gcc"), "-shared", "-fPIC", "-I"+prefix+"/include", source, inner,
		"-o", dir+"/libllama.so",
		fmt.Sprintf("-DDISTANCE=%d", address["llama_decode"]-address["llama_encode"]),
		"-Wl,--disable-new-dtags,-rpath,"+dir+":"+prefix+"/lib").
		Exits(0)
	for _, program := range []string{"llama-server", "llama-perplexity"} {
		require.NoError(r.t, os.Chmod(r.Write("standin/"+program, "#!/bin/sh\nexit 1\n"), 0o755))
	}
	return dir
}
