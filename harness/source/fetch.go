package source

import (
	"context"
	"errors"
	"slices"

	"census/harness/config"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/source/hub"
)

var errNotCached = errors.New("not in the cache")

// Fetch returns the checkpoint with local paths, downloading whatever of it is on the Hub and not in the
// Hub's cache. It fills in HubSHA256, so that a cached file that went bad is caught.
func Fetch(
	ctx context.Context, cfg *config.Config, formats []model.Format, checkpoint config.Checkpoint, progress func(done, total int64),
) (config.Checkpoint, error) {
	return fetcher{cfg: cfg, formats: formats, progress: progress, download: true}.checkpoint(ctx, checkpoint)
}

// Cached is Fetch where that would download nothing. Otherwise it returns the checkpoint as it is, and false.
func Cached(
	ctx context.Context, cfg *config.Config, formats []model.Format, checkpoint config.Checkpoint,
) (config.Checkpoint, bool) {
	local, err := fetcher{cfg: cfg, formats: formats}.checkpoint(ctx, checkpoint)
	if err != nil {
		return checkpoint, false
	}
	return local, true
}

// IsRemote reports whether any part of a checkpoint needs Fetch.
func IsRemote(checkpoint config.Checkpoint) bool {
	return checkpoint.Path.Remote() || slices.ContainsFunc(checkpoint.Companions(), (*config.Path).Remote)
}

type fetcher struct {
	cfg      *config.Config
	formats  []model.Format
	progress hub.Progress
	download bool
	// hashes gathers the Hub's hash of each file by its local path.
	hashes map[string]config.Digest
}

func (f fetcher) checkpoint(ctx context.Context, checkpoint config.Checkpoint) (config.Checkpoint, error) {
	f.hashes = map[string]config.Digest{}
	checkpoint.HubSHA256 = f.hashes
	weights := func(snapshot *hub.Snapshot, name string) (string, []hub.File, error) {
		address, err := oneModel(snapshot, name, f.formats)
		if err != nil {
			return "", nil, err
		}
		if slices.Contains(f.formats, model.Safetensors) && holdsSafetensors(NamesIn(snapshot, address.Path)) {
			files, err := safetensorsFiles(snapshot, address.Path)
			return address.Path, files, err
		}
		if files := filesIn(snapshot, address.Path); len(files) > 0 {
			return address.Path, files, nil
		}
		shards := gguf.Shards(address.Path)
		files, err := snapshot.Find(shards...)
		if slices.Contains(f.formats, model.HGN) {
			files = append(files, halogenSidecars(snapshot, shards[0], checkpoint, f.cfg.KnobsFor(checkpoint))...)
		}
		return shards[0], files, err
	}
	extra := func(snapshot *hub.Snapshot, name string) (string, []hub.File, error) {
		files, err := fileOrFolder(snapshot, name)
		return name, files, err
	}
	if err := f.localise(ctx, &checkpoint.Path, weights); err != nil {
		return checkpoint, err
	}
	for _, companion := range checkpoint.Companions() {
		if err := f.localise(ctx, companion, extra); err != nil {
			return checkpoint, err
		}
	}
	return checkpoint, nil
}

// chooser says what a name in a repository comes to, and which files that takes.
type chooser func(snapshot *hub.Snapshot, name string) (chosen string, files []hub.File, err error)

func (f fetcher) localise(ctx context.Context, path *config.Path, choose chooser) error {
	if !path.Remote() {
		return nil
	}
	address, err := hub.ParseAddress(string(*path))
	if err != nil {
		return err
	}
	client, err := hub.New()
	if err != nil {
		return err
	}
	snapshot, err := client.List(ctx, address)
	if err != nil {
		return err
	}
	name, files, err := choose(snapshot, address.Path)
	if err != nil {
		return err
	}
	if !f.download && slices.ContainsFunc(files, func(file hub.File) bool { return !client.Has(snapshot, file) }) {
		return errNotCached
	}
	if _, err := client.Download(ctx, snapshot, files, f.progress); err != nil {
		return err
	}
	for _, file := range files {
		if file.SHA256 != "" {
			f.hashes[client.LocalPath(snapshot.At(file.Path))] = config.Digest(file.SHA256)
		}
	}
	*path = config.Path(client.LocalPath(snapshot.At(name)))
	return nil
}
