package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	parser "github.com/gpustack/gguf-parser-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
	"census/harness/evidence/store"
	"census/harness/model/gguf"
	"census/harness/source/hub"
	"census/harness/tool/demo/toy"
	"census/harness/tool/inspect/verdict"
)

// file is a llama with one tensor of a megabyte, and a vocabulary with merges.
func file(t testing.TB, vocabulary int, changes map[string]any) []byte {
	tokens, merges := make([]string, vocabulary), make([]string, vocabulary)
	for i := range tokens {
		tokens[i], merges[i] = fmt.Sprint("tok", i), fmt.Sprint("to k", i)
	}
	values := map[string]any{
		"general.architecture": "llama", "general.file_type": uint32(1), "llama.rope.freq_base": float32(5e5),
		"llama.context_length": uint32(8192), "llama.block_count": uint32(1), "llama.embedding_length": uint32(512),
		"llama.attention.head_count": uint32(4), "tokenizer.ggml.model": "gpt2",
		"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": merges,
		"tokenizer.ggml.token_type": make([]int32, vocabulary),
	}
	maps.Copy(values, changes)
	var content bytes.Buffer
	tensors := []gguf.Tensor{{Name: "blk.0.attn_q.weight", Shape: []int64{512, 1024}, Type: gguf.F16}}
	require.NoError(t, gguf.Write(&content, gguf.MetadataOf(values), tensors, func(int) ([]byte, error) {
		return make([]byte, 1<<20), nil
	}))
	return content.Bytes()
}

func write(t testing.TB, name string, content []byte) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, content, 0o644))
	return path
}

// shards is a toy model in three files, by name.
func shards(t *testing.T, stem string) map[string][]byte {
	first, err := toy.NewRandom(toy.Shape{}, toy.Options{Shards: 3}).Write(filepath.Join(t.TempDir(), stem))
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, shard := range gguf.Shards(first) {
		files[filepath.Base(shard)], err = os.ReadFile(shard)
		require.NoError(t, err)
	}
	return files
}

func inspect(t testing.TB, target string, options Options) *Report {
	report, err := Inspect(t.Context(), target, options)
	require.NoError(t, err)
	return report
}

// printed also holds every output to 80 columns, and joins what that wrapped.
func printed(t *testing.T, report *Report, predict bool) string {
	var out strings.Builder
	require.NoError(t, report.Print(&out, predict))
	for line := range strings.Lines(out.String()) {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 81, line)
	}
	return strings.Join(strings.Fields(out.String()), " ")
}

func TestOneFile(t *testing.T) {
	path := write(t, "m.gguf", file(t, 10, map[string]any{
		"llama.attention.head_count_kv": []int32{2}, "llama.rope.scaling.type": "yarn\x1b[2J",
		"llama.rope.scaling.factor": float32(4),
	}))
	report := inspect(t, path, Options{Context: 4096, GPU: &GPU{Name: "Card", Bytes: 1 << 30}})
	text := printed(t, report, true)
	for _, want := range []string{
		"architecture llama, 524,288 parameters", "4 heads, 2 KV heads, head size 128",
		`base 500000, scaling yarn\x1b[2J ×4`,
		"F16, 16.00 bits per weight", "F16 1 524,288 1.00 MiB 16.00", "KV cache 4.00 MiB", "yes, in 1.00 GiB (Card)",
		"Prediction at 4096 tokens (not a measurement) verdict healthy", "0.988 at the target", "TAF Agent",
	} {
		assert.Contains(t, text, want)
	}
}

