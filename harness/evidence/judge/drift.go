package judge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

// sameWithin is the share below which a move is not worth a word.
const sameWithin = 1e-6

// buildFields say which build of an engine measured a result.
var buildFields = []string{evidence.FieldImage, evidence.FieldPrograms}

// Series names the results that should repeat one another. It differs from a key in
// two ways. A reference measured again may leave other bytes in its dump, so its key
// stands for the dump. And an anchor is held to its numbers across builds of its engine.
func Series(result, input *evidence.Result, anchor bool) evidence.Key {
	subject := evidence.Subject{Files: result.Subject.Files, Overrides: result.Subject.Overrides.With(nil)}
	protocol := result.Protocol.With(nil)
	if _, scoredAgainst := protocol[evidence.FieldDump]; scoredAgainst {
		protocol[evidence.FieldDump] = string(input.Key)
	}
	if anchor {
		for _, field := range buildFields {
			delete(protocol, field)
			delete(subject.Overrides, field)
		}
	}
	return evidence.KeyOf(result.Stage, subject, protocol)
}

// Drift compares a complete result with its series' baseline, and starts the series
// if there is none. It is nil where nothing moved.
func Drift(
	results *store.Auditor, settings config.Drift, series evidence.Key, result *evidence.Result, described evidence.Descriptors,
) (*evidence.Drift, error) {
	var watched evidence.Descriptors
	for _, metric := range slices.Sorted(maps.Keys(result.Metrics)) {
		descriptor := described.Of(metric)
		tolerance, set := settings.Tolerance[metric]
		if !set {
			tolerance, set = settings.Tolerance[metric.AtAnyDepth()]
		}
		if set {
			descriptor.Tolerance = tolerance
		} else if descriptor.Tolerance == 0 {
			continue
		}
		watched = append(watched, descriptor)
	}
	if len(watched) == 0 {
		return nil, nil
	}
	pointer, err := results.Baseline(series)
	switch {
	case err != nil:
		return nil, err
	case pointer == nil:
		return nil, results.StartSeries(series, result.Key, result.ID)
	case pointer.Result == result.ID:
		return nil, nil
	}
	baseline, err := results.Result(pointer.Key, pointer.Result)
	if errors.Is(err, store.ErrDamaged) {
		baseline, err = standIn(results, pointer, result), nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w; restore it, or delete baselines/%s in the results folder to start afresh",
			err, series)
	}
	return compare(series, baseline, result, watched), nil
}

// standIn replaces a damaged baseline by the first sound result that was measured after it under its key.
func standIn(results *store.Auditor, damaged *store.Baseline, latest *evidence.Result) *evidence.Result {
	ids, _ := results.ResultIDs(damaged.Key) // the latest result will do if they cannot be listed
	for _, id := range ids[slices.Index(ids, damaged.Result)+1:] {
		if result, err := results.Result(damaged.Key, id); err == nil && !result.Partial && len(result.Metrics) > 0 {
			return result
		}
	}
	return latest
}

func compare(series evidence.Key, baseline, result *evidence.Result, watched evidence.Descriptors) *evidence.Drift {
	drift := &evidence.Drift{Series: series, Baseline: baseline.ID, Outcome: evidence.Warning}
	for _, descriptor := range watched {
		from, known := baseline.Metrics[descriptor.Metric]
		to := result.Metrics[descriptor.Metric]
		distance := math.Abs(to - from)
		if !known || distance <= sameWithin*math.Abs(from) {
			continue
		}
		tolerance := max(descriptor.Tolerance*math.Abs(from), descriptor.LeastTolerance)
		if descriptor.Noisy && distance <= tolerance {
			continue
		}
		drift.Moves = append(drift.Moves,
			evidence.Move{Metric: descriptor.Metric, From: from, To: to, Tolerance: tolerance})
		if distance > tolerance && (!descriptor.Noisy || isClearLoss(descriptor, baseline, result)) {
			drift.Outcome = evidence.Fail
		}
	}
	if len(drift.Moves) == 0 {
		return nil
	}
	drift.Changes = surroundings(baseline).Changes(surroundings(result))
	return drift
}

// isClearLoss reports whether every repeat is worse than every repeat of the baseline, and no other work explains that.
func isClearLoss(descriptor evidence.Descriptor, baseline, result *evidence.Result) bool {
	repeats := func(of *evidence.Result) []float64 {
		return append([]float64{of.Metrics[descriptor.Metric]}, of.Samples[descriptor.Metric]...)
	}
	higher, lower := repeats(baseline), repeats(result)
	if descriptor.Better == evidence.Lower {
		higher, lower = lower, higher
	}
	isTiming := len(result.Samples[descriptor.Metric]) > 0
	return slices.Max(lower) < slices.Min(higher) && (!isTiming || !result.Disturbed)
}

func surroundings(result *evidence.Result) evidence.Fields {
	fields := result.Host.State.With(evidence.Fields{"host": result.Host.Name})
	for _, field := range buildFields {
		fields[field] = cmp.Or(result.Subject.Overrides[field], result.Protocol[field])
	}
	return fields
}

// ErrUnknownCheckpoint is a name that none of a config's recent runs has.
var ErrUnknownCheckpoint = errors.New("no recent run of this config has a checkpoint")

// Accept makes each drifted result of a config the baseline of its series, and returns their entries.
// Only a job's latest entry counts. Names, if any, limit it to those checkpoints.
func Accept(results store.Results, configID evidence.Digest, names []string) ([]evidence.Entry, error) {
	latest, known := results.LatestEntries(configID), map[string]bool{}
	for _, entry := range latest {
		known[entry.Checkpoint] = true
	}
	for _, name := range names {
		if !known[name] {
			return nil, fmt.Errorf("%w %q (%s)",
				ErrUnknownCheckpoint, name, config.Suggest(name, slices.Sorted(maps.Keys(known))))
		}
	}
	var accepted []evidence.Entry
	for _, entry := range latest {
		if entry.Drift == nil || len(names) > 0 && !slices.Contains(names, entry.Checkpoint) {
			continue
		}
		// The baseline has moved on since this entry, which may be one under a checkpoint's former name.
		if current, err := results.Baseline(entry.Drift.Series); err == nil && current != nil &&
			current.Result != entry.Drift.Baseline {
			continue
		}
		if err := results.AcceptBaseline(entry.Drift.Series, entry.Key, entry.Result,
			store.NewID(time.Now())); err != nil {
			return accepted, err
		}
		accepted = append(accepted, entry)
	}
	return accepted, nil
}
