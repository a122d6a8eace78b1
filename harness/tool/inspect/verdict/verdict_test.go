package verdict_test

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/model/gguf"
	"census/harness/tool/inspect/verdict"
)

// metadataOf types JSON's numbers as converters do.
func metadataOf(values map[string]any) gguf.Metadata {
	typed := maps.Clone(values)
	for key, value := range values {
		switch value := value.(type) {
		case float64:
			if typed[key] = uint32(value); strings.HasSuffix(key, "freq_base") || strings.HasSuffix(key, "factor") {
				typed[key] = float32(value)
			}
		case []any:
			var items []int32
			for _, item := range value {
				items = append(items, int32(item.(float64)))
			}
			typed[key] = items
		}
	}
	return gguf.MetadataOf(typed)
}

func assertMatches(t *testing.T, want, got any, path string) {
	switch want := want.(type) {
	case map[string]any:
		require.IsType(t, want, got, path)
		for key := range want {
			require.Contains(t, got, key, path)
			assertMatches(t, want[key], got.(map[string]any)[key], path+"."+key)
		}
	case float64:
		assert.InDelta(t, want, got, 1e-9, path)
	default:
		assert.Equal(t, want, got, path)
	}
}

func TestVectorsOfTheOriginal(t *testing.T) {
	content, err := os.ReadFile(testhost.Data(t, "samples/gguf-verdict/vectors.json"))
	require.NoError(t, err)
	var vectors struct {
		Cases []struct {
			Name    string
			Defects []string
			Input   struct {
				Metadata map[string]any
				Target   int64 `json:"target_context"`
			}
			Original map[string]any
		}
	}
	require.NoError(t, json.Unmarshal(content, &vectors))
	require.NotEmpty(t, vectors.Cases)
	// Where the original has a defect, these are the answers instead.
	mended := map[string]map[string]any{
		"toy/Q8_0/2048/no-theta":             {"verdict": "incomplete", "theta": nil},
		"llama-3.1-8b/IQ2_XXS/8192":          {"verdict": "incomplete", "quant_label": "IQ2_XXS"},
		"llama-3.2-3b/BF16/8192":             {"verdict": "healthy", "quant_label": "BF16", "quant": nil},
		"gpt-oss-20b/MXFP4_MOE/default":      {"verdict": "incomplete", "theta_scaled_estimate": 4.8e6},
		"qwen2.5-7b/Q8_0/131072/yarn":        {"verdict": "healthy", "theta_scaled_estimate": 4e6},
		"llama-3-8b/Q8_0/65536":              {"verdict": "usable_with_care", "within_context": false},
		"toy/Q4_K_M/1024/per-layer-kv-heads": {"quant": map[string]any{"arch_multiplier": 1.3}},
		"qwen3-30b-a3b/Q4_K_M/8192":          {"verdict": "usable_with_care"}, // its size needs a tensor table
	}
	for _, vector := range vectors.Cases {
		want := vector.Original
		delete(want, "d_horizon")
		delete(want, "reaches")
		if len(vector.Defects) > 0 {
			require.Contains(t, mended, vector.Name)
			want = mended[vector.Name]
		}
		var got any
		content, err := json.Marshal(verdict.Predict(verdict.Input{
			Metadata: metadataOf(vector.Input.Metadata), Target: vector.Input.Target,
		}))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(content, &got))
		assertMatches(t, want, got, vector.Name)
	}
}

// predict changes a model of 6.4e9 parameters, for which no multiplier applies. A nil value removes a key.
func predict(in verdict.Input, changes map[string]any) verdict.Prediction {
	values := map[string]any{
		"general.architecture": "x", "general.file_type": uint32(7), "x.rope.freq_base": float32(1e6),
		"x.context_length": uint32(8192),
		"x.block_count":    uint32(32), "x.embedding_length": uint32(4096), "x.attention.head_count": uint32(32),
	}
	maps.Copy(values, changes)
	maps.DeleteFunc(values, func(_ string, value any) bool { return value == nil })
	in.Metadata = gguf.MetadataOf(values)
	return verdict.Predict(in)
}

