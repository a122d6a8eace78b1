package ggml

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"census/harness/model/gguf"
	"census/harness/model/weights"
)

// Mixture is a copy of a candidate in which any tensor can be exchanged for the reference's. It is a split
// model with a shard for each tensor, so an exchange writes that tensor and nothing else.
type Mixture struct {
	reference, candidate *Model
	// paths has the shard of the metadata, and then one for each slot.
	paths []string
	slots []slot
}

// slot is the shard of one name. It is empty where the model that it is taken from lacks the tensor.
type slot struct {
	name                 string
	reference, candidate *weights.Tensor
	held                 content
	written              bool
}

// content is a tensor, or nil, and the type that it is stored in.
type content struct {
	tensor *weights.Tensor
	as     *weights.Type
}

func asItIs(tensor *weights.Tensor) content {
	if tensor == nil {
		return content{}
	}
	return content{tensor, tensor.Type}
}

// NewMixture will keep its files in dir. It writes none yet.
func NewMixture(dir string, reference, candidate *Model) *Mixture {
	m := &Mixture{reference: reference, candidate: candidate}
	place := map[string]int{}
	slotOf := func(name string) *slot {
		if _, known := place[name]; !known {
			place[name], m.slots = len(m.slots), append(m.slots, slot{name: name})
		}
		return &m.slots[place[name]]
	}
	for i, tensor := range candidate.Tensors {
		slotOf(tensor.Name).candidate = &candidate.Tensors[i]
	}
	for i, tensor := range reference.Tensors {
		slotOf(tensor.Name).reference = &reference.Tensors[i]
	}
	m.paths = gguf.Shards(gguf.Shard{Prefix: filepath.Join(dir, "mixture"), Number: 1, Count: 1 + len(m.slots)}.Path())
	return m
}

// Arrange makes the mixture the candidate, but for some of the reference's tensors, each in a given type, and
// settings. A setting may name a tensor, as a table of RoPE factors is one. It returns the path to load.
func (m *Mixture) Arrange(ctx context.Context, tensors map[string]*weights.Type, settings []string) (string, error) {
	metadata := m.candidate.Metadata
	for _, key := range settings {
		metadata = metadata.With(key, m.reference.Metadata[key])
	}
	count := int32(0)
	var changed []int
	for i := range m.slots {
		s := &m.slots[i]
		wanted := asItIs(s.candidate)
		if as, exchanged := tensors[s.name]; exchanged {
			wanted = content{s.reference, as}
		} else if slices.Contains(settings, s.name) {
			wanted = asItIs(s.reference)
		}
		if wanted.tensor != nil {
			count++
		}
		if s.written && s.held == wanted {
			continue
		}
		// All the old shards go before any new one is written, so the folder never holds more than one variant.
		if err := os.RemoveAll(m.paths[i+1]); err != nil {
			return "", err
		}
		s.held, s.written, changed = wanted, false, append(changed, i)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, i := range changed {
		group.Go(func() error { return m.write(ctx, i) })
	}
	start := gguf.ShardStart(metadata.With(gguf.KeySplitTensors, gguf.ValueOf(count)), 1, len(m.paths))
	return m.paths[0], errors.Join(os.WriteFile(m.paths[0], start, 0o600), group.Wait())
}

func (m *Mixture) write(ctx context.Context, index int) (err error) {
	s := &m.slots[index]
	file, err := os.OpenFile(m.paths[index+1], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, file.Close())
		s.written = err == nil
	}()
	var table []gguf.Tensor
	if s.held.tensor != nil {
		table = append(table,
			gguf.Tensor{Name: s.name, Shape: s.held.tensor.Shape, Type: m.candidate.library.KindOf(s.held.as)})
	}
	if _, err := file.Write(gguf.ShardStart(gguf.Metadata{}, index+2, len(m.paths), table...)); err != nil ||
		table == nil {
		return err
	}
	return Store(ctx, file, *s.held.tensor, s.held.as)
}

// Store writes a tensor's data in its own type or another, a piece at a time.
func Store(ctx context.Context, to io.Writer, tensor weights.Tensor, as *weights.Type) error {
	const pieceWeights = 1 << 18
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if as == tensor.Type {
		_, err := io.CopyN(to, io.NewSectionReader(tensor.Data, 0, tensor.Data.Size()), tensor.Data.Size())
		return err
	}
	pieceRows := max(1, pieceWeights/tensor.RowLength())
	for first := int64(0); first < tensor.Rows() && ctx.Err() == nil; first += pieceRows {
		values, err := tensor.DecodeRows(first, min(pieceRows, tensor.Rows()-first))
		if err != nil {
			return err
		}
		if _, err := to.Write(as.Encode(values, tensor.RowLength())); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
