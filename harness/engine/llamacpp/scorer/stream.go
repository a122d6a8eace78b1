package scorer

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
)

const (
	streamMagic = "_logits_"
	// streamRows are read at a time. The tool waits while they are reduced.
	streamRows = 32
	// maxStreamTokens is more than the largest corpus can have.
	maxStreamTokens = 1 << 29
)

// ErrCutShort is a logits file that ends before its last row. The tool's log should say why.
var ErrCutShort = errors.New("llama-perplexity stopped before the end of the corpus")

// Stream is a pass whose rows came from llama-perplexity's logits file.
type Stream struct {
	job  Job
	pass *kl.Pass
	// clipped are the positions whose true token was lost below the floor, so that their NLL is too low.
	clipped []int
}

// ReadStream reduces a logits file as it is written. progress gets the positions done.
func ReadStream(job Job, file io.Reader, progress func(done, total int64)) (*Stream, error) {
	p, err := job.open()
	if err != nil {
		return nil, err
	}
	s := &Stream{job: job, pass: p}
	if err = s.readIndex(file); err == nil {
		err = s.readRows(file, progress)
	}
	if err != nil {
		s.Close()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = ErrCutShort
		}
		return nil, err
	}
	return s, nil
}

// Close releases the dump.
func (s *Stream) Close() { s.pass.Close() }

func badStream(what string) error {
	return evidence.Problemf(evidence.CauseBadOutput, "llama-perplexity's logits file %s", what).
		Then("check that the knobs leave its protocol alone, or try the built-in scorer")
}

func (s *Stream) readIndex(file io.Reader) error {
	var header struct {
		Magic                    [len(streamMagic)]byte
		Seq, Vocabulary, Windows int32
	}
	if err := binary.Read(file, binary.LittleEndian, &header); err != nil {
		return err
	}
	p, count := s.pass, int64(header.Seq)*int64(header.Windows)
	if string(header.Magic[:]) != streamMagic || int(header.Seq) != s.job.Seq || header.Vocabulary < 1 || count < 1 ||
		count > maxStreamTokens {
		return badStream("has a header that does not fit the job")
	}
	data, err := io.ReadAll(io.LimitReader(file, 4*count))
	if err != nil || int64(len(data)) < 4*count {
		return errors.Join(err, io.ErrUnexpectedEOF)
	}
	tokens := make([]int32, count)
	if _, err := binary.Decode(data, binary.LittleEndian, tokens); err != nil {
		return err
	}
	if slices.Min(tokens) < 0 || slices.Max(tokens) >= header.Vocabulary {
		return badStream("holds a token outside the vocabulary")
	}
	windows, err := s.job.CutWindows(tokens)
	if err != nil {
		return err
	}
	if err := p.Begin(int(header.Vocabulary), func() ([]dump.Sequence, int, error) {
		return windows, len(tokens), nil
	}); err != nil {
		return err
	}
	if !slices.EqualFunc(windows, p.Index().Sequences, func(a, b dump.Sequence) bool {
		return slices.Equal(a.Tokens, b.Tokens)
	}) {
		return kl.OtherTokenizer("it cuts the corpus into other tokens")
	}
	return nil
}

func (s *Stream) readRows(file io.Reader, progress func(done, total int64)) error {
	p, width := s.pass, s.pass.Width()
	size := 8 + 4*((width+1)/2)
	// Sized to keep a vast vocabulary from taking more than a few rows' memory.
	rows := make([]kl.Row, min(streamRows, max(1, spareBytes/16/size)))
	data, clipped := make([]byte, len(rows)*size), make([]bool, len(rows))
	for done := 0; done < len(p.Positions()); done += len(rows) {
		rows = rows[:min(len(rows), len(p.Positions())-done)]
		if _, err := io.ReadFull(file, data[:len(rows)*size]); err != nil {
			return err
		}
		err := p.Reduce(len(rows), func(i int) kl.Row {
			rows[i] = unpack(done+i, data[i*size:][:8+2*width], rows[i].Logits)
			clipped[i] = rows[i].Logits[p.Target(done+i)] == kl.Impossible
			return rows[i]
		})
		if err != nil {
			return err
		}
		for i := range rows {
			if clipped[i] {
				s.clipped = append(s.clipped, done+i)
			}
		}
		progress(int64(done+len(rows)), int64(len(p.Positions())))
	}
	return nil
}

// unpack reads a scale, a least log-probability, and for each token a count of steps above that.
func unpack(position int, data []byte, logits []float32) kl.Row {
	scale := math.Float32frombits(binary.LittleEndian.Uint32(data))
	least := math.Float32frombits(binary.LittleEndian.Uint32(data[4:]))
	data = data[8:]
	r := kl.Row{Position: position, Logits: slices.Grow(logits[:0], len(data)/2)[:len(data)/2], Floor: kl.Impossible}
	// llama.cpp cuts a row off 16 nats below its top, and the ik fork 24. Any other span is the row's own.
	bottom := math.Float32bits(least)
	if span := float64(scale) * math.MaxUint16; math.Abs(span-16) < 1e-3 || math.Abs(span-24) < 1e-3 {
		r.Floor, bottom = least, math.Float32bits(kl.Impossible)
	}
	for i := range r.Logits {
		steps := binary.LittleEndian.Uint16(data[2*i:])
		bits := math.Float32bits(least + scale*float32(steps))
		if steps == 0 { // on integers this needs no branch
			bits = bottom
		}
		r.Logits[i] = math.Float32frombits(bits)
	}
	return r
}

// Printed is the tool's own perplexity over the first so many windows.
type Printed struct {
	Perplexity float64
	Windows    int
}

// ErrNotPrinted is a pass that needs a figure which the tool did not print.
var ErrNotPrinted = evidence.Problemf(evidence.CauseBadOutput,
	"llama-perplexity ended without printing its perplexity").
	Then("run census again on a quieter machine, or use the built-in scorer")

// Finish makes the records agree with what the tool printed. The rows give every NLL but
// those of clipped tokens, and what these lack is shared among them equally.
func (s *Stream) Finish(printed Printed) (kl.Score, error) {
	const tolerance = 5e-4 // a position, from the rows' 16 bits and the figure's 4 decimals
	p := s.pass
	covered := p.Positions()[:p.First(min(printed.Windows, len(p.Index().Sequences)))]
	if len(s.clipped) > 0 && slices.Max(s.clipped) >= len(covered) {
		return kl.Score{}, ErrNotPrinted
	}
	var lacking float64
	for _, position := range covered {
		lacking += math.Log(printed.Perplexity) - float64(position.NLL)
	}
	if slack := tolerance * float64(len(covered)); lacking < -slack || lacking > slack && len(s.clipped) == 0 {
		return kl.Score{}, badStream("disagrees with the perplexity that it printed")
	}
	for _, n := range s.clipped {
		p.Positions()[n].NLL += float32(lacking / float64(len(s.clipped)))
	}
	return p.Run(func([]int) error { return nil }) // every row has been reduced already
}
