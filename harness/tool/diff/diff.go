package diff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"census/harness/model/ggml"
	"census/harness/model/weights"
)

// Options say what a comparison may use.
type Options struct {
	// Library loads llama.cpp's dequantisers. Its error says why there are none, and leaves quantised tensors out.
	Library func() (*ggml.Library, error)
	// Progress, if set, gets the weights done.
	Progress func(done, total int64)
}

// Report is all that differs between two checkpoints.
type Report struct {
	A Summary `json:"a"`
	B Summary `json:"b"`
	// Relation is what B is to A, and Verdict says it in a sentence.
	Relation Relation  `json:"relation"`
	Verdict  string    `json:"verdict"`
	Settings []Setting `json:"settings"`
	// Tensors has the unusual ones first, and among them the largest errors.
	Tensors []weights.Finding `json:"tensors"`
	// Sampled is set where only a few rows of each tensor were read.
	Sampled bool     `json:"sampled"`
	Notes   []string `json:"notes,omitempty"`
}

// UsageError is a checkpoint that is misnamed, or two that diff cannot compare.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// Compare takes two local paths or hf:// addresses.
func Compare(ctx context.Context, targetA, targetB string, options Options) (_ *Report, err error) {
	o := &opener{library: options.Library}
	defer func() { err = errors.Join(err, o.close()) }()
	a, err := o.open(ctx, targetA)
	if err != nil {
		return nil, err
	}
	b, err := o.open(ctx, targetB)
	if err != nil {
		return nil, err
	}
	if a.isGGUF() != b.isGGUF() {
		return nil, UsageError{errors.New("one is GGUF and the other safetensors, " +
			"whose tensors are named and laid out differently; " +
			"convert the safetensors with llama.cpp's convert_hf_to_gguf.py, or measure the two with `census check`")}
	}
	report := &Report{A: a.summary(), B: b.summary(), Sampled: len(o.remotes) > 0, Notes: o.notices}
	if report.Settings, err = compareSettings(a, b); err != nil {
		return nil, err
	}
	report.Tensors = []weights.Finding{}
	if method := cmp.Or(a.quantisation, b.quantisation); method != "" {
		report.notef("the weights were left out, since census cannot decode safetensors that are quantised with %s",
			method)
	} else if err := report.compareWeights(ctx, a, b, options); err != nil {
		return nil, err
	}
	report.noteLeftOut(o.libraryErr)
	if report.Sampled {
		report.noteSample(o.remotes)
	}
	report.Relation, report.Verdict = relate(report.Tensors, report.Sampled)
	slices.SortStableFunc(report.Tensors, func(x, y weights.Finding) int { return cmp.Compare(gravity(y), gravity(x)) })
	return report, nil
}

func (r *Report) compareWeights(ctx context.Context, a, b *checkpoint, options Options) (err error) {
	r.Tensors, err = weights.Compare(ctx, a.tensors, b.tensors, weights.Options{
		Sample: r.Sampled, Importance: r.A.Importance != nil || r.B.Importance != nil, Progress: options.Progress,
	})
	return err
}

// gravity ranks damage above mere movement, and either by its error. The usual tensors keep the order of the file.
func gravity(f weights.Finding) float64 {
	switch {
	case !f.Unusual:
		return 0
	case f.Error == nil:
		return 3
	case f.Kind == weights.Moved:
		return 1 + *f.Error/(1+*f.Error)
	}
	return 2 + *f.Error/(1+*f.Error)
}

func (r *Report) notef(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Report) noteLeftOut(libraryErr error) {
	var types []string
	count := 0
	for _, f := range r.Tensors {
		if !f.IsCompared() {
			types = append(types, f.TypeA, f.TypeB)
			count++
		}
	}
	types = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(types))), func(name string) bool {
		return weights.TypeNamed(name).Decode != nil
	})
	switch left := english.Plural(count, "tensor", ""); {
	case count == 0:
	case libraryErr != nil:
		r.notef("the weights of %s in %s were left out: %v", left, english.WordSeries(types, "and"), libraryErr)
	default:
		r.notef("the weights of %s were left out, since they are empty or of a type that cannot be decoded: %s",
			left, english.WordSeries(types, "and"))
	}
}

func (r *Report) noteSample(remotes []*remoteFile) {
	var read, size int64
	for _, remote := range remotes {
		read, size = read+remote.read.Load(), size+remote.size
	}
	r.notef("sampled: up to 16 rows of each tensor were compared, which is %.2g%% of the weights on the Hub. "+
		"Damage elsewhere in a tensor does not show; download the files to compare every row",
		100*float64(read)/float64(max(1, size)))
}
