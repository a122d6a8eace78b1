package halogen

import (
	"cmp"
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"census/harness/display"
	"census/harness/engine"
	"census/harness/evidence"
)

const (
	// needles is the number of cases at each depth and position.
	needles    = 3
	defaultGen = 32
	// minDepth holds the longest needle, its question and the 64 tokens of filler without which a case is skipped.
	minDepth        = 128
	phaseRetrieving = "retrieving"
)

func (h halogen) PlanRetrieval(request engine.RetrievalRequest) evidence.Fields {
	for i, depth := range request.Depths {
		if depth < minDepth || slices.Contains(request.Depths[:i], depth) {
			h.cfg.Problemf("stages.niah.depths", "halogen needs depths of %d or more, each given once", minDepth)
		}
	}
	columns := map[int]float64{}
	for _, position := range request.Positions {
		if other, taken := columns[column(position)]; taken {
			h.cfg.Problemf("stages.niah.positions",
				"halogen names cases by whole percent, so %v would overwrite %v; move them apart", position, other)
		}
		columns[column(position)] = position
	}
	h.refuseChat()
	return evidence.Fields{"battery": "halogen/1", "max_tokens": strconv.Itoa(cmp.Or(request.MaxTokens, defaultGen))}
}

// column rounds as Python does.
func column(position float64) int { return int(math.RoundToEven(position * 100)) }

func (h halogen) Retrieve(
	ctx context.Context, s *engine.Session, request engine.RetrievalRequest,
) ([]evidence.Case, []evidence.Answer, error) {
	p, err := h.newPass(s, "niah", request.Corpus)
	if err != nil {
		return nil, nil, err
	}
	p.Args = append(p.Args, "--depths", display.Numbers(request.Depths, ","),
		"--positions", display.Numbers(request.Positions, ","),
		"--gen", strconv.Itoa(cmp.Or(request.MaxTokens, defaultGen)), "--out", workDir)
	stop := watchAnswers(s, p.dir, needles*len(request.Depths)*len(request.Positions))
	stdout, err := runTool(ctx, s, p.Spec)
	stop()
	if err != nil {
		return nil, nil, err
	}
	return readRetrieval(s, request, stdout)
}

// watchAnswers counts the engine's answer files. With --json it may print nothing
// between cases, and a long battery would then look like a hang.
func watchAnswers(s *engine.Session, dir string, total int) (stop func()) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for seen := 0; ; {
			select {
			case <-done:
				return
			case <-time.After(250 * time.Millisecond):
			}
			files, _ := os.ReadDir(dir) // for display only
			if n := len(slices.DeleteFunc(files, func(file os.DirEntry) bool {
				return filepath.Ext(file.Name()) != ".gen"
			})); n > seen {
				seen = n
				s.Progress(phaseRetrieving, int64(n), int64(total))
			}
		}
	})
	return func() {
		close(done)
		watcher.Wait()
	}
}

// niahObject is the part of `niah --json` that census reads. All of it is documented.
type niahObject struct {
	Overall []int
	Cases   []struct {
		Name, Answer, Text string
		Depth              int `json:"T"`
		Frac               float64
		Hit                *bool
		Tiled              bool
	}
}

// readRetrieval counts the cases, because the engine skips some with only a remark and exits 0 whatever it finds.
func readRetrieval(
	s *engine.Session, request engine.RetrievalRequest, stdout string,
) (cases []evidence.Case, answers []evidence.Answer, err error) {
	var object niahObject
	if _, err := decodeObject("niah", stdout, &object); err != nil {
		return nil, nil, err
	}
	if want := needles * len(request.Depths) * len(request.Positions); len(object.Cases) != want {
		return nil, nil, badOutput(stdout, "`niah` ran %d cases, not the %d asked for", len(object.Cases), want)
	}
	hits, tiled := 0, false
	named, filled := map[string]bool{}, map[[2]int]int{}
	for i, c := range object.Cases {
		position := slices.IndexFunc(request.Positions, func(asked float64) bool {
			return column(asked) == column(c.Frac)
		})
		cell := [2]int{c.Depth, position}
		filled[cell]++
		if position < 0 || !slices.Contains(request.Depths, c.Depth) || filled[cell] > needles || named[c.Name] {
			return nil, nil, badOutput(stdout, "case %d of `niah --json` was not asked for, or repeats another", i+1)
		}
		if c.Hit == nil || c.Name == "" {
			return nil, nil, badOutput(stdout, "case %d of `niah --json` has no name or no outcome", i+1)
		}
		outcome := evidence.Miss
		if *c.Hit {
			outcome = evidence.Hit
			hits++
		}
		named[c.Name], tiled = true, tiled || c.Tiled
		// Each case has a prompt of its own.
		cases = append(cases, evidence.Case{
			Name: c.Name, Haystack: c.Name, Depth: c.Depth, Position: request.Positions[position], Outcome: outcome,
		})
		answers = append(answers, evidence.Answer{Case: c.Name, Want: c.Answer, Got: c.Text})
	}
	if counted := []int{hits, len(cases)}; object.Overall != nil && !slices.Equal(object.Overall, counted) {
		return nil, nil, badOutput(stdout, "`niah --json` gives %v overall, but its cases add up to %v",
			object.Overall, counted)
	}
	if tiled {
		s.Noticef("the corpus is shorter than the deepest prompt, so the engine repeated it")
	}
	return cases, answers, nil
}
