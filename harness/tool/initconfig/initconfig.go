package initconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"census/configs"
	"census/harness/config"
	"census/harness/evidence/store"
	"census/harness/source"
	"census/harness/source/corpus"
	democorpus "census/harness/tool/demo/corpus"
	"census/harness/tool/inspect"
	"census/stages"
)

// sampleCorpus is written beside a config that is given no corpus.
const sampleCorpus = "sample-corpus.txt"

// Request says what to write.
type Request struct {
	// File is the config's path.
	File string
	// Preset is empty to go by the files and Backend.
	Preset  string
	Backend config.GPU

	// Targets are files, the reference first, or folders and addresses that hold some.
	Targets []string
	// These may be empty.
	Image, Programs, Corpus string
	// GPU describes a back end's GPU on this host, or gives nil. It may be nil itself.
	GPU func(config.GPU) *inspect.GPU
	// RunsNow prefers this host's own llama.cpp to podman, and fails if there is neither.
	RunsNow bool
}

// Preset writes a preset, and returns its name.
func Preset(r Request) (string, error) {
	name := cmp.Or(r.Preset, r.llamaPreset())
	text, err := configs.Preset(name)
	if err != nil {
		return "", err
	}
	return name, create(r.File, text)
}

// Write writes a config that runs as it is, and returns lines that say what it chose.
func Write(ctx context.Context, r Request) ([]string, error) {
	if _, err := os.Lstat(r.File); err == nil {
		return nil, taken(r.File)
	}
	d, text, err := fit(ctx, r)
	if err != nil {
		return nil, err
	}
	if d.Sample {
		if there, _ := os.ReadFile(d.corpus); string(there) != democorpus.Text {
			if err := create(d.corpus, []byte(democorpus.Text)); err != nil {
				return nil, fmt.Errorf("write the sample corpus (--corpus names a text of your own): %w", err)
			}
		}
	}
	if err := create(r.File, text); err != nil {
		return nil, err
	}
	lines := d.Summary()
	if copied, err := keepChecked(r, text); err != nil {
		lines = append(lines, fmt.Sprintf("warning     what `census check` measured will be measured again: %v", err))
	} else if copied > 0 {
		lines = append(lines, fmt.Sprintf("results     %d copied from `census check`", copied))
	}
	return lines, nil
}

// checkFolder is where `census check` keeps what it has measured against a first target.
func checkFolder(cache store.Cache, first string) string {
	return filepath.Join(string(cache), "check", store.DigestOf([]byte(absolute(first))).Short())
}

// keepChecked starts a new config's results with those of `census check`, so that a run need not measure them again.
func keepChecked(r Request, text []byte) (copied int, _ error) {
	cfg, err := config.Parse(r.File, text)
	if err != nil {
		return 0, err
	}
	checked := filepath.Join(checkFolder(store.Cache(cfg.Cache), r.Targets[0]), "results")
	return store.Results(cfg.Results).CopyFrom(store.Results(checked))
}

// InCache makes the same config without writing it. Its results and any sample corpus go in
// a folder of the cache, which is the same for every call with the same first target.
func InCache(ctx context.Context, r Request) (*config.Config, *Draft, error) {
	defaults, err := config.Parse("census.yaml", []byte("engine: any"))
	if err := cmp.Or(err, defaults.ErrAt("cache")); err != nil {
		return nil, nil, errors.New("there is no folder for the cache; set XDG_CACHE_HOME to an absolute path")
	}
	cache := store.Cache(defaults.Cache)
	if _, err := cache.Dir("check"); err != nil {
		return nil, nil, fmt.Errorf("%w; set XDG_CACHE_HOME to a folder that you may write to", err)
	}
	r.File = filepath.Join(checkFolder(cache, r.Targets[0]), "census.yaml")
	d, text, err := fit(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	if there, _ := os.ReadFile(d.corpus); d.Sample && string(there) != democorpus.Text {
		if err := store.WriteFile(d.corpus, []byte(democorpus.Text), store.Private); err != nil {
			return nil, nil, err
		}
	}
	cfg, err := config.Parse(r.File, text)
	return cfg, d, err
}

func fit(ctx context.Context, r Request) (*Draft, []byte, error) {
	d, err := newDraft(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	text, err := d.render()
	if err != nil {
		return nil, nil, err
	}
	return d, text, d.check(ctx, r.File, text)
}

// absolute leaves an address as it is.
func absolute(target string) string {
	if path, err := filepath.Abs(target); err == nil && !config.Path(target).Remote() {
		return path
	}
	return target
}

// chooseCorpus returns the text's length.
func (d *Draft) chooseCorpus(named string) (bytes int, err error) {
	d.Sample = named == ""
	if d.Sample {
		d.corpus = filepath.Join(d.home, sampleCorpus)
		return len(democorpus.Text), nil
	}
	if config.Path(named).Remote() {
		return 0, errors.New(
			"--corpus takes a local file; for a URL, write `corpus: {path: URL, " +
				"sha256: HASH}` in the config afterwards")
	}
	if d.corpus, err = filepath.Abs(named); err != nil {
		return 0, err
	}
	text, err := corpus.Read(d.corpus)
	return len(text.Content), err
}

// check reads the config back, since a name may hold what YAML or ${VAR} would change.
func (d *Draft) check(ctx context.Context, file string, text []byte) error {
	cfg, err := config.Parse(file, text)
	if err == nil &&
		(string(cfg.Checkpoints[0].Path) != d.kept[0].Path || !d.Packed && string(cfg.Corpora[0].Path) != d.corpus) {
		err = errors.New("a path reads back differently")
	}
	if err == nil && !cfg.Checkpoints[0].Path.Remote() {
		_, err = source.Expand(ctx, cfg, stages.Catalog.Formats(cfg))
		err = cmp.Or(err, cfg.Err())
	}
	if err != nil {
		return fmt.Errorf(
			"a config cannot spell these paths; link to them by plainer names, with no ${...} and in UTF-8: %w", err)
	}
	return nil
}

func taken(file string) error {
	return fmt.Errorf("%s is there already and was left as it is; remove it, or name another file with -c", file)
}

func create(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return taken(path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
