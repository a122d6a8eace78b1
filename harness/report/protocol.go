package report

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"census/harness/evidence"
	"census/harness/report/comparison"
)

// fact is a labelled line of provenance.
type fact struct{ Name, Value string }

// protocolOf is what it takes to repeat a table. Write shortens digests, or not.
func protocolOf(t *comparison.Table, write func(string) string) []fact {
	var facts []fact
	if len(t.Protocol) > 0 {
		facts = append(facts, fact{"all stages", fields(t.Protocol, write)})
	}
	for _, section := range slices.Sorted(maps.Keys(t.Settings)) {
		if len(t.Settings[section]) > 0 {
			facts = append(facts, fact{section, fields(t.Settings[section], write)})
		}
	}
	facts = append(facts, ownProtocols(t, write)...)
	seen := map[string][]string{"gates": gatesOf(t), "measured": {strings.Join(daysOf(t), " to ")}}
	for _, row := range t.Rows {
		if row.Scoring != nil && row.Role != comparison.Reference {
			seen["KL"] = append(seen["KL"], row.Scoring.Estimator)
		}
		for _, file := range row.Subject.Files {
			if row.Role == comparison.Reference && file.Role == evidence.RoleWeights {
				seen["reference"] = append(seen["reference"], describeFile(file, write))
			}
		}
		if positions := row.Metrics[evidence.Positions]; positions > 0 && !row.Partial {
			seen["scored"] = append(seen["scored"], count(positions)+" positions")
		}
		for _, job := range row.Jobs {
			seen["image"] = append(seen["image"], job.Provenance.Image)
			seen["build"] = append(seen["build"], buildOf(t, row, job))
			seen["census"] = append(seen["census"], job.Provenance.Census)
		}
	}
	for _, name := range []string{"reference", "scored", "KL", "gates", "build", "image", "measured", "census"} {
		values := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(seen[name]))), func(value string) bool {
			return value == ""
		})
		if len(values) > 0 {
			facts = append(facts, fact{name, strings.Join(values, "; ")})
		}
	}
	return facts
}

// ownProtocols gives what each row has in place of the table's protocol, or beside it.
func ownProtocols(t *comparison.Table, write func(string) string) (facts []fact) {
	for _, r := range grouped(t.Rows, func(row *comparison.Row) string {
		return fields(row.Target.With(row.Subject.Overrides).With(row.Varied), write)
	}) {
		facts = append(facts, fact{"own settings", r.String()})
	}
	return facts
}

func gatesOf(t *comparison.Table) (gates []string) {
	for _, gate := range t.Gates {
		side := map[evidence.Bound]string{evidence.Max: "at most", evidence.Min: "at least"}[gate.Bound]
		gates = append(gates, fmt.Sprintf("%s.%s %s %s", gate.Stage, gate.Metric, side, exact(gate.Limit)))
	}
	return gates
}

func engineOf(t *comparison.Table, row *comparison.Row) string {
	return cmp.Or(row.Subject.Overrides[evidence.FieldEngine], t.TargetOf(row)[evidence.FieldEngine])
}

// buildInName matches a name such as libllama.so.0.0.9222. A build from a shallow clone or an archive ends in 1 or 0.
var buildInName = regexp.MustCompile(`\.0\.0\.(\d{4,})`)

// buildOf is what the engine called itself in a job, if it did.
func buildOf(t *comparison.Table, row *comparison.Row, job comparison.Job) string {
	said, engine := job.Provenance.Effective, engineOf(t, row)
	version := cmp.Or(said["build"], said["version"])
	if number := buildInName.FindStringSubmatch(said["library"]); version == "" && number != nil {
		version = number[1]
	}
	if version == "" && said["ggml"] != "" {
		version = "with ggml " + said["ggml"]
	}
	if version == "" {
		return ""
	}
	return strings.TrimSpace(engine + " " + version)
}

func describeFile(file evidence.File, write func(string) string) string {
	return file.Name + ", sha256 " + write(string(file.SHA256))
}

// daysOf gives the day on which a table was measured, or the first and the last.
func daysOf(t *comparison.Table) []string {
	var days []string
	for _, job := range t.Jobs() {
		if !job.Started.IsZero() {
			days = append(days, job.Started.UTC().Format(time.DateOnly))
		}
	}
	if len(days) == 0 {
		return nil
	}
	return slices.Compact([]string{slices.Min(days), slices.Max(days)})
}

func whole(value string) string { return evidence.WithoutParts(value) }
