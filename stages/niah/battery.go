package niah

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/source/corpus"
	"census/harness/stage"
	"census/stages/internal/haystack"
)

const (
	// batteryVersion is raised by hand whenever the prompts change.
	batteryVersion   = "census 2"
	defaultMaxTokens = 4096
)

// battery is census's own retrieval test, for engines that only serve.
type battery struct{ server engine.Server }

func (b battery) plan(grid engine.RetrievalRequest) evidence.Fields {
	return chat.Protocol(b.server).With(evidence.Fields{
		"battery":    batteryVersion,
		"max_tokens": strconv.Itoa(cmp.Or(grid.MaxTokens, defaultMaxTokens)),
	})
}

// retrieve goes from the deepest prompts down, so that a depth that cannot work fails first.
func (b battery) retrieve(
	ctx context.Context, m *stage.Measurement, grid engine.RetrievalRequest,
) ([]evidence.Case, []evidence.Answer, error) {
	deepest, budget := slices.Max(grid.Depths), cmp.Or(grid.MaxTokens, defaultMaxTokens)
	room := min(budget, haystack.ShortAnswer)
	filler, err := readFiller(grid.Corpus, deepest)
	if err != nil {
		return nil, nil, err
	}
	client, err := chat.Open(ctx, m.Session, b.server,
		engine.ServeRequest{Context: deepest + room, Spare: budget - room})
	if err != nil {
		return nil, nil, nameDepth(err, deepest, room)
	}
	r := run{
		asker: haystack.Asker{Client: client}, budget: budget,
		total: len(grid.Depths) * len(grid.Positions) * len(haystack.Doors),
	}
	repeats := false
	for _, depth := range slices.Backward(grid.Depths) {
		for turn := range grid.Positions {
			positions := make([]float64, len(haystack.Doors))
			for i := range positions {
				positions[i] = grid.Positions[(i+turn)%len(grid.Positions)]
			}
			h := haystack.New(filler, uint64(depth)<<16|uint64(turn), positions...)
			if err := r.search(ctx, h, fmt.Sprintf("%d/%d", depth, turn+1), depth); err != nil {
				return nil, r.answers, nameDepth(err, depth, room)
			}
			repeats = repeats || h.Repeats()
		}
	}
	if repeats {
		noticeRepeats(m, deepest)
	}
	m.Result.Replies = &r.asker.Replies
	slices.SortStableFunc(r.cases, func(a, b evidence.Case) int { return cmp.Compare(a.Depth, b.Depth) })
	return r.cases, r.answers, nil
}

// outdated accepts a result that did not count its endless replies only if its stored answers show
// that they all ended, and are scored the same today.
func (b battery) outdated(stored *evidence.Result, readArtifact func(string) ([]byte, error)) error {
	if stored.Replies != nil || len(stored.Cases) == 0 {
		return nil
	}
	doubt := errors.New("the last result did not check that replies end and give one code")
	var answers []evidence.Answer
	content, err := readArtifact(evidence.ArtifactAnswers)
	if err != nil || json.Unmarshal(content, &answers) != nil {
		return doubt
	}
	var codes haystack.Haystack
	outcomes := map[string]evidence.Retrieval{}
	for _, c := range stored.Cases {
		outcomes[c.Name] = c.Outcome
	}
	for _, answer := range answers {
		codes.Needles = append(codes.Needles, haystack.Needle{Code: answer.Want})
	}
	_, mayAbort := b.server.(engine.UserServer) // an answer that such a server cut off was stored as a miss
	for i, answer := range answers {
		// A miss is known to have ended. So is a hit that has fewer bytes than it was granted tokens.
		ended := outcomes[answer.Case] == evidence.Miss || len(answer.Got) < haystack.ShortAnswer
		outcome := codes.Score(answer.Got, false, codes.Needles[i])
		if !ended || outcome != outcomes[answer.Case] || mayAbort && outcome != evidence.Hit {
			return doubt
		}
	}
	return nil
}

func readFiller(from config.Corpus, tokens int) (string, error) {
	if from.Path == "" {
		return haystack.Prose(tokens), nil
	}
	text, err := corpus.Read(string(from.Path))
	return string(text.Content), err
}

func noticeRepeats(m *stage.Measurement, deepest int) {
	m.Noticef("the corpus is shorter than %d tokens, so the deepest prompts repeat it", deepest)
}

// run is a battery under way.
type run struct {
	asker         haystack.Asker
	budget, total int
	cases         []evidence.Case
	answers       []evidence.Answer
}

// search asks for each needle of a haystack in turn, so that the server reads it once.
func (r *run) search(ctx context.Context, h *haystack.Haystack, name string, depth int) error {
	client, budget := r.asker.Client, r.budget
	if client.Context > 0 {
		budget = min(budget, client.Context-depth)
	}
	for _, needle := range h.Needles {
		client.Step(fmt.Sprintf("depth %d", depth), len(r.cases), r.total)
		answer, err := r.asker.AskAt(ctx, h, needle, depth, budget)
		if err != nil {
			return err
		}
		c := evidence.Case{
			Name: name + "/" + needle.Door, Haystack: name, Depth: depth, Position: needle.Position,
			Outcome: answer.Outcome,
		}
		r.cases = append(r.cases, c)
		r.answers = append(r.answers, evidence.Answer{Case: c.Name, Want: needle.Code, Got: answer.Text})
	}
	return nil
}

// nameDepth says which setting an error is about.
func nameDepth(err error, depth, room int) error {
	if past, ok := errors.AsType[*engine.ContextError](err); ok {
		subject := fmt.Sprintf("depth %d", depth)
		if room > 0 {
			subject += fmt.Sprintf(", with %d tokens to answer in,", room)
		}
		return evidence.Problemf(evidence.CauseBadInput, "%s is %v", subject, past).
			Then("keep stages.niah.depths at or below %d", past.Limit-room)
	}
	if short, ok := errors.AsType[*haystack.TooShortError](err); ok {
		return evidence.Problemf(evidence.CauseBadInput, "depth %d is %v", depth, short).
			Then("raise it in stages.niah.depths")
	}
	bySize := []evidence.Cause{evidence.CauseBadInput, evidence.CauseOutOfMemory, evidence.CauseNotFinite}
	if problem, ok := errors.AsType[*evidence.Problem](err); ok && slices.Contains(bySize, problem.Cause) {
		named := *problem
		named.Message = fmt.Sprintf("at depth %d, %s", depth, problem.Message)
		return &named
	}
	return err
}
