package settings

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model/gguf"
	"census/harness/stage"
)

const section = string(evidence.StageSettings)

// Settings is stages.settings.
type Settings struct {
	config.Limits `yaml:",inline"`
}

// Stage is this stage's entry in the list of stages.
var Stage = stage.Stage{Section: section, Settings: Settings{}, Selectors: []string{section}, Plan: plan}

func plan(request stage.Request) ([]*stage.Job, error) {
	cfg := request.Config
	var settings Settings
	cfg.Settings(section, &settings)
	refusal := fmt.Errorf("engine %s cannot read the settings of these checkpoints", cfg.Engine)
	reference, listed := cfg.Checkpoint(cfg.Reference)
	comparer, ok := request.Target(reference).Engine.(engine.Comparer)
	if !ok || !listed {
		return nil, refusal
	}
	protocol, _ := comparer.CompareProtocol(reference)
	if protocol == nil {
		return nil, refusal
	}
	keep := &stage.Job{
		Stage: evidence.StageSettings, Selectors: []string{section}, Precondition: true, Checkpoint: reference,
		Needs: stage.NeedsFiles, Limits: settings.Limits, Protocol: protocol,
		Measure: func(_ context.Context, m *stage.Measurement) error { return keepSettings(comparer, m) },
	}
	jobs := []*stage.Job{keep}
	for _, checkpoint := range cfg.Checkpoints {
		comparer, compares := request.Target(checkpoint).Engine.(engine.Comparer)
		if checkpoint.Name == reference.Name || !compares {
			continue
		}
		protocol, inImage := comparer.CompareProtocol(checkpoint)
		if protocol == nil {
			continue
		}
		job := *keep
		job.Checkpoint, job.Protocol, job.Input = checkpoint, protocol, keep
		job.Measure = func(ctx context.Context, m *stage.Measurement) error { return compare(ctx, comparer, m) }
		if inImage {
			job.Needs = stage.NeedsImage
		}
		jobs = append(jobs, &job)
	}
	return jobs, nil
}

// keepSettings stores the reference's settings with its result, since its files may be deleted.
func keepSettings(comparer engine.Comparer, m *stage.Measurement) error {
	settings, err := comparer.ReadSettings(m.Session)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	_, err = packer.Write(settings.Content)
	if err := errors.Join(err, packer.Close()); err != nil {
		return err
	}
	m.Attach(evidence.ArtifactSettings, packed.Bytes(), false)
	m.Result.Model = &evidence.Model{Vocabulary: settings.Vocabulary}
	return nil
}

func compare(ctx context.Context, comparer engine.Comparer, m *stage.Measurement) error {
	reference, err := referenceSettings(m)
	if err != nil {
		return fmt.Errorf("read the reference's settings: %w; run `census run settings`", err)
	}
	m.Result.Differences, err = comparer.CompareSettings(ctx, m.Session, reference)
	return err
}

func referenceSettings(m *stage.Measurement) ([]byte, error) {
	packed, err := m.ReadInput(evidence.ArtifactSettings)
	if err != nil {
		return nil, err
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	const maxBytes = gguf.MaxHeaderBytes // they may come from a stranger's pack
	content, err := io.ReadAll(io.LimitReader(unpacker, maxBytes+1))
	if len(content) > maxBytes {
		return nil, fmt.Errorf("they unpack to more than the limit of %d MiB", maxBytes>>20)
	}
	return content, err
}
