package halogen

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"census/harness/engine"
)

// logReader turns the engine's own lines into progress, effective values and notices. No result rests on them.
type logReader struct {
	s       *engine.Session
	started time.Time
	// timesLoad is for the tool modes. A server's load is timed by its health check.
	timesLoad bool
	// total is the positions or cases that the engine announced, and cases those that it has finished.
	total, cases int64
}

func newLogReader(s *engine.Session) *logReader { return &logReader{s: s, started: time.Now()} }

type logRule struct {
	pattern *regexp.Regexp
	apply   func(r *logReader, match []string)
}

var logRules = sync.OnceValue(func() []logRule {
	rule := func(pattern string, apply func(*logReader, []string)) logRule {
		return logRule{regexp.MustCompile(pattern), apply}
	}
	effective := func(pattern, name string) logRule {
		return rule(pattern, func(r *logReader, match []string) { r.s.Effective(name, match[1]) })
	}
	notice := func(pattern, text string) logRule {
		return rule(pattern, func(r *logReader, _ []string) { r.s.Noticef("%s", text) })
	}
	return []logRule{
		effective(`^halogen: halogen-flash-server (\S+), mode`, "version"),
		effective(`^(?:ppl|niah): engine (.+)`, "engine"),
		effective(`^overlay: (.+)`, "overlay"),
		effective(`^n-gram table: (.+)`, "ngram_table"),
		effective(`^checkpoint: (locked .+)`, "weights_lock"),
		effective(`^startup \[.*\] reserving the KV pool, (\d+) positions`, "kv_pool_positions"),
		effective(`^flash_serve: listening on .* max_tok (\d+)`, "max_tok"),

		notice(`^checkpoint: mlock failed`,
			"the weights could not be locked in RAM; raise the memlock limit (see `census doctor`)"),
		notice(`^hipBLASLt tuning file .*(TUNED ELSEWHERE|unreadable|absent)`,
			"the engine did not use its tuning plan, so these numbers may not repeat"),
		notice(`^kv pool: .*LOWERING THE POOL TO`,
			"the engine lowered the KV pool to fit; kv_pool_positions has the size that it used"),
		notice(`^halogen: WARNING .* GiB of GTT is in use and no process holds the GPU`,
			"GPU memory is in use although no process holds the GPU; only a reboot is known to free it"),
		notice(`NOTE.*QSA_FORCE_SEL`,
			"the engine turned on HALOGEN_QSA_FORCE_SEL for old GPU firmware, which moves the numbers"),

		rule(`^checkpoint: repacking GGUF, (\d+) of (\d+) tensors`, func(r *logReader, match []string) {
			r.s.Progress("repacking", count(match[1]), count(match[2]))
		}),
		rule(`^startup \[.*\] preparing weights, layer (\d+) of (\d+)`, func(r *logReader, match []string) {
			r.s.Progress("loading", count(match[1]), count(match[2]))
		}),
		rule(`^startup \[.*\] model ready`, func(r *logReader, _ []string) {
			if r.timesLoad {
				r.s.Phase("load", time.Since(r.started))
			}
		}),
		rule(`^ppl: .* -> (\d+) ids`, func(r *logReader, match []string) {
			r.total = max(0, count(match[1])-1)
			r.s.Progress("loading", 0, 0)
		}),
		rule(`^\s+(\d+)\s+tokens\s+mean NLL`, func(r *logReader, match []string) {
			r.s.Progress("scoring", count(match[1]), r.total)
		}),
		rule(`^niah: (\d+) cases at depths`, func(r *logReader, match []string) {
			r.total = count(match[1])
			r.s.Progress("loading", 0, 0)
		}),
		rule(`^NIAH \S+\s+T=`, func(r *logReader, _ []string) {
			r.cases++
			r.s.Progress(phaseRetrieving, r.cases, r.total)
		}),
	}
})

func (r *logReader) read(line string) error {
	if strings.HasPrefix(line, "{") { // a result, which may quote the corpus
		return nil
	}
	for _, rule := range logRules() {
		if match := rule.pattern.FindStringSubmatch(line); match != nil {
			rule.apply(r, match)
			break
		}
	}
	return nil
}

// count reads digits that a pattern has matched.
func count(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64) // saturates
	return n
}
