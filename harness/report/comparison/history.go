package comparison

import (
	"maps"
	"slices"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/store"
)

// History is each checkpoint over time.
type History struct {
	Schema     int       `json:"schema"`
	Series     []*Series `json:"series"`
	Unreadable []string  `json:"unreadable,omitempty"`
}

// Series is one checkpoint on one corpus, oldest step first.
type Series struct {
	Checkpoint string `json:"checkpoint"`
	Corpus     string `json:"corpus,omitempty"`
	// Earlier counts the steps that were left out.
	Earlier int    `json:"earlier,omitempty"`
	Steps   []Step `json:"steps"`
}

// Step is what one run measured. A reused result is no new sample, and makes no step.
type Step struct {
	Run     string           `json:"run"`
	Started time.Time        `json:"started"`
	Host    string           `json:"host"`
	Status  evidence.Status  `json:"status"`
	Partial bool             `json:"partial"`
	Drifted bool             `json:"drifted"`
	Metrics evidence.Metrics `json:"metrics"`
	// Descriptors are as in a Row.
	Descriptors evidence.Descriptors `json:"descriptors,omitempty"`
	// LowerBound is set where the true KL can only be higher.
	LowerBound bool `json:"lower_bound,omitempty"`
	// Problems say why jobs did not end well.
	Problems []string `json:"problems,omitempty"`
	// Changes are in the files, the protocol and the host since each stage was last measured.
	Changes []evidence.Change `json:"changes,omitempty"`
}

// History follows the checkpoints of the sources' folders, or only those named.
// It keeps the last steps of each, or all for 0.
func (l *Library) History(sources []Source, names []string, last int) (*History, error) {
	measured := l.measurements(sources)
	if len(measured) == 0 {
		return nil, l.nothingIn(sources[0].Folder)
	}
	known := slices.Sorted(maps.Keys(measured))
	for _, name := range names {
		if measured[name] == nil {
			return nil, unknownCheckpoint(name, known)
		}
	}
	if len(names) == 0 {
		names = known
	}
	return l.history(measured, names, last), nil
}

// HistoryOf follows the checkpoints of a comparison, in its order.
func (l *Library) HistoryOf(c *Comparison, sources []Source, last int) *History {
	var names []string
	for _, table := range c.Tables {
		for _, row := range table.Rows {
			if !slices.Contains(names, row.Checkpoint) {
				names = append(names, row.Checkpoint)
			}
		}
	}
	return l.history(l.measurements(sources), names, last)
}

func (l *Library) history(measured map[string][]*item, names []string, last int) *History {
	history := &History{Schema: evidence.Version, Unreadable: l.Unreadable()}
	for _, name := range names {
		history.Series = append(history.Series, seriesOf(name, measured[name], last)...)
	}
	return history
}

// measurements lists each result under every name that a run gave it, as the first such run judged it.
func (l *Library) measurements(sources []Source) map[string][]*item {
	var items []*item
	for _, source := range sources {
		items = append(items, l.open(source.Folder).items()...)
	}
	order := store.OldestFirst()
	slices.SortStableFunc(items, func(a, b *item) int { return order(a.when(), b.when()) })
	type measurement struct{ result, checkpoint string }
	measured, seen := map[string][]*item{}, map[measurement]bool{}
	for _, it := range items {
		m := measurement{it.entry.Result, it.entry.Checkpoint}
		if it.result != nil && !seen[m] && it.entry.Stage != evidence.StageFloor && !it.interrupted() {
			seen[m], measured[m.checkpoint] = true, append(measured[m.checkpoint], it)
		}
	}
	return measured
}

// seriesOf gives a series for each corpus. Stages that score none are in all of them.
func seriesOf(name string, items []*item, last int) []*Series {
	order := store.OldestFirst()
	slices.SortFunc(items, func(a, b *item) int { return order(a.result.ID, b.result.ID) })
	corpora := map[string]bool{}
	for _, it := range items {
		if it.scoring() {
			corpora[it.entry.Corpus] = true
		}
	}
	if len(corpora) == 0 {
		corpora[""] = true
	}
	var all []*Series
	for _, corpus := range slices.Sorted(maps.Keys(corpora)) {
		var runs [][]*item
		index := map[string]int{}
		for _, it := range items {
			if it.scoring() && it.entry.Corpus != corpus {
				continue
			}
			if _, started := index[it.result.Run]; !started {
				index[it.result.Run], runs = len(runs), append(runs, nil)
			}
			runs[index[it.result.Run]] = append(runs[index[it.result.Run]], it)
		}
		series := &Series{Checkpoint: name, Corpus: corpus}
		if last > 0 {
			series.Earlier = max(0, len(runs)-last)
		}
		previous := map[string]*evidence.Result{}
		for i, run := range runs {
			if i >= series.Earlier {
				series.Steps = append(series.Steps, stepOf(run, previous))
			}
			for _, it := range run {
				previous[it.section()] = it.result
			}
		}
		all = append(all, series)
	}
	return all
}

func stepOf(run []*item, previous map[string]*evidence.Result) Step {
	first := run[0].result
	step := Step{Run: first.Run, Started: first.Started, Host: first.Host.Name, Status: evidence.OK}
	row := Row{Metrics: evidence.Metrics{}}
	for _, it := range run {
		row.addMetrics(it)
		if status := it.entry.Status; status != evidence.OK && step.Status != evidence.Failed {
			step.Status = status
		}
		if problem := it.entry.Problem; problem != nil && !slices.Contains(step.Problems, problem.Message) {
			step.Problems = append(step.Problems, problem.Message)
		}
		step.LowerBound = step.LowerBound || it.result.Scoring != nil && it.result.Scoring.LowerBound
		step.Partial = step.Partial || it.entry.Partial
		step.Drifted = step.Drifted || it.entry.Drift != nil && it.entry.Drift.Outcome == evidence.Fail
		if before := previous[it.section()]; before != nil {
			step.Changes = append(step.Changes, circumstances(before).Changes(circumstances(it.result))...)
		}
	}
	step.Metrics, step.Descriptors, step.Changes = row.Metrics, row.Descriptors, causes(step.Changes)
	return step
}

// circumstances are all that could explain a move in a result's numbers.
func circumstances(result *evidence.Result) evidence.Fields {
	fields := result.Protocol.With(result.Subject.Fields()).With(result.Host.State)
	fields["host"] = result.Host.Name
	delete(fields, evidence.FieldInput)
	return fields
}
