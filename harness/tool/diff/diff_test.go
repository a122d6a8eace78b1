package diff_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/faults"
	"census/harness/dev/hubtest"
	"census/harness/dev/testhost"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/model/ggml"
	"census/harness/model/gguf"
	"census/harness/model/weights"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
	"census/harness/tool/diff"
)

// rig is a folder of toy models, and the real llama.cpp that quantises and decodes them.
type rig struct {
	t             *testing.T
	dir, programs string
}

func newRig(t *testing.T) rig {
	return rig{t, t.TempDir(), testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))}
}

var shape = toy.Shape{Layers: 4, Width: 256}

func (r rig) toy(name string, shape toy.Shape, options toy.Options) string {
	path, err := toy.NewRandom(shape, options).Write(filepath.Join(r.dir, name))
	require.NoError(r.t, err)
	return path
}

func (r rig) quantise(source, kind string) string {
	path := filepath.Join(r.dir, kind+".gguf")
	output, err := exec.Command(filepath.Join(r.programs, "llama-quantize"), source, path, kind, "1").CombinedOutput()
	require.NoError(r.t, err, string(output))
	return path
}

func (r rig) plant(reference, candidate string, plants ...faults.Plant) string {
	planter, err := faults.Open(r.programs, reference, candidate)
	require.NoError(r.t, err)
	path := filepath.Join(r.dir, "planted.gguf")
	require.NoError(r.t, planter.Write(path, plants...))
	return path
}

func (r rig) options() diff.Options {
	return diff.Options{Library: func() (*ggml.Library, error) { return ggml.Open(libllama.Near(r.programs)) }}
}

func (r rig) compare(a, b string) *diff.Report {
	r.t.Helper()
	report, err := diff.Compare(r.t.Context(), a, b, r.options())
	require.NoError(r.t, err)
	return report
}

var noLlama = diff.Options{Library: func() (*ggml.Library, error) { return nil, errors.New("there is no llama.cpp") }}

// unusual gives what the report says of each unusual tensor.
func unusual(report *diff.Report) map[string]string {
	found := map[string]string{}
	for _, f := range report.Tensors {
		if f.Unusual {
			found[f.Name] = f.Describe()
		}
	}
	return found
}

func printed(t *testing.T, report *diff.Report) string {
	var text bytes.Buffer
	require.NoError(t, report.Print(&text, false))
	return text.String()
}

func TestSoundQuantisationsHaveNothingUnusual(t *testing.T) {
	r := newRig(t)
	base := r.toy("base", toy.Shape{Layers: 1, Width: 256}, toy.Options{Experts: 2, Shards: 2})
	previous := base
	for _, kind := range strings.Fields("BF16 F16 Q8_0 Q6_K Q5_1 Q4_K_M Q4_0 MXFP4_MOE IQ4_XS Q3_K_S Q2_K TQ2_0") {
		path := r.quantise(base, kind)
		report := r.compare(base, path)
		assert.Empty(t, unusual(report), kind)
		assert.Equal(t, "B is a quantisation of A, and every tensor is as its type predicts.", report.Verdict, kind)
		for _, f := range report.Tensors {
			assert.InDelta(t, *f.Expected, *f.Error, 0.2**f.Expected, "%s in %s", f.Name, kind)
		}
		assert.Empty(t, unusual(r.compare(path, base)), "%s, the other way round", kind)
		assert.Empty(t, unusual(r.compare(previous, path)), "%s against %s", kind, previous)
		previous = path
	}
	assert.Equal(t, diff.Same, r.compare(base, base).Relation)
	assert.Contains(t, r.compare(previous, base).Verdict, "A is a quantisation of B")
}

