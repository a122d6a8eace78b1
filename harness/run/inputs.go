package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/source"
	"census/harness/source/corpus"
	"census/harness/stage"
)

// inputs are the checkpoints and corpora that have been looked for on this host, by name.
type inputs struct {
	cfg         *config.Config
	target      func(config.Checkpoint) *stage.Target
	checkpoints map[string]*checkpointFiles
	corpora     map[string]*corpusFile
}

// checkpointFiles are a checkpoint's files on this host.
type checkpointFiles struct {
	checkpoint config.Checkpoint
	files      []model.File
	// hashes go with files. They are nil until every file is hashed.
	hashes []store.Hashed
	// identity is set with hashes, or from the cache for a deleted reference.
	identity []evidence.File
	deleted  bool
	// ready is set once there is an identity or an error, or it is known that there will be neither.
	ready bool
	err   error
}

// corpusFile is a corpus on this host.
type corpusFile struct {
	corpus config.Corpus
	stamp  store.Stamp
	digest evidence.Digest
	err    error
}

// findInputs finds the local files that some jobs and their inputs need, and reports the checkpoints that will not do.
func findInputs(cfg *config.Config, target func(config.Checkpoint) *stage.Target, jobs []*stage.Job) *inputs {
	in := &inputs{cfg, target, map[string]*checkpointFiles{}, map[string]*corpusFile{}}
	for _, chosen := range jobs {
		for job := chosen; job != nil; job = job.Input {
			for _, checkpoint := range job.Reads() {
				if in.checkpoints[checkpoint.Name] == nil {
					in.checkpoints[checkpoint.Name] = in.locate(checkpoint)
				}
			}
			in.findCorpus(job)
		}
	}
	for name, found := range in.checkpoints {
		if found.err != nil {
			cfg.Problemf("checkpoints."+name+".path", "%v", found.err)
		}
	}
	return in
}

func (in *inputs) findCorpus(job *stage.Job) {
	if job.Corpus != nil && in.corpora[job.Corpus.Name] == nil {
		in.corpora[job.Corpus.Name] = readCorpus(*job.Corpus)
	}
}

func (in *inputs) reportBadCorpora() {
	for name, found := range in.corpora {
		if found.err != nil {
			in.cfg.Problemf("corpus."+name, "%v", found.err)
		}
	}
}

// locate lists a checkpoint's files, with their hashes if all are remembered. It reads and downloads nothing.
func (in *inputs) locate(checkpoint config.Checkpoint) *checkpointFiles {
	found, cache := &checkpointFiles{checkpoint: checkpoint}, store.Cache(in.cfg.Cache)
	if source.IsRemote(checkpoint) {
		return found
	}
	if _, err := os.Stat(string(checkpoint.Path)); checkpoint.Path != "" && err != nil {
		if checkpoint.Name == in.cfg.Reference && len(checkpoint.SHA256) > 0 && errors.Is(err, fs.ErrNotExist) {
			found.identity, found.deleted = cache.KnownFiles(checkpoint.SHA256.First(), found.companions())
		}
		if !found.deleted {
			found.err = withNearestFile(err)
		}
		found.ready = true
		return found
	}
	engine := in.target(checkpoint).Engine
	if engine == nil {
		return found
	}
	found.files, found.err = engine.Files(checkpoint)
	if found.err != nil {
		found.ready = true
		return found
	}
	var hashes []store.Hashed
	for _, file := range found.files {
		hashed, known := cache.KnownHash(file.Path)
		if !known {
			return found
		}
		hashes = append(hashes, hashed)
	}
	found.setHashes(hashes)
	return found
}

// locateCached is locate for a checkpoint that is not worth a download.
func (in *inputs) locateCached(ctx context.Context, checkpoint config.Checkpoint) *checkpointFiles {
	if source.IsRemote(checkpoint) {
		local, cached := source.Cached(ctx, in.cfg, in.target(checkpoint).Formats, checkpoint)
		if !cached {
			return &checkpointFiles{checkpoint: checkpoint, ready: true, err: errNotDownloaded}
		}
		checkpoint = local
	}
	return in.locate(checkpoint)
}

var errNotDownloaded = errors.New("it has not been downloaded")

