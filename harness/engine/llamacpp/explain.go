package llamacpp

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"census/harness/config"
	"census/harness/display"
	"census/harness/engine"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/explain"
	"census/harness/kl"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/runtime"
)

// ExplainProtocol implements engine.Explainer.
func (e *Engine) ExplainProtocol(checkpoint config.Checkpoint) (evidence.Fields, error) {
	knobs := e.knobs(checkpoint)
	for _, name := range slices.Sorted(maps.Keys(knobs)) {
		canSet := slices.Contains(builtInKnobs, name) && knob{name, knobs[name]}.addTo(new(libllama.Options)) == nil
		if !canSet && !slices.Contains(serverOnly, name) {
			return nil, fmt.Errorf("explain needs the built-in scorer, which cannot set "+
				"%s's knob %s; remove the knob", checkpoint.Name, name)
		}
	}
	return evidence.Fields{"explain": explain.Version, "scorer_version": kl.Version}, nil
}

// Explain implements engine.Explainer. The whole search is one process of the built-in scorer.
func (e *Engine) Explain(
	ctx context.Context,
	s *engine.Session,
	request engine.ExplainRequest,
) (*evidence.Explanation, error) {
	dir, err := os.MkdirTemp(s.Scratch, "explain")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // else it goes with the session
	if err := checkRoom(dir, s.Files); err != nil {
		return nil, err
	}
	quiet := *s
	quiet.Recorder = &firstLoadLog{Recorder: s.Recorder}
	score := engine.ScoreRequest{Corpus: request.Corpus, Dump: request.Dump}
	pass := e.newScoring(&quiet, scoring.Settings{}, score, dir)
	inquiry := &scorer.Inquiry{Windows: request.Windows}
	if inquiry.Settings, err = settingsToTry(request.ReferenceFiles, s.Files); err != nil {
		return nil, err
	}
	asReference := quiet
	asReference.Checkpoint = request.Reference
	if other := e.newScoring(&asReference, scoring.Settings{}, score, dir); !maps.Equal(other.knobs, pass.knobs) {
		// The command line is stored, and must not name this host's folders.
		other.job.Model, other.job.Corpus, other.job.Output, other.job.Dump = "", "", "", ""
		inquiry.Settings, inquiry.ReferenceKnobs = append(inquiry.Settings, scorer.KeyKnobs), &other.job
	}
	var mounts []runtime.Mount
	for i, file := range request.ReferenceFiles {
		mounts = append(mounts, runtime.Mount{Source: file.Path, Target: s.Path(fmt.Sprintf("reference/%d.gguf", i+1))})
		inquiry.Reference = append(inquiry.Reference, mounts[i].Target)
	}
	pass.job.Explain = inquiry
	command, err := pass.builtInCommand()
	if err != nil {
		return nil, err
	}
	command.Mounts = append(command.Mounts, mounts...)
	s.Close() // a server would hold the GPU
	s.Progress("comparing weights", 0, 0)
	if err := pass.runScorer(ctx, command); err != nil {
		return nil, err
	}
	return scorer.ReadExplanation(dir)
}

// checkRoom refuses to start where the variants would not fit on the disk.
func checkRoom(dir string, files []model.File) error {
	var size int64
	for _, file := range files {
		info, err := os.Stat(file.Path)
		if err != nil {
			return err
		}
		size += info.Size()
	}
	var space unix.Statfs_t
	if err := unix.Statfs(dir, &space); err != nil {
		return err
	}
	need := size + explain.Room(size)
	free := int64(space.Bavail) * int64(space.Bsize) //nolint:unconvert // Bsize is narrower on macOS
	if need <= free {
		return nil
	}
	return evidence.Problemf(evidence.CauseDiskFull,
		"explain needs %s under the cache for a copy of the candidate, and %s is free",
		display.Bytes(need), display.Bytes(free)).
		Then("free some space, as with `census gc`, or move `cache:` to a larger disk")
}

// settingsToTry lists the keys that differ and may change the arithmetic.
// The tokenizer's cannot, since the tokens are given.
func settingsToTry(referenceFiles, candidateFiles []model.File) (keys []string, err error) {
	kept, err := gguf.SettingsToKeep(referenceFiles)
	if err != nil {
		return nil, fmt.Errorf("the reference: %w", err)
	}
	reference, candidate, err := gguf.SettingsToCompare(kept.Content, candidateFiles)
	if err != nil {
		return nil, err
	}
	if reference.Architecture() != candidate.Architecture() {
		return nil, evidence.Problemf(evidence.CauseBadInput,
			"its architecture is %.40q and the reference's is %.40q, so they cannot share tensors",
			candidate.Architecture(), reference.Architecture()).
			Then("convert it again, or compare the two with `census diff`")
	}
	for _, difference := range gguf.CompareSettings(reference, candidate) {
		if difference.Severity == evidence.Breaking && !strings.HasPrefix(difference.Key, "tokenizer.") {
			keys = append(keys, difference.Key)
		}
	}
	return keys, nil
}

// firstLoadLog keeps llama.cpp's account of the first load, and of the dozens that follow only the errors.
type firstLoadLog struct {
	engine.Recorder
	loaded atomic.Bool
}

func (l *firstLoadLog) Phase(name string, took time.Duration) {
	l.loaded.Store(true)
	l.Recorder.Phase(name, took)
}

func (l *firstLoadLog) Write(line []byte) (int, error) {
	lower := bytes.ToLower(line)
	if !l.loaded.Load() || bytes.Contains(lower, []byte("error")) || bytes.Contains(lower, []byte("fail")) {
		return l.Recorder.Write(line)
	}
	_, err := l.Recorder.Write(nil) // it is still a sign of life
	return len(line), err
}
