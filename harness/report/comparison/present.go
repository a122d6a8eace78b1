package comparison

import (
	"cmp"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/judge"
)

// latestRuns gives, for each config that has a run, the latest run of that config.
// A config is known by its path, so a later one stands for it if it is the same config after a move.
func (a *archive) latestRuns() map[evidence.Digest]*evidence.Run {
	latest := map[evidence.Digest]*evidence.Run{}
	var current []*evidence.Run
	for _, run := range slices.Backward(a.runs) {
		if latest[run.Config] != nil {
			continue
		}
		if i := slices.IndexFunc(current, func(later *evidence.Run) bool { return movedTo(run, later) }); i >= 0 {
			latest[run.Config] = current[i]
		} else {
			latest[run.Config], current = run, append(current, run)
		}
	}
	return latest
}

// movedTo reports whether two runs under different paths are of one config. Either its folder moved with the
// results in it, or the later run asked all the earlier one's questions and still has all its checkpoints.
func movedTo(earlier, later *evidence.Run) bool {
	if later.Terms == nil || earlier.Reference != later.Reference {
		return false
	}
	if earlier.Terms != nil && earlier.Terms.Place == later.Terms.Place && earlier.Host.Name == later.Host.Name {
		return true
	}
	asked := map[evidence.Key]bool{}
	for _, entry := range later.Entries() {
		asked[entry.Key] = true
	}
	for _, entry := range earlier.Entries() {
		if _, listed := later.Terms.Listing(entry.Checkpoint); !listed || !asked[entry.Key] {
			return false
		}
	}
	return len(earlier.Results) > 0
}

// yardsticks gives, for each dump and each key that a candidate may have been compared with, the files behind it.
func (a *archive) yardsticks() map[string][]evidence.Key {
	files := map[string][]evidence.Key{}
	for _, result := range a.results {
		name := string(result.Key)
		if result.Scoring != nil && result.Scoring.Dump != "" {
			name = string(result.Scoring.Dump)
		} else if result.Stage == evidence.StageCand || result.Stage == evidence.StageVerify || files[name] != nil {
			continue
		}
		files[name] = append(files[name], evidence.FilesKey(result.Subject.Files))
	}
	return files
}

// hasPastReference reports whether an item was compared with a file that is no longer its config's reference.
func (it *item) hasPastReference(yardsticks map[string][]evidence.Key) bool {
	if it.result == nil || it.latest == nil || it.latest.Terms == nil || it.run == nil {
		return false
	}
	reference, _ := it.latest.Terms.Listing(it.latest.Reference)
	files := yardsticks[cmp.Or(it.result.Protocol[evidence.FieldDump], it.result.Protocol[evidence.FieldInput])]
	return reference.Files != "" && len(files) > 0 && !slices.Contains(files, reference.Files)
}

// isPast reports whether the latest run of an item's config no longer has its checkpoint, its
// files, its corpus or its role.
func (it *item) isPast() bool {
	if it.latest == nil || it.latest.Terms == nil || it.run == nil && it.when() > it.latest.ID {
		return false
	}
	terms := it.latest.Terms
	listing, listed := terms.Listing(it.entry.Checkpoint)
	files := evidence.FilesKey(it.subject().Files)
	isReference := it.entry.Checkpoint == it.latest.Reference
	return !listed || listing.Files != "" && files != "" && listing.Files != files ||
		it.entry.Corpus != "" && !slices.Contains(terms.Corpora, it.entry.Corpus) ||
		it.scoring() && isReference == (it.entry.Stage == evidence.StageCand)
}

// judgeAnew holds the results of earlier runs to the gates and `accept` of their config's latest run.
func judgeAnew(items []*item) {
	byRun := map[*evidence.Run][]judge.Job{}
	for _, it := range items {
		if it.run != nil && it.latest != nil && it.latest.Terms != nil {
			byRun[it.latest] = append(byRun[it.latest], judge.Job{Entry: &it.entry, Result: it.result})
		}
	}
	for run, jobs := range byRun {
		judge.Apply(run, jobs)
	}
}

// judgeRow gives a row its verdict, under the terms of the newest run that bears on it.
func judgeRow(row *Row, corpus string) {
	var entries []evidence.Entry
	run := new(evidence.Run)
	for _, it := range row.items {
		entries = append(entries, it.entry)
		if own := cmp.Or(it.latest, it.run); own != nil && own.ID > run.ID && row.Role != Floor {
			run = own
		}
	}
	var corpora []string
	if corpus != "" {
		corpora = []string{corpus}
	}
	row.Verdict, row.NotJudged = judge.Checkpoint(run, entries, corpora)
	if row.Verdict != evidence.VerdictPass && row.Verdict != evidence.VerdictProvisional {
		return
	}
	switch {
	case slices.ContainsFunc(row.Jobs, func(job Job) bool { return job.Unjudged }):
		row.Verdict = evidence.VerdictNotJudged
	case mayHaveChanged(row, run):
		row.Verdict, row.NotJudged = evidence.VerdictNotJudged, "its file may have changed since it was measured"
	}
}

// mayHaveChanged reports whether a later run on the same host found the row's files touched, and did not read them.
func mayHaveChanged(row *Row, run *evidence.Run) bool {
	if run.Terms == nil {
		return false
	}
	listing, _ := run.Terms.Listing(row.Checkpoint)
	return listing.Unhashed && row.Jobs[0].Host.Name == run.Host.Name
}
