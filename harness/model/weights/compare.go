package weights

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// maxWorkers bounds the memory, since each worker keeps a record of every row of its tensor.
const maxWorkers = 8

// Options vary a comparison.
type Options struct {
	// Sample reads a few rows of each tensor, in one piece, and not all of them.
	Sample bool
	// Importance says that an importance matrix was used, which trades plain error for what the model needs.
	Importance bool
	// Progress, if set, gets the weights done. It is called from several goroutines.
	Progress func(done, total int64)
}

// pair is a tensor that both models have.
type pair struct {
	a, b    Tensor
	finding *Finding
	// markA and markB are the same few weights of each, by which a tensor is known under another name.
	markA, markB []float32
}

// Compare reads each tensor once. The findings have A's tensors in order, and then those that only B has.
func Compare(ctx context.Context, a, b []Tensor, options Options) ([]Finding, error) {
	findings, pairs := match(a, b)
	var total int64
	for _, p := range pairs {
		total += p.a.Elements()
	}
	// The largest go first, so that the workers end together.
	queue := slices.SortedStableFunc(slices.Values(pairs), func(x, y *pair) int {
		return cmp.Compare(y.a.Elements(), x.a.Elements())
	})
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	if options.Sample {
		workers = maxWorkers // they mostly wait for the network
	}
	var next, done atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			s := &scan{options: options}
			for i := next.Add(1) - 1; i < int64(len(queue)); i = next.Add(1) - 1 {
				if err := s.compare(ctx, queue[i]); err != nil {
					return err
				}
				if options.Progress != nil {
					options.Progress(done.Add(queue[i].a.Elements()), total)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	findSwaps(pairs)
	return findings, nil
}

// match pairs tensors by name, and settles those that cannot be compared.
func match(a, b []Tensor) (findings []Finding, pairs []*pair) {
	inB := make(map[string]Tensor, len(b))
	for _, tensor := range b {
		inB[tensor.Name] = tensor
	}
	findings = make([]Finding, len(a), len(a)+len(b))
	for i, first := range a {
		second, found := inB[first.Name]
		delete(inB, first.Name)
		finding := &findings[i]
		*finding = Finding{Name: first.Name, TypeA: first.Type.Name, Weights: first.Elements()}
		if !found {
			finding.flag(Missing, "missing from B")
			continue
		}
		finding.TypeB = second.Type.Name
		if first.RowLength() != second.RowLength() || first.Rows() != second.Rows() {
			finding.flag(Reshaped, "its shape is %v, and A's is %v", second.Shape, first.Shape)
		} else if first.IsDecodable() && second.IsDecodable() {
			pairs = append(pairs, &pair{a: first.withShortRows(), b: second.withShortRows(), finding: finding})
		}
	}
	for _, tensor := range b {
		if _, only := inB[tensor.Name]; only {
			finding := Finding{Name: tensor.Name, TypeB: tensor.Type.Name, Weights: tensor.Elements()}
			finding.flag(Added, "only in B")
			findings = append(findings, finding)
		}
	}
	return findings, pairs
}

// findSwaps looks among A's tensors for the weights of each tensor of B that is not its own.
func findSwaps(pairs []*pair) {
	// A fine-tune of a model with 40,000 experts' tensors must not have each compared with each.
	const mostSought = 256
	sought := slices.DeleteFunc(slices.Clone(pairs), func(p *pair) bool {
		return !slices.Contains([]Kind{Unrelated, Moved, Permuted}, p.finding.Kind)
	})
	slices.SortStableFunc(sought, func(x, y *pair) int { return cmp.Compare(*y.finding.Error, *x.finding.Error) })
	for _, p := range sought[:min(len(sought), mostSought)] {
		// Vectors such as norms are alike in every layer, so the other tensor must be much the nearer.
		const nearer = 16
		least := distance(p.markA, p.markB) / nearer
		if p.finding.Kind == Unrelated {
			least = alike * alike * dot(p.markB, p.markB)
		}
		for _, other := range pairs {
			if other == p || !slices.Equal(other.a.Shape, p.a.Shape) {
				continue
			}
			if apart := distance(other.markA, p.markB); apart < least {
				least = apart
				p.finding.flag(Swapped, "swapped: it holds A's %s", other.a.Name)
			}
		}
	}
}
