package niah

import (
	"cmp"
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

// maxQuestions is the most that one haystack is asked. It holds a third as many needles again, so that the last
// question cannot be answered by elimination, and one for the example.
const maxQuestions = 32

func needlesFor(questions int) int { return questions + (questions+2)/3 + 1 }

var doors = strings.Fields(`green black white red blue yellow brown orange purple pink silver golden iron glass stone
	wooden copper steel marble north south east west garden kitchen cellar attic library tower stable castle
	school church market harbor forest river mountain winter summer autumn little royal front`)

// composer writes the conversations of scored retrieval: a haystack, and then many questions, each with its right
// answer.
type composer struct {
	*stage.Measurement
	tokenizer engine.Tokenizer
	filler    string
	positions []float64
	// The chat template's text goes before the first question, between a question and its answer, and before the next
	// question.
	opening, handover, next string
}

// compose gives the sequences in ascending order of depth, and a case for each scored stretch of them.
func (c *composer) compose(
	ctx context.Context, depths []int, haystacks int,
) (sequences []dump.Sequence, cases []evidence.Case, _ error) {
	if err := c.readTemplate(ctx); err != nil {
		return nil, nil, err
	}
	sample := haystack.Needle{Door: doors[0], Code: "123456"}
	line, lineErr := c.tokenizer.Cut(ctx, sample.Sentence()+"\n")
	exchange, err := c.tokenizer.Cut(ctx, c.next+sample.Question()+c.handover+sample.Code)
	if err := cmp.Or(lineErr, err); err != nil {
		return nil, nil, err
	}
	repeats := false
	for _, depth := range depths {
		// A question comes with a needle and a third. A quarter of the depth is left for filler.
		questions := min(max(1, (depth-depth/4)/(len(exchange)+len(line)*4/3)-1), maxQuestions)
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
				cases = append(cases,
					evidence.Case{Name: name + "/" + q.Door, Haystack: name, Depth: depth, Position: q.place})
			}
		}
	}
	if repeats {
		noticeRepeats(c.Measurement, slices.Max(depths))
	}
	return sequences, cases, nil
}

// readTemplate renders two finished exchanges. What a template puts before the last answer closes any thinking.
func (c *composer) readTemplate(ctx context.Context) error {
	// These private-use characters stand in for the messages.
	marks := []string{"\ue000", "\ue001", "\ue002", "\ue003"}
	var messages []map[string]any
	for i, mark := range marks {
		messages = append(messages, map[string]any{"role": []string{"user", "assistant"}[i%2], "content": mark})
	}
	text, err := c.tokenizer.Render(ctx, messages, nil)
	if err != nil && !errors.Is(err, scoring.ErrRefused) {
		return err
	}
	before := make([]string, len(marks))
	for i, mark := range marks {
		var found bool
		if before[i], text, found = strings.Cut(text, mark); !found {
			c.Noticef(
				"the checkpoint has no chat template that takes questions and answers, so the haystacks are plain text")
			c.opening, c.handover, c.next = "", "\nAnswer: ", "\n\n"
			return nil
		}
	}
	c.opening, c.next, c.handover = before[0], before[2], before[3]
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
	// The first exchange is not scored. It shows the form of an answer, so that a wordy model is not marked down for
	// that.
	example := h.Needles[len(h.Needles)-1]
	h.Task = "Answer with the code only. " + example.Question() + c.handover + example.Code
	return h, asked
}

// tokenize gives a conversation of exactly that many tokens, in which the answers' codes are scored.
func (c *composer) tokenize(
	ctx context.Context, h *haystack.Haystack, asked []question, depth int,
) (dump.Sequence, error) {
	var exchanges []string
	for _, q := range asked {
		exchanges = append(exchanges, c.next+q.Question()+c.handover+q.Code)
	}
	// The line end keeps the last code apart from any token that the tokenizer appends.
	answer := strings.Join(exchanges, "") + "\n"
	cut := func(ctx context.Context, prompt string) ([]int32, error) {
		return c.tokenizer.Cut(ctx, c.opening+prompt+answer)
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
	// The codes are found in the exchanges alone, since cutting the whole haystack twice for each would take long.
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

var errCodesNotFound = evidence.Problemf(evidence.CauseUnsupported,
	"census cannot tell which of this tokenizer's tokens spell a code").
	Then("set stages.niah.method to %s", methodGenerated)

// markCodes gives the exchanges' tokens from the first code on, with those that spell any part of a code scored.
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
