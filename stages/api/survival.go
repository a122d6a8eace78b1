package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"census/harness/engine/chat"
)

// Reasons for a check that does not apply.
const (
	noRoute      = "no route works"
	stopped      = "the server had stopped serving"
	notRequested = "bad input could harm a server that census did not start; stages.api.bad_input allows it"
)

// errHung marks a request that got no reply in time.
var errHung = errors.New("it hung")

// suspect is a request that may have harmed the server.
type suspect struct {
	request chat.Request
	check   int
	// input describes the bad input in the request. It is empty for a valid request.
	input string
}

// send sends a valid request. If that goes wrong, it finds out whether the server still serves at all.
func (s *suite) send(ctx context.Context, request chat.Request) exchange {
	if s.gone() {
		return exchange{request: request, err: errors.New(stopped)}
	}
	x := s.sendWith(ctx, s.client.Do, request)
	if request.Method == http.MethodGet && x.err == nil {
		return x
	}
	s.suspect = &suspect{request: request, check: s.current}
	if !x.OK() && !x.barred() {
		s.confirmServing(ctx, x.err != nil)
	}
	return x
}

// sendBad sends bad input, and reports whether it did. It confirms before and after that the server still serves,
// so that the right input gets the blame and a broken server's errors never count as refusals.
func (s *suite) sendBad(ctx context.Context, request chat.Request, input string) (x exchange, sent bool) {
	s.confirmServing(ctx, false)
	if s.gone() {
		return exchange{}, false
	}
	x = s.sendOnce(ctx, request)
	s.suspect = &suspect{request, s.current, input}
	s.confirmServing(ctx, x.err != nil)
	return x, true
}

// gone reports whether the server has stopped serving valid requests.
func (s *suite) gone() bool { return s.loss != nil }

// confirmServing clears the suspect request, or blames it for the loss of the server.
// unanswered says that the request got no reply at all.
func (s *suite) confirmServing(ctx context.Context, unanswered bool) {
	last := s.suspect
	if last == nil || s.gone() {
		return
	}
	s.suspect = nil
	symptom := s.findSymptom(ctx, unanswered)
	if symptom == "" {
		return
	}
	when := fmt.Sprintf("after %s in check %d", last.input, last.check)
	if last.input == "" {
		when = fmt.Sprintf("on valid requests, by check %d", last.check)
	}
	s.loss = new(exchange{request: last.request}.fail("it stopped serving %s (%s)", when, symptom))
}

// findSymptom describes the first route that worked and no longer does, or returns "". It asks the routes
// themselves, because a server's health path can go on answering after its model has died.
func (s *suite) findSymptom(ctx context.Context, unanswered bool) string {
	for _, r := range s.routes {
		// A short answer is cheap, but only the control itself is known to have worked.
		short := s.request(r, r.prompt, chat.Body{"max_tokens": 2})
		x := s.retry(ctx, r.symptom, short, r.control.request)
		if symptom := r.symptom(x); symptom != "" {
			return symptom
		}
	}
	var request chat.Request
	switch {
	case s.embeds:
		request = s.singles[0].request
	case len(s.routes) == 0 && unanswered: // nothing has worked yet, so there is only the health path to ask
		request = chat.Get(s.client.Endpoint.Health)
	default:
		return ""
	}
	return s.retry(ctx, exchange.symptom, request, request).symptom()
}

// retry sends the first request and then, while there is a symptom, the second up to twice. It returns
// the last exchange. A single passing error must not cause a failure that cannot be accepted.
func (s *suite) retry(ctx context.Context, symptomOf func(exchange) string, first, second chat.Request) exchange {
	x := s.sendOnce(ctx, first)
	for _, pause := range []time.Duration{0, time.Second} {
		if symptomOf(x) == "" || errors.Is(x.err, errHung) {
			break
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		x = s.sendOnce(ctx, second)
	}
	return x
}

// symptom describes a reply that fails a valid request, or returns "". A rate limit shows nothing either way.
func (x exchange) symptom() string {
	if x.OK() || x.barred() {
		return ""
	}
	return fmt.Sprintf("%s then got %s", x.request.Path, x.status())
}

// symptom also catches a server that answers 200 and no longer generates.
func (r *route) symptom(x exchange) string {
	if !x.OK() {
		return x.symptom()
	}
	reply, err := chat.ParseReply(x.Body)
	if err != nil || chat.Ending(reply.Finish) == "" && chat.Ending(r.control.Finish) != "" {
		return r.path + " then gave no finished answer"
	}
	return ""
}

// survives reports the loss of the server. If there was none so far, it repeats in full a request that worked.
func (s *suite) survives(ctx context.Context) finding {
	var request chat.Request
	symptomOf := exchange.symptom
	switch {
	case len(s.routes) > 0:
		request, symptomOf = s.routes[0].control.request, s.routes[0].symptom
	case s.embeds:
		request = s.singles[0].request
	default:
		return skip(noRoute)
	}
	s.confirmServing(ctx, false)
	if s.gone() {
		return *s.loss
	}
	x := s.retry(ctx, symptomOf, request, request)
	switch symptom := symptomOf(x); {
	case symptom != "":
		s.loss = new(x.fail("it stopped serving a request that had worked before (%s)", symptom))
		return *s.loss
	case !s.mayHarm:
		return skip(notRequested)
	case x.barred():
		return x.unusable()
	}
	return x.pass("")
}
