package model

import (
	"fmt"
	"slices"
	"strings"

	"census/harness/evidence"
)

// Findings make up one check.
type Findings map[evidence.Outcome][]string

// Add notes one finding.
func (f Findings) Add(outcome evidence.Outcome, format string, args ...any) {
	f[outcome] = append(f[outcome], fmt.Sprintf(format, args...))
}

// Check reports the worst outcome alone.
func (f Findings) Check(name string) evidence.Check {
	const shown = 3
	for _, outcome := range []evidence.Outcome{evidence.Fail, evidence.Warning, evidence.Unchecked} {
		if lines := f[outcome]; len(lines) > 0 {
			if len(lines) > shown {
				lines = append(lines[:shown], fmt.Sprintf("and %d more", len(lines)-shown))
			}
			return evidence.Check{Name: name, Outcome: outcome, Detail: strings.Join(lines, "; ")}
		}
	}
	return evidence.Check{Name: name, Outcome: evidence.Pass}
}

// WithoutPasses is for a checkpoint that could not be read whole. One check has failed for that,
// and another that found nothing has not seen enough to pass.
func WithoutPasses(checks []evidence.Check) Verification {
	return Verification{
		Checks: slices.DeleteFunc(checks, func(c evidence.Check) bool { return c.Outcome == evidence.Pass }),
	}
}

// Progress is told how far a verifier has come.
type Progress func(phase string, done, total int64)
