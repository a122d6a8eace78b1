// Package faults plants known damage in GGUF models, for the tests and the benchmark of diff and explain.
package faults

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/model/ggml"
	"census/harness/model/gguf"
	"census/harness/model/weights"
)

// Fault changes a tensor's weights, which are in rows of the given length.
type Fault func(values []float32, rowLength int, random *rand.Rand)

// Zero clears a tensor.
func Zero(values []float32, _ int, _ *rand.Rand) { clear(values) }

// Keep changes nothing, for a tensor that only gets another type or name.
func Keep([]float32, int, *rand.Rand) {}

// ShuffleRows puts the rows in a random order.
func ShuffleRows(values []float32, rowLength int, random *rand.Rand) {
	rows := slices.Collect(slices.Chunk(slices.Clone(values), rowLength))
	for to, from := range random.Perm(len(rows)) {
		copy(values[to*rowLength:], rows[from])
	}
}

// ShuffleColumns gives every row the same new order.
func ShuffleColumns(values []float32, rowLength int, random *rand.Rand) {
	order := random.Perm(rowLength)
	for row := range slices.Chunk(values, rowLength) {
		before := slices.Clone(row)
		for to, from := range order {
			row[to] = before[from]
		}
	}
}

// Interleave reorders the rows of each attention head as a converter does for RoPE, which is wrong if it is done twice.
func Interleave(headRows int) Fault {
	return func(values []float32, rowLength int, _ *rand.Rand) {
		for head := range slices.Chunk(values, headRows*rowLength) {
			before := slices.Clone(head)
			for row := range headRows {
				copy(head[row*rowLength:][:rowLength], before[(row/2+row%2*headRows/2)*rowLength:])
			}
		}
	}
}

// Scale multiplies every weight.
func Scale(factor float32) Fault {
	return func(values []float32, _ int, _ *rand.Rand) { blas32.Scal(factor, vector(values)) }
}

// Drift adds noise of a share of the weights' RMS, as a stand-in for further training.
func Drift(share float64) Fault {
	return func(values []float32, _ int, random *rand.Rand) {
		size := share * rms(values)
		for i := range values {
			values[i] += float32(size * random.NormFloat64())
		}
	}
}

// Overwrite replaces the weights from one share of the tensor to another with noise of some times their RMS.
func Overwrite(from, to, times float64) Fault {
	return func(values []float32, _ int, random *rand.Rand) {
		size := times * rms(values)
		for i := int(from * float64(len(values))); i < int(to*float64(len(values))); i++ {
			values[i] = float32(size * random.NormFloat64())
		}
	}
}

func vector(values []float32) blas32.Vector {
	return blas32.Vector{N: len(values), Inc: 1, Data: values}
}

func rms(values []float32) float64 {
	return float64(blas32.Nrm2(vector(values))) / math.Sqrt(float64(len(values)))
}

// Planter writes copies of a candidate in which some tensors are made anew from the reference's.
type Planter struct {
	Library              *ggml.Library
	Reference, Candidate *ggml.Model
}

// Plant is one tensor that is made anew.
type Plant struct {
	Name string
	// From is the reference's tensor that it is made of. Empty means the one of that name.
	From  string
	Fault Fault
	// As is its type. Nil keeps the candidate's.
	As *weights.Type
}

// Write writes one file. A tensor's damage depends on its name and nothing else, so two files can share it.
func (p Planter) Write(path string, plants ...Plant) error {
	tensors := slices.Clone(p.Candidate.Tensors)
	for _, plant := range plants {
		at := indexOf(tensors, plant.Name)
		from := indexOf(p.Reference.Tensors, cmp.Or(plant.From, plant.Name))
		if at < 0 || from < 0 {
			return fmt.Errorf("there is no tensor for %s", plant.Name)
		}
		source, as := p.Reference.Tensors[from], cmp.Or(plant.As, tensors[at].Type)
		values, err := source.DecodeRows(0, source.Rows())
		if err != nil {
			return err
		}
		plant.Fault(values, int(source.RowLength()), rand.New(rand.NewPCG(uint64(at), 0)))
		raw := as.Encode(values, source.RowLength())
		tensors[at].Type, tensors[at].Data = as, io.NewSectionReader(bytes.NewReader(raw), 0, int64(len(raw)))
	}
	table := make([]gguf.Tensor, len(tensors))
	for i, tensor := range tensors {
		table[i] = gguf.Tensor{Name: tensor.Name, Shape: tensor.Shape, Type: p.Library.KindOf(tensor.Type)}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	err = gguf.Write(buffered, p.Candidate.Metadata, table, func(i int) ([]byte, error) {
		raw := make([]byte, tensors[i].Data.Size())
		_, err := tensors[i].Data.ReadAt(raw, 0)
		return raw, err
	})
	return errors.Join(err, buffered.Flush(), file.Close())
}

func indexOf(tensors []weights.Tensor, name string) int {
	return slices.IndexFunc(tensors, func(t weights.Tensor) bool { return t.Name == name })
}

// Open loads the ggml of the llama.cpp in a folder, and two files of one shard each. They stay open.
func Open(programs, reference, candidate string) (p Planter, err error) {
	if p.Library, err = ggml.Open(libllama.Near(programs)); err != nil {
		return p, err
	}
	if p.Reference, err = p.Library.OpenModel([]string{reference}); err != nil {
		return p, err
	}
	p.Candidate, err = p.Library.OpenModel([]string{candidate})
	return p, err
}