// readCachedCorpus is readCorpus for a corpus that is not worth a download.
func (in *inputs) readCachedCorpus(text config.Corpus) *corpusFile {
	if text.Path.Remote() {
		if local, cached := source.CachedCorpus(in.cfg, text); cached {
			text = local
		}
	}
	return readCorpus(text)
}

// isHashed reports whether the job's files are known, or known to be unreadable.
func (in *inputs) isHashed(job *stage.Job) bool {
	return !slices.ContainsFunc(job.Reads(), func(c config.Checkpoint) bool { return !in.checkpoints[c.Name].ready })
}

// unhashed lists the checkpoints that are still to be read. The reference goes first, since everything waits for it.
func (in *inputs) unhashed() (checkpoints []config.Checkpoint) {
	for _, listed := range in.cfg.Checkpoints {
		switch found := in.checkpoints[listed.Name]; {
		case found == nil || found.ready:
		case listed.Name == in.cfg.Reference:
			checkpoints = slices.Insert(checkpoints, 0, found.checkpoint)
		default:
			checkpoints = append(checkpoints, found.checkpoint)
		}
	}
	return checkpoints
}

func (c *checkpointFiles) setHashes(hashes []store.Hashed) {
	c.hashes, c.ready = hashes, true
	for i, file := range c.files {
		c.identity = append(c.identity,
			evidence.File{
				Role: file.Role, Name: filepath.Base(file.Path), SHA256: hashes[i].SHA256, Bytes: hashes[i].Bytes,
			})
	}
}

func (c *checkpointFiles) checkStamps() (err error) {
	for i, file := range c.files {
		err = cmp.Or(err, c.hashes[i].Check(file.Path))
	}
	return err
}

// companions tells apart the checkpoints that share a file of weights. It is part of a name in the cache.
func (c *checkpointFiles) companions() string {
	var quoted []string
	for _, path := range c.checkpoint.Companions() {
		quoted = append(quoted, strconv.Quote(string(*path)))
	}
	return strings.Join(quoted, " ")
}

// withNearestFile suggests the neighbour that a missing path probably meant.
func withNearestFile(err error) error {
	missing, ok := errors.AsType[*fs.PathError](err)
	if !ok || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	neighbours, _ := os.ReadDir(filepath.Dir(missing.Path))
	names := make([]string, len(neighbours))
	for i, neighbour := range neighbours {
		names[i] = neighbour.Name()
	}
	if nearest, near := config.Nearest(filepath.Base(missing.Path), names); near &&
		nearest != filepath.Base(missing.Path) {
		return fmt.Errorf("there is no file %s (did you mean %q?)", missing.Path, nearest)
	}
	return fmt.Errorf("there is no file %s; correct the path (a relative one starts at the config's folder)",
		missing.Path)
}

func readCorpus(text config.Corpus) *corpusFile {
	found, path := &corpusFile{corpus: text}, string(text.Path)
	if path == "" {
		found.digest = evidence.Digest(text.SHA256) // which a pack has given
	}
	if path == "" || text.Path.Remote() {
		return found
	}
	stamp, stampErr := store.StampOf(path)
	read, readErr := corpus.Read(path)
	switch expected := evidence.Digest(text.SHA256); {
	case stampErr != nil || readErr != nil:
		found.err = withNearestFile(cmp.Or(stampErr, readErr))
	case expected != "" && expected != read.FileDigest && expected != read.Digest:
		found.err = fmt.Errorf("the SHA-256 of %s is %s; correct sha256, or get the text again", path, read.FileDigest)
	default:
		found.stamp, found.digest = stamp, read.Digest
	}
	return found
}

// fetchCorpora downloads the corpora that are URLs.
func (in *inputs) fetchCorpora(ctx context.Context, printer *progress.Printer) {
	for name, remote := range in.corpora {
		if !remote.corpus.Path.Remote() {
			continue
		}
		bar := printer.Start("fetch " + name)
		local, err := source.FetchCorpus(ctx, in.cfg, remote.corpus, downloading(bar))
		bar.Done()
		if err != nil {
			remote.err = err
		} else {
			in.corpora[name] = readCorpus(local)
		}
	}
}

func downloading(bar *progress.Bar) func(done, total int64) {
	return func(done, total int64) { bar.Update("downloading", done, total) }
}
