// Package evidence defines what census writes down: results, which hold
// measurements, and run records, which hold verdicts. It imports nothing else
// of census, so evidence can be read on any machine.
package evidence

import (
	"encoding/json"
	"time"
)

// Version is the format of results and run records. Stored evidence must open in
// every later release, so a change that old files would not survive needs a new
// version and a migration.
const Version = 1

// Stage names a kind of measurement.
type Stage string

// The stages whose results have columns of their own in a table.
const (
	StageVerify Stage = "verify"
	StageRef    Stage = "ref"
	StageCand   Stage = "cand"
	// StageSettings is a candidate's settings, compared with the reference's.
	StageSettings Stage = "settings"
	// StageFloor is the reference scored against its own dump at another batch size.
	StageFloor Stage = "floor"
	StageNiah  Stage = "niah"
	StageSpeed Stage = "speed"
)

// Status says how a job ended.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Failed  Status = "failed"  // measured, and bad
	Error   Status = "error"   // could not be measured
	Skipped Status = "skipped" // lacked its input; only in run records
)

// Result is one measurement. It is written once and never edited.
type Result struct {
	Schema int `json:"schema"`
	// Seal is the SHA-256 of the rest of the file, in the canonical form of RFC 8785.
	Seal Digest `json:"seal,omitempty"`
	// ID is unique across hosts and sorts by time.
	ID         string `json:"id"`
	Run        string `json:"run"`
	Key        Key    `json:"key"`
	Stage      Stage  `json:"stage"`
	Checkpoint string `json:"checkpoint"`
	Corpus     string `json:"corpus,omitempty"`

	Status Status `json:"status"`
	// Partial marks a pass that stopped early. It never stands in for a full one.
	Partial bool `json:"partial"`
	// Decided lists the metrics whose gates a partial pass settled.
	Decided []Metric `json:"decided,omitempty"`
	// StoppedOn holds the limits that a partial pass was looking to decide, such as "kl_mean.max".
	StoppedOn Fields   `json:"stopped_on,omitempty"`
	Problem   *Problem `json:"problem,omitempty"`
	Notices   []string `json:"notices,omitempty"`
	Metrics   Metrics  `json:"metrics"`
	// Descriptors say what each metric is.
	Descriptors Descriptors `json:"descriptors,omitempty"`
	// Samples holds every repeat of each metric that is a mean of several.
	Samples map[Metric][]float64 `json:"samples,omitempty"`
	// Disturbed marks timings that were taken while something else kept the host busy.
	Disturbed bool `json:"disturbed,omitempty"`

	Subject    Subject    `json:"subject"`
	Protocol   Fields     `json:"protocol"`
	Host       Host       `json:"host"`
	Provenance Provenance `json:"provenance"`

	Started         time.Time `json:"started"`
	DurationSeconds float64   `json:"duration_seconds"`
	// PhaseSeconds splits the duration where the engine shows how, such as "load".
	PhaseSeconds map[string]float64 `json:"phase_seconds,omitempty"`

	Model   *Model   `json:"model,omitempty"`
	Scoring *Scoring `json:"scoring,omitempty"`
	Cases   []Case   `json:"cases,omitempty"`
	Checks  []Check  `json:"checks,omitempty"`

	Zeros       []Zeros      `json:"zeros,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
	Replies     *Replies     `json:"replies,omitempty"`
	Explanation *Explanation `json:"explanation,omitempty"`
	// Details is whatever else a stage measured, in that stage's own shape.
	Details json.RawMessage `json:"details,omitempty"`

	Artifacts []Artifact `json:"artifacts,omitempty"`
}

// Host is where a result was measured.
type Host struct {
	Name string `json:"name"`
	// State is kernel, driver and firmware. It decides reuse and nothing else.
	State Fields `json:"state,omitempty"`
}

// Provenance is what really ran, as opposed to what was asked for.
type Provenance struct {
	Census string `json:"census"`
	// Image is the name in the config. Its digest is in the protocol.
	Image  string `json:"image,omitempty"`
	Podman string `json:"podman,omitempty"`
	// Effective holds what the engine said of itself: its version, device, batch sizes.
	Effective    Fields      `json:"effective,omitempty"`
	Containers   []Container `json:"containers,omitempty"`
	PeakGPUBytes int64       `json:"peak_gpu_bytes,omitempty"`
}

// Container is a container as podman set it up, with secrets redacted.
type Container struct {
	// Command is the equivalent podman run line, with HOST in place of the folder of each mounted file.
	Command string `json:"command"`
	// Env includes the variables that the image sets.
	Env Fields `json:"env,omitempty"`
	// Settings are the runtime, devices, limits and so on that were granted.
	Settings Fields `json:"settings,omitempty"`
}

// Model is what a checkpoint's header says of its weights.
type Model struct {
	Architecture  string  `json:"architecture,omitempty"`
	Parameters    int64   `json:"parameters,omitempty"`
	BitsPerWeight float64 `json:"bits_per_weight,omitempty"`
	// Vocabulary is the number of tokens.
	Vocabulary int `json:"vocabulary,omitempty"`
	// Recipe is absent from the results of earlier releases.
	Recipe *Recipe `json:"recipe,omitempty"`
}

// Outcome is how one check ended.
type Outcome string

// The outcomes of a check.
const (
	Pass          Outcome = "pass"
	Fail          Outcome = "fail"
	Warning       Outcome = "warning"
	NotApplicable Outcome = "not_applicable"
	Unchecked     Outcome = "unchecked"
)

// Check is one yes-or-no question and its answer.
type Check struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail,omitempty"`
	// Request is the HTTP request that shows the outcome.
	Request string `json:"request,omitempty"`
}

// Artifact is a file that lies beside its result as "<id>.<name>".
type Artifact struct {
	Name   string `json:"name"`
	SHA256 Digest `json:"sha256"`
	Bytes  int64  `json:"bytes"`
	// Private marks a file that may quote the corpus. It is mode 0600 and left out of exports.
	Private bool `json:"private"`
}

// Artifacts that reports read.
const (
	ArtifactLog       = "engine.log"
	ArtifactPositions = "positions.bin" // see Position
	ArtifactPassages  = "passages.json" // []Passage; private
	ArtifactSettings  = "settings.gz"   // the reference's settings, in its engine's own form
	ArtifactAnswers   = "answers.json"  // []Answer; private
)
