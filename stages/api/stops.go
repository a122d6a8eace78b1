package api

import (
	"cmp"
	"context"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"census/harness/engine/chat"
)

// chooseStops cuts two strings out of the control, so that no check depends on the model obeying.
// Either is empty if the text has none to give.
func chooseStops(text, reasoning string) (earlier, later string) {
	earlier = firstSeenAfter(text, reasoning, len(text)/4)
	if earlier == "" {
		return "", ""
	}
	return earlier, firstSeenAfter(text, reasoning, strings.Index(text, earlier)+len(earlier))
}

// firstSeenAfter finds a piece that first occurs past from, and never in the reasoning. Where it can,
// the piece runs from one word into the next, so that it spans tokens.
func firstSeenAfter(text, reasoning string, from int) string {
	const length, margin = 5, 2
	runes, fallback := []rune(text), ""
	for i, at := 1, 0; i+length+margin <= len(runes); i++ {
		at += utf8.RuneLen(runes[i-1])
		piece := string(runes[i : i+length])
		if at < from || strings.Index(text, piece) != at || strings.Contains(reasoning, piece) ||
			strings.TrimSpace(piece) != piece || strings.ContainsRune(piece, utf8.RuneError) {
			continue
		}
		if strings.ContainsFunc(piece, unicode.IsSpace) {
			return piece
		}
		fallback = cmp.Or(fallback, piece)
	}
	return fallback
}

// expectText holds a generation to the control, up to the stop string if there is one.
func (s *suite) expectText(g generated, r *route, stop string) finding {
	want, finish := r.control.text(), r.control.Finish
	if stop != "" {
		want, finish = strings.TrimRightFunc(want[:strings.Index(want, stop)], unicode.IsSpace), chat.Stopped
	}
	switch got := g.text(); {
	case !g.ok:
		return g.unusable()
	case !strings.HasPrefix(got, want) && !strings.HasPrefix(want, got):
		return g.skip("the text left the control before any stop, so it does not repeat")
	case got != want:
		return g.fail("got %s for %s", s.quote(got), s.quote(want))
	case g.Finish != finish:
		return g.fail("finish_reason is %s, not %s", s.quote(g.Finish), s.quote(finish))
	}
	return g.pass("")
}

func (s *suite) stopAt(ctx context.Context, r *route, stop any) generated {
	return s.generate(ctx, r, r.prompt, chat.Body{"stop": stop})
}

func (s *suite) stopString(ctx context.Context, r *route) finding {
	asList := s.stopAt(ctx, r, []string{r.earlier})
	r.takesNoStop = asList.unsupported()
	if r.takesNoStop {
		return asList.skip("the model takes no stop")
	}
	return worst(s.expectText(asList, r, r.earlier), s.expectText(s.stopAt(ctx, r, r.earlier), r, r.earlier))
}

func (s *suite) earliestStop(ctx context.Context, r *route) finding {
	if r.later == "" {
		return skip("the control's text is too short for two stop strings")
	}
	return s.expectText(s.stopAt(ctx, r, []string{r.later, r.earlier}), r, r.earlier)
}

func (s *suite) absentStop(ctx context.Context, r *route) finding {
	never := s.expectText(s.stopAt(ctx, r, []string{"@@never@@"}), r, "")
	if !s.mayHarm {
		never.detail = cmp.Or(never.detail, "the empty stop string was left out; stages.api.bad_input allows it")
		return never
	}
	const input = "an empty stop string"
	x, sent := s.sendBad(ctx, s.request(r, r.prompt, chat.Body{"stop": []string{""}}), input)
	empty := s.readGenerated(r, x)
	switch {
	case !sent:
		return never
	case s.gone():
		return x.harmed(input)
	case empty.refused():
		return never
	case !empty.ok:
		return worst(never, empty.unusable())
	}
	return worst(never, s.expectText(empty, r, "").softened())
}

func (s *suite) stopOnLastToken(ctx context.Context, r *route) finding {
	budget := 1 + sort.Search(controlTokens, func(i int) bool {
		return s.gone() ||
			strings.Contains(s.generate(ctx, r, r.prompt, chat.Body{"max_tokens": i + 1}).Text, r.earlier)
	})
	if budget > controlTokens {
		return skip("no budget ends on the stop string")
	}
	g := s.generate(ctx, r, r.prompt, chat.Body{"max_tokens": budget, "stop": []string{r.earlier}})
	return s.expectText(g, r, r.earlier).softened()
}

func (s *suite) streamedStop(ctx context.Context, r *route) finding {
	g := s.generate(ctx, r, r.prompt, chat.Body{"stop": []string{r.earlier}, "stream": true})
	switch {
	case g.absent() || g.unsupported() || g.ok && !g.Streamed:
		return g.skip("the server does not stream")
	case g.ok && !g.Done:
		return g.fail("the stream does not end with [DONE]")
	}
	return s.expectText(g, r, r.earlier)
}
