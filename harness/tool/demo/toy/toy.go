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

	"census/harness/evidence/store"
	"census/harness/model/gguf"
)

// Options vary a model. The zero value is a plain llama with 256 tokens and a context of 8,192.
type Options struct {
	// Vocabulary adds words, which are predicted but which no text is cut into, up to this size.
	Vocabulary int
	Context    int
	// Answer replaces Reply.
	Answer string
	// NoBOS makes a vocabulary that asks for no token before the text.
	NoBOS bool
	// OtherTokenizer swaps the numbers of two letters.
	OtherTokenizer bool
	// SlidingWindow makes a gemma3 of at least six layers, in five of which attention reaches this far.
	SlidingWindow int

	// Experts makes each feed-forward layer a mixture of this many, of which two are used.
	Experts int
	// Recurrent makes a mamba, which has no attention.
	Recurrent bool
	// Settings are laid over the header. A nil value removes its key.
	Settings map[string]any
	// Scale multiplies the weights of the tensors that it names.
	Scale map[string]float32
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

// The geometry of a recurrent model.
const ssmKernel, ssmState, ssmRank = 4, 16, 32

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
	shape.HeadWidth, shape.QueriesPerKV = cmp.Or(shape.HeadWidth, headWidth), cmp.Or(shape.QueriesPerKV, 1)
	shape.FeedForward = cmp.Or(shape.FeedForward, shape.Width)
	m := &Model{name: name, options: options, shape: shape}
	add := func(name string, weights []float32, lengths ...int) {
		tensor := gguf.Tensor{Name: name, Type: gguf.F32}
		for _, length := range lengths {
			tensor.Shape = append(tensor.Shape, int64(length))
		}
		if factor, scaled := options.Scale[name]; scaled {
			for i := range weights {
				weights[i] *= factor
			}
		}
		m.tensors, m.weights = append(m.tensors, tensor), append(m.weights, weights)
	}
	norm := func(name string, length int) { add(name+".weight", constant(1)(length, 1), length) }
	matrix := func(name string, length, rows int) { add(name+".weight", inner(length, rows), length, rows) }
	width, vocabulary := shape.Width, options.vocabulary()

	add("token_embd.weight", embedding(width, vocabulary), width, vocabulary)
	for layer := range shape.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		norm(block+"attn_norm", width)
		if options.Recurrent {
			wide := 2 * width
			matrix(block+"ssm_in", width, 2*wide)
			matrix(block+"ssm_conv1d", ssmKernel, wide)
			matrix(block+"ssm_x", wide, ssmRank+2*ssmState)
			matrix(block+"ssm_dt", ssmRank, wide)
			matrix(block+"ssm_out", wide, width)
			add(block+"ssm_conv1d.bias", constant(0)(wide, 1), wide)
			add(block+"ssm_dt.bias", constant(0)(wide, 1), wide)
			add(block+"ssm_a", constant(-1)(ssmState, wide), ssmState, wide)
			add(block+"ssm_d", constant(1)(wide, 1), wide)
			continue
		}
		norm(block+"ffn_norm", width)
		matrix(block+"attn_q", width, width)
		matrix(block+"attn_k", width, width/shape.QueriesPerKV)
		matrix(block+"attn_v", width, width/shape.QueriesPerKV)
		matrix(block+"attn_output", width, width)
		for _, name := range []string{"ffn_gate", "ffn_up", "ffn_down"} {
			length, rows := width, shape.FeedForward
			if name == "ffn_down" {
				length, rows = rows, length
			}
			if options.Experts == 0 {
				matrix(block+name, length, rows)
			} else {
				add(block+name+"_exps.weight", inner(length, rows*options.Experts), length, rows, options.Experts)
			}
		}
		if options.Experts > 0 {
			matrix(block+"ffn_gate_inp", width, options.Experts)
		}
		if options.SlidingWindow > 0 {
			norm(block+"attn_q_norm", shape.HeadWidth)
			norm(block+"attn_k_norm", shape.HeadWidth)
			norm(block+"post_attention_norm", width)
			norm(block+"post_ffw_norm", width)
		}
	}
	norm("output_norm", width)
	if options.NaN {
		output[0] = float32(math.NaN())
	}
	add("output.weight", output, width, vocabulary)
	return m
}

// noise draws what Options.Noise adds to a logit.
func (o Options) noise() func() float64 {
	random := rand.New(rand.NewPCG(o.NoiseSeed, 1))
	return func() float64 { return o.Noise * random.NormFloat64() }
}

// Metadata is the header that the model is written with.
func (m *Model) Metadata() gguf.Metadata {
	heads := uint32(m.shape.Width / m.shape.HeadWidth)
	architecture, geometry := "llama", map[string]any{
		"context_length":                   uint32(cmp.Or(m.options.Context, 8192)),
		"embedding_length":                 uint32(m.shape.Width),
		"feed_forward_length":              uint32(m.shape.FeedForward),
		"block_count":                      uint32(m.shape.Layers),
		"vocab_size":                       uint32(m.options.vocabulary()),
		"attention.head_count":             heads,
		"attention.head_count_kv":          heads / uint32(m.shape.QueriesPerKV),
		"attention.layer_norm_rms_epsilon": float32(1e-9),
		"rope.freq_base":                   float32(1e6),
	}
	if m.options.SlidingWindow > 0 {
		architecture, geometry["attention.sliding_window"] = "gemma3", uint32(m.options.SlidingWindow)
	}
	if m.options.Experts > 0 {
		geometry["expert_count"], geometry["expert_used_count"] = uint32(m.options.Experts), uint32(2)
	}
	if m.options.Recurrent {
		architecture = "mamba"
		delete(geometry, "attention.head_count_kv")
		delete(geometry, "rope.freq_base")
		maps.Copy(geometry, map[string]any{
			"attention.head_count": uint32(0), "feed_forward_length": uint32(0),
			"ssm.inner_size":  uint32(2 * m.shape.Width),
			"ssm.conv_kernel": uint32(ssmKernel), "ssm.state_size": uint32(ssmState),
			"ssm.time_step_rank": uint32(ssmRank),
		})
	}
	values := m.options.tokenizer()
	values[gguf.KeyArchitecture], values[gguf.KeyName], values[gguf.KeyFileType] = architecture, m.name, uint32(0)
	for key, value := range geometry {
		values[architecture+"."+key] = value
	}
	maps.Copy(values, m.options.Settings)
	maps.DeleteFunc(values, func(_ string, value any) bool { return value == nil })
	return gguf.MetadataOf(values)
}

// Write writes the model as stem + ".gguf", or as shards with that stem, and returns the path to load it by.
func (m *Model) Write(stem string) (string, error) {
	count := m.options.Shards
	if count <= 1 {
		return stem + ".gguf", m.writeFile(stem+".gguf", m.Metadata(), 0, len(m.tensors))
	}
	first := gguf.Shard{Prefix: stem, Number: 1, Count: count}.Path()
	for i, path := range gguf.Shards(first) {
		metadata := gguf.MetadataOf(map[string]any{
			gguf.KeySplitNo: uint16(i), gguf.KeySplitCount: uint16(count), gguf.KeySplitTensors: int32(len(m.tensors)),
		})
		if i == 0 {
			maps.Copy(metadata, m.Metadata())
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