func TestVerdicts(t *testing.T) {
	const fileType, theta = "general.file_type", "x.rope.freq_base"
	type keys = map[string]any
	for name, test := range map[string]struct {
		in      verdict.Input
		changes keys
		want    verdict.Verdict
		reason  string
	}{
		"Q8_0":         {want: verdict.Healthy},
		"Q4_K_M":       {changes: keys{fileType: uint32(15)}, want: verdict.WithCare},
		"Q2_K":         {changes: keys{fileType: uint32(10)}, want: verdict.Degrades},
		"guessed BF16": {changes: keys{fileType: uint32(1024 + 32)}, want: verdict.Healthy},
		"small θ":      {changes: keys{theta: float32(8000)}, want: verdict.Degrades},
		"no θ":         {changes: keys{theta: nil}, want: verdict.Incomplete, reason: "x.rope.freq_base"},
		"θ of zero":    {changes: keys{theta: float32(0)}, want: verdict.Incomplete, reason: "--theta"},
		"θ of NaN":     {changes: keys{theta: math.NaN()}, want: verdict.Incomplete, reason: "--theta"},
		"θ supplied":   {in: verdict.Input{Theta: 1e6}, changes: keys{theta: nil}, want: verdict.Healthy},
		"negative context": {
			in: verdict.Input{Target: 512}, changes: keys{"x.context_length": int64(-1)}, want: verdict.Incomplete,
			reason: "x.context_length",
		},
		"beyond the context": {
			in: verdict.Input{Target: 8193}, want: verdict.WithCare, reason: "beyond the model's context of 8192",
		},
		"uncovered type": {
			changes: keys{fileType: uint32(19)}, want: verdict.Incomplete, reason: "no figure for IQ2_XXS",
		},
		"a fork's type": {
			in: verdict.Input{Tag: "F16"}, changes: keys{fileType: uint32(150)}, want: verdict.Incomplete,
			reason: "file type 150",
		},
		"type by name": {in: verdict.Input{Tag: "Q3_K_S"}, changes: keys{fileType: nil}, want: verdict.Degrades},
		"no type":      {changes: keys{fileType: nil}, want: verdict.Incomplete, reason: "general.file_type"},
		"tensors disagree": {
			in: verdict.Input{Totals: gguf.Totals{Parameters: 800, Bytes: 250}}, want: verdict.Incomplete,
			reason: "only 2.50 bits",
		},
	} {
		got := predict(test.in, test.changes)
		assert.Equal(t, test.want, got.Verdict, name)
		assert.Contains(t, strings.Join(got.Reasons, "\n"), test.reason, name)
		assert.Equal(t, test.in.Theta > 0, got.ThetaSupplied)
	}
}

func TestScalingMultipliesTheta(t *testing.T) {
	for scaling, theta := range map[any]float64{"yarn": 4e6, "linear": 4e6, nil: 4e6, "none": 1e6} {
		got := predict(verdict.Input{},
			map[string]any{"x.rope.scaling.type": scaling, "x.rope.scaling.factor": float32(4)})
		z := 8192 * math.Sqrt2 / theta
		assert.InDelta(t, (2-z)/(2+z), *got.GammaAtTarget, 1e-12)
		assert.InDelta(t, *got.GammaAtTarget-0.008, *got.GammaQuant, 1e-12)
	}
}

func TestMultiplierTakesTheWorstLayerAndTheTrueSize(t *testing.T) {
	hybrid := predict(verdict.Input{}, map[string]any{
		"x.attention.head_count": []int32{128, 32, 64}, "x.attention.head_count_kv": []int32{0, 4, 32},
	})
	assert.InDelta(t, 1.2*1.3, hybrid.Quant.Multiplier, 1e-9, "head size 64 and 8 heads a KV head")

	large := predict(verdict.Input{Totals: gguf.Totals{Parameters: 30.5e9, Bytes: 33e9}}, nil)
	assert.InDelta(t, 0.85, large.Quant.Multiplier, 1e-9)

	tiny := predict(verdict.Input{Totals: gguf.Totals{Parameters: 1000, Bytes: 400}},
		map[string]any{"general.file_type": uint32(10)})
	assert.Equal(t, verdict.Range{Low: 0.03, Mid: 0.05, High: 0.08}, tiny.Quant.DeltaPPL)
}
