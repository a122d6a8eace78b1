package scorer

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/kl"
	"census/harness/kl/dump"
)

const (
	// maxLanes is the most sequences that every build takes in one context.
	maxLanes = 64
	// spareBytes bounds the logits that are copied aside, to be reduced during the next decode.
	spareBytes = 320 << 20
)

// shape fills a batch with whole windows where they are short, and otherwise with part of one.
// Each decode is one physical batch, so the library never holds more logits than that.
func (j Job) shape(sequences []dump.Sequence) libllama.Shape {
	shape := libllama.Shape{Lanes: 1, Length: kl.Longest(sequences)}
	if !j.Chat {
		shape.Lanes = min(max(1, j.Batch/shape.Length), maxLanes, len(sequences))
	}
	shape.Batch = min(j.Batch, shape.Lanes*shape.Length)
	if j.OtherBatch {
		shape.Batch = max(1, min(shape.Batch, shape.Length)/2)
		shape.Lanes = 1
	}
	return shape
}

// decoder is the source of rows that runs the model itself.
type decoder struct {
	pass    *kl.Pass
	overlap bool
	context *libllama.Context
	shape   libllama.Shape
	// progress gets the count of tokens in each batch that is done.
	progress func(tokens int)

	spare    []float32
	reducing errgroup.Group
}

// score runs some sequences and returns once their records are in.
func (d *decoder) score(ctx context.Context, sequences []int) error {
	for group := range slices.Chunk(sequences, d.shape.Lanes) {
		if err := d.scoreTogether(ctx, group); err != nil {
			_ = d.reducing.Wait() // the rows are in use until then
			return err
		}
	}
	return d.reducing.Wait()
}

func (d *decoder) scoreTogether(ctx context.Context, group []int) error {
	d.context.Clear()
	var inputs []libllama.Input
	var rows []kl.Row
	for lane, i := range group {
		sequence, position := d.pass.Index().Sequences[i], d.pass.First(i)
		for offset, token := range sequence.Tokens {
			output := offset+1 < len(sequence.Tokens) && sequence.Scored[offset+1]
			inputs = append(inputs,
				libllama.Input{Token: token, Position: int32(offset), Lane: int32(lane), Output: output})
			if output {
				rows = append(rows, kl.Row{Position: position, Floor: kl.Impossible})
				position++
			}
		}
	}
	for batch := range slices.Chunk(inputs, d.shape.Batch) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		logits, err := d.context.Decode(batch)
		if err != nil {
			return err
		}
		for i := range logits {
			rows[i].Logits = logits[i]
		}
		if err := d.take(rows[:len(logits)]); err != nil {
			return err
		}
		rows = rows[len(logits):]
		d.progress(len(batch))
	}
	return nil
}

// take is done with the library's memory when it returns. With overlap it copies as many rows
// as spareBytes allows and leaves them to be reduced meanwhile.
func (d *decoder) take(rows []kl.Row) error {
	if err := d.reducing.Wait(); err != nil {
		return err
	}
	width, kept := d.pass.Width(), 0
	if d.overlap {
		kept = min(len(rows), spareBytes/(4*width))
	}
	if d.spare == nil && kept > 0 {
		d.spare = make([]float32, min(d.shape.Batch*width, spareBytes/4))
	}
	now, later := rows[:len(rows)-kept], rows[len(rows)-kept:]
	if err := d.reduce(now); err != nil {
		return err
	}
	err := d.pass.InParallel(len(later), func(_, i int) error {
		later[i].Logits = append(d.spare[i*width:i*width], later[i].Logits...)
		return nil
	})
	d.reducing.Go(func() error { return d.reduce(later) })
	return err
}

func (d *decoder) reduce(rows []kl.Row) error {
	return d.pass.Reduce(len(rows), func(i int) kl.Row { return rows[i] })
}
