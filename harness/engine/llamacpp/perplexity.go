package llamacpp

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"census/harness/engine"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/runtime"
)

const (
	logitsFile = "logits"
	// toolAttempts allows for the tool's habit of exiting, under load, before its last lines are out.
	toolAttempts = 3
	// While attempts are this cheap there may be more, also to learn why it failed.
	cheapAttempts = 12
	cheapTime     = time.Minute
)

// planTool refuses what the stock tool cannot do.
func (e *Engine) planTool(settings scoring.Settings, quick bool) {
	const instead = "; remove this, or use the built-in scorer"
	if settings.Score == scoring.All {
		e.cfg.Problemf("stages.ppl.score", "llama-perplexity scores only the second half of each window"+instead)
	}
	if settings.Windows > 0 {
		e.cfg.Problemf("stages.ppl.windows", "llama-perplexity cannot spread windows over the corpus"+instead)
	}
	if quick {
		e.cfg.Problemf("stages.ppl.scorer",
			"llama-perplexity reads the corpus in order, so it cannot stop early; "+
				"drop --quick, or use the built-in scorer")
	}
	for _, corpus := range e.cfg.Corpora {
		if corpus.Chat() {
			e.cfg.Problemf("corpus."+corpus.Name, "llama-perplexity would score conversations as plain text"+instead)
		}
	}
}

// tool scores with the image's llama-perplexity. Its logits file is a FIFO, so the rows never reach a disk.
func (s *scoringPass) tool(ctx context.Context) (score kl.Score, err error) {
	fifo := filepath.Join(s.job.Output, logitsFile)
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		return score, err
	}
	if s.job.OtherBatch {
		s.knobs[knobMicroBatch] = strconv.Itoa(max(1, min(s.job.Batch, s.job.Seq)/2))
	}
	for attempt, started := 1, time.Now(); ; attempt++ {
		score, err = s.runTool(ctx, fifo)
		cheap := attempt < cheapAttempts && time.Since(started) < cheapTime
		if again := errors.Is(err, scorer.ErrNotPrinted) && (cheap || attempt < toolAttempts) ||
			cheap && unexplained(err); !again {
			return score, err
		}
	}
}

// unexplained reports a tool that gave up by itself, without the line that says why.
func unexplained(err error) bool {
	if exit, ok := errors.AsType[*engine.ExitError](err); ok {
		return exit.Code == 1 && exit.Problem.Cause == evidence.CauseOther
	}
	problem, ok := errors.AsType[*evidence.Problem](err)
	return ok && problem.Cause == evidence.CauseBadOutput
}

func (s *scoringPass) runTool(ctx context.Context, fifo string) (kl.Score, error) {
	rows, err := os.OpenFile(fifo, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return kl.Score{}, err
	}
	defer func() { _ = rows.Close() }()
	// Until the container has gone, a writer of our own keeps the reader from seeing an end.
	holder, err := os.OpenFile(fifo, os.O_WRONLY, 0)
	if err != nil {
		return kl.Score{}, err
	}
	log := &toolLog{gpu: s.job.GPU, knobs: s.knobs}
	process, err := s.startTool(ctx, log)
	if err != nil {
		_ = holder.Close()
		return kl.Score{}, err
	}
	defer process.Stop()
	defer context.AfterFunc(ctx, process.Stop)()
	go func() { <-process.Done(); _ = holder.Close() }()

	stream, err := scorer.ReadStream(s.job, rows, func(done, total int64) { s.Progress("scoring", done, total) })
	s.record(log.effective())
	if err == nil {
		defer stream.Close()
	} else if !errors.Is(err, scorer.ErrCutShort) {
		return kl.Score{}, err
	}
	extra, _ := io.Copy(io.Discard, rows) // ends with the container
	<-process.Done()
	switch {
	case ctx.Err() != nil:
		return kl.Score{}, context.Cause(ctx)
	case process.Err() != nil:
		return kl.Score{}, process.Err()
	case stream == nil || extra > 0:
		return kl.Score{}, log.whyIncomplete()
	}
	if err := log.checkGPU(s.job.GPU, s.knobs); err != nil {
		return kl.Score{}, err
	}
	return stream.Finish(log.printed)
}

// startTool knows that the official server image has the tool only as a subcommand of `llama`.
func (s *scoringPass) startTool(ctx context.Context, log *toolLog) (*engine.Process, error) {
	command := tool(s.Session, scoring.Tool, s.knobs, "--ctx-size", strconv.Itoa(s.job.Seq),
		"--file", s.Path(workDir, corpusFile), "--kl-divergence-base", s.Path(workDir, logitsFile))
	command.Mounts = append(command.Mounts,
		runtime.Mount{Source: s.job.Output, Target: s.Path(workDir), Writable: true})
	command.OnStdout, command.OnStderr, command.StopTimeout = log.observe, log.observe, scoringStopTimeout
	process, err := s.Start(ctx, command)
	if !lacks(err, scoring.Tool) {
		return process, err
	}
	command.Entrypoint = []string{programOf(s.Session, "llama"), "perplexity"}
	process, err = s.Start(ctx, command)
	if lacks(err, "llama") {
		err = evidence.Problemf(evidence.CauseUnsupported, "this llama.cpp has neither llama-perplexity nor llama").
			Then("use the `full` variant of an official image, or the built-in scorer")
	}
	return process, err
}
