package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/pack"
	"census/harness/source"
	"census/harness/stage"
)

// packedReference is a reference whose results are copied from a pack.
type packedReference struct {
	*pack.Manifest
	name   string
	target *stage.Target
}

// packFile is an engine.Engine, so that a pack is found and hashed as any checkpoint is.
type packFile struct{}

func (packFile) Files(checkpoint config.Checkpoint) ([]model.File, error) {
	return []model.File{{Role: evidence.RoleWeights, Path: string(checkpoint.Path)}}, nil
}

// openPack returns nil unless the reference is a pack. It then gives the config the pack's corpora and settings.
// The error is for a Hub that could not be asked.
func openPack(ctx context.Context, cfg *config.Config) (packed *packedReference, _ error) {
	for _, checkpoint := range cfg.Checkpoints {
		setting := "checkpoints." + checkpoint.Name
		switch {
		case model.FormatAt(string(checkpoint.Path)) != model.Pack:
			continue
		case checkpoint.Name != cfg.Reference:
			cfg.Problemf(setting+".path", "a pack has no weights, so it can only be the reference")
			continue
		case len(checkpoint.Knobs) > 0 || checkpoint.HasOwnTarget() || checkpoint.Build() != "":
			cfg.Problemf(setting, "a pack is not run, so it takes no engine, image, programs or knobs; remove them")
		}
		manifest, _, err := pack.Open(ctx, string(checkpoint.Path))
		if source.IsPassing(err) || ctx.Err() != nil {
			return nil, fmt.Errorf("read %s: %w", setting, cmp.Or(context.Cause(ctx), err))
		} else if err != nil {
			cfg.Problemf(setting+".path", "%v", withNearestFile(err))
			return nil, UsageError{cfg.Err()} // all else that could be said follows from this
		}
		packed = &packedReference{Manifest: manifest, name: checkpoint.Name}
		packed.target = &stage.Target{Name: string(model.Pack), Engine: packFile{}, Config: cfg}
		packed.lendCorpora(cfg)
		packed.lendSettings(cfg)
	}
	return packed, nil
}

// lendCorpora gives the config all of the pack's corpora, or else holds those that it names to the pack's.
func (p *packedReference) lendCorpora(cfg *config.Config) {
	corpusOf := func(name string, ref *evidence.Result) config.Corpus {
		digest := evidence.Digest(ref.Protocol[evidence.FieldCorpus])
		return config.PackedCorpus(name, digest, ref.Protocol[evidence.FieldCorpusFormat] != "")
	}
	for i, named := range cfg.Corpora {
		found := readCorpus(named)
		if ref := p.Find(evidence.StageRef, cmp.Or(found.digest, evidence.Digest(named.SHA256))); ref != nil {
			cfg.Corpora[i] = corpusOf(named.Name, ref)
		} else if found.err == nil {
			cfg.Problemf("corpus."+named.Name, "the pack was made on another text, which it brings along; remove this")
		}
	}
	if len(cfg.Corpora) == 0 {
		for _, ref := range p.Of(evidence.StageRef) {
			cfg.Corpora = append(cfg.Corpora, corpusOf(ref.Corpus, ref))
		}
	}
}

// lentValue keeps a stranger's file from putting anything but plain words and numbers into the config.
var lentValue = regexp.MustCompile(`^[\w.,-]+$`)

// lendSettings makes what the pack was measured with the default of each setting that a candidate must share.
func (p *packedReference) lendSettings(cfg *config.Config) {
	lend := func(kind evidence.Stage, section string, asList bool, keys ...string) {
		for _, result := range p.Of(kind)[:min(1, len(p.Of(kind)))] {
			for _, key := range keys {
				if value := result.Protocol[key]; lentValue.MatchString(value) && (key != "windows" || value != "all") {
					cfg.Default(section, key, asList, strings.Split(value, ",")...)
				}
			}
		}
	}
	lend(evidence.StageRef, "ppl", false, "seq", "score", "windows")
	lend(evidence.StageNiah, "niah", false, "haystacks")
	// Only scored retrieval has a count of haystacks.
	if niah := p.Find(evidence.StageNiah, ""); niah != nil && niah.Protocol["haystacks"] != "" {
		cfg.Default("niah", "method", false, "scored")
	}
	lend(evidence.StageNiah, "niah", true, "depths", "positions")
}

