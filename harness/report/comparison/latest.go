package comparison

import (
	"slices"

	"census/harness/evidence"
)

// name is a checkpoint as one config knows it. Configs that share a folder may use the same names for other files.
type name struct {
	config     evidence.Digest
	checkpoint string
}

// slot is a question to which a newer answer replaces an older.
type slot struct {
	name
	stage  evidence.Stage
	corpus string
}

// latest keeps the newest item of each slot, once for each GPU model and each value of the varied fields.
func (a *archive) latest(vary []string) []*item {
	configs := map[string]evidence.Digest{} // for results that no run names
	for _, run := range a.runs {
		for _, entry := range run.Entries() {
			configs[entry.Checkpoint] = run.Config
		}
	}
	apart := append([]string{evidence.FieldGPUModel}, vary...)
	latestRuns, yardsticks := a.latestRuns(), a.yardsticks()

	var kept []*item
	slots, files, naming := map[slot][]*item{}, map[name]evidence.Subject{}, map[string]*evidence.Run{}
	for _, it := range a.items() {
		s := it.slot(configs)
		it.latest = latestRuns[s.config]
		if it.latest != nil {
			s.config = it.latest.Config
		}
		if it.interrupted() || it.isPast() || it.hasPastReference(yardsticks) || it.renamedIn(naming[it.entry.Result]) {
			continue
		}
		if !sameFiles(files[s.name], it.subject()) {
			continue // measured before the file was replaced
		}
		if i := slices.IndexFunc(slots[s], func(newer *item) bool { return newer.replaces(it, apart) }); i >= 0 {
			if newer := slots[s][i]; it.completes(newer) {
				*newer = *it
			} else if newer.replaced == nil && it.result != nil {
				newer.replaced = it
			}
			continue
		}
		if len(files[s.name].Files) == 0 {
			files[s.name] = it.subject()
		}
		if it.entry.Result != "" && naming[it.entry.Result] == nil {
			naming[it.entry.Result] = it.run
		}
		slots[s], kept = append(slots[s], it), append(kept, it)
	}
	if len(vary) > 0 { // which sets the past beside the present, each as it was judged
		for _, it := range kept {
			it.latest = nil
		}
	}
	return kept
}

func (it *item) slot(configs map[string]evidence.Digest) slot {
	s := slot{name{configs[it.entry.Checkpoint], it.entry.Checkpoint}, it.entry.Stage, it.entry.Corpus}
	if it.run != nil {
		s.config = it.run.Config
	}
	if !it.scoring() {
		s.corpus = "" // a checkpoint has one result of any other stage, whichever text that drew on
	}
	if s.stage == evidence.StageRef {
		s.stage = evidence.StageCand // a checkpoint is one or the other
	}
	return s
}

// interrupted jobs say nothing of the checkpoint, so they hide no earlier result.
func (it *item) interrupted() bool {
	return it.entry.Problem != nil && it.entry.Problem.Cause == evidence.CauseInterrupted
}

// renamedIn reports whether a newer run reused this item's result and no longer has its name.
// It serves for records without terms, of which one of a single checkpoint does not show which names the config has.
func (it *item) renamedIn(newer *evidence.Run) bool {
	return newer != nil && newer.Terms == nil &&
		slices.ContainsFunc(newer.Results, func(e evidence.Entry) bool {
			return e.Checkpoint != newer.Results[0].Checkpoint
		}) &&
		!slices.ContainsFunc(newer.Results, func(e evidence.Entry) bool { return e.Checkpoint == it.entry.Checkpoint })
}

func (it *item) replaces(older *item, apart []string) bool {
	if it.result == nil || older.result == nil {
		return true
	}
	mine, theirs := it.protocol(), older.protocol()
	return !slices.ContainsFunc(apart, func(field string) bool { return mine[field] != theirs[field] })
}

// completes reports whether this is a full answer to the question that a newer result stopped short of.
// A partial failure is decided, and an older pass must not hide it.
func (it *item) completes(newer *item) bool {
	provisional := newer.entry.Partial && newer.entry.Status == evidence.OK
	return provisional && it.entry.Key == newer.entry.Key && !it.entry.Partial && it.entry.Status != evidence.Error
}
