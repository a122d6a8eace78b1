package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"census/harness/config"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/source/hub"
	"census/harness/source/ollama"
)

// Expand rewrites cfg.Checkpoints: each glob becomes a row a model, and each hf:// address is
// pinned to a commit, and ollama://NAME becomes its file. It downloads nothing. Mistakes go to
// cfg.Problemf; the error is for a glob that could not be listed.
func Expand(
	ctx context.Context, cfg *config.Config, formatsOf func(config.Checkpoint) []model.Format,
) (notices []string, err error) {
	e := &expansion{cfg: cfg, snapshots: map[hub.Address]listing{}}
	entries := make([]entry, len(cfg.Checkpoints))
	for i, checkpoint := range cfg.Checkpoints {
		e.formats = formatsOf(checkpoint)
		if entries[i], err = e.resolve(ctx, checkpoint); err != nil {
			return nil, err
		}
	}
	var rows config.Checkpoints
	for _, entry := range entries {
		if entry.matches == nil {
			rows = append(rows, entry.Checkpoint)
			continue
		}
		matched, err := e.rows(ctx, entry, entries, rows)
		if err != nil {
			return nil, err
		}
		rows = append(rows, matched...)
	}
	cfg.Checkpoints = rows
	return e.notices, nil
}

type expansion struct {
	cfg *config.Config
	// formats are those of the entry that is being resolved.
	formats   []model.Format
	snapshots map[hub.Address]listing
	notices   []string
}

// entry is a checkpoint as the config has it.
type entry struct {
	config.Checkpoint
	// matches is nil unless the entry is a glob that stands for rows.
	matches []Model
	// model is what any other entry names, as far as that is known.
	model Model
}

func (e *expansion) noticef(format string, args ...any) {
	e.notices = append(e.notices, fmt.Sprintf(format, args...))
}

func (e *expansion) resolve(ctx context.Context, checkpoint config.Checkpoint) (entry, error) {
	setting, path := "checkpoints."+checkpoint.Name, string(checkpoint.Path)
	typed := checkpoint
	checkpoint.NgramTable = e.pinExtra(ctx, setting+".ngram_table", checkpoint.NgramTable)
	checkpoint.Tokenizer = e.pinExtra(ctx, setting+".tokenizer", checkpoint.Tokenizer)

	var found Match
	var err error
	if checkpoint.Path.Remote() && !ollama.IsAddress(path) {
		found, err = e.matchOnHub(ctx, path)
	} else {
		found, err = MatchLocal(path, e.formats)
	}
	checkpoint.CachedCommit = e.cachedCommit(typed.Path, typed.NgramTable, typed.Tokenizer)
	resolved := entry{Checkpoint: checkpoint}
	switch isReference := checkpoint.Name == e.cfg.Reference; {
	case ctx.Err() != nil:
		return entry{}, context.Cause(ctx)
	case IsPassing(err) && found.Glob:
		return entry{}, fmt.Errorf("list %s: %w", setting, err)
	case IsPassing(err): // Fetch tries again, and only this checkpoint depends on it
	case errors.Is(err, ErrNoModel) && isReference && len(checkpoint.SHA256) > 0 && !checkpoint.Path.Remote():
		// A pinned reference may have been deleted, and its name may look like a glob.
	case err != nil:
		e.cfg.Problemf(setting+".path", "%v", err)
	case found.Glob && !isReference:
		e.refuseSingular(setting, checkpoint)
		resolved.matches = found.Models
		e.notices = append(e.notices, found.Notices...)
	case len(found.Models) > 1 && isReference:
		e.cfg.Problemf(setting+".path",
			"the reference is one model and this matches %d; give it an entry of its own, such as %s",
			len(found.Models), found.Models[0].Path)
	case len(found.Models) > 1:
		e.cfg.Problemf(setting+".path", "%s holds %d models; name one, or add /** for a row each",
			path, len(found.Models))
	default:
		resolved.model = found.Models[0]
		resolved.Path = config.Path(resolved.model.Path)
		if sum := resolved.model.SHA256; sum != "" && len(checkpoint.SHA256) > 0 &&
			sum != string(checkpoint.SHA256.First()) {
			e.cfg.Problemf(setting+".sha256",
				"the Hub's file has SHA-256 %s; correct this, or name the revision you mean with @", sum)
		}
	}
	return resolved, nil
}

// IsPassing reports whether the Hub may answer the same request later.
func IsPassing(err error) bool {
	return errors.Is(err, hub.ErrUnreachable) || errors.Is(err, hub.ErrRateLimited)
}

// refuseSingular reports the settings that can be true of one file only.
func (e *expansion) refuseSingular(setting string, glob config.Checkpoint) {
	for key, set := range map[string]bool{"sha256": len(glob.SHA256) > 0, "accept_verify": glob.AcceptVerify != ""} {
		if set {
			e.cfg.Problemf(setting+"."+key,
				"a hash names one file and this path is a glob; give that file an entry of its own")
		}
	}
}

// rows gives a row to each of a glob's models that has no entry of its own and is ready to be read.
func (e *expansion) rows(
	ctx context.Context, glob entry, entries []entry, earlier config.Checkpoints,
) (config.Checkpoints, error) {
	var reference Model
	taken, models, globs := map[string]bool{}, slices.Clone(glob.matches), 0
	for _, other := range entries {
		taken[other.Name] = other.matches == nil
		if other.matches != nil {
			globs++
		} else if isReference := other.Name == e.cfg.Reference; isReference ||
			measuredAlike(other.Checkpoint, glob.Checkpoint) {
			models = slices.DeleteFunc(models, func(model Model) bool {
				return model.is(other.model, string(other.SHA256.First()))
			})
			if isReference {
				reference = other.model
			}
		}
	}
	for _, row := range earlier {
		taken[row.Name] = true
	}
	if len(models) == 0 {
		e.noticef("%s matches only models that have an entry of their own", glob.Name)
	}
	unfinished, err := beingWritten(ctx, models)
	if err != nil {
		return nil, err
	}

	var rows config.Checkpoints
	for i, name := range Names(models, gguf.FirstShard(reference.Path), string(glob.Path)) {
		if unfinished[i] {
			e.noticef("%s is still being written, and is left for the next run", models[i].Path)
			continue
		}
		if globs > 1 {
			name = glob.Name + "-" + name
		}
		for taken[name] {
			name = glob.Name + "-" + name
		}
		row := glob.Checkpoint
		row.Name, row.Path, taken[name] = name, config.Path(models[i].Path), true
		e.cfg.Derived("checkpoints."+name, "checkpoints."+glob.Name)
		rows = append(rows, row)
	}
	return rows, nil
}

func measuredAlike(a, b config.Checkpoint) bool {
	return config.SameTarget(a, b) && a.Build() == b.Build() && maps.Equal(a.Knobs, b.Knobs)
}
