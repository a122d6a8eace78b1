// Package toy makes small models that the real llama.cpp loads: a bigram table, whose
// perplexity is known in closed form, and a transformer with random weights, in which
// attention matters. Both cut text into one token a byte.
package toy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"

	"census/harness/gguf"
	"census/harness/store"
)

// Options vary a model. The zero value is a plain llama with 256 tokens and a context of 8,192.
type Options struct {
	// Vocabulary adds words, which are predicted but which no text is cut into, up to this size.
	Vocabulary int
	Context    int
	// NoBOS makes a vocabulary that asks for no token before the text.
	NoBOS bool
	// OtherTokenizer swaps the numbers of two letters.
	OtherTokenizer bool
	// SlidingWindow makes a gemma3 of at least six layers, in five of which attention reaches this far.
	SlidingWindow int

	// Noise is the standard deviation of what is added to every logit, drawn from NoiseSeed.
	Noise     float64
	NoiseSeed uint64
	// NaN spoils one output weight, and with it the logits of every position.
	NaN bool
	// Shards splits the model over this many files, up to 12.
	Shards int
}

// Model is a model that can be written.
type Model struct {
	name    string
	options Options
	shape   Shape
	tensors []gguf.Tensor
	weights [][]float32
}

// headWidth is the least that llama.cpp's quantised types and attention kernels all take.
const headWidth = 32

func (o Options) vocabulary() int { return max(o.Vocabulary, byteTokens) }

// fill gives the weights of a tensor that has rows of the given length.
type fill func(length, rows int) []float32

func constant(value float32) fill {
	return func(length, rows int) []float32 {
		weights := make([]float32, length*rows)
		for i := range weights {
			weights[i] = value
		}
		return weights
	}
}

// assemble lists the tensors of the architecture. Norms are 1, and inner fills every matrix of every layer.
func assemble(name string, options Options, shape Shape, embedding, inner fill, output []float32) *Model {
	if options.SlidingWindow > 0 {
		shape.Layers = max(shape.Layers, 6) // llama.cpp aborts unless some layer sees the whole context
	}
	m := &Model{name: name, options: options, shape: shape}
	add := func(name string, weights []float32, lengths ...int) {
		tensor := gguf.Tensor{Name: name + ".weight", Type: gguf.F32}
		for _, length := range lengths {
			tensor.Shape = append(tensor.Shape, int64(length))
		}
		m.tensors, m.weights = append(m.tensors, tensor), append(m.weights, weights)
	}
	norm := func(name string, length int) { add(name, constant(1)(length, 1), length) }

	width, vocabulary := shape.Width, options.vocabulary()
	add("token_embd", embedding(width, vocabulary), width, vocabulary)
	for layer := range shape.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		norm(block+"attn_norm", width)
		norm(block+"ffn_norm", width)
		for _, matrix := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
			add(block+matrix, inner(width, width), width, width)
		}
		if options.SlidingWindow > 0 {
			norm(block+"attn_q_norm", headWidth)
			norm(block+"attn_k_norm", headWidth)
			norm(block+"post_attention_norm", width)
			norm(block+"post_ffw_norm", width)
		}
	}
	norm("output_norm", width)
	if options.NaN {
		output[0] = float32(math.NaN())
	}
	add("output", output, width, vocabulary)
	return m
}

// noise draws what Options.Noise adds to a logit.
func (o Options) noise() func() float64 {
	random := rand.New(rand.NewPCG(o.NoiseSeed, 1))
	return func() float64 { return o.Noise * random.NormFloat64() }
}

func (m *Model) metadata() gguf.Metadata {
	heads := uint32(m.shape.Width / headWidth)
	architecture, geometry := "llama", map[string]any{
		"context_length":                   uint32(cmp.Or(m.options.Context, 8192)),
		"embedding_length":                 uint32(m.shape.Width),
		"feed_forward_length":              uint32(m.shape.Width),
		"block_count":                      uint32(m.shape.Layers),
		"vocab_size":                       uint32(m.options.vocabulary()),
		"attention.head_count":             heads,
		"attention.head_count_kv":          heads,
		"attention.layer_norm_rms_epsilon": float32(1e-9),
		"rope.freq_base":                   float32(1e6),
	}
	if m.options.SlidingWindow > 0 {
		architecture, geometry["attention.sliding_window"] = "gemma3", uint32(m.options.SlidingWindow)
	}
	values := m.options.tokenizer()
	values[gguf.KeyArchitecture], values[gguf.KeyName], values[gguf.KeyFileType] = architecture, m.name, uint32(0)
	for key, value := range geometry {
		values[architecture+"."+key] = value
	}
	return gguf.MetadataOf(values)
}

// Write writes the model as stem + ".gguf", or as shards with that stem, and returns the path to load it by.
func (m *Model) Write(stem string) (string, error) {
	count := m.options.Shards
	if count <= 1 {
		return stem + ".gguf", m.writeFile(stem+".gguf", m.metadata(), 0, len(m.tensors))
	}
	first := gguf.Shard{Prefix: stem, Number: 1, Count: count}.Path()
	for i, path := range gguf.Shards(first) {
		metadata := gguf.MetadataOf(map[string]any{
			gguf.KeySplitNo: uint16(i), gguf.KeySplitCount: uint16(count), gguf.KeySplitTensors: int32(len(m.tensors)),
		})
		if i == 0 {
			maps.Copy(metadata, m.metadata())
		}
		if err := m.writeFile(path, metadata, i*len(m.tensors)/count, (i+1)*len(m.tensors)/count); err != nil {
			return "", err
		}
	}
	return first, nil
}

func (m *Model) writeFile(path string, metadata gguf.Metadata, from, to int) error {
	var file bytes.Buffer
	err := gguf.Write(&file, metadata, m.tensors[from:to], func(i int) ([]byte, error) {
		return binary.Append(nil, binary.LittleEndian, m.weights[from+i])
	})
	if err != nil {
		return err
	}
	return store.WriteFile(path, file.Bytes(), store.Public)
}
