package llamacpp

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/safetensors"
)

// CompareProtocol implements engine.Comparer. The version is raised whenever a difference could be weighed otherwise.
func (e *Engine) CompareProtocol(config.Checkpoint) (protocol evidence.Fields, inImage bool) {
	return evidence.Fields{"comparer": "llama.cpp/1"}, true
}

// ReadSettings implements engine.Comparer.
func (e *Engine) ReadSettings(s *engine.Session) (model.Settings, error) {
	return gguf.SettingsToKeep(s.Files)
}

// CompareSettings implements engine.Comparer. Where the headers alone cannot say whether a difference has an effect,
// it tries them in the image's llama-server.
// Those trials hold none of the weights, so they take no GPU and little time.
func (e *Engine) CompareSettings(ctx context.Context, s *engine.Session, stored []byte) ([]evidence.Difference, error) {
	reference, candidate, across, err := bothAsGGUF(stored, s.Files)
	if err != nil {
		return nil, err
	}
	differences := gguf.CompareSettings(reference, candidate)
	t := trials{s, reference, candidate}
	for question, answer := range []func(context.Context, []*gguf.Difference) error{
		gguf.ChangesTokens: t.weighByTokens, gguf.IsRead: t.weighByLoading,
	} {
		var open []*gguf.Difference
		for i := range differences {
			if differences[i].Question == gguf.Question(question) {
				open = append(open, &differences[i])
			}
		}
		if answer == nil || len(open) == 0 {
			continue
		}
		if err := answer(ctx, open); errors.Is(err, errNoTrial) {
			assumeTheWorst(open)
		} else if err != nil {
			return nil, err
		}
	}
	return append(gguf.AsFound(differences), across...), nil
}

// bothAsGGUF stands the candidate with a folder's template in for that folder, and compares their
// other settings itself.
func bothAsGGUF(
	stored []byte, files []model.File,
) (reference, candidate gguf.Metadata, across []evidence.Difference, err error) {
	folder, err := safetensors.KeptSettings(stored)
	if err != nil {
		return nil, nil, nil, err
	}
	if folder == nil {
		reference, candidate, err = gguf.SettingsToCompare(stored, files)
		return reference, candidate, nil, err
	}
	if candidate, err = gguf.SettingsOf(files); err != nil {
		return nil, nil, nil, err
	}
	var template gguf.Value
	if text := folder.Template(); text != "" {
		template = gguf.ValueOf(text)
	}
	return candidate.With(gguf.KeyChatTemplate, template), candidate,
		safetensors.CompareWithGGUF(folder, candidate, model.GGUF), nil
}

// errNoTrial is an image whose llama-server is missing, or does not take even the reference's settings.
var errNoTrial = errors.New("llama-server cannot try the settings")

func assumeTheWorst(open []*gguf.Difference) {
	for _, difference := range open {
		if difference.Question == gguf.ChangesTokens || difference.Severity == evidence.Breaking {
			difference.Severity = evidence.Breaking
			difference.Effect = "may matter, and the image's llama-server could not be asked"
		}
	}
}

// trials put variations of two models' settings to llama-server.
type trials struct {
	session              *engine.Session
	reference, candidate gguf.Metadata
}

// trial is a session of one small file, with no knobs, that keeps llama.cpp's account of what it loaded.
type trial struct {
	engine.Session
	log *infoLog
}

func (t trials) newTrial(write func(io.Writer) error) (*trial, error) {
	file, err := os.Create(filepath.Join(t.session.Scratch, "trial.gguf"))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return nil, err
	}
	one := &trial{*t.session, &infoLog{Recorder: t.session.Recorder}}
	one.Checkpoint, one.Recorder = config.Checkpoint{Knobs: config.Knobs{"no-warmup": ""}}, one.log
	one.Files = []model.File{{Role: evidence.RoleWeights, Path: file.Name()}}
	return one, nil
}

// refused reports whether llama-server is missing or ended by its own choice, so that another try
// would go the same way.
func refused(err error) bool {
	problem, known := errors.AsType[*evidence.Problem](err)
	if !known {
		return false
	}
	exit, exited := errors.AsType[*engine.ExitError](err)
	ofTheHost := []evidence.Cause{evidence.CauseOutOfMemory, evidence.CauseDiskFull, evidence.CausePermission}
	return problem.Cause == evidence.CauseUnsupported ||
		exited && exit.Code != engine.ExitKilled && !slices.Contains(ofTheHost, problem.Cause)
}

// infoLog picks out the lines in which llama.cpp gives a model's settings with its defaults applied.
type infoLog struct {
	engine.Recorder
	mu    sync.Mutex
	lines []string
}

func (l *infoLog) Write(line []byte) (int, error) {
	if _, info, found := strings.Cut(string(line), "print_info: "); found {
		l.mu.Lock()
		l.lines = append(l.lines, strings.Join(strings.Fields(info), " "))
		l.mu.Unlock()
	}
	return l.Recorder.Write(line)
}

// Effective is dropped, since a trial's context and batch sizes say nothing of the checkpoint.
func (l *infoLog) Effective(string, string) {}

// starting gives the lines that start with a prefix, in order and each once.
func (l *infoLog) starting(prefix string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := slices.DeleteFunc(slices.Clone(l.lines), func(line string) bool {
		return !strings.HasPrefix(line, prefix)
	})
	slices.Sort(lines)
	return slices.Compact(lines)
}
