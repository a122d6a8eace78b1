package kl

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"census/harness/evidence"
	"census/harness/kl/dump"
	"census/harness/model"
)

// Pass collects the records of one request, from rows that may come in any order of sequences.
type Pass struct {
	request    Request
	vocabulary model.Vocabulary
	// dump is nil until a reference has begun.
	dump *dump.File
	// first is each sequence's first position, and ends with the count of all.
	first       []int
	positions   []evidence.Position
	comparisons []comparison // empty for a reference
	// greedy marks the positions at which the true token was the likeliest.
	greedy   []bool
	reducers []reducer
	// width is the length of this model's rows, which need not be the reference's.
	width       int
	differences []evidence.Difference
}

// Open makes every check that needs no loaded model.
func Open(request Request, vocabulary model.Vocabulary) (*Pass, error) {
	p := &Pass{request: request, vocabulary: vocabulary, reducers: make([]reducer, runtime.GOMAXPROCS(0))}
	if !request.Chat && request.Context > 0 && request.Seq > request.Context {
		return nil, evidence.Problemf(evidence.CauseBadInput,
			"seq is %d, past the model's trained context of %d tokens", request.Seq, request.Context).
			Then("lower stages.ppl.seq")
	}
	if request.Reference {
		return p, nil
	}
	var err error
	p.dump, err = dump.Open(request.Dump)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(p.matchVocabulary(), p.lay(p.dump.Sequences))
	if err != nil {
		p.Close()
		return nil, err
	}
	p.comparisons = make([]comparison, len(p.positions))
	return p, nil
}

// Begin starts a reference's dump, or checks a candidate's, once the length of a row is known.
func (p *Pass) Begin(width int, cut func() (sequences []dump.Sequence, corpusTokens int, err error)) error {
	p.width = width
	if !p.request.Reference {
		return p.requireTokens(func(token int32) bool { return int(token) < width })
	}
	if width > dump.MaxVocabulary {
		return evidence.Problemf(evidence.CauseBadInput, "a vocabulary of %d is over the limit of %d",
			width, dump.MaxVocabulary)
	}
	sequences, corpusTokens, err := cut()
	if err != nil {
		return err
	}
	if err := p.lay(sequences); err != nil {
		return err
	}
	for _, sequence := range sequences {
		if largest := slices.Max(sequence.Tokens); int(largest) >= width {
			return evidence.Problemf(evidence.CauseBadCheckpoint,
				"its tokenizer gives token %d, and its weights have %d", largest, width).
				Then("restore the tokenizer that belongs to these weights")
		}
	}
	p.dump, err = dump.Create(p.request.Dump, dump.Index{
		Tokenizer: p.vocabulary.Digest, Format: string(p.vocabulary.Format), Spellings: p.vocabulary.Spellings(),
		Vocabulary: width, CorpusTokens: corpusTokens, Sequences: sequences,
	})
	return err
}

// lay makes room for every scored position.
func (p *Pass) lay(sequences []dump.Sequence) error {
	if length := Longest(sequences); p.request.Context > 0 && length > p.request.Context {
		if p.request.Needles {
			return evidence.Problemf(evidence.CauseBadInput, "depth %d is past the model's trained context of %d",
				length, p.request.Context).
				Then("keep stages.niah.depths at or below that")
		}
		return evidence.Problemf(evidence.CauseBadInput,
			"a conversation has %d tokens, past the model's trained context of %d", length, p.request.Context).
			Then("shorten the corpus's longest conversations")
	}
	for i, sequence := range sequences {
		p.first = append(p.first, len(p.positions))
		for offset, scored := range sequence.Scored {
			if scored {
				p.positions = append(p.positions, evidence.Position{Sequence: uint32(i), Offset: uint32(offset)})
			}
		}
	}
	p.first, p.greedy = append(p.first, len(p.positions)), make([]bool, len(p.positions))
	return nil
}

// Longest is the most tokens that any of the sequences has.
func Longest(sequences []dump.Sequence) (length int) {
	for _, sequence := range sequences {
		length = max(length, len(sequence.Tokens))
	}
	return length
}

// Close releases the dump.
func (p *Pass) Close() {
	if p.dump != nil {
		_ = p.dump.Close() // finish has reported on a dump that matters
	}
}

// Index is the dump's tokens. A reference has them once it has begun.
func (p *Pass) Index() *dump.Index { return &p.dump.Index }

// Width is the length of a row, once the pass has begun.
func (p *Pass) Width() int { return p.width }

// First is the number of a sequence's first scored position. One past the last sequence, it is the count of all.
func (p *Pass) First(sequence int) int { return p.first[sequence] }

// Positions are the records so far. A source that learns of a better NLL after its rows may put that in.
func (p *Pass) Positions() []evidence.Position { return p.positions }

// InParallel shares count items among the processors, and returns the error of the first item that had one.
// Each worker takes the next item as it comes free, since an engine's idle threads may be spinning on some cores.
func (p *Pass) InParallel(count int, work func(worker, i int) error) error {
	var group sync.WaitGroup
	var next atomic.Int64
	errs := make([]error, count)
	for worker := range min(len(p.reducers), count) {
		group.Go(func() {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				errs[i] = work(worker, i)
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}

// Reduce takes count rows. It calls row from several goroutines, so a source can unpack them in parallel too.
func (p *Pass) Reduce(count int, row func(i int) Row) error {
	return p.InParallel(count, func(worker, i int) error { return p.reduceRow(&p.reducers[worker], row(i)) })
}

// ReduceWidened is Reduce for rows that must first be widened to float32.
// Each goroutine has a buffer of a row's length for that.
func (p *Pass) ReduceWidened(count int, row func(i int, buffer []float32) Row) error {
	return p.InParallel(count, func(worker, i int) error {
		r := &p.reducers[worker]
		r.buffer = slices.Grow(r.buffer[:0], p.width)[:p.width]
		return p.reduceRow(r, row(i, r.buffer))
	})
}

// Target is the true token of the nth position.
func (p *Pass) Target(n int) int32 {
	return p.dump.Sequences[p.positions[n].Sequence].Tokens[p.positions[n].Offset]
}

func (p *Pass) reduceRow(r *reducer, row Row) error {
	position, target := &p.positions[row.Position], p.Target(row.Position)
	if p.request.Reference {
		r.summarise(row, target)
		position.NLL = r.record.NLL
		if err := requireFinite(position, position.NLL); err != nil {
			return err
		}
		p.greedy[row.Position] = r.record.Head[0].Token == target
		return p.dump.Write(row.Position, &r.record)
	}
	if err := p.dump.Read(row.Position, &r.record); err != nil {
		return err
	}
	c := r.compareShared(row, target)
	p.comparisons[row.Position], p.greedy[row.Position] = c, c.top[0].Token == target
	position.NLL, position.DP = c.nll, float32(math.Exp(-float64(c.nll))-math.Exp(-float64(c.referenceNLL)))
	if c.sameTop {
		position.Top1 = 1
	}
	return requireFinite(position, c.nll+c.quiet+c.direct)
}

func requireFinite(position *evidence.Position, value float32) error {
	if v := float64(value); !math.IsNaN(v) && !math.IsInf(v, 0) {
		return nil
	}
	return NotFinite(fmt.Sprintf("at token %d of sequence %d", position.Offset, position.Sequence))
}

// NotFinite is the problem of a model whose logits are broken.
func NotFinite(where string) error {
	return evidence.Problemf(evidence.CauseNotFinite, "the model gave NaN or an infinite value %s", where).
		Then("run `census run verify`; if the file is sound, suspect the back end, or try another ubatch-size")
}
