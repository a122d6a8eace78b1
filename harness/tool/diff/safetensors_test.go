package diff_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/faults"
	"census/harness/dev/hubtest"
	"census/harness/model/weights"
	"census/harness/tool/demo/toy"
	"census/harness/tool/diff"
)

// folderOf gives the files of a model with a shard for each of three layers. change may alter a role's weights.
func folderOf(t *testing.T, config string, kind *weights.Type, change map[string]faults.Fault) map[string][]byte {
	const rows, length, layers = 512, 128, 3
	files := map[string][]byte{"config.json": []byte(config)}
	random := rand.New(rand.NewPCG(1, 2))
	for layer := range layers {
		header, data := map[string]any{}, []byte{}
		for _, role := range []string{"self_attn.q_proj", "mlp.down_proj"} {
			values := make([]float32, rows*length)
			for i := range values {
				values[i] = float32(random.NormFloat64())
			}
			if fault := change[role]; fault != nil {
				fault(values, length, rand.New(rand.NewPCG(3, 4)))
			}
			start := len(data)
			data = append(data, kind.Encode(values, length)...)
			header[fmt.Sprintf("model.layers.%d.%s.weight", layer, role)] = map[string]any{
				"dtype": kind.Name, "shape": []int{rows, length}, "data_offsets": []int{start, len(data)},
			}
		}
		text, err := json.Marshal(header)
		require.NoError(t, err)
		name := fmt.Sprintf("model-%05d-of-%05d.safetensors", layer+1, layers)
		files[name] = append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), data...)
	}
	return files
}

func write(t *testing.T, files map[string][]byte) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

func TestSafetensors(t *testing.T) {
	base := write(t, folderOf(t, `{"rope_theta": 10000}`, weights.F32, nil))
	compare := func(b string) *diff.Report {
		report, err := diff.Compare(t.Context(), base, b, noLlama)
		require.NoError(t, err)
		return report
	}
	halved := write(t, folderOf(t, `{"rope_theta": 10000.0}`, weights.BF16, nil))
	report := compare(filepath.Join(halved, "model-00002-of-00003.safetensors"))
	assert.Equal(t, diff.Quantisation, report.Relation)
	assert.Empty(t, report.Settings)
	assert.Len(t, report.Tensors, 6)

	edited := folderOf(t, `{"rope_theta": 500}`, weights.F32,
		map[string]faults.Fault{"mlp.down_proj": faults.Drift(0.01)})
	report = compare(write(t, edited))
	const verdict = "B is a fine-tune of A: mlp.down_proj in layers 0-2 moved, as in an abliteration"
	assert.Equal(t, verdict+".", report.Verdict)
	require.Len(t, report.Settings, 1)
	assert.Equal(t, []string{"config.rope_theta", "10000", "500"},
		[]string{report.Settings[0].Key, report.Settings[0].A, report.Settings[0].B})
	assert.InEpsilon(t, 0.01, *report.Tensors[0].Error, 0.05)

	hub := hubtest.New(t, edited) // a stand-in on loopback
	report = compare("hf://" + hubtest.Repo)
	assert.Equal(t, verdict+", as far as a sample shows.", report.Verdict)
	assert.Len(t, report.Settings, 1)
	assert.Less(t, hub.Sent.Load(), report.B.Bytes/100)

	report = compare(write(t, folderOf(t, `{"quantization_config": {"quant_method": "awq"}}`, weights.F16, nil)))
	assert.Equal(t, diff.Unknown, report.Relation)
	assert.Contains(t, report.Notes[0], "quantised with awq")

	require.NoError(t, os.Remove(filepath.Join(halved, "model-00003-of-00003.safetensors")))
	_, err := diff.Compare(t.Context(), base, halved, noLlama)
	assert.ErrorContains(t, err, "only 2 of 3 shards")
	_, err = diff.Compare(t.Context(), base, rig{t: t, dir: t.TempDir()}.toy("toy", toy.Shape{}, toy.Options{}),
		noLlama)
	assert.ErrorAs(t, err, new(diff.UsageError))
}

func TestALoneFileWithOneFlatTensor(t *testing.T) {
	const length = 1 << 20
	values := slices.Repeat([]float32{1, -2}, length/2)
	header := fmt.Sprintf(`{"flat": {"dtype": "F16", "shape": [%d], "data_offsets": [0, %d]}}`, length, 2*length)
	file := func() []byte {
		return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header),
			weights.F16.Encode(values, length))
	}
	files := map[string][]byte{"a.safetensors": file()}
	clear(values[length-100:])
	files["b.safetensors"] = file()
	dir := write(t, files)
	report, err := diff.Compare(t.Context(), filepath.Join(dir, "a.safetensors"), filepath.Join(dir, "b.safetensors"),
		noLlama)
	require.NoError(t, err)
	assert.Equal(t, weights.Damaged, report.Tensors[0].Kind)
}