func TestWithoutThePredictionTheFactsRemain(t *testing.T) {
	path := write(t, "m.gguf", file(t, 10, map[string]any{"llama.rope.freq_base": float32(0)}))
	for _, target := range []string{path, filepath.Dir(path)} {
		report := inspect(t, target, Options{Context: 32768})
		report.Models[0].Notes = append(report.Models[0].Notes, ropeNote)
		with, without := printed(t, report, true), printed(t, report, false)
		for _, text := range []string{"incomplete", "prediction", "verdict", "TAF Agent", "--theta", "rope_freqs"} {
			assert.Contains(t, with, text)
			assert.NotContains(t, without, text)
		}
		for _, text := range []string{with, without} {
			assert.Equal(t, 1, strings.Count(text, "32768 tokens is beyond the model's context of 8192"))
		}
	}

	require.NoError(t, os.Truncate(path, 5000))
	assert.Contains(t, printed(t, inspect(t, filepath.Dir(path), Options{}), false), "DAMAGED")
}

func TestAHeaderWithNoTensorsIsValid(t *testing.T) {
	header, err := gguf.ReadFile(write(t, "m.gguf", file(t, 10, nil)))
	require.NoError(t, err)
	var content bytes.Buffer
	require.NoError(t, gguf.Write(&content, header.Metadata, nil, nil))
	report := inspect(t, write(t, "m.gguf", content.Bytes()), Options{})
	assert.False(t, report.Damaged())
	assert.Equal(t, verdict.Healthy, report.Models[0].Verdict)
	assert.Contains(t, printed(t, report, true), "no memory estimate: the header lists no tensors")
}

func TestMemoryIsWhatTheLibraryGetsFromItsOwnParse(t *testing.T) {
	for _, options := range []toy.Options{{Vocabulary: 5000}, {SlidingWindow: 256}, {Shards: 3}} {
		path, err := toy.NewRandom(toy.Shape{}, options).Write(filepath.Join(t.TempDir(), "m"))
		require.NoError(t, err)
		parsed, err := parser.ParseGGUFFile(path)
		require.NoError(t, err)
		want, got := estimate(parsed, 4096), inspect(t, path, Options{Context: 4096}).Models[0].Memory
		assert.InDelta(t, want.HostBytes, got.HostBytes, 1024, "padding apart")
		got.HostBytes = want.HostBytes
		assert.Equal(t, want, got)
	}
}

func TestTheContextThatFits(t *testing.T) {
	path := write(t, "m.gguf", file(t, 10, nil))
	needed := inspect(t, path, Options{Context: 2048}).Models[0].Memory.Bytes
	memory := inspect(t, path, Options{GPU: &GPU{Bytes: needed}}).Models[0].Memory
	assert.False(t, *memory.Fits)
	assert.EqualValues(t, 2048, memory.FittingContext)
}

func TestOddHeadersStillGetAnAnswer(t *testing.T) {
	model := inspect(t,
		write(t, "m.gguf", file(t, 10,
			map[string]any{"llama.attention.head_count": "many", "nested": [][]int64{{-1}}})), Options{}).Models[0]
	assert.Equal(t, verdict.Healthy, model.Verdict)
	assert.Contains(t, fmt.Sprint(model.Notes), "no memory estimate")

	header, err := gguf.ReadFile(write(t, "m.gguf", file(t, 10, nil)))
	require.NoError(t, err)
	header.Tensors[0].Type = 140
	memory, err := EstimateMemory([]*gguf.Header{header}, 512, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1<<20, memory.WeightBytes)
}

func FuzzDescribe(f *testing.F) {
	f.Add(file(f, 2,
		map[string]any{"general.file_type": uint32(15), "llama.attention.head_count_kv": []int32{2}})[:1024])
	f.Fuzz(func(t *testing.T, content []byte) {
		header, err := gguf.Read(bytes.NewReader(content), int64(len(content)))
		if err != nil {
			return
		}
		model := &Model{Files: []File{{Name: "m.gguf"}}}
		model.describe([]*gguf.Header{header}, Options{GPU: &GPU{Bytes: 1 << 29}})
		_, err = json.Marshal(model)
		require.NoError(t, err)
		for _, predict := range []bool{false, true} {
			printed(t, &Report{Models: []*Model{model}, Single: true}, predict)
			printed(t, &Report{Models: []*Model{model}}, predict)
		}
	})
}

