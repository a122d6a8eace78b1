package safetensors

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
)

// counterparts are the settings that llama.cpp's converter copies as they are, by their key under the architecture.
// Sizes are left out: a wrong one keeps the weights from loading.
var counterparts = []struct {
	gguf   string
	config []string
}{
	{"context_length", contextKeys},
	{"attention.head_count", []string{"num_attention_heads", "n_head"}},
	{"attention.layer_norm_rms_epsilon", []string{"rms_norm_eps"}},
	{"attention.layer_norm_epsilon", []string{"layer_norm_eps", "layer_norm_epsilon"}},
	{"attention.sliding_window", []string{"sliding_window"}},
	{"expert_used_count", []string{"num_experts_per_tok"}},
	{"final_logit_softcapping", []string{"final_logit_softcapping"}},
	{"attn_logit_softcapping", []string{"attn_logit_softcapping"}},
	{
		"rope.freq_base",
		[]string{"rope_parameters.rope_theta", "rope_parameters.full_attention.rope_theta", "rope_theta"},
	},
	{"rope.scaling.factor", ropeKeys("factor")},
	{"rope.scaling.original_context_length", ropeKeys("original_max_position_embeddings")},
}

// CompareWithGGUF compares a folder and a GGUF file where the two have the same setting, and names each
// difference by the candidate's key. The chat template is left to the candidate's engine.
func CompareWithGGUF(folder Settings, file gguf.Metadata, candidate model.Format) []evidence.Difference {
	c := crossing{folder: folder, config: folder.config(), file: file, fileIsCandidate: candidate == model.GGUF}
	c.compareNumbers()
	c.compareScaling()
	c.compareWindow()
	c.compareTokens()
	return c.differences
}

type crossing struct {
	folder          Settings
	config          Config
	file            gguf.Metadata
	fileIsCandidate bool
	differences     []evidence.Difference
}

// sides puts the reference's value first.
func sides[T any](c *crossing, ofFolder, ofFile T) (reference, candidate T) {
	if c.fileIsCandidate {
		return ofFolder, ofFile
	}
	return ofFile, ofFolder
}

// fault returns the difference that it has added.
func (c *crossing) fault(folderKey, fileKey string, ofFolder, ofFile any, effect string) *evidence.Difference {
	difference := evidence.Difference{Severity: evidence.Breaking, Effect: effect}
	_, difference.Key = sides(c, folderKey, fileKey)
	difference.Reference, difference.Candidate = sides(c, fmt.Sprint(ofFolder), fmt.Sprint(ofFile))
	c.differences = append(c.differences, difference)
	return &c.differences[len(c.differences)-1]
}

func (c *crossing) compareNumbers() {
	prefix := c.file.Architecture() + "."
	for _, setting := range counterparts {
		name, value := c.config.Find(setting.config...)
		ofFolder, inFolder := value.(float64)
		ofFile, inFile := c.file.Arch(setting.gguf).Float()
		if setting.gguf == "rope.freq_base" && !inFile {
			ofFile, inFile = 10000, true // llama.cpp's default
		}
		if !inFolder || !inFile || float32(ofFolder) == float32(ofFile) {
			continue
		}
		spell := func(number float64) string { return string(mustJSON(float32(number))) }
		difference := c.fault("config."+name, prefix+setting.gguf, spell(ofFolder), spell(ofFile),
			gguf.EffectArithmetic)
		if setting.gguf == "context_length" {
			difference.Severity, difference.Effect = model.WeighContext(sides(c, int64(ofFolder), int64(ofFile)))
		}
	}
}