// targets gives the pack a target that runs nothing.
func (p *packedReference) targets(others func(config.Checkpoint) *stage.Target) func(config.Checkpoint) *stage.Target {
	return func(checkpoint config.Checkpoint) *stage.Target {
		if checkpoint.Name == p.name {
			return p.target
		}
		return others(checkpoint)
	}
}

// replaceJobs has each of the reference's jobs copy its result from the pack. It drops those that the pack
// cannot answer, and those that need the reference's weights or a job that was dropped.
// It lists the stages of those that had been chosen, apart from timings, which nobody expects of a pack.
func (p *packedReference) replaceJobs(
	cfg *config.Config,
	jobs []*stage.Job,
	chosen func(*stage.Job) bool,
) (kept []*stage.Job, dropped []evidence.Stage) {
	for _, job := range jobs {
		if job.Input != nil && !slices.Contains(kept, job.Input) && job.InputOptional {
			job.Input = nil
		}
		usable := job.Input == nil || slices.Contains(kept, job.Input)
		if job.Checkpoint.Name == p.name {
			usable = p.replace(cfg, job)
		}
		if usable && (job.Second == nil || job.Second.Name != p.name) {
			kept = append(kept, job)
		} else if chosen(job) && !job.PerHost && !slices.Contains(dropped, job.Stage) {
			dropped = append(dropped, job.Stage)
		}
	}
	return kept, dropped
}

func (p *packedReference) replace(cfg *config.Config, job *stage.Job) bool {
	var corpus evidence.Digest
	if job.Corpus != nil {
		corpus = evidence.Digest(job.Corpus.SHA256)
	}
	stored := p.Find(job.Stage, corpus)
	if stored == nil {
		return false
	}
	// The checks of files are the reference's engine's own. Any other stage must ask what the config does.
	for _, field := range slices.Sorted(maps.Keys(job.Protocol)) {
		if job.Needs < stage.NeedsGPU || stored.Protocol[field] == job.Protocol[field] {
			continue
		}
		if job.Stage == evidence.StageRef {
			cfg.Problemf("stages.ppl."+field,
				"the pack was measured with %s, not %s; remove this, or use the engine and census that made it",
				evidence.Brief(stored.Protocol[field]), job.Protocol[field])
		}
		return false
	}
	job.Packed, job.Protocol, job.Target, job.Needs = stored, stored.Protocol, p.target, stage.NeedsFiles
	job.Precondition = !slices.Contains(pack.RetrievalStages, job.Stage)
	job.Anchor, job.Outdated, job.DumpBytes = false, nil, nil
	if stored.Scoring != nil && stored.Scoring.Dump != "" {
		job.DumpBytes = func(int64) int64 { return stored.Scoring.DumpBytes }
	}
	job.Measure = func(_ context.Context, m *stage.Measurement) error { return p.copyResult(stored, m) }
	return true
}

func (p *packedReference) copyResult(stored *evidence.Result, m *stage.Measurement) error {
	file, err := os.Open(m.Weights())
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	take := func(digest evidence.Digest, member io.Reader) error {
		for _, artifact := range stored.Artifacts {
			if artifact.SHA256 == digest {
				content, err := io.ReadAll(member)
				m.Attach(artifact.Name, content, false)
				return err
			}
		}
		dump, err := os.OpenFile(m.Dump, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(dump, member)
		return errors.Join(err, dump.Close())
	}
	if err := p.Extract(filepath.Base(string(m.Checkpoint.Path)), file, info.Size(), stored, take); err != nil {
		return err
	}
	pack.CopyMeasured(m.Result, stored)
	for name, value := range stored.Provenance.Effective {
		m.Effective(name, value)
	}
	m.Effective("packed",
		fmt.Sprintf("measured on %s by census %s", stored.Started.Format(time.DateOnly), stored.Provenance.Census))
	return nil
}
