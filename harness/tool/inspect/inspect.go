// Package inspect says what a checkpoint holds, and whether it should fit, from its header alone.
// It keeps three kinds of answer apart: facts of the file, predictions, and measured results.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"census/harness/config"
	"census/harness/engine/halogen"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/pack"
	"census/harness/source"
	"census/harness/tool/inspect/verdict"
)

// parallelModels bounds the headers in memory and the connections open at once.
const parallelModels = 16

// Options are the question asked of every model.
type Options struct {
	// Context is in tokens, and 0 is each model's own.
	Context int64
	// Theta stands in for a header's RoPE base, unless it is 0.
	Theta float64
	// GPU is nil where there is nothing to fit.
	GPU *GPU
	// Results is searched for measurements, by hashes that Cache remembers or the Hub lists.
	Results store.Results
	Cache   store.Cache
	// Halogen inspects a local .hgn file.
	Halogen func(ctx context.Context, path string) (*halogen.Inspection, error)
}

// Report covers all the models of a target.
type Report struct {
	Source string `json:"source"`
	// Commit is set for the Hub.
	Commit  string   `json:"commit,omitempty"`
	Models  []*Model `json:"models"`
	Notices []string `json:"notices,omitempty"`
	// Single is set where the target named one file, as opposed to holding however many.
	Single bool `json:"-"`
}

// Model is one checkpoint.
type Model struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Files  []File `json:"files"`
	// Error is why the model could not be read, which leaves the rest empty.
	Error string `json:"error,omitempty"`
	// Damage is why files that could be read are not one whole model.
	Damage []string `json:"damage,omitempty"`
	Notes  []string `json:"notes,omitempty"`

	Architecture  string            `json:"architecture,omitempty"`
	Parameters    int64             `json:"parameters,omitempty"`
	BitsPerWeight float64           `json:"bits_per_weight,omitempty"`
	Geometry      *verdict.Geometry `json:"geometry,omitempty"`
	RoPE          *verdict.RoPE     `json:"rope,omitempty"`
	// Method, such as awq, and TrainedContext are given for safetensors.
	Method         string `json:"quantisation_method,omitempty"`
	TrainedContext int64  `json:"trained_context,omitempty"`
	// TensorTypes are sorted by the room they take.
	TensorTypes []TensorType `json:"tensor_types,omitempty"`

	Memory *Memory `json:"memory,omitempty"`
	// Prediction is nil for a .hgn file.
	*verdict.Prediction
	Measured []Measurement `json:"measured,omitempty"`

	err   error
	found source.Model
	// accessory marks a file such as a projector, which only goes with a model.
	accessory bool
}

// File is a model's only file, or one of its shards.
type File struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	// SHA256 is given only where that takes no reading.
	SHA256 string `json:"sha256,omitempty"`
}

// TensorType sums the tensors that are stored one way.
type TensorType struct {
	Type       string `json:"type"`
	Tensors    int64  `json:"tensors"`
	Parameters int64  `json:"parameters"`
	Bytes      int64  `json:"bytes"`
}

func (m *Model) format() model.Format {
	if m.found.Safetensors {
		return model.Safetensors
	}
	return model.FormatAt(m.Source)
}

// Bytes is the size of all the model's files.
func (m *Model) Bytes() (bytes int64) {
	for _, file := range m.Files {
		bytes += file.Bytes
	}
	return bytes
}

// Inspect reads a file, a folder, a glob, a URL or an hf:// address. Among several
// models, one that cannot be read hides no other.
func Inspect(ctx context.Context, target string, options Options) (*Report, error) {
	report, origin, err := locate(ctx, target, options.Cache)
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(parallelModels)
	for _, one := range report.Models {
		switch one.format() {
		case model.HGN:
			one.err = one.readHGN(ctx, origin, options) // containers take turns
		case model.Pack:
			_, one.err = one.readPack(ctx)
		case model.Safetensors:
			group.Go(func() error { one.err = one.readSafetensors(ctx, origin); return nil })
		default:
			group.Go(func() error { one.err = one.readGGUF(ctx, origin, options); return nil })
		}
	}
	_ = group.Wait() // each model keeps its own error
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	for _, one := range report.Models {
		if one.err != nil && report.Single {
			return nil, one.err
		} else if one.err != nil {
			one.Error = one.err.Error()
		}
		slices.SortFunc(one.TensorTypes, func(a, b TensorType) int {
			return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Type, b.Type))
		})
	}
	report.Models = slices.DeleteFunc(report.Models, func(m *Model) bool { return m.accessory && !report.Single })
	slices.SortStableFunc(report.Models, func(a, b *Model) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	report.addMeasurements(options.Results)
	return report, nil
}

