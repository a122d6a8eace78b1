package scoring

import (
	"context"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// standIn replaces an answer to show where the template puts it. It is a private-use character.
const standIn = "\ue000"

// findAnswers gives the start and the end, in the rendered text, of each of these answers that the template keeps.
// A template may trim or rework an answer, so its place is where another would make a difference.
// One rendering shows that for all answers at once, unless one of them changes its surroundings too.
func (a *asker) findAnswers(ctx context.Context, text string, answers []int) (offsets []int) {
	messages := slices.Clone(a.Messages)
	for _, answer := range answers {
		messages[answer] = maps.Clone(messages[answer])
		messages[answer]["content"] = standIn
	}
	other := a.render(ctx, messages)
	switch {
	case a.err != nil:
		return nil
	case len(answers) == 1:
		start, end := difference(text, other)
		return []int{start, end}
	}
	if frame := strings.Split(other, standIn); len(frame) == len(answers)+1 {
		if offsets, found := gaps(text, frame); found {
			return offsets
		}
	}
	half := len(answers) / 2
	return append(a.findAnswers(ctx, text, answers[:half]), a.findAnswers(ctx, text, answers[half:])...)
}

// gaps gives the start and the end of what text has between the pieces of a frame, if they fit it in only one way.
func gaps(text string, frame []string) (offsets []int, found bool) {
	first, inner, last := frame[0], frame[1:len(frame)-1], frame[len(frame)-1]
	body, hasLast := strings.CutSuffix(text, last)
	if !hasLast || !strings.HasPrefix(body, first) {
		return nil, false
	}
	offsets = []int{len(first)}
	for _, piece := range inner {
		from := offsets[len(offsets)-1]
		at := strings.Index(body[from:], piece)
		if at < 0 {
			return nil, false
		}
		offsets = append(offsets, from+at, from+at+len(piece))
	}
	offsets = append(offsets, len(body))
	// Each piece lies as early as it can. The fit is the only one if none could also lie later.
	for i, piece := range inner {
		if strings.LastIndex(body[:offsets[2*i+3]], piece) != offsets[2*i+1] {
			return nil, false
		}
	}
	return offsets, true
}

// difference is the span of text, in whole characters, that is not the same in other.
func difference(text, other string) (start, end int) {
	start, end = SharedPrefix([]byte(text), []byte(other)), len(text)
	for start > 0 && start < len(text) && !utf8.RuneStart(text[start]) {
		start--
	}
	for rest := len(other); end > start && rest > start && text[end-1] == other[rest-1]; rest-- {
		end--
	}
	for end < len(text) && !utf8.RuneStart(text[end]) {
		end++
	}
	return start, end
}

// tokensBefore counts, for each offset, the tokens of the text that stay the same if it is cut off there.
// Cutting every such prefix would take quadratic time, so it works on stretches of a few turns.
func (a *asker) tokensBefore(ctx context.Context, text string, tokens []int32, offsets []int) []int {
	// A stretch begins and ends this many offsets outside its block, so that its own edges do not matter.
	const block, margin = 16, 3
	counts := make([]int, len(offsets))
	for first := 0; first < len(offsets); first += block {
		own := offsets[first:min(first+block, len(offsets))]
		if first > 0 && slices.IsSorted(offsets) {
			from, to := offsets[first-margin], len(text)
			if beyond := first + block + margin; beyond < len(offsets) {
				to = offsets[beyond]
			}
			stretch := a.cut(ctx, text[from:to])
			local := a.countWithin(ctx, text, from, stretch, offsets[first-1:first+len(own)])
			// The count before the block ties the stretch to the whole. They must agree to just past the block.
			known := counts[first-1]
			agreed := local[0] + SharedPrefix(stretch[local[0]:], tokens[known:])
			if slices.IsSorted(local) && (agreed > slices.Max(local) || agreed == len(stretch)) {
				for i := range own {
					counts[first+i] = known + local[i+1] - local[0]
				}
				continue
			}
		}
		copy(counts[first:], a.countWithin(ctx, text, 0, tokens, own))
	}
	return counts
}

// countWithin is tokensBefore for the tokens of a stretch of the text that starts at from.
func (a *asker) countWithin(ctx context.Context, text string, from int, tokens []int32, offsets []int) (counts []int) {
	for _, offset := range offsets {
		counts = append(counts, SharedPrefix(tokens, a.cut(ctx, text[from:offset])))
	}
	return counts
}

// SharedPrefix counts the leading items that a and b have in common.
func SharedPrefix[T comparable](a, b []T) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
