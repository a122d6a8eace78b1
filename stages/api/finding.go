package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"census/harness/engine/chat"
	"census/harness/evidence"
)

// finding is a check's outcome on one route, with the request that shows it.
type finding struct {
	outcome       evidence.Outcome
	route, detail string
	request       chat.Request
}

// skip is a check that had nothing to send.
func skip(reason string) finding { return finding{outcome: evidence.NotApplicable, detail: reason} }

func (f finding) on(route string) finding {
	f.route = route
	return f
}

// softened turns a failure into a warning, for a rule that is not OpenAI's.
func (f finding) softened() finding {
	if f.outcome == evidence.Fail {
		f.outcome = evidence.Warning
	}
	return f
}

func severity(f finding) int {
	return slices.Index([]evidence.Outcome{evidence.NotApplicable, evidence.Pass, evidence.Warning, evidence.Fail},
		f.outcome)
}

// worst is the first of the most severe findings.
func worst(findings ...finding) finding {
	return slices.MaxFunc(findings, func(a, b finding) int { return cmp.Compare(severity(a), severity(b)) })
}

// joined is the worst finding, with the details of all that are as bad.
func joined(findings []finding) finding {
	decisive := worst(findings...)
	var details []string
	for _, f := range findings {
		if f.outcome == decisive.outcome {
			details = append(details, f.detail)
		}
	}
	decisive.detail = strings.Join(details, ", ")
	return decisive
}

// summarise gives a check the worst outcome of its routes, and says what each route showed.
func summarise(name string, findings []finding) evidence.Check {
	decisive := worst(findings...)
	var details []string
	for _, f := range findings {
		if f.detail == "" || f.route == "" && f.outcome != decisive.outcome {
			continue
		}
		detail := f.detail
		if f.route != "" {
			detail = f.route + ": " + detail
		}
		if !slices.Contains(details, detail) {
			details = append(details, detail)
		}
	}
	const shownBytes = 1000
	request := fmt.Sprintf("%s %s %s", decisive.request.Method, decisive.request.Path,
		abridge(string(decisive.request.Body), shownBytes))
	return evidence.Check{
		Name: name, Outcome: decisive.outcome, Detail: strings.Join(details, "; "), Request: strings.TrimSpace(request),
	}
}

// abridge leaves out the middle of a text that is over limit bytes.
func abridge(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	kept := limit / 3
	return strings.ToValidUTF8(fmt.Sprintf("%s[%d bytes left out]%s",
		text[:kept], len(text)-2*kept, text[len(text)-kept:]), "")
}
