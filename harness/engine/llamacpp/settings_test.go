package llamacpp_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/evidence"
	"census/harness/model/gguf"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

type keys = map[string]any

const (
	eosKey = "tokenizer.ggml.eos_token_id"
	bosKey = "tokenizer.ggml.add_bos_token"
)

var toyTemplate, _ = toy.NewRandom(toy.Shape{}, toy.Options{}).Metadata()[gguf.KeyChatTemplate].Text()

func withTemplate(old, replacement string) keys {
	return keys{gguf.KeyChatTemplate: strings.Replace(toyTemplate, old, replacement, 1)}
}

// reported runs the settings stage, and gives each candidate's faults by name and "notice" for each remark.
func (r *rig) reported() map[string]string {
	found := map[string]string{}
	output := r.census("run", "settings", "--json")
	for _, entry := range output.Record().Results {
		require.Nil(r.t, entry.Problem, output.Stderr)
		var names []string
		for _, fault := range entry.Faults {
			names = append(names, fault.Name)
		}
		for range entry.Remarks {
			names = append(names, "notice")
		}
		if entry.Checkpoint != "base" {
			found[entry.Checkpoint] = strings.Join(names, " ")
		}
	}
	require.Empty(r.t, r.Containers())
	return found
}

type variant struct {
	settings keys
	want     string
}

func (r *rig) checkVariants(options toy.Options, variants map[string]variant) {
	r.add("base", toy.NewRandom(toy.Shape{}, options))
	want := map[string]string{}
	for name, v := range variants {
		options.Settings, want[name] = v.settings, v.want
		r.add(name, toy.NewRandom(toy.Shape{}, options))
	}
	assert.Equal(r.t, want, r.reported())
}

func TestSettingsWithAnEffectAreFaultsAndOthersPass(t *testing.T) {
	for _, build := range builds {
		t.Run(strconv.Itoa(build), func(t *testing.T) {
			plainMarkers := make([]int32, 256)
			for i := range plainMarkers {
				plainMarkers[i] = 1
			}
			newRig(t, build).checkVariants(toy.Options{}, map[string]variant{
				"eos":           {keys{eosKey: uint32(',')}, eosKey},
				"bos":           {keys{bosKey: false}, bosKey},
				"plain-markers": {keys{"tokenizer.ggml.token_type": plainMarkers}, "tokenizer.ggml.token_type"},
				"no-system": {
					withTemplate("in messages", "in messages if message['role'] != 'system'"), gguf.KeyChatTemplate,
				},
				"no-template":  {keys{gguf.KeyChatTemplate: nil}, gguf.KeyChatTemplate},
				"bad-template": {keys{gguf.KeyChatTemplate: "{% for"}, gguf.KeyChatTemplate},
				"no-rope-base": {keys{"llama.rope.freq_base": nil}, "llama.rope.freq_base"},
				"only-to-blame": {
					keys{
						bosKey: false, gguf.KeyChatTemplate: "{# tidy #}" + toyTemplate,
						"tokenizer.ggml.unknown_token_id": uint32(1),
					}, bosKey,
				},

				"tools": {
					keys{gguf.KeyChatTemplate: "{% if tools %}{{ tools | tojson }}{% endif %}" + toyTemplate}, "notice",
				},
				"alias":  {keys{"tokenizer.ggml.pre": "starcoder"}, "notice"},
				"unread": {keys{"llama.attention.sliding_window": uint32(16)}, "notice"},

				"tidied": {withTemplate("message['content']", "message.content"), ""},
				"same-ends": {
					keys{"tokenizer.ggml.eot_token_id": uint32(255), "tokenizer.ggml.add_eos_token": false}, "",
				},
				"publisher": {
					keys{
						"tokenizer.ggml.padding_token_id": uint32(3), gguf.KeyName: "mine", "acme.quantised_on": "host",
						"acme.steps": []int32{1},
					}, "",
				},
				"written-out": {keys{"llama.expert_count": uint32(0), "llama.rope.scaling.finetuned": false}, ""},
			})
		})
	}
}

