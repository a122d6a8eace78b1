package api

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"census/harness/engine/chat"
	"census/harness/evidence"
	"census/harness/model/gguf"
)

// suite is one pass of the checks over one server, and what earlier checks learned for later ones.
type suite struct {
	client  *chat.Client
	timeout time.Duration
	// file and header are zero where census does not know the checkpoint, or it is no GGUF.
	file   evidence.File
	header *gguf.Header
	// second is another checkpoint, as the server sees it.
	second                string
	generation, mayReload bool
	// mayHarm allows bad input.
	mayHarm bool

	embeds, reloads bool
	// batch and singles are the same texts, embedded together and alone.
	batch   embedded
	singles []embedded
	// vectors are those of the paraphrase texts.
	vectors [][]float64
	routes  []*route
	// refusals are the replies to bad input.
	refusals []exchange
	// changed marks a server that may now serve another model.
	changed bool
	// current is the number of the check under way.
	current int
	// suspect is the last request since the server was seen to serve, or nil.
	suspect *suspect
	// loss is the failure of check 29, once the server has stopped serving.
	loss *finding
	// wrongModel is set once a valid request was answered by another model. It ends the run.
	wrongModel error
}

// checkModel notes who answered a valid request. It stops once reloads begin, since they are meant to change that.
func (s *suite) checkModel(answered string) {
	if s.wrongModel == nil && !s.reloads {
		s.wrongModel = s.client.CheckModel(answered)
	}
}

// exchange is a request and what came of it.
type exchange struct {
	request chat.Request
	chat.Response
	err error
}

func (s *suite) sendOnce(ctx context.Context, request chat.Request) exchange {
	return s.sendWith(ctx, s.client.DoOnce, request)
}

// sender is chat.Client's Do or DoOnce.
type sender func(context.Context, chat.Request) (chat.Response, error)

func (s *suite) sendWith(ctx context.Context, send sender, request chat.Request) exchange {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("%w for %v", errHung, s.timeout))
	defer cancel()
	response, err := send(ctx, request)
	return exchange{request, response, err}
}

func (x exchange) find(outcome evidence.Outcome, format string, args ...any) finding {
	return finding{outcome: outcome, detail: fmt.Sprintf(format, args...), request: x.request}
}

func (x exchange) pass(format string, args ...any) finding {
	return x.find(evidence.Pass, format, args...)
}

func (x exchange) fail(format string, args ...any) finding {
	return x.find(evidence.Fail, format, args...)
}

func (x exchange) warn(format string, args ...any) finding {
	return x.find(evidence.Warning, format, args...)
}

func (x exchange) skip(format string, args ...any) finding {
	return x.find(evidence.NotApplicable, format, args...)
}

// absent reports whether a valid request found no such route.
func (x exchange) absent() bool {
	return slices.Contains([]int{http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}, x.Status)
}

// barred reports whether the server would not look at the request, which then shows nothing.
func (x exchange) barred() bool {
	return slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests}, x.Status)
}

func (x exchange) refused() bool { return x.Status/100 == 4 && !x.barred() }

var unsupportedPattern = regexp.MustCompile(`(?i)unsupported|not support`)

// unsupported reports whether the server said that the model has no such feature.
func (x exchange) unsupported() bool {
	return (x.refused() || x.absent()) && unsupportedPattern.Match(x.Body)
}

func (x exchange) status() string {
	if x.err != nil {
		return "no reply: " + x.err.Error()
	}
	return "status " + strconv.Itoa(x.Status)
}

// unusable is the finding on a valid request whose reply is not what the route promises.
func (x exchange) unusable() finding {
	switch {
	case x.barred():
		return x.skip("could not run: %s", x.status())
	case x.OK():
		return x.fail("the reply does not have the documented shape")
	}
	return x.fail("a valid request got %s", x.status())
}

// harmed is the finding on bad input after which the server stopped serving, whatever it replied.
func (x exchange) harmed(input string) finding {
	return x.fail("%s got %s, and the server stopped serving", input, x.status())
}

// expectRefusal sends bad input. If the server takes it, the outcome is taken; if it breaks, always a failure.
func (s *suite) expectRefusal(
	ctx context.Context, request chat.Request, input string, taken evidence.Outcome,
) (exchange, finding) {
	x, sent := s.sendBad(ctx, request, input)
	if !sent {
		return x, skip(stopped)
	}
	if x.Status >= http.StatusBadRequest && !x.barred() {
		s.refusals = append(s.refusals, x)
	}
	switch {
	case s.gone():
		return x, x.harmed(input)
	case x.barred():
		return x, x.unusable()
	case x.refused():
		return x, x.pass("%s got %s", input, x.status())
	case x.OK():
		return x, x.find(taken, "%s got %s", input, x.status())
	}
	return x, x.fail("%s got %s", input, x.status())
}

// quote shows something that the server said.
func (s *suite) quote(text string) string { return strconv.Quote(abridge(s.client.Redact(text), 120)) }
