package comparison

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

// Source is a results folder, or one run in it.
type Source struct {
	Folder store.Results
	// Run is empty for the folder's latest results.
	Run string
}

// Locate reads an argument: a results folder, a run's record, or enough of the ID of a run in home
// to tell it from the others.
func Locate(home store.Results, argument string) (Source, error) {
	if info, err := os.Stat(argument); err == nil && info.IsDir() {
		return Source{Folder: store.Results(filepath.Clean(argument))}, nil
	} else if id, isRecord := strings.CutSuffix(filepath.Base(argument), ".json"); err == nil && isRecord {
		return Source{store.Results(filepath.Join(argument, "..", "..")), id}, nil
	}
	ids, err := home.RunIDs()
	if err != nil {
		return Source{}, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool {
		return !strings.HasPrefix(id, argument) && !strings.HasSuffix(id, "-"+argument)
	})
	switch len(ids) {
	case 0:
		return Source{}, fmt.Errorf("%q is neither a results folder nor a run in %s; "+
			"`census history` lists the runs, and --only picks a checkpoint", argument, home)
	case 1:
		return Source{home, ids[0]}, nil
	}
	return Source{}, fmt.Errorf("%d runs start with %q, from %s to %s; give more of the ID",
		len(ids), argument, ids[0], ids[len(ids)-1])
}

// OfRun lays out one run. It reads the rest of the folder only to find a reference that the run did not measure.
func OfRun(folder store.Results, run *evidence.Run) *Comparison {
	return new(Library).build(itemsOfRun(folder, run), Options{})
}

// Compare lays out the sources together. An error is a mistake in them or in the options.
func (l *Library) Compare(sources []Source, options Options) (*Comparison, error) {
	options.Vary = slices.Clone(options.Vary)
	for i, typed := range options.Vary {
		var err error
		if options.Vary[i], err = l.field(sources, typed); err != nil {
			return nil, err
		}
	}
	var items []*item
	for i, source := range sources {
		for _, it := range l.itemsOf(source, options.Vary) {
			it.source = i
			items = append(items, it)
		}
	}
	if len(items) == 0 {
		return nil, l.nothingIn(sources[0].Folder)
	}
	names := namesOf(items)
	against := options.Against
	if !slices.Contains(names, against) {
		against, _, _ = strings.Cut(against, " @") // It may be a row's label.
	}
	if len(options.Only) > 0 && slices.Contains(names, against) {
		options.Only = append(slices.Clone(options.Only), against)
	}
	items, err := only(withoutRepeats(items), options.Only)
	if err != nil {
		return nil, err
	}
	comparison := l.build(items, options)
	if options.Against != "" && !slices.ContainsFunc(comparison.Tables, func(t *Table) bool {
		return t.row(options.Against) != nil
	}) {
		return nil, unknownCheckpoint(options.Against, names)
	}
	return comparison, nil
}

func (l *Library) itemsOf(source Source, vary []string) []*item {
	if source.Run == "" {
		return l.open(source.Folder).latest(vary)
	}
	run, err := source.Folder.Run(source.Run)
	if err != nil {
		l.note(err)
		return nil
	}
	return itemsOfRun(source.Folder, run)
}

func (l *Library) nothingIn(folder store.Results) error {
	advice := fmt.Sprintf(
		"there are no results in %s; measure some with `census run`, "+
			"or name the folder that holds runs/ and measurements/", folder)
	return errors.New(strings.Join(append([]string{advice}, l.Unreadable()...), "\n"))
}

// field finds the protocol field that the user means.
// A knob needs no prefix, and the back end goes by its name in the config too.
func (l *Library) field(sources []Source, typed string) (string, error) {
	known := evidence.Fields{}
	for _, source := range sources {
		for _, result := range l.open(source.Folder).results {
			maps.Copy(known, result.Protocol)
		}
	}
	if typed == "gpu" {
		typed = evidence.FieldBackend
	}
	for _, field := range []string{typed, evidence.KnobPrefix + typed} {
		if _, found := known[field]; found || len(known) == 0 {
			return field, nil
		}
	}
	return "", fmt.Errorf("--vary: no result's protocol has a field %q (%s)", typed,
		config.Suggest(typed, slices.Sorted(maps.Keys(known))))
}

// withoutRepeats keeps a result that several sources hold once, as it was last judged.
func withoutRepeats(items []*item) []*item {
	type identity struct {
		result, checkpoint, corpus string
		stage                      evidence.Stage
	}
	var kept []*item
	seen, order := map[identity]*item{}, store.OldestFirst()
	for _, it := range items {
		id := identity{it.entry.Result, it.entry.Checkpoint, it.entry.Corpus, it.entry.Stage}
		if first := seen[id]; first == nil {
			seen[id], kept = it, append(kept, it)
		} else if first.run == nil || it.run != nil && order(it.when(), first.when()) > 0 {
			*first = *it
		}
	}
	return kept
}

func only(items []*item, names []string) ([]*item, error) {
	for _, name := range names {
		if !slices.ContainsFunc(items, func(it *item) bool { return it.entry.Checkpoint == name }) {
			return nil, unknownCheckpoint(name, namesOf(items))
		}
	}
	return slices.DeleteFunc(items, func(it *item) bool {
		return len(names) > 0 && !slices.Contains(names, it.entry.Checkpoint) && !it.ofReference()
	}), nil
}

func (it *item) ofReference() bool {
	return it.entry.Stage == evidence.StageRef || it.run != nil && it.run.Reference == it.entry.Checkpoint
}

func namesOf(items []*item) []string {
	names := map[string]bool{}
	for _, it := range items {
		names[it.entry.Checkpoint] = true
	}
	return slices.Sorted(maps.Keys(names))
}

func unknownCheckpoint(name string, known []string) error {
	return fmt.Errorf("no checkpoint here is called %q (%s)", name, config.Suggest(name, known))
}