func TestSettingsOfOtherArchitectures(t *testing.T) {
	for name, test := range map[string]struct {
		options  toy.Options
		variants map[string]variant
	}{
		"experts": {toy.Options{Experts: 4}, map[string]variant{
			"one-expert":  {keys{"llama.expert_used_count": uint32(1)}, "llama.expert_used_count"},
			"written-out": {keys{"llama.expert_group_count": uint32(0), "llama.attention.key_length": uint32(32)}, ""},
		}},
		"recurrent": {toy.Options{Recurrent: true}, map[string]variant{
			"normed": {keys{"mamba.ssm.dt_b_c_rms": true}, "mamba.ssm.dt_b_c_rms"},
			"written-out": {
				keys{
					"mamba.ssm.dt_b_c_rms": false, "mamba.attention.head_count_kv": uint32(0), "mamba.vocab_size": nil,
				}, "",
			},
		}},
		"sliding window": {toy.Options{SlidingWindow: 64}, map[string]variant{
			"window":     {keys{"gemma3.attention.sliding_window": uint32(32)}, "gemma3.attention.sliding_window"},
			"capped":     {keys{"gemma3.final_logit_softcapping": float32(30)}, "gemma3.final_logit_softcapping"},
			"local-base": {keys{"gemma3.rope.freq_base_swa": float32(1e6)}, "gemma3.rope.freq_base_swa"},
			"written-out": {
				keys{"gemma3.rope.freq_base_swa": float32(1e4), "gemma3.final_logit_softcapping": float32(0)}, "",
			},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, toolbox.NewestLlama)
			r.checkVariants(test.options, test.variants)

			// The sound one passes a whole run, and llama.cpp computes the same for it.
			r.models = map[string]string{"base": r.models["base"], "written-out": r.models["written-out"]}
			r.settings["gates"], r.settings["stages"] = "{kl_mean: {max: 0}}", "{ppl: {seq: 128, windows: 2}}"
			assert.Equal(t, evidence.VerdictPass, r.census("run", "ref", "cand", "--json").Exits(0).Record().Verdict)
		})
	}
}

func TestAnImageThatCannotBeAskedGivesNoPass(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	r.settings["image"] = r.BaseImage()
	r.checkVariants(toy.Options{}, map[string]variant{
		"tidied":    {withTemplate("message['content']", "message.content"), gguf.KeyChatTemplate},
		"publisher": {keys{"tokenizer.ggml.padding_token_id": uint32(3)}, ""},
	})
}

func TestZerosAreFoundInWhatLlamaQuantises(t *testing.T) {
	r := newRig(t, toolbox.NewestLlama)
	const tensor = "blk.1.ffn_down.weight"
	shape := toy.Shape{Width: 256}
	// Many sound models have dead rows, whose tiny weights become zeros in any other type.
	faint := map[string]float32{"blk.0.ffn_up.weight": 1e-20}
	r.add("base", toy.NewRandom(shape, toy.Options{Scale: faint}))
	faint[tensor] = 0
	r.add("zero", toy.NewRandom(shape, toy.Options{Scale: faint}))
	for _, fileType := range []string{"F16", "Q4_0", "Q8_0", "Q4_K_M", "Q6_K", "IQ4_XS"} {
		for _, source := range []string{"base", "zero"} {
			name := source + "-" + fileType
			r.program("llama-quantize", source+".gguf", name+".gguf", fileType)
			r.models[name] = name + ".gguf"
		}
	}
	for _, entry := range r.census("run", "verify", "--json").Exits(1).Record().Results {
		if strings.HasPrefix(entry.Checkpoint, "zero") {
			assert.Contains(t, fmt.Sprint(entry.Faults), "weights are zero in "+tensor+" ")
		} else {
			assert.Empty(t, entry.Faults, entry.Checkpoint)
		}
	}
}
