package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"census/harness/config"
	"census/harness/model"
	"census/harness/source/hub"
)

// MatchHub lists the models that a path in a repository stands for: a file, those that a glob
// matches, or those within a folder. The empty path is the top folder.
func MatchHub(snapshot *hub.Snapshot, pattern string, formats []model.Format) (Match, error) {
	_, missing := snapshot.Find(pattern)
	isFolder := len(filesIn(snapshot, pattern)) > 0
	takesSafetensors := func(folder string) bool {
		return slices.Contains(formats, model.Safetensors) && holdsSafetensors(NamesIn(snapshot, folder))
	}
	var itself []Model
	if folder := hubFolder(pattern); (isFolder || missing == nil) && takesSafetensors(folder) {
		itself = []Model{hubSafetensors(snapshot, folder)}
		itself[0].IsTarget = true
	}
	switch {
	case itself != nil && (!isFolder || len(formats) == 1):
		return Match{Models: itself}, nil
	case missing == nil, isFolder && slices.Contains(formats, model.Folder):
		return Match{Models: []Model{hubModel(snapshot, pattern)}}, nil
	case !isFolder && !isGlob(pattern):
		return Match{}, missing
	}
	found := Match{Models: itself, Glob: !isFolder}
	relation := "matches"
	typed := "hf://" + path.Join(snapshot.Address.Repo, pattern)
	if isFolder {
		relation, pattern = "in", path.Join(Escape(pattern), "**")
	}
	if !doublestar.ValidatePattern(pattern) {
		return found, badPattern(typed)
	}
	matches := func(name string) bool {
		return doublestar.MatchUnvalidated(strings.ToLower(pattern), strings.ToLower(name))
	}
	var names, pieces []string
	for _, name := range snapshot.Paths() {
		if whole := wholeOf(name); whole != "" && matches(whole) {
			pieces = append(pieces, name)
		}
		if folder := path.Dir(name); path.Base(name) == "config.json" && matches(folder) && takesSafetensors(folder) &&
			(itself == nil || itself[0].Path != snapshot.At(folder).String()) {
			found.Models = append(found.Models, hubSafetensors(snapshot, folder))
		}
		if path.Base(name) == "config.json" && slices.Contains(formats, model.Folder) && path.Dir(name) != "." {
			name = path.Dir(name)
		} else if !isHubModel(name, formats) {
			continue
		}
		if matches(name) {
			names = append(names, name)
		}
	}
	found.Notices = joinAdvice(append(pieces, names...))
	for _, name := range firstShards(names) {
		found.Models = append(found.Models, hubModel(snapshot, name))
	}
	if len(found.Models) == 0 {
		return found, found.noModel(relation, typed, formats)
	}
	return found, nil
}

func hubModel(snapshot *hub.Snapshot, name string) Model {
	model := Model{Path: snapshot.At(name).String()}
	if files, err := snapshot.Find(name); err == nil {
		model.SHA256 = files[0].SHA256
	}
	return model
}

// filesIn lists everything below a folder.
func filesIn(snapshot *hub.Snapshot, folder string) []hub.File {
	return slices.DeleteFunc(slices.Clone(snapshot.Files), func(file hub.File) bool {
		return folder != "" && !strings.HasPrefix(file.Path, folder+"/")
	})
}

type listing struct {
	snapshot *hub.Snapshot
	err      error
}

// list asks once for each revision, so that all of a run sees one commit of it.
func (e *expansion) list(ctx context.Context, text string) (*hub.Snapshot, hub.Address, error) {
	address, err := hub.ParseAddress(text)
	if err != nil {
		return nil, address, err
	}
	key := revisionOf(address)
	listed, asked := e.snapshots[key]
	if !asked {
		client, err := hub.New()
		if err != nil {
			return nil, address, err
		}
		listed.snapshot, listed.err = client.List(ctx, key)
		if listed.err == nil && listed.snapshot.Stale != nil {
			e.noticef("%s", listed.snapshot.StaleNotice())
		}
		e.snapshots[key] = listed
	}
	return listed.snapshot, address, listed.err
}

func revisionOf(address hub.Address) hub.Address {
	return hub.Address{Repo: address.Repo, Revision: cmp.Or(address.Revision, "main"), Commit: address.Commit}
}

// cachedCommit is the notice for the first of the paths whose revision was listed from the cache, if any was.
func (e *expansion) cachedCommit(paths ...config.Path) string {
	for _, path := range paths {
		address, _ := hub.ParseAddress(string(path)) // a local path gives an address that was never listed
		if snapshot := e.snapshots[revisionOf(address)].snapshot; snapshot != nil && snapshot.Stale != nil {
			return snapshot.StaleNotice()
		}
	}
	return ""
}

func (e *expansion) matchOnHub(ctx context.Context, text string) (Match, error) {
	if !hub.IsAddress(text) {
		return Match{}, errors.New(
			"a checkpoint is a local path or hf://owner/repo[@revision]/file, or ollama://NAME; " +
				"download this one first")
	}
	snapshot, address, err := e.list(ctx, text)
	if err != nil {
		return Match{Glob: isGlob(address.Path)}, err
	}
	return MatchHub(snapshot, address.Path, e.formats)
}

// pinExtra pins a file or folder that goes with a checkpoint, if it is on the Hub.
func (e *expansion) pinExtra(ctx context.Context, setting string, extra config.Path) config.Path {
	if !extra.Remote() {
		return extra
	}
	snapshot, address, err := e.list(ctx, string(extra))
	if err == nil {
		if _, err = fileOrFolder(snapshot, address.Path); err == nil {
			return config.Path(snapshot.At(address.Path).String())
		}
	}
	if !IsPassing(err) {
		e.cfg.Problemf(setting, "%v", err)
	}
	return extra
}

func fileOrFolder(snapshot *hub.Snapshot, name string) ([]hub.File, error) {
	if files := filesIn(snapshot, name); len(files) > 0 {
		return files, nil
	}
	return snapshot.Find(name)
}

func oneModel(snapshot *hub.Snapshot, name string, formats []model.Format) (hub.Address, error) {
	found, err := MatchHub(snapshot, name, formats)
	if err != nil {
		return hub.Address{}, err
	}
	if len(found.Models) > 1 {
		return hub.Address{}, fmt.Errorf("%s holds %d models; name one", snapshot.At(name), len(found.Models))
	}
	return hub.ParseAddress(found.Models[0].Path)
}
