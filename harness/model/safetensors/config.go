package safetensors

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"census/harness/model"
)

// Config is config.json with nested keys joined by dots, and without nulls.
// The language model's settings in a multimodal config stand at the top.
type Config map[string]any

// ParseConfig reads a config.json, or what transformers makes of one.
func ParseConfig(content []byte) (Config, error) {
	var nested map[string]any
	if err := model.DecodeJSON(quoteNonFinite(content), model.MaxValues, &nested); err != nil {
		return nil, unreadable(ConfigFile, err)
	}
	text, _ := nested["text_config"].(map[string]any)
	delete(nested, "text_config")
	config := Config{}
	config.add("", nested, 0)
	config.add("", text, 0)
	return config, nil
}

var nonFinite = regexp.MustCompile(jsonText + `|-?Infinity|NaN`)

// quoteNonFinite makes JSON of what Python writes for such numbers, as Mamba's configs hold.
func quoteNonFinite(content []byte) []byte {
	if !bytes.Contains(content, []byte("Infinity")) && !bytes.Contains(content, []byte("NaN")) {
		return content
	}
	return nonFinite.ReplaceAllFunc(content, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return strconv.AppendQuote(nil, string(match))
	})
}

// add keeps whatever is nested deeper than any real setting as one value, so that keys stay short.
func (c Config) add(prefix string, object map[string]any, depth int) {
	const maxDepth = 6
	for key, value := range object {
		if inner, nested := value.(map[string]any); nested && depth < maxDepth {
			c.add(prefix+key+".", inner, depth+1)
		} else if value != nil {
			c[prefix+key] = value
		}
	}
}

// Find gives the first of some keys that is set, or "" and nil.
func (c Config) Find(keys ...string) (key string, value any) {
	for _, key := range keys {
		if value, set := c[key]; set {
			return key, value
		}
	}
	return "", nil
}

// Number is the first of some keys that is set, or zero.
func (c Config) Number(keys ...string) float64 {
	_, value := c.Find(keys...)
	number, _ := value.(float64)
	return number
}

// Architecture is the model's class, such as LlamaForCausalLM.
// It is never a GGUF's name, whose tensors are named otherwise.
func (c Config) Architecture() string {
	if classes, _ := c["architectures"].([]any); len(classes) > 0 {
		return fmt.Sprint(classes[0])
	}
	kind, _ := c["model_type"].(string)
	return strings.TrimSpace(kind + " (safetensors)")
}

var contextKeys = []string{"max_position_embeddings", "n_positions"}

// ContextLength is the context that the model was trained for, or stretched to by YaRN.
// It is 0 if the config gives none.
func (c Config) ContextLength() int64 {
	stretched := c.Number(ropeKeys("factor")...) * c.Number(ropeKeys("original_max_position_embeddings")...)
	if c.ropeScaling() != "yarn" {
		stretched = 0
	}
	return int64(min(max(c.Number(contextKeys...), stretched, 0), math.MaxInt32))
}

// ropeKeys are a setting's names in transformers 5 and 4.
func ropeKeys(name string) []string {
	return []string{"rope_parameters." + name, "rope_scaling." + name}
}

func (c Config) ropeScaling() string {
	_, kind := c.Find(append(ropeKeys("rope_type"), ropeKeys("type")...)...)
	text, _ := kind.(string)
	return text
}

// Quantisation names the method, such as awq, compressed-tensors or mlx. It is empty for plain weights.
func (c Config) Quantisation() string {
	if _, byMLX := c["quantization.bits"]; byMLX {
		return "mlx"
	}
	method, _ := c["quantization_config.quant_method"].(string)
	return method
}

// bits is the width of a packed weight in a module, or 0 if the config gives none.
func (c Config) bits(module string) float64 {
	if c["quantization_config.load_in_4bit"] == true || c.Quantisation() == "mxfp4" ||
		c["quantization_config.quant_algo"] == "NVFP4" {
		return 4
	}
	return c.Number("quantization."+module+".bits", "quantization.bits", "quantization_config.bits",
		"quantization_config.config_groups.group_0.weights.num_bits")
}

// besideWeights names the tensors that only say how to unpack others.
var besideWeights = regexp.MustCompile(
	`[._](scales?|scale_inv|scale_2|biases|qzeros|zero_point|g_idx|shape|absmax|quant_map|SCB)$|quant_state`)

// Parameters counts the weights that a tensor holds, packed or not.
func (c Config) Parameters(tensor Tensor) int64 {
	module := tensor.Name[:max(strings.LastIndexByte(tensor.Name, '.'), 0)]
	packed := slices.Contains([]string{"U8", "I32", "U32"}, tensor.DType)
	switch bits := c.bits(module); {
	case besideWeights.MatchString(tensor.Name):
		return 0
	case packed && bits >= 1:
		return int64(float64(8*tensor.Bytes) / bits)
	}
	return tensor.Elements()
}
