package harness

import (
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/plain"
)

// secrets are the config's keys and tokens, which an engine may echo.
type secrets []string

func secretsOf(cfg *config.Config, checkpoint config.Checkpoint) secrets {
	values := secrets{strings.TrimSpace(cfg.Server.APIKey)}
	for name, value := range cfg.KnobsFor(checkpoint) {
		if plain.IsSecret(name) {
			values = append(values, value)
		}
	}
	// The longest goes first, since it may hold another.
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	// Blanking every "1" or "no" would wreck a log and protect nothing.
	const shortest = 4
	return slices.DeleteFunc(values, func(value string) bool { return len(value) < shortest })
}

func (s secrets) text(text string) string {
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, plain.Redacted)
	}
	return text
}

func (s secrets) fields(fields evidence.Fields) evidence.Fields {
	redacted := evidence.Fields{}
	for name, value := range fields {
		redacted[name] = s.text(value)
	}
	return redacted
}

// redact covers every part of a result that holds an engine's words or a container's.
func (s secrets) redact(result *evidence.Result) {
	for i, notice := range result.Notices {
		result.Notices[i] = s.text(notice)
	}
	if problem := result.Problem; problem != nil {
		problem.Message, problem.Excerpt = s.text(problem.Message), s.text(problem.Excerpt)
	}
	provenance := &result.Provenance
	provenance.Effective = s.fields(provenance.Effective)
	for i := range provenance.Containers {
		container := &provenance.Containers[i]
		container.Command, container.Env = s.text(container.Command), s.fields(container.Env)
	}
}
