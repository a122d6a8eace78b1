package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json" // encoding/json/v2, which reads evidence three times as fast
	"golang.org/x/sync/errgroup"

	"census/harness/evidence"
)

// Result reads one result.
func (r Results) Result(key evidence.Key, id string) (*evidence.Result, error) {
	result := new(evidence.Result)
	return r.readResult(key, id, result, result, &result.Seal)
}

// brief passes over the bulk of a result, and does not check its seal.
func (r Results) brief(key evidence.Key, id string) (*evidence.Result, error) {
	result := new(evidence.Result)
	return r.readResult(key, id, result, &struct {
		*evidence.Result
		Provenance ignored `json:"provenance"`
		Cases      ignored `json:"cases"`
		Checks     ignored `json:"checks"`
		Details    ignored `json:"details"`
		Artifacts  ignored `json:"artifacts"`
		Zeros      ignored `json:"zeros"`
	}{Result: result}, nil)
}

type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

// readResult decodes into shape, which fills result.
func (r Results) readResult(
	key evidence.Key, id string, result *evidence.Result, shape any, seal *evidence.Digest,
) (*evidence.Result, error) {
	path := r.ResultPath(key, id)
	if err := readJSON(path, shape, &result.Schema, seal); err != nil {
		return nil, err
	}
	if result.ID != id || result.Key != key {
		return nil, damaged(path, "it is not the result that its name says")
	}
	return result, nil
}

// Run reads one run's record.
func (r Results) Run(id string) (*evidence.Run, error) {
	run := new(evidence.Run)
	if err := readJSON(r.RunPath(id), run, &run.Schema, &run.Seal); err != nil {
		return nil, err
	}
	if run.ID != id {
		return nil, damaged(r.RunPath(id), "it is not the run that its name says")
	}
	return run, nil
}

// ResultIDs lists the results under a key, oldest first.
func (r Results) ResultIDs(key evidence.Key) ([]string, error) { return listIDs(r.keyDir(key)) }

// RunIDs lists the runs, oldest first.
func (r Results) RunIDs() ([]string, error) { return listIDs(r.runsDir()) }

// AllResults reads every result, oldest first. A file that cannot be read gives an error of its own and hides no other.
func (r Results) AllResults() ([]*evidence.Result, []error) { return r.all(r.Result) }

// AllBriefs is AllResults without provenance, cases, checks, details and artifacts, in a fraction
// of the time and memory.
func (r Results) AllBriefs() ([]*evidence.Result, []error) { return r.all(r.brief) }

func (r Results) all(read func(evidence.Key, string) (*evidence.Result, error)) ([]*evidence.Result, []error) {
	keys, err := os.ReadDir(r.measurementsDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, []error{err}
	}
	var all gathered[*evidence.Result]
	for _, key := range keys {
		if !key.IsDir() {
			continue
		}
		ids, err := r.ResultIDs(evidence.Key(key.Name()))
		all.read(ids, err, func(id string) (*evidence.Result, error) { return read(evidence.Key(key.Name()), id) })
	}
	return all.sorted(func(result *evidence.Result) string { return result.ID })
}

// AllRuns reads every run's record as AllResults reads results.
func (r Results) AllRuns() ([]*evidence.Run, []error) {
	var all gathered[*evidence.Run]
	ids, err := r.RunIDs()
	all.read(ids, err, r.Run)
	return all.sorted(func(run *evidence.Run) string { return run.ID })
}

// gathered reads files in parallel.
type gathered[T any] struct {
	group  *errgroup.Group
	mu     sync.Mutex
	values []T
	errs   []error
}

func (g *gathered[T]) read(ids []string, listErr error, read func(id string) (T, error)) {
	if g.group == nil {
		g.group = new(errgroup.Group)
		g.group.SetLimit(runtime.GOMAXPROCS(0))
	}
	if listErr != nil {
		g.add(*new(T), listErr)
	}
	for batch := range slices.Chunk(ids, 64) {
		g.group.Go(func() error {
			for _, id := range batch {
				g.add(read(id))
			}
			return nil
		})
	}
}

func (g *gathered[T]) add(value T, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		g.errs = append(g.errs, err)
	} else {
		g.values = append(g.values, value)
	}
}

func (g *gathered[T]) sorted(id func(T) string) ([]T, []error) {
	if g.group != nil {
		_ = g.group.Wait() // errors are in g.errs
	}
	order := OldestFirst()
	slices.SortFunc(g.values, func(a, b T) int { return order(id(a), id(b)) })
	slices.SortFunc(g.errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	return g.values, g.errs
}

// listIDs passes over artifacts and temporary files, whose names hold a second dot.
func listIDs(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []string
	for _, entry := range entries {
		if id, extension, _ := strings.Cut(entry.Name(), "."); extension == "json" {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, OldestFirst())
	return ids, err
}

// readJSON checks the fields of into that schema and seal point to. A nil seal is not checked.
func readJSON(path string, into any, schema *int, seal *evidence.Digest) error {
	content, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return err
	}
	err = json.Unmarshal(content, into)
	switch {
	case *schema > evidence.Version:
		return fmt.Errorf("%s has format %d and this census reads up to %d; upgrade census",
			path, *schema, evidence.Version)
	case err != nil:
		return damaged(path, err.Error())
	case *schema < 1:
		return fmt.Errorf("%s is not census evidence: it has no schema", path)
	case seal != nil:
		return checkSeal(path, content, *seal)
	}
	return nil
}