func TestParseVRAM(t *testing.T) {
	for text, want := range map[string]int64{
		"24": 24 << 30, "24GB": 24 << 30, "1.5 gib": 3 << 29, "7800MiB": 7800 << 20,
	} {
		gpu, err := ParseVRAM(text)
		require.NoError(t, err)
		assert.Equal(t, want, gpu.Bytes)
	}
	for _, text := range []string{"0", "-1G", "24576", "lots"} {
		_, err := ParseVRAM(text)
		assert.ErrorContains(t, err, "such as 24GiB")
	}
}

func TestRemoteReadIsAtMostTwiceTheHeader(t *testing.T) {
	for _, vocabulary := range []int{0, 100, 3000, 32_000, 150_000} {
		content := file(t, vocabulary, nil)
		header, err := gguf.Read(bytes.NewReader(content), int64(len(content)))
		require.NoError(t, err)
		server := hubtest.New(t, map[string][]byte{"m.gguf": content})
		for _, target := range []string{"hf://acme/toy/m.gguf", server.Site.URL + "/acme/toy/resolve/main/m.gguf"} {
			server.Sent.Store(0)
			server.Reads.Store(0)
			assert.EqualValues(t, len(content), inspect(t, target, Options{}).Models[0].Bytes())
			assert.LessOrEqual(t, server.Sent.Load(), 2*header.Bytes, "%d tokens", vocabulary)
			assert.LessOrEqual(t, server.Reads.Load(), int64(10))
			t.Logf("a header of %d bytes took %d in %d requests", header.Bytes, server.Sent.Load(), server.Reads.Load())
		}
	}
}

func TestRepositoryIsOneTable(t *testing.T) {
	files := shards(t, "m-F32")
	files["m-Q4_K_M.gguf"] = file(t, 10, map[string]any{"general.file_type": uint32(15)})
	files["m-Q8_0.gguf"] = file(t, 10, map[string]any{"general.file_type": uint32(7)})
	files["m-Q2_K.gguf"] = files["m-Q8_0.gguf"][:5000]
	files["m-"+strings.Repeat("long-", 20)+"Q3_K_S.gguf"] = []byte("<html>")
	files["mmproj-F16.gguf"], files["eyes.gguf"] = nil, file(t, 0, map[string]any{"general.architecture": "clip"})
	files["m-v2.hgn"] = []byte("HGN1")
	server := hubtest.New(t, files)
	// Neither of two files is served until the other has been asked for.
	var both sync.WaitGroup
	both.Add(2)
	arrive := map[string]func(){"m-Q4_K_M.gguf": sync.OnceFunc(both.Done), "m-Q8_0.gguf": sync.OnceFunc(both.Done)}
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if done := arrive[filepath.Base(r.URL.Path)]; done != nil {
			done()
			both.Wait()
		}
		return false
	})

	for _, target := range []string{"hf://acme/toy", server.Site.URL + "/acme/toy/tree/main"} {
		report := inspect(t, target, Options{})
		models := map[string]*Model{}
		for _, model := range report.Models {
			models[model.Name] = model
		}
		require.Len(t, models, 6)
		require.Contains(t, models, "F32")
		assert.Len(t, models["F32"].Files, 3)
		assert.EqualValues(t, store.DigestOf(files["m-Q8_0.gguf"]), models["Q8_0"].Files[0].SHA256)
		assert.True(t, report.Damaged())
		text := printed(t, report, true)
		for _, want := range []string{
			"usable_with_care", "DAMAGED", "Q2_K: the file has 5000 bytes", "looks like a web page",
			"v2: only halogen reads",
		} {
			assert.Contains(t, text, want)
		}
	}
}

