package halogen

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/runtime"
)

const (
	defaultChunk = 1024
	maxSeq       = 1 << 20
	// scorerVersion is raised by hand when census asks for or reads a score in a way that moves the numbers.
	scorerVersion   = "1"
	perPositionName = "per-position.bin"
)

// ScoreSettings is halogen's part of stages.ppl.
type ScoreSettings struct {
	Seq   config.Count `yaml:"seq"`
	Chunk config.Count `yaml:"chunk"`
}

func (h halogen) PlanScore(read func(settings any), _ bool) engine.ScorePlan {
	const section = "stages.ppl."
	for _, name := range []string{"windows", "score", "scorer"} {
		h.cfg.Hint(section+name, "halogen scores every position of the corpus by itself; remove this")
	}
	settings := ScoreSettings{Seq: nativeContext, Chunk: defaultChunk}
	read(&settings)
	if settings.Seq < 2 || settings.Seq > maxSeq {
		h.cfg.Problemf(section+"seq", "halogen takes 2 to %d", maxSeq)
	}
	if settings.Chunk < 1 {
		h.cfg.Problemf(section+"chunk", "write 1024 for the prefill kernels or 8 for the decode kernels")
	}
	h.refuseChat()
	return engine.ScorePlan{
		Protocol: evidence.Fields{
			"seq": fmt.Sprint(settings.Seq), "chunk": fmt.Sprint(settings.Chunk), "scorer": "halogen",
			"scorer_version": scorerVersion,
		},
		Score: func(ctx context.Context, s *engine.Session, request engine.ScoreRequest) (kl.Score, error) {
			return h.score(ctx, s, settings, request)
		},
	}
}

func (h halogen) score(
	ctx context.Context, s *engine.Session, settings ScoreSettings, request engine.ScoreRequest,
) (kl.Score, error) {
	p, err := h.newPass(s, "ppl", request.Corpus)
	if err != nil {
		return kl.Score{}, err
	}
	if request.StopOn != nil {
		s.Noticef("halogen cannot stop early, so --quick makes a full pass")
	}
	asked := question{seq: int(settings.Seq), chunk: int(settings.Chunk), dump: request.Dump}
	if request.OtherBatch {
		asked.chunk = otherChunk(min(asked.chunk, asked.seq))
	}
	s.Effective("chunk", strconv.Itoa(asked.chunk))
	p.Args = append(p.Args, "--chunk", strconv.Itoa(asked.chunk), "--seq", strconv.Itoa(asked.seq))
	dump := s.Path(dumpDir, filepath.Base(request.Dump))
	if request.Reference {
		p.Args = append(p.Args, "--ref-out", dump)
		p.Mounts = append(p.Mounts,
			runtime.Mount{Source: filepath.Dir(request.Dump), Target: s.Path(dumpDir), Writable: true})
	} else {
		asked.perPosition = filepath.Join(p.dir, perPositionName)
		p.Args = append(p.Args, "--ref", dump, "--per-pos", s.Path(workDir, perPositionName),
			"--worst", fmt.Sprint(request.Worst))
		p.Mounts = append(p.Mounts, runtime.Mount{Source: request.Dump, Target: dump})
	}
	stdout, err := runTool(ctx, s, p.Spec)
	if err != nil {
		return kl.Score{}, err
	}
	score, err := asked.read(s, stdout)
	score.Scoring.Text = score.Scoring.Text.With(p.text.Notes)
	return score, err
}

// otherChunk stays near, so that the same kernels run.
func otherChunk(chunk int) int {
	if chunk == 1 {
		return 2
	}
	return chunk / 2
}
