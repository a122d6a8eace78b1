package gc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

// quiet is how long a file that another process or host may be working on must have been left alone.
const quiet = 24 * time.Hour

var (
	dumpName   = regexp.MustCompile(`^[0-9a-f]{64}$`)
	stdoutName = regexp.MustCompile(`^\w+\.stdout$`)
)

// survey lists everything that could ever be pruned. Logs are found through their results,
// so one that a running census has yet to name is never among them.
func survey(cfg *config.Config, needed func(*evidence.Result) bool, allDumps bool) ([]Item, error) {
	results, cache := store.Results(cfg.Results), store.Cache(cfg.Cache)
	measured, unreadable := results.AllResults()
	runs, unreadableRuns := results.AllRuns()
	if err := errors.Join(append(unreadable, unreadableRuns...)...); err != nil {
		return nil, fmt.Errorf("nothing was removed, since what is needed cannot be told; restore or move away:\n%w",
			err)
	}

	var items []Item
	for _, result := range measured {
		for _, artifact := range result.Artifacts {
			if !isLog(artifact) {
				continue
			}
			if item, there := fileItem(Log, results.ArtifactPath(result, artifact.Name)); there {
				items = append(items, item)
			}
		}
	}
	items = slices.Concat(items, slurmLogs(cache), orphans(results))
	dumps, err := os.ReadDir(cache.DumpsDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	claims := claimsOn(cfg.ID(), measured, runs, needed)
	for _, entry := range dumps {
		digest := evidence.Digest(entry.Name())
		if item, there := fileItem(Dump, cache.DumpPath(digest)); there && dumpName.MatchString(entry.Name()) {
			item.Protection = claims.protection(digest, allDumps)
			items = append(items, item)
		}
	}
	for _, dir := range cache.AbandonedScratch() {
		items = append(items, scratchItem(dir))
	}
	return items, nil
}

// isLog picks an engine's raw output, which no reuse or report depends on.
func isLog(artifact evidence.Artifact) bool {
	return artifact.Name == evidence.ArtifactLog || stdoutName.MatchString(artifact.Name)
}

// slurmLogs leaves out those of the last day, whose jobs may still be writing on another host.
func slurmLogs(cache store.Cache) (items []Item) {
	logs, _ := fs.Glob(os.DirFS(string(cache)), "slurm/*/*.log") // the pattern is sound
	for _, log := range logs {
		if item, there := fileItem(Log, filepath.Join(string(cache), log)); there && time.Since(item.Written) > quiet {
			items = append(items, item)
		}
	}
	return items
}

// orphans leaves out those whose result may be about to follow, from a save or an rsync. Their age
// is that of their ctime, since rsync gives a file that has just arrived the mtime of its source.
func orphans(results store.Results) (items []Item) {
	for _, path := range results.Orphans() {
		item, there := fileItem(Orphan, path)
		stamp, err := store.StampOf(path)
		item.Written = time.Unix(0, stamp.Changed)
		if there && err == nil && time.Since(item.Written) > quiet {
			items = append(items, item)
		}
	}
	return items
}

func fileItem(kind Kind, path string) (item Item, there bool) {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return Item{}, false
	}
	return Item{Kind: kind, Path: path, Bytes: info.Size(), Written: info.ModTime()}, true
}

func scratchItem(dir string) Item {
	item := Item{Kind: Scratch, Path: dir}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		file, _ := fileItem(Scratch, path) // the size is only for the report
		item.Bytes += file.Bytes
		return nil
	})
	return item
}

// claims holds every dump that the results folder names, with the strongest reason to keep it.
type claims map[evidence.Digest]Protection

func claimsOn(
	self evidence.Digest, measured []*evidence.Result, runs []*evidence.Run, needed func(*evidence.Result) bool,
) claims {
	claimed, dumpOf, newestNeeded := claims{}, map[string]evidence.Digest{}, map[evidence.Key]evidence.Digest{}
	for _, result := range measured {
		if result.Scoring != nil && result.Scoring.Dump != "" {
			claimed[result.Scoring.Dump], dumpOf[result.ID] = "", result.Scoring.Dump
			if needed(result) {
				newestNeeded[result.Key] = result.Scoring.Dump
			}
		}
	}
	type use struct {
		config evidence.Digest
		host   string
		job    evidence.JobName
	}
	latest := map[use]evidence.Digest{}
	for _, run := range runs {
		for _, entry := range run.Entries() {
			if dump, made := dumpOf[entry.Result]; made {
				latest[use{run.Config, run.Host.Name, entry.JobName()}] = dump
			}
		}
	}
	for user, dump := range latest {
		if claimed[dump] != Needed {
			claimed[dump] = Foreign
		}
		if user.config == self {
			claimed[dump] = Needed
		}
	}
	for _, dump := range newestNeeded {
		claimed[dump] = Needed
	}
	return claimed
}

// protection takes a dump that no result here names for one of another results folder.
func (c claims) protection(dump evidence.Digest, allDumps bool) Protection {
	protection, named := c[dump]
	if !named {
		protection = Foreign
	}
	if protection == Foreign && allDumps {
		return ""
	}
	return protection
}