// compareScaling finds RoPE scaling that one side has and the other lacks. llama3's kind is a tensor in a GGUF file.
func (c *crossing) compareScaling() {
	ofFolder := cmp.Or(c.config.ropeScaling(), "default")
	ofFile, _ := c.file.Arch("rope.scaling.type").Text()
	switch {
	case ofFolder == "llama3" && c.file["rope_freqs.weight"].Exists():
		return
	case !slices.Contains([]string{"default", "linear", "yarn", "llama3"}, ofFolder),
		c.config["rope_parameters.full_attention.rope_type"] != nil:
		return // no one setting stands for these
	case ofFile == "" && c.file["rope_freqs.weight"].Exists() && c.file.Architecture() == "llama":
		ofFile = "llama3"
	case ofFile == "" || ofFile == "none":
		ofFile = "default"
	}
	if factor, _ := c.file.Arch("rope.scaling.factor").Float(); ofFolder != ofFile &&
		(ofFolder != "default" || ofFile != "linear" || factor > 1) {
		c.fault("config.rope_scaling", c.file.Architecture()+".rope.scaling.type", ofFolder, ofFile,
			gguf.EffectArithmetic)
	}
}

func (c *crossing) compareTokens() {
	const keyEOS, keyAddBOS = "tokenizer.ggml.eos_token_id", "tokenizer.ggml.add_bos_token"
	ofFolder, ofFile := c.folder.spellings(), gguf.NewVocabulary(c.file).Spellings()
	_, key := sides(c, "tokenizer.vocab", gguf.KeyTokens)
	reference, candidate := sides(c, ofFolder, ofFile)
	for _, difference := range compareSpellings(key, reference, candidate) {
		if difference.Effect == effectDropping { // as the converter does with those that have no row, such as an image's
			difference.Severity = evidence.Notable
		}
		c.differences = append(c.differences, difference)
	}

	ends := c.folder.Ends()
	own := slices.Index(ofFolder, c.folder.token("eos_token"))
	if own >= 0 && ofFolder[own] != "" && !slices.Contains(ends, own) {
		ends = append(ends, own)
	}
	if eos, set := c.file[keyEOS].Int(); set && len(ends) > 0 && !slices.Contains(ends, int(eos)) {
		c.fault("generation_config.eos_token_id", keyEOS, string(mustJSON(ends)), eos, "changes where a turn ends")
	} else if id := c.turnEnd(ofFile); id >= 0 && !c.fileIsCandidate && !slices.Contains(ends, id) {
		c.fault("generation_config.eos_token_id", keyEOS, string(mustJSON(ends)), id, "changes where a turn ends")
	}
	if adds, set := c.file[keyAddBOS].Bool(); set && adds != c.folder.addsBOS() {
		c.fault("tokenizer_config.add_bos_token", keyAddBOS, !adds, adds, "changes the tokens of a plain prompt")
	}
}

// turnEnd is a token that the file's template ends turns with, and that llama.cpp stops at by its name.
// It is -1 without one.
func (c *crossing) turnEnd(spellings []string) int {
	template, _ := c.file[gguf.KeyChatTemplate].Text()
	for _, name := range []string{"<end_of_turn>", "<|eot_id|>"} {
		if strings.Contains(template, name) {
			return slices.Index(spellings, name)
		}
	}
	return -1
}

// compareWindow gives a notice, since the converter leaves the window out where llama.cpp has none
// for the architecture.
func (c *crossing) compareWindow() {
	const key = "attention.sliding_window"
	window := c.config.Number("sliding_window")
	if window > 0 && window < c.config.Number(contextKeys...) && c.config["use_sliding_window"] != false &&
		!c.file.Arch(key).Exists() {
		c.fault("config.sliding_window", c.file.Architecture()+"."+key, int(window), "unset",
			"may change what the model computes past that depth").
			Severity = evidence.Notable
	}
}

// token is the text of a special token, which is written as that text or as an object that holds it.
func (s Settings) token(name string) (text string) {
	var object struct{ Content string }
	if value := s["tokenizer_config."+name]; json.Unmarshal(value, &text) != nil &&
		json.Unmarshal(value, &object) == nil {
		return object.Content
	}
	return text
}

var startsWithSpecialToken = regexp.MustCompile(`"single":\[\{"SpecialToken"`)

// addsBOS follows llama.cpp's converter, for which tokenizer_config.json overrules the post-processor.
func (s Settings) addsBOS() (adds bool) {
	if json.Unmarshal(s["tokenizer_config.add_bos_token"], &adds) == nil {
		return adds
	}
	return startsWithSpecialToken.Match(s["tokenizer.post_processor"])
}
