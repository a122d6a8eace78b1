// Package export hands a finished run to other programs. It reads only the run's
// record, which never quotes the corpus, and changes no evidence.
package export

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"census/harness/evidence"
)

// Textfile replaces path with the run's metrics, in one step, for node_exporter's textfile collector.
func Textfile(path string, run *evidence.Run) error {
	// The collector refuses a series that two files share, so each says which config it is from.
	g := gauges{prometheus.NewRegistry(), run.Config.Short(), map[string]*prometheus.GaugeVec{}}
	g.describeRun(run)
	for _, entry := range run.Entries() {
		g.describeEntry(entry)
	}
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = prometheus.WriteToTextfile(path, g.registry)
	}
	if err != nil {
		return fmt.Errorf("textfile: %w; name a file in a folder that census may write to", err)
	}
	return nil
}

type gauges struct {
	registry *prometheus.Registry
	config   string
	byName   map[string]*prometheus.GaugeVec
}

func (g gauges) describeRun(run *evidence.Run) {
	g.set("run_finished_timestamp_seconds", "When the last run ended.", nil, float64(run.Finished.Unix()))
	g.set("run_duration_seconds", "How long the last run took.", nil, run.Finished.Sub(run.Started).Seconds())
	g.set("run_interrupted", "1 if a signal ended the last run.", nil, oneIf(run.Interrupted))
	for _, verdict := range []evidence.Verdict{
		evidence.VerdictPass, evidence.VerdictProvisional, evidence.VerdictFail, evidence.VerdictError,
		evidence.VerdictNotJudged,
	} {
		g.set("run_verdict", "1 for the last run's verdict.", evidence.Fields{"verdict": string(verdict)},
			oneIf(run.Verdict == verdict))
	}
}

func (g gauges) describeEntry(entry evidence.Entry) {
	job := evidence.Fields{"stage": string(entry.Stage), "checkpoint": entry.Checkpoint, "corpus": entry.Corpus}
	for _, status := range []evidence.Status{evidence.OK, evidence.Failed, evidence.Error, evidence.Skipped} {
		g.set("result_status", "1 for the job's status.", job.With(evidence.Fields{"status": string(status)}),
			oneIf(entry.Status == status))
	}
	g.set("result_reused", "1 if an earlier result answered the job.", job, oneIf(entry.Reused))
	g.set("result_partial", "1 if the job stopped early.", job, oneIf(entry.Partial))
	g.set("result_drift_failed", "1 if the numbers moved beyond their tolerance.", job,
		oneIf(entry.Drift != nil && entry.Drift.Outcome == evidence.Fail))
	g.set("result_cached_commit", "1 if the Hub did not answer and a cached commit was measured.", job,
		oneIf(entry.CachedCommit != ""))
	for _, fault := range entry.Faults {
		g.set("fault_failed", "1 for a fault, and 0 where it is accepted.",
			job.With(evidence.Fields{"fault": fault.Name}), oneIf(!fault.Accepted))
	}
	for metric, value := range entry.Metrics {
		g.set(string(metric), helpOf(entry.Descriptors.Of(metric)), job, value)
	}
	for _, gate := range entry.Gates {
		labels := job.With(evidence.Fields{"metric": string(gate.Metric), "bound": string(gate.Bound)})
		g.set("gate_failed", "1 if the metric is beyond its gate.", labels, oneIf(gate.Outcome == evidence.Fail))
	}
}

func (g gauges) set(name, help string, labels evidence.Fields, value float64) {
	names, values := []string{}, prometheus.Labels{}
	for label, text := range labels.With(evidence.Fields{"config": g.config}) {
		names, values[label] = append(names, label), strings.ToValidUTF8(text, "\uFFFD")
	}
	if g.byName[name] == nil {
		g.byName[name] = prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "census", Name: name, Help: help},
			names)
		g.registry.MustRegister(g.byName[name])
	}
	g.byName[name].With(values).Set(value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func helpOf(descriptor evidence.Descriptor) string {
	help := "The metric " + string(descriptor.Metric) + " of a result."
	if descriptor.Unit != "" {
		help += " Its unit is " + string(descriptor.Unit) + "."
	}
	return help
}
