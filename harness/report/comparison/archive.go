package comparison

import (
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/redact"
)

// item is one job's outcome: a run's entry, its stored result, or both.
type item struct {
	entry evidence.Entry
	// run is nil where no record names the result, as after a kill.
	run *evidence.Run
	// result is nil for a job that never started, and where the file cannot be read.
	result *evidence.Result
	folder store.Results
	// latest is the latest run of the item's config, and nil where a run is shown as it was.
	latest *evidence.Run
	// source tells apart the runs and folders that were named.
	source int
	// replaced is the result that this one followed as the latest.
	replaced *item
}

// unjudged makes an item of a result alone.
func unjudged(folder store.Results, result *evidence.Result) *item {
	return &item{folder: folder, result: result, entry: evidence.Entry{
		Stage: result.Stage, Checkpoint: result.Checkpoint, Corpus: result.Corpus,
		Status: result.Status, Partial: result.Partial, Metrics: result.Metrics,
		Key: result.Key, Result: result.ID, Problem: result.Problem, Notices: result.Notices,
	}}
}

// when sorts items by the time at which they were last judged.
func (it *item) when() string {
	if it.run == nil {
		return it.result.ID
	}
	return it.run.ID
}

func (it *item) scoring() bool { return slices.Contains(ScoringStages, it.entry.Stage) }

func (it *item) hasArtifact(name string) bool {
	return slices.ContainsFunc(it.result.Artifacts, func(a evidence.Artifact) bool { return a.Name == name })
}

func (it *item) subject() evidence.Subject {
	if it.result == nil {
		return evidence.Subject{}
	}
	return it.result.Subject
}

// protocol gives a reference the dump that it wrote, which puts it under its candidates' protocol.
func (it *item) protocol() evidence.Fields {
	switch {
	case it.result == nil:
		return nil
	case it.entry.Stage == evidence.StageRef && it.result.Scoring != nil && it.result.Scoring.Dump != "":
		return it.result.Protocol.With(evidence.Fields{evidence.FieldDump: string(it.result.Scoring.Dump)})
	}
	return it.result.Protocol
}

// sameFiles is false where the subjects hold different content in one role. Stages read different sets of files.
func sameFiles(a, b evidence.Subject) bool {
	return !slices.ContainsFunc(a.Files, func(f evidence.File) bool {
		return slices.ContainsFunc(b.Files, func(g evidence.File) bool {
			return f.Role == g.Role && f.SHA256 != g.SHA256
		})
	})
}

// archive is a results folder in memory. Its results are brief: load reads the few that are shown in full.
type archive struct {
	folder  store.Results
	runs    []*evidence.Run    // oldest first
	results []*evidence.Result // oldest first
	byID    map[string]*evidence.Result
}

// Library reads each results folder at most once, and remembers which files it could not read.
type Library struct {
	archives   map[store.Results]*archive
	unreadable []string
}

func (l *Library) open(folder store.Results) *archive {
	if a := l.archives[folder]; a != nil {
		return a
	}
	runs, badRuns := folder.AllRuns()
	results, badResults := folder.AllBriefs()
	for _, err := range slices.Concat(badRuns, badResults) {
		l.note(err)
	}
	a := &archive{folder, runs, results, make(map[string]*evidence.Result, len(results))}
	for _, result := range results {
		a.byID[result.ID] = result
		redactKnobs(result.Protocol)
		redactKnobs(result.Subject.Overrides)
	}
	if l.archives == nil {
		l.archives = map[store.Results]*archive{}
	}
	l.archives[folder] = a
	return a
}

func (l *Library) note(err error) { l.unreadable = append(l.unreadable, err.Error()) }

// Unreadable names each file that could not be read so far.
func (l *Library) Unreadable() []string {
	return slices.Compact(slices.Sorted(slices.Values(l.unreadable)))
}

// load reads an item's result in full.
func (l *Library) load(it *item) {
	if it.entry.Result == "" {
		return
	}
	var err error
	if it.result, err = it.folder.Result(it.entry.Key, it.entry.Result); err != nil {
		l.note(err)
		return
	}
	// Evidence of an earlier release may hold secrets that it did not know for such.
	redactKnobs(it.result.Protocol)
	redactKnobs(it.result.Subject.Overrides)
}

func redactKnobs(fields evidence.Fields) {
	for field, value := range fields {
		if name, isKnob := strings.CutPrefix(field, evidence.KnobPrefix); isKnob {
			fields[field] = redact.Home(redact.Value(name, value))
		}
	}
}

func itemsOfRun(folder store.Results, run *evidence.Run) []*item {
	entries := run.Entries()
	items := make([]*item, len(entries))
	for i, entry := range entries {
		items[i] = &item{entry: entry, run: run, folder: folder}
	}
	return items
}

// items lists every entry of every run, and every result that no run names, newest first.
func (a *archive) items() []*item {
	var items []*item
	named := make(map[string]bool, len(a.results))
	for _, run := range a.runs {
		for _, it := range itemsOfRun(a.folder, run) {
			it.result, named[it.entry.Result] = a.byID[it.entry.Result], true
			items = append(items, it)
		}
	}
	for _, result := range a.results {
		if !named[result.ID] {
			items = append(items, unjudged(a.folder, result))
		}
	}
	order := store.OldestFirst()
	slices.SortStableFunc(items, func(a, b *item) int { return order(b.when(), a.when()) })
	return items
}

// writerOf finds the newest reference result that wrote a dump.
func (a *archive) writerOf(dump string) *item {
	for _, result := range slices.Backward(a.results) {
		if result.Stage == evidence.StageRef && result.Scoring != nil && string(result.Scoring.Dump) == dump {
			return unjudged(a.folder, result)
		}
	}
	return nil
}
