package podman

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"

	"census/harness/evidence"
)

const askPodman = "see whether `podman info` works, and run `census doctor`"

// apiError is the service's refusal of a request.
type apiError struct {
	status  int
	Message string
}

func (e *apiError) Error() string { return e.Message }

func notFound(err error) bool {
	refusal, ok := errors.AsType[*apiError](err)
	return ok && refusal.status == http.StatusNotFound
}

// The API passes on the runtime's and the kernel's errors as text only. The first match wins.
var knownErrors = []struct {
	pattern string
	cause   evidence.Cause
	next    string
}{
	{
		`no space left on device|disk quota exceeded|disk is full`, evidence.CauseDiskFull,
		"free some space, as with `census gc` or `podman image prune`",
	},
	{`no such image|image not known`, evidence.CauseMissingImage, "run census again, which pulls it"},
	{`pasta|slirp4netns|/dev/net/tun|rootlessport`, evidence.CausePermission,
		"rootless podman cannot publish a port on this host: install passt and make /dev/net/tun readable, " +
			"run census as root, or start the server yourself and give its `url:`"},
	{
		`netavark|iptables|nftables|\bCNI\b`, evidence.CauseOther,
		"podman cannot set up a network for the server's port: install netavark and nftables or iptables",
	},
	{`CDI devices|nvidia\.com/gpu`, evidence.CauseOther,
		"podman has no description of the NVIDIA GPUs that it can read; `census doctor` says how to write one"},
	{
		`rlimit`, evidence.CausePermission, "podman asks for a limit above this shell's: raise it (see `ulimit " +
			"-Ha`), or lower default_ulimits in containers.conf",
	},
	{
		`/dev/(kfd|dri).*no such file|no devices found in /dev/dri`, evidence.CauseOther,
		"this host lacks the GPU that `gpu:` names; run `census doctor`",
	},
	{
		`executable file .*not found|exec format error|exec: .*no such file`, evidence.CauseUnsupported,
		"check that the image is the engine that the config names, built for this CPU",
	},
	{
		`newuidmap|newgidmap|subuid`, evidence.CausePermission,
		"rootless podman needs the uidmap package and a range for you in /etc/subuid and /etc/subgid",
	},
	{`permission denied|operation not permitted`, evidence.CausePermission, "run `census doctor`"},
}

// explain turns an error of podman's into a problem with a next step.
func explain(step string, err error) *evidence.Problem {
	if problem, ok := errors.AsType[*evidence.Problem](err); ok {
		return problem
	}
	for _, known := range knownErrors {
		if regexp.MustCompile("(?i)" + known.pattern).MatchString(err.Error()) {
			return evidence.Problemf(known.cause, "%s: %v", step, err).Then("%s", known.next)
		}
	}
	return evidence.Problemf(evidence.CauseOther, "%s: %v", step, err).Then(askPodman)
}

// failure is explain for a request, which may also have been cancelled or have lost the service.
func failure(ctx context.Context, step string, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, lost := errors.AsType[*url.Error](err); lost || errors.Is(err, io.ErrUnexpectedEOF) {
		return evidence.Problemf(evidence.CauseOther, "%s: the podman service died", step).
			Then("run census again; finished results are kept")
	}
	return explain(step, err)
}