// Damaged reports whether any file is known to be bad.
func (r *Report) Damaged() bool {
	return slices.ContainsFunc(r.Models, func(m *Model) bool { return len(m.Damage) > 0 || IsDamage(m.err) })
}

// Unread reports whether any model could not be read.
func (r *Report) Unread() bool {
	return slices.ContainsFunc(r.Models, func(m *Model) bool { return m.err != nil })
}

var errMissingShard = errors.New("a shard is missing")

// IsDamage tells a fault of a file from a failure to get at it.
func IsDamage(err error) bool {
	if problem, known := errors.AsType[*evidence.Problem](err); known && problem.Cause == evidence.CauseBadCheckpoint {
		return true
	}
	return errors.Is(err, errMissingShard) || errors.Is(err, pack.ErrDamaged) || errors.As(err, new(*gguf.FormatError))
}

func (m *Model) readGGUF(ctx context.Context, origin origin, options Options) error {
	headers, err := m.readShards(ctx, origin)
	if err == nil {
		m.describe(headers, options)
	}
	return err
}

const ropeNote = "a rope_freqs tensor rescales RoPE, which the verdict does not take into account"

func (m *Model) describe(headers []*gguf.Header, options Options) {
	metadata := headers[0].Metadata
	totals, byType := gguf.Sum(headers...)
	m.Damage, m.accessory = gguf.Incomplete(headers), !source.IsModel(headers)
	m.Architecture, m.Parameters, m.BitsPerWeight = metadata.Architecture(), totals.Parameters, totals.BitsPerWeight()
	m.Geometry, m.RoPE = new(verdict.GeometryOf(metadata)), new(verdict.RoPEOf(metadata))
	for kind, sum := range byType {
		m.TensorTypes = append(m.TensorTypes, TensorType{kind.String(), int64(sum.Tensors), sum.Parameters, sum.Bytes})
	}
	m.Prediction = new(verdict.Predict(verdict.Input{
		Metadata: metadata, Totals: totals, Tag: source.Tag(m.Files[0].Name), Target: options.Context,
		Theta: options.Theta,
	}))

	var err error
	if m.accessory {
		m.Notes = append(m.Notes, "this file goes with a model and is not one itself")
	} else if m.Memory, err = EstimateMemory(headers, cmp.Or(options.Context, metadata.ContextLength()),
		options.GPU); err != nil {
		m.Notes = append(m.Notes, "no memory estimate: "+err.Error())
	}
	if slices.ContainsFunc(headers[0].Tensors, func(t gguf.Tensor) bool { return t.Name == "rope_freqs.weight" }) {
		m.Notes = append(m.Notes, ropeNote)
	}
}

func (m *Model) readHGN(ctx context.Context, origin origin, options Options) error {
	file, err := origin.stat(m.Source)
	m.Files = []File{file}
	if err != nil {
		return err
	}
	if config.Path(m.Source).Remote() {
		m.Notes = append(m.Notes,
			"only halogen reads a .hgn file, and only a local one; download it to see what it holds")
		return nil
	}
	inspection, err := options.Halogen(ctx, m.Source)
	if err != nil {
		return err
	}
	summary := inspection.Model()
	m.Architecture, m.Parameters, m.BitsPerWeight = summary.Architecture, summary.Parameters, summary.BitsPerWeight
	for _, family := range inspection.Families {
		m.TensorTypes = append(m.TensorTypes,
			TensorType{
				family.Class + " " + family.Format, int64(family.Count), int64(family.Params), int64(family.Bytes),
			})
	}
	if uint64(file.Bytes) < inspection.FileBytes {
		m.Damage = append(m.Damage,
			fmt.Sprintf("the file has %d bytes and its header says %d, so download or copy it again",
				file.Bytes, inspection.FileBytes))
	}
	m.Notes = append(m.Notes, "a .hgn header gives no geometry, so there is no memory estimate")
	return nil
}