func TestEachKindOfDamageIsNamedAndComesFirst(t *testing.T) {
	r := newRig(t)
	base := r.toy("base", shape, toy.Options{})
	planted := []struct {
		faults.Plant
		want string
	}{
		{faults.Plant{Name: "blk.0.attn_q.weight", Fault: faults.Zero}, "zeroed"},
		{
			faults.Plant{Name: "blk.0.ffn_up.weight", From: "blk.2.ffn_up.weight", Fault: faults.Keep},
			"swapped: it holds A's blk.2.ffn_up.weight",
		},
		{
			faults.Plant{Name: "blk.2.ffn_up.weight", From: "blk.0.ffn_up.weight", Fault: faults.Keep},
			"swapped: it holds A's blk.0.ffn_up.weight",
		},
		{
			faults.Plant{Name: "blk.1.attn_k.weight", Fault: faults.Interleave(32)},
			"permuted: its rows are in another order",
		},
		{
			faults.Plant{Name: "blk.1.attn_v.weight", Fault: faults.ShuffleRows},
			"permuted: its rows are in another order",
		},
		{
			faults.Plant{Name: "blk.1.ffn_gate.weight", Fault: faults.ShuffleColumns},
			"permuted: the weights within each row are in another order",
		},
		{
			faults.Plant{Name: "blk.2.attn_q.weight", Fault: faults.Drift(0.2)},
			"moved, as by training or from another revision",
		},
		{
			faults.Plant{Name: "blk.2.attn_v.weight", Fault: faults.Overwrite(0.5, 0.5+1./256, 1)},
			"damaged in one stretch: row 128 of 256",
		},
		{
			faults.Plant{Name: "blk.3.ffn_down.weight", Fault: faults.Overwrite(0.25, 0.5, 0)},
			"zeroed in one stretch: rows 64 to 127 of 256",
		},
		{faults.Plant{Name: "blk.3.attn_q.weight", Fault: faults.Overwrite(0, 1, 1)}, "unrelated to A's"},
		{faults.Plant{Name: "blk.3.attn_k.weight", Fault: faults.Scale(2)}, "scaled by 2"},
		{
			faults.Plant{Name: "blk.3.ffn_norm.weight", Fault: faults.Scale(float32(math.NaN()))},
			"B holds NaN, infinite or huge weights",
		},
	}
	want := map[string]string{}
	var plants []faults.Plant
	for _, one := range planted {
		want[one.Name], plants = one.want, append(plants, one.Plant)
	}
	for _, kind := range []string{"F16", "Q8_0", "Q4_K_M"} {
		report := r.compare(base, r.plant(base, r.quantise(base, kind), plants...))
		found := unusual(report)
		found["blk.3.attn_k.weight"] = strings.Replace(found["blk.3.attn_k.weight"], "1.99", "2", 1)
		assert.Equal(t, want, found, kind)
		assert.Equal(t, len(want), slices.IndexFunc(report.Tensors, func(f weights.Finding) bool { return !f.Unusual }))
		assert.Contains(t, report.Verdict, "B is a quantisation of A, but for 12 unusual tensors")
		_, err := json.Marshal(report)
		assert.NoError(t, err)
	}
}

func TestADamagedExpertIsNamed(t *testing.T) {
	r := newRig(t)
	base := r.toy("base", toy.Shape{Width: 256}, toy.Options{Experts: 4})
	const name = "blk.1.ffn_down_exps.weight"
	report := r.compare(base,
		r.plant(base, r.quantise(base, "Q2_K"), faults.Plant{Name: name, Fault: faults.Overwrite(0.75, 1, 0)}))
	assert.Equal(t, map[string]string{name: "zeroed in one stretch: rows 768 to 1023 of 1024 (expert 3)"},
		unusual(report))
}

func TestWhatBIs(t *testing.T) {
	r := newRig(t)
	base := r.toy("base", shape, toy.Options{})
	var plants []faults.Plant
	for _, name := range strings.Fields("1.attn_output 2.attn_output 3.attn_output 1.ffn_down 2.ffn_down 3.ffn_down") {
		plants = append(plants, faults.Plant{Name: "blk." + name + ".weight", Fault: faults.Drift(0.03)})
	}
	assert.Equal(t, "B is a fine-tune of A: attn_output and ffn_down in layers 1-3 moved, as in an abliteration.",
		r.compare(base, r.plant(base, base, plants...)).Verdict)
	plants = append(plants, faults.Plant{Name: "blk.0.attn_q.weight", Fault: faults.Drift(0.03)})
	assert.Equal(t,
		"B is a fine-tune of A, in other types: attn_q in layer 0; attn_output and ffn_down in layers 1-3 moved.",
		r.compare(base, r.plant(base, r.quantise(base, "Q8_0"), plants...)).Verdict)

	other := shape
	other.Seed = 1
	assert.Equal(t, diff.Unrelated, r.compare(base, r.toy("other", other, toy.Options{})).Relation)
	assert.Equal(t, diff.Unrelated, r.compare(base, r.toy("narrow", toy.Shape{}, toy.Options{})).Relation)
}

