package scorer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
	"census/harness/explain"
	"census/harness/kl/dump"
	"census/harness/model/ggml"
	"census/harness/model/gguf"
	"census/harness/model/weights"
)

// Inquiry makes a job explain its candidate's KL, in place of one pass over the corpus.
type Inquiry struct {
	// Reference lists the reference's shards.
	Reference []string `json:"reference"`
	// Settings are the keys to try with the reference's values. KeyKnobs among them stands for ReferenceKnobs.
	Settings       []string `json:"settings,omitempty"`
	ReferenceKnobs *Job     `json:"reference_knobs,omitempty"`
	Windows        int      `json:"windows,omitempty"`
}

// KeyKnobs names the candidate's own knobs, as one of its settings.
const KeyKnobs = "knobs"

const (
	explanationFile = "explanation.json"
	phaseWeights    = "weights"
)

// ReadExplanation reads what Main left in the Output of a job with an Inquiry.
func ReadExplanation(dir string) (*evidence.Explanation, error) {
	content, err := os.ReadFile(filepath.Join(dir, explanationFile))
	if err != nil {
		return nil, err
	}
	explanation := new(evidence.Explanation)
	return explanation, json.Unmarshal(content, explanation)
}

// lab scores variants of the candidate, one model load each.
type lab struct {
	job     Job
	events  events
	dump    *dump.File
	mixture *ggml.Mixture
	// first is each window's first record, and ends with the count of all.
	first []int
	// done counts the trials so far.
	done int64
}

func explainCandidate(ctx context.Context, job Job, events events) error {
	l := &lab{job: job, events: events, first: []int{0}}
	var err error
	if l.dump, err = dump.Open(job.Dump); err != nil {
		return err
	}
	defer func() { _ = l.dump.Close() }()
	started := time.Now()
	known, err := l.prepare(ctx)
	if err != nil {
		return err
	}
	comparing := time.Since(started)
	explanation, err := explain.Explain(ctx, known, l)
	if err != nil {
		return err
	}
	events.send(Event{Phase: phaseWeights, Took: comparing})
	content, err := json.Marshal(explanation)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(job.Output, explanationFile), content, 0o600)
}

// prepare compares the weights. The files stay open for as long as the process lives.
func (l *lab) prepare(ctx context.Context) (explain.Case, error) {
	inquiry := l.job.Explain
	known := explain.Case{Settings: inquiry.Settings, Windows: inquiry.Windows, OnGPU: l.job.GPU != config.NoGPU}
	for i, sequence := range l.dump.Sequences {
		scored := len(slices.DeleteFunc(slices.Clone(sequence.Scored), func(is bool) bool { return !is }))
		known.Positions, l.first = append(known.Positions, scored), append(l.first, l.first[i]+scored)
	}
	llama, err := libllama.Open(l.job.Programs)
	if err != nil {
		return known, err
	}
	library, err := ggml.Open([]string{llama.Path})
	if err != nil {
		return known, evidence.Problemf(evidence.CauseUnsupported, "%v", err).
			Then("use a stock llama.cpp of build 5649 or newer")
	}
	library.Scratch = l.job.Output
	reference, err := library.OpenModel(inquiry.Reference)
	if err != nil {
		return known, err
	}
	candidate, err := library.OpenModel(gguf.Shards(l.job.Model))
	if err != nil {
		return known, err
	}
	l.mixture = ggml.NewMixture(l.job.Output, reference, candidate)
	known.Reference, known.Candidate, known.Ladder = reference.Tensors, candidate.Tensors, library.Ladder()
	known.Findings, err = weights.Compare(ctx, reference.Tensors, candidate.Tensors, weights.Options{
		Importance: reference.Metadata.UsedImportance() || candidate.Metadata.UsedImportance(),
		Progress:   func(int64, int64) { l.events.send(Event{}) },
	})
	return known, err
}

// Score implements explain.Lab.
func (l *lab) Score(ctx context.Context, variant explain.Variant, windows []int) (sums []float64, err error) {
	started := time.Now()
	job := l.jobFor(variant)
	if err := l.copyWindows(job.Dump, windows); err != nil {
		return nil, err
	}
	pass, err := job.open()
	if err != nil {
		return nil, err
	}
	defer pass.Close()
	if job.Model, err = l.mixture.Arrange(ctx, variant.Tensors, variant.Settings); err != nil {
		return nil, err
	}
	debug.FreeOSMemory() // what the last trial held must not count against this one
	quiet := l.events
	if l.done > 0 {
		quiet = events{io.Discard} // the first load speaks for the candidate
	}
	d, err := job.load(pass, quiet)
	if errors.Is(err, libllama.ErrNotLoaded) && len(variant.Settings) > 0 {
		return nil, fmt.Errorf("%w: %w", explain.ErrUnloadable, err)
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.context.Close()) }()
	quiet.send(Event{Phase: PhaseLoad, Took: time.Since(started)})

	started = time.Now()
	l.done++
	d.progress = func(int) { l.events.send(Event{Trial: l.done}) }
	score, err := pass.Run(func(sequences []int) error { return d.score(ctx, sequences) })
	if err != nil {
		return nil, err
	}
	l.events.send(Event{Phase: PhaseScore, Took: time.Since(started)})
	sums = make([]float64, len(windows))
	for _, position := range score.Positions {
		sums[position.Sequence] += float64(position.KL)
	}
	return sums, nil
}

func (l *lab) jobFor(variant explain.Variant) Job {
	job := l.job
	if slices.Contains(variant.Settings, KeyKnobs) {
		job = *l.job.Explain.ReferenceKnobs
		job.Model, job.Programs = l.job.Model, l.job.Programs
	}
	if variant.CPU {
		job.GPU, job.GPULayers, job.Overlap, job.Options.NoDevices = config.NoGPU, 0, false, true
	}
	job.Dump = filepath.Join(l.job.Output, "windows.dump")
	return job
}

// copyWindows writes a dump that has only some of the reference's windows.
func (l *lab) copyWindows(path string, windows []int) error {
	index := l.dump.Index
	index.Sequences = nil
	for _, window := range windows {
		index.Sequences = append(index.Sequences, l.dump.Sequences[window])
	}
	part, err := dump.Create(path, index)
	if err != nil {
		return err
	}
	var record dump.Record
	written := 0
	for _, window := range windows {
		for n := l.first[window]; n < l.first[window+1] && err == nil; n++ {
			if err = l.dump.Read(n, &record); err == nil {
				err = part.Write(written, &record)
			}
			written++
		}
	}
	return errors.Join(err, part.Close())
}
