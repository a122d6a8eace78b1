package llamacpp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"time"

	"census/harness/engine"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/runtime"
)

// The names under which a scorer's files are mounted.
const (
	censusPath = "census/census"
	dumpDir    = "census/dump"
	workDir    = "census/work"
	corpusFile = "corpus"
)

// scoringStopTimeout is short since a scorer has nothing to save, and as process 1 the tool ignores SIGTERM.
const scoringStopTimeout = time.Second

// loaders are glibc's. Naming the image's own lets census run there whatever the path of the one it was linked with.
var loaders = map[string]string{"amd64": "/lib64/ld-linux-x86-64.so.2", "arm64": "/lib/ld-linux-aarch64.so.1"}

// builtIn scores with this very program, mounted into the image.
func (s *scoringPass) builtIn(ctx context.Context) (kl.Score, error) {
	command, err := s.builtInCommand()
	if err != nil {
		return kl.Score{}, err
	}
	if err := s.runScorer(ctx, command); err != nil {
		return kl.Score{}, err
	}
	return scorer.ReadScore(s.job.Output)
}

// runScorer follows the scorer's events until it ends.
func (s *scoringPass) runScorer(ctx context.Context, command engine.Command) error {
	var log loadLog
	var reported *evidence.Problem
	effective := evidence.Fields{}
	command.OnStderr = func(line string) error {
		event, found := scorer.ParseEvent(line)
		switch {
		case !found:
			return log.observe(line)
		case event.Problem != nil:
			reported = event.Problem
		case event.Effective != nil:
			effective = event.Effective
		case event.Trial > 0:
			s.Progress(fmt.Sprint("trial ", event.Trial), 0, 0)
		case event.Total > 0:
			s.Progress("scoring", event.Done, event.Total)
		case event.Phase == scorer.PhaseLoad:
			s.Phase(event.Phase, event.Took)
			s.record(log.effective().With(effective))
			return cmp.Or(log.checkGPU(s.job.GPU, s.knobs), log.confirm(s.knobs))
		case event.Phase != "":
			s.Phase(event.Phase, event.Took)
		}
		return nil
	}
	switch err := s.Run(ctx, command); {
	case err == nil:
		return nil
	case reported != nil && errors.As(err, new(*engine.ExitError)):
		return reported
	case lacks(err, loaders[goruntime.GOARCH]):
		return evidence.Problemf(evidence.CauseUnsupported, "the image has no glibc, so it is a musl or a static one").
			Then("use an image with glibc, or set stages.ppl.scorer to %s", scoring.Tool)
	default:
		return err
	}
}

// lacks reports whether a container could not start for want of this program.
func lacks(err error, program string) bool {
	problem, known := errors.AsType[*evidence.Problem](err)
	return known && problem.Cause == evidence.CauseUnsupported && strings.Contains(problem.Message, program)
}

func (s *scoringPass) builtInCommand() (engine.Command, error) {
	self, err := os.Executable()
	if err != nil {
		return engine.Command{}, err
	}
	job, program := s.job, []string{loaders[goruntime.GOARCH], s.Path(censusPath)}
	if s.Image.IsNative() {
		if libraryOf(s.Image) == "" {
			return engine.Command{}, evidence.Problemf(evidence.CauseUnsupported,
				"this llama.cpp is a static build, with no libllama").
				Then("set stages.ppl.scorer to %s, or build it with -DBUILD_SHARED_LIBS=ON", scoring.Tool)
		}
		program, job.Programs = []string{self}, s.Path("programs")
	}
	command, model := newCommand(s.Session, program[0])
	job.Model, job.Corpus, job.Output = model, s.Path(workDir, corpusFile), s.Path(workDir)
	job.Dump = s.Path(dumpDir, filepath.Base(s.job.Dump))
	dump := runtime.Mount{Source: s.job.Dump, Target: job.Dump}
	if job.Reference {
		dump = runtime.Mount{Source: filepath.Dir(s.job.Dump), Target: s.Path(dumpDir), Writable: true}
	}
	command.Mounts = append(command.Mounts,
		runtime.Mount{Source: self, Target: s.Path(censusPath)}, dump,
		runtime.Mount{Source: s.job.Output, Target: job.Output, Writable: true})
	if job.Programs != "" {
		command.Mounts = append(command.Mounts,
			runtime.Mount{Source: filepath.Dir(s.Image.Files[0]), Target: job.Programs})
	}
	maps.Copy(command.Env, s.knobs.Variables())
	command.Env["GOTRACEBACK"] = "none" // when llama.cpp aborts, its own last words matter
	command.StopTimeout = scoringStopTimeout
	jobJSON, err := json.Marshal(job)
	command.Args = append(program[1:], "scorer", string(jobJSON))
	return command, err
}