func TestSettingsAndTemplatesAreShownAsText(t *testing.T) {
	r := rig{t: t, dir: t.TempDir()}
	const template = "{% for m in messages %}{% if m.role == 'user' %}<u>{% endif %}{{ m.content }}{% endfor %}\n"
	a := r.toy("a", toy.Shape{}, toy.Options{Settings: map[string]any{gguf.KeyChatTemplate: template}})
	b := r.toy("b", toy.Shape{}, toy.Options{Shards: 2, Settings: map[string]any{
		gguf.KeyChatTemplate: strings.Replace(template, "<u>", "\x1b[2J", 1), "llama.rope.freq_base": float32(500),
		"quantize.imatrix.file": "/home/somebody/im.gguf", "quantize.imatrix.chunks_count": uint32(7),
	}})
	report, err := diff.Compare(t.Context(), a, b, noLlama)
	require.NoError(t, err)
	text := printed(t, report)
	assert.Contains(t, text, "llama.rope.freq_base: 1e+06 → 500; this may change what the model computes")
	assert.Contains(t, text, "     {% if m.role == 'user' %}\n    -<u>{% endif %}\n"+
		"    +\\x1b[2J{% endif %}\n     {{ m.content }}{% endfor %}↵\n")
	assert.Contains(t, strings.Join(strings.Fields(text), " "), `importance matrix "im.gguf" of 7 chunks`)
	assert.NotContains(t, text, "\x1b")
	assert.NotContains(t, text, "split.")
	assert.Equal(t, diff.Same, report.Relation, "plain floats need no llama.cpp")
}

func TestWithoutLlamaTheRecipeIsGivenAndTheRestIsSaidToBeLeftOut(t *testing.T) {
	r := newRig(t)
	base := r.toy("base", shape, toy.Options{})
	report, err := diff.Compare(t.Context(), base, r.quantise(base, "Q4_K_M"), noLlama)
	require.NoError(t, err)
	assert.Equal(t, diff.Unknown, report.Relation)
	assert.Equal(t, []string{"the weights of 30 tensors in Q4_K and Q6_K were left out: there is no llama.cpp"},
		report.Notes)
	assert.Contains(t, printed(t, report), "Q6_K    output; attn_v and ffn_down in layers 2-3\n")
}

func TestATypeThatTheBuildLacksIsLeftOut(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(r.dir, "fork.gguf")
	var file bytes.Buffer
	table := []gguf.Tensor{{Name: "odd", Shape: []int64{256, 2}, Type: 200, Bytes: 64}}
	metadata := gguf.MetadataOf(map[string]any{gguf.KeyArchitecture: "llama"})
	require.NoError(t, gguf.Write(&file, metadata, table, func(int) ([]byte, error) { return make([]byte, 64), nil }))
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	assert.Contains(t, r.compare(path, path).Notes[0], "cannot be decoded: type 200")
}

func TestAFileThatIsCutShortIsRefused(t *testing.T) {
	r := rig{t: t, dir: t.TempDir()}
	a, b := r.toy("a", toy.Shape{}, toy.Options{}), r.toy("b", toy.Shape{}, toy.Options{})
	require.NoError(t, os.Truncate(b, 100_000))
	_, err := diff.Compare(t.Context(), a, b, noLlama)
	require.ErrorAs(t, err, new(diff.DamageError))
	assert.ErrorContains(t, err, "download or copy it again")
}

// The Hub here is a stand-in on loopback.
func TestTheHubIsSampled(t *testing.T) {
	r := newRig(t)
	base := r.toy("base", toy.Shape{Layers: 1, Width: 2048}, toy.Options{})
	content, err := os.ReadFile(r.plant(base, r.quantise(base, "Q8_0"),
		faults.Plant{Name: "blk.0.attn_q.weight", Fault: faults.Interleave(32)},
		faults.Plant{Name: "blk.0.ffn_up.weight", From: "blk.0.ffn_gate.weight", Fault: faults.Keep}))
	require.NoError(t, err)
	hub := hubtest.New(t, map[string][]byte{"model.gguf": content})
	report := r.compare(base, "hf://"+hubtest.Repo+"/model.gguf")

	assert.Equal(t, map[string]string{
		"blk.0.attn_q.weight": "permuted: its rows are in another order",
		"blk.0.ffn_up.weight": "swapped: it holds A's blk.0.ffn_gate.weight",
	}, unusual(report))
	assert.True(t, report.Sampled)
	assert.Contains(t, report.Notes[0], "sampled")
	assert.Contains(t, report.Verdict, "as far as a sample shows")
	assert.Less(t, hub.Sent.Load(), int64(len(content)/100))
	t.Logf("read %d of %d bytes in %d requests", hub.Sent.Load(), len(content), hub.Reads.Load())
}