func TestShardsAreChecked(t *testing.T) {
	const first, second, third = "m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"
	for want, spoil := range map[string]func(map[string][]byte){
		"":                     func(map[string][]byte) {},
		"there is no " + third: func(files map[string][]byte) { delete(files, third) },
		"shard 3 has": func(files map[string][]byte) {
			files[third] = files[third][:len(files[third])-100]
		},
		"shard 3 calls itself shard 2 of 3": func(files map[string][]byte) { files[third] = files[second] },
	} {
		files := shards(t, "m")
		spoil(files)
		server := hubtest.New(t, files)
		dir := t.TempDir()
		for name, content := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
		}
		for _, target := range []string{
			dir + "/" + second, "hf://acme/toy/" + second, server.Site.URL + "/acme/toy/resolve/main/" + first +
				"?key=secret",
		} {
			report, err := Inspect(t.Context(), target, Options{})
			said := fmt.Sprint(err)
			if err == nil {
				said = printed(t, report, false)
			}
			assert.Contains(t, said, want)
			assert.NotContains(t, said, "secret")
			assert.Equal(t, want != "", IsDamage(err) || report.Damaged(), target)
		}
	}
	alone := inspect(t, write(t, "whole.gguf", shards(t, "m")[first]), Options{})
	assert.Contains(t, alone.Models[0].Damage[0], "shard 2 of 3 is missing")
}

func TestADownloadedFileIsReadFromTheCache(t *testing.T) {
	server := hubtest.New(t, map[string][]byte{"m.gguf": file(t, 10, nil)})
	client, err := hub.New()
	require.NoError(t, err)
	snapshot, err := client.List(t.Context(), hub.Address{Repo: hubtest.Repo})
	require.NoError(t, err)
	_, err = client.Download(t.Context(), snapshot, snapshot.Files, nil)
	require.NoError(t, err)
	server.Site.Close()
	t.Setenv("HF_HUB_OFFLINE", "1")
	assert.Contains(t, printed(t, inspect(t, "hf://acme/toy", Options{}), true), "healthy")
}

// BenchmarkInspect is all of `census inspect` but its start, beside only the parse of gguf-parser-go's fastest mode.
func BenchmarkInspect(b *testing.B) {
	const layers = 36
	header, err := gguf.ReadFile(write(b, "m.gguf",
		file(b, 150_000, map[string]any{"llama.block_count": uint32(layers)})))
	require.NoError(b, err)
	var tensors []gguf.Tensor
	for layer := range layers {
		for name := range strings.FieldsSeq(
			"attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate ffn_up ffn_down") {
			tensors = append(tensors, gguf.Tensor{
				Name: fmt.Sprintf("blk.%d.%s.weight", layer, name), Shape: []int64{512, 32}, Type: gguf.F16,
			})
		}
	}
	var model bytes.Buffer
	require.NoError(b,
		gguf.Write(&model, header.Metadata, tensors, func(int) ([]byte, error) { return make([]byte, 32<<10), nil }))
	content := model.Bytes()
	path := write(b, "m.gguf", content)
	url := hubtest.New(b, map[string][]byte{"m.gguf": content}).Site.URL + "/acme/toy/resolve/main/m.gguf"
	for _, contender := range []struct {
		name string
		read func() (any, error)
	}{
		{"local/census", func() (any, error) { return Inspect(b.Context(), path, Options{}) }},
		{"local/gguf-parser-go", func() (any, error) {
			return parser.ParseGGUFFile(path, parser.UseMMap(), parser.SkipLargeMetadata())
		}},
		{"loopback/census", func() (any, error) { return Inspect(b.Context(), url, Options{}) }},
		{"loopback/gguf-parser-go", func() (any, error) {
			return parser.ParseGGUFFileRemote(b.Context(), url, parser.SkipLargeMetadata())
		}},
	} {
		b.Run(contender.name, func(b *testing.B) {
			for b.Loop() {
				_, err := contender.read()
				require.NoError(b, err)
			}
		})
	}
}
