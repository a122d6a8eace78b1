package python_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/smoltest"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/model/gguf"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toy"
)

// weighed gives the severity of each difference that is not harmless.
func weighed(result *evidence.Result) map[string]evidence.Severity {
	severities := map[string]evidence.Severity{}
	for _, difference := range result.Differences {
		if difference.Severity != evidence.Harmless {
			severities[difference.Key] = difference.Severity
		}
	}
	return severities
}

type severities = map[string]evidence.Severity

func fault(key string) severities { return severities{key: evidence.Breaking} }

const otherTemplate = `{% for message in messages %}[{{ message['role'] }}] {{ message['content'] }}{% endfor %}`

func TestAFoldersWrongSettingIsAFault(t *testing.T) {
	r := newRig(t)
	r.addFolder("base", random(toy.Options{}))
	template, _ := random(toy.Options{}).Metadata()[gguf.KeyChatTemplate].Text()
	cases := map[string]struct {
		edits map[string]object
		want  severities
	}{
		"saved again": {map[string]object{
			"config.json": {
				"rope_theta": nil, "rope_parameters": object{"rope_type": "default", "rope_theta": 1e6}, "head_dim": 32,
				"mlp_bias":             false,
				"transformers_version": "5.0.0", "quantization_config": object{"bits": 4},
				"_name_or_path": "/data/mine", "pad_token_id": 0,
			},
			"generation_config.json": {"eos_token_id": []int{255}},
			"tokenizer_config.json": {
				"chat_template": "{# mended #}" + template, "pad_token": "<s>", "clean_up_tokenization_spaces": false,
			},
		}, severities{}},
		"several": {map[string]object{
			"config.json": {
				"rope_theta": 1e4, "max_position_embeddings": 4096, "rms_norm_eps": nil, "publisher": "someone",
			},
			"generation_config.json": {"temperature": 0.6},
		}, severities{
			"config.rope_parameters.rope_theta": evidence.Breaking, "config.max_position_embeddings": evidence.Breaking,
			"config.rms_norm_eps": evidence.Breaking, "config.publisher": evidence.Notable,
			"generation_config.temperature": evidence.Notable,
		}},
		"template and end": {map[string]object{
			"tokenizer_config.json":  {"chat_template": otherTemplate, "clean_up_tokenization_spaces": false},
			"generation_config.json": {"eos_token_id": []int{255, 10}},
		}, severities{
			"tokenizer_config.chat_template": evidence.Breaking, "generation_config.eos_token_id": evidence.Breaking,
		}},
		"no first token": {
			map[string]object{"tokenizer.json": {"post_processor": nil}}, fault("tokenizer.post_processor"),
		},
	}
	for name, c := range cases {
		r.addFolder(name, random(toy.Options{}))
		for file, values := range c.edits {
			r.edit(filepath.Join(name, file), values)
		}
	}
	r.addFolder("other model", random(toy.Options{}))
	tokenizer, err := os.ReadFile(r.Path("base/tokenizer.json"))
	require.NoError(t, err)
	r.Write("other model/tokenizer.json",
		strings.Replace(string(tokenizer), `"merges"`, `"end_of_word_suffix": "!", "merges"`, 1))
	r.addFolder("wider", random(toy.Options{Vocabulary: 300}))
	r.addFolder("own file", random(toy.Options{}))
	r.Write("own file/chat_template.jinja", otherTemplate)

	results := r.run(1, "settings")
	for name, c := range cases {
		assert.Equal(t, c.want, weighed(results["settings "+name]), name)
	}
	assert.Equal(t, severities{"tokenizer.vocab": evidence.Notable}, weighed(results["settings wider"]))
	assert.Equal(t, fault("tokenizer_config.chat_template"), weighed(results["settings own file"]))
	assert.Equal(t, fault("tokenizer.model"), weighed(results["settings other model"]))
	assert.Contains(t, r.Census("compare").Stdout, "1000000")
}

func TestSettingsAreComparedAcrossFormats(t *testing.T) {
	r := newRig(t)
	r.addFolder("base", random(toy.Options{}))
	r.addFile("sound", random(toy.Options{}), nil)
	wrong := map[string]any{
		"llama.rope.freq_base": float32(1e4), "llama.context_length": uint32(4096), "llama.rope.scaling.type": "yarn",
		"tokenizer.ggml.eos_token_id": uint32(10), "tokenizer.ggml.add_bos_token": false,
		gguf.KeyChatTemplate: otherTemplate,
	}
	r.addFile("wrong", random(toy.Options{Settings: wrong}), nil)
	results := r.run(1, "settings")
	assert.Empty(t, results["settings sound"].Differences)
	want := severities{}
	for key := range wrong {
		want[key] = evidence.Breaking
	}
	assert.Equal(t, want, weighed(results["settings wrong"]))

	r.settings["reference"] = "wrong"
	assert.Equal(t, severities{
		"config.rope_theta": evidence.Breaking, "config.max_position_embeddings": evidence.Notable,
		"config.rope_scaling":            evidence.Breaking,
		"generation_config.eos_token_id": evidence.Breaking, "tokenizer_config.add_bos_token": evidence.Breaking,
		"tokenizer_config.chat_template": evidence.Breaking,
	}, weighed(r.run(1, "settings")["settings base"]))
}

// A GGUF names its pre-tokenizer and a folder spells it out, so only their tokens can be compared.
func TestAFileThatCutsTextOtherwiseThanItsFolderFails(t *testing.T) {
	r := newRig(t)
	r.settings["stages"] = object{"ppl": object{"seq": 128, "windows": 2}}
	r.Write("corpus.txt", strings.ReplaceAll(corpus.Text[:1500], " the ", " the (1990's) "))
	sound, err := os.ReadFile(smoltest.Model(t))
	require.NoError(t, err)
	name := []byte("\x06\x00\x00\x00\x00\x00\x00\x00smollm")
	require.True(t, bytes.Contains(sound, name))
	r.Write("wrong.gguf", strings.Replace(string(sound), string(name), string(name[:8])+"tekken", 1))
	r.on("transformers", "base", smoltest.Folder(t), nil)
	r.on("llama.cpp", "sound", smoltest.Model(t), nil)
	r.on("llama.cpp", "wrong", "wrong.gguf", nil)

	results := r.run(1, "ref", "cand")
	assert.Empty(t, results["cand sound"].Differences)
	assert.Equal(t, fault(kl.KeyCutting), weighed(results["cand wrong"]))
	assert.Equal(t, results["cand sound"].Metrics, results["cand wrong"].Metrics, "KL cannot show it")
}
