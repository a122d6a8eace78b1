package gc

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

const defaultAge = 30 * 24 * time.Hour

// Policy says what to prune. A nil limit does not apply; with neither, OlderThan is defaultAge.
type Policy struct {
	OlderThan *time.Duration
	// MaxBytes is for dumps, logs and orphans together, those that must stay included.
	MaxBytes *int64
	// AllDumps also prunes the dumps of other configs that share the cache.
	AllDumps bool
	DryRun   bool
}

// Kind is a kind of file that may be pruned.
type Kind string

// The kinds.
const (
	Dump    Kind = "dump"
	Log     Kind = "log"
	Scratch Kind = "scratch"
	// Orphan is an artifact whose result was never stored.
	Orphan Kind = "orphan"
)

// Protection is why an item stays whatever the limits.
type Protection string

// The protections.
const (
	Needed  Protection = "the config needs it"
	InUse   Protection = "a running census is using it"
	Foreign Protection = "another config may need it; --all-dumps prunes it too"
)

// Item is a file, or a scratch folder.
type Item struct {
	Kind       Kind
	Path       string
	Bytes      int64
	Written    time.Time
	Protection Protection
}

// Report is what Prune did, or in a dry run would do.
type Report struct {
	Policy  Policy
	Removed []Item
	// Spared were due by the limits, and protected.
	Spared []Item
	// LeftBytes is the size of the dumps, logs and orphans that remain.
	LeftBytes int64
}

// Prune removes what is due, oldest first. It never removes the dump of a key's newest result that is needed,
// nor those of the config's latest run. A file that will not go does not stop the rest.
func Prune(cfg *config.Config, needed func(*evidence.Result) bool, policy Policy) (*Report, error) {
	if policy.OlderThan == nil && policy.MaxBytes == nil {
		policy.OlderThan = new(defaultAge)
	}
	items, err := survey(cfg, needed, policy.AllDumps)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(items, func(a, b Item) int { return a.Written.Compare(b.Written) })
	report := &Report{Policy: policy}
	for _, item := range items {
		if item.Kind != Scratch {
			report.LeftBytes += item.Bytes
		}
	}
	var errs []error
	for _, item := range items {
		if !policy.due(item, report.LeftBytes) {
			continue
		}
		if item.Protection == "" {
			item.Protection, err = remove(store.Cache(cfg.Cache), item, policy.DryRun)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, err)
				continue
			}
		}
		if item.Protection != "" {
			report.Spared = append(report.Spared, item)
			continue
		}
		report.Removed = append(report.Removed, item)
		if item.Kind != Scratch {
			report.LeftBytes -= item.Bytes
		}
	}
	return report, errors.Join(errs...)
}

func (p Policy) due(item Item, leftBytes int64) bool {
	return item.Kind == Scratch ||
		p.OlderThan != nil && time.Since(item.Written) > *p.OlderThan ||
		p.MaxBytes != nil && leftBytes > *p.MaxBytes
}

func remove(cache store.Cache, item Item, dryRun bool) (Protection, error) {
	switch {
	case item.Kind == Dump:
		free, err := removeDump(cache, item, dryRun)
		if !free && err == nil {
			return InUse, nil
		}
		return "", err
	case dryRun:
		return "", nil
	case item.Kind == Scratch:
		return "", store.RemoveScratch(item.Path)
	}
	return "", os.Remove(item.Path)
}

func removeDump(cache store.Cache, item Item, dryRun bool) (free bool, err error) {
	if !dryRun {
		return cache.RemoveDump(evidence.Digest(filepath.Base(item.Path)))
	}
	lock := flock.New(item.Path, flock.SetFlag(os.O_RDWR))
	free, err = lock.TryLock()
	return free, errors.Join(err, lock.Close())
}
