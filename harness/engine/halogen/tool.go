package halogen

import (
	"context"
	"errors"
	"strings"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/runtime"
)

// modesLabel lists the words that the image's entrypoint takes.
const modesLabel = "ai.peonist.halogen.modes"

// maxStdoutBytes is far above the largest object, that of `inspect`, at a few hundred KiB.
const maxStdoutBytes = 16 << 20

// frontEndKilled is how the Python front end passes on its child's SIGKILL.
const frontEndKilled = 256 - 9

// runTool runs one of the four tool modes and returns its stdout, which it stores whatever happens.
func runTool(ctx context.Context, s *engine.Session, spec runtime.Spec) (string, error) {
	mode := spec.Args[0]
	if modes, listed := s.Image.Labels[modesLabel]; listed && !strings.Contains(modes, mode) {
		return "", evidence.Problemf(evidence.CauseUnsupported, "this image has no %s mode", mode).Then(nextNewerImage)
	}
	var stdout strings.Builder
	log := newLogReader(s)
	log.timesLoad = true
	err := s.Run(ctx, engine.Command{Spec: spec, Markers: markers(), OnStderr: log.read,
		OnStdout: func(line string) error {
			if stdout.Len()+len(line) > maxStdoutBytes {
				return badOutput("", "`%s` printed over %d MiB", mode, maxStdoutBytes>>20)
			}
			stdout.WriteString(line + "\n")
			return log.read(line)
		}})
	var exit *engine.ExitError
	if errors.As(err, &exit) && exit.Code == frontEndKilled && exit.Problem.Cause == evidence.CauseOther {
		killed := engine.Diagnose(runtime.Exit{Code: engine.ExitKilled}, nil, nil)
		exit.Problem.Message, exit.Problem.Next = "the engine was killed", killed.Next
	}
	if stdout.Len() > 0 {
		s.Attach(mode+".stdout", []byte(stdout.String()), true)
	}
	return stdout.String(), err
}
