package niah

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"census/harness/engine"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/kl/dump"
	"census/harness/stage"
	"census/stages/internal/haystack"
)

// maxQuestions is the most that one haystack is asked. It holds a third as many needles again,
// so that the last question cannot be answered by elimination.
const maxQuestions = 32

func needlesFor(questions int) int { return questions + (questions+2)/3 }

var doors = strings.Fields(`green black white red blue yellow brown orange purple pink silver golden iron glass stone
	wooden copper steel marble north south east west garden kitchen cellar attic library tower stable castle
	school church market harbor forest river mountain winter summer autumn little royal`)

// composer writes the conversations of scored retrieval: a haystack, a request for many of its codes, and the right answer.
type composer struct {
	*stage.Measurement
	tokenizer engine.Tokenizer
	filler    string
	positions []float64
	// opening and handover are the chat template's text before the request, and between that and the answer.
	opening, handover string
}

// compose gives the sequences in ascending order of depth, and a case for each scored stretch of them.
func (c *composer) compose(ctx context.Context, depths []int, haystacks int) (sequences []dump.Sequence, cases []evidence.Case, _ error) {
	if err := c.readTemplate(ctx); err != nil {
		return nil, nil, err
	}
	line, err := c.tokenizer.Cut(ctx, haystack.Needle{Door: doors[0], Code: "123456"}.Sentence()+"\n")
	if err != nil {
		return nil, nil, err
	}
	repeats := false
	for _, depth := range depths {
		// Each question takes a line for its answer and more than one for needles. Half the depth is left for filler.
		questions := min(max(1, depth/2*3/(7*len(line)+6)), maxQuestions)
		for turn := range haystacks {
			c.Progress("writing haystacks", int64(len(sequences)), int64(len(depths)*haystacks))
			h, asked := c.plant(depth, turn, questions)
			sequence, err := c.tokenize(ctx, h, asked, depth)
			if err != nil {
				return nil, nil, nameDepth(err, depth, 0)
			}
			sequences, repeats = append(sequences, sequence), repeats || h.Repeats()
			name := fmt.Sprintf("%d/%d", depth, turn+1)
			for _, q := range asked {
				cases = append(cases, evidence.Case{Name: name + "/" + q.Door, Haystack: name, Depth: depth, Position: q.place})
			}
		}
	}
	if repeats {
		noticeRepeats(c.Measurement, slices.Max(depths))
	}
	return sequences, cases, nil
}

// readTemplate renders a finished exchange. Whatever a template puts before a finished answer closes any thinking.
func (c *composer) readTemplate(ctx context.Context) error {
	const request, answer = "\ue000", "\ue001"
	text, err := c.tokenizer.Render(ctx, []map[string]any{{"role": "user", "content": request}, {"role": "assistant", "content": answer}}, nil)
	if err != nil && !errors.Is(err, scoring.ErrRefused) {
		return err
	}
	opening, rest, _ := strings.Cut(text, request)
	handover, _, found := strings.Cut(rest, answer)
	if !found {
		opening, handover = "", "\n\n"
		c.Noticef("the checkpoint has no chat template that takes a question and its answer, so the haystacks are plain text")
	}
	c.opening, c.handover = opening, handover
	return nil
}

// question is a needle that is asked for, and the one of the settings' positions that it lies at.
type question struct {
	haystack.Needle
	place float64
}

// plant deals the needles round the positions, and the questions come in an order of their own.
func (c *composer) plant(depth, turn, questions int) (*haystack.Haystack, []question) {
	// Needles of one position lie this far to either side of it, so that filler comes between them.
	const spread = 0.04
	seed := uint64(depth)<<16 | uint64(turn)
	random, h := rand.New(rand.NewPCG(seed, 2)), haystack.New(c.filler, seed)
	var asked []question
	for i, door := range random.Perm(len(doors))[:needlesFor(questions)] {
		place := c.positions[(turn*questions+i)%len(c.positions)]
		position := min(max(place+spread*(2*random.Float64()-1), 0), 1)
		needle := h.Plant(random, doors[door], position)
		if i < questions {
			asked = append(asked, question{needle, place})
		}
	}
	random.Shuffle(len(asked), func(i, j int) { asked[i], asked[j] = asked[j], asked[i] })
	var names []string
	for _, q := range asked {
		names = append(names, q.Door)
	}
	h.Task = "Give the secret code of each of these doors: " + strings.Join(names, ", ") + "."
	return h, asked
}

// tokenize gives a conversation of exactly that many tokens, in which the answer's codes are scored.
func (c *composer) tokenize(ctx context.Context, h *haystack.Haystack, asked []question, depth int) (dump.Sequence, error) {
	var lines []string
	for _, q := range asked {
		lines = append(lines, q.Sentence())
	}
	answer := strings.Join(lines, "\n")
	cut := func(ctx context.Context, prompt string) ([]int32, error) {
		return c.tokenizer.Cut(ctx, c.opening+prompt+c.handover+answer)
	}
	err := h.Fit(ctx, func(ctx context.Context, prompt string) (int, error) {
		tokens, err := cut(ctx, prompt)
		return len(tokens), err
	}, haystack.Needle{}, depth)
	if err != nil {
		return dump.Sequence{}, err
	}
	tokens, err := cut(ctx, h.Prompt(haystack.Needle{}))
	if err != nil {
		return dump.Sequence{}, err
	}
	// The codes are found in the answer alone, since cutting the whole haystack twice for each would take long.
	ending, err := c.markCodes(ctx, answer, asked)
	if err != nil {
		return dump.Sequence{}, err
	}
	before := len(tokens) - len(ending.Tokens)
	if before < 1 || !slices.Equal(tokens[before:], ending.Tokens) {
		return dump.Sequence{}, errCodesNotFound
	}
	return dump.Sequence{Tokens: tokens, Scored: append(make([]bool, before), ending.Scored...)}, nil
}

var errCodesNotFound = evidence.Problemf(evidence.CauseUnsupported, "census cannot tell which of this tokenizer's tokens spell a code").
	Then("set stages.niah.method to %s", methodGenerated)

// markCodes gives the answer's tokens from its first code on, with those that spell any part of a code scored.
func (c *composer) markCodes(ctx context.Context, answer string, asked []question) (dump.Sequence, error) {
	tokens, err := c.tokenizer.Cut(ctx, answer)
	if err != nil {
		return dump.Sequence{}, err
	}
	scored, last := make([]bool, len(tokens)), 0
	for _, q := range asked {
		start := strings.Index(answer, q.Code)
		var span [2]int
		for i, end := range []int{start, start + len(q.Code)} {
			prefix, err := c.tokenizer.Cut(ctx, answer[:end])
			if err != nil {
				return dump.Sequence{}, err
			}
			span[i] = scoring.SharedPrefix(tokens, prefix)
		}
		if span[0] <= last || span[1] <= span[0] {
			return dump.Sequence{}, errCodesNotFound
		}
		for i := span[0]; i < span[1]; i++ {
			scored[i] = true
		}
		last = span[1]
	}
	first := slices.Index(scored, true)
	return dump.Sequence{Tokens: tokens[first:], Scored: scored[first:]}, nil
}
