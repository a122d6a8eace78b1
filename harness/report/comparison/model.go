package comparison

import (
	"slices"
	"time"

	"census/harness/evidence"
	"census/harness/evidence/stats"
)

// Comparison is the one model behind the terminal table and every export.
type Comparison struct {
	Schema int `json:"schema"`
	// Vary lists the protocol fields that were made the subject.
	Vary   []string `json:"vary,omitempty"`
	Tables []*Table `json:"tables"`
	// Unreadable names each file that is damaged, missing or of a newer format.
	Unreadable []string `json:"unreadable,omitempty"`
}

// Table holds rows that were measured under one protocol.
type Table struct {
	Corpus    string `json:"corpus,omitempty"`
	Reference string `json:"reference,omitempty"`
	// Protocol is what all stages share: engine, image, back end and knobs.
	Protocol evidence.Fields `json:"protocol"`
	// Settings are the rest of each stage's protocol, by its section in the config.
	Settings map[string]evidence.Fields `json:"settings"`
	Apart    *Apart                     `json:"apart,omitempty"`
	// Earlier is how the protocol changed since the results that these replaced as the latest.
	Earlier []evidence.Change `json:"earlier,omitempty"`
	Rows    []*Row            `json:"rows"`
	Pairs   []Pair            `json:"pairs,omitempty"`
	// Gates are the limits that its rows were held to.
	Gates []evidence.Limit `json:"gates,omitempty"`
	// AllPairs holds, for each row, its pair with each row above it.
	AllPairs [][]Pair `json:"-"`
	// Fit is set by FitInto.
	Fit *Fit `json:"fit,omitempty"`
}

// TargetOf is what measured a row.
func (t *Table) TargetOf(row *Row) evidence.Fields {
	if row.Target != nil {
		return row.Target
	}
	return t.Protocol
}

// Jobs lists the jobs of all its rows.
func (t *Table) Jobs() (jobs []Job) {
	for _, row := range t.Rows {
		jobs = append(jobs, row.Jobs...)
	}
	return jobs
}

// Apart says why a table is not part of the earlier one that is most like it.
type Apart struct {
	// Table counts from 1.
	Table int `json:"table"`
	// Changes lead from that table to this one.
	Changes []evidence.Change `json:"changes"`
}

// Role is what a row is to its table.
type Role string

// The roles.
const (
	Reference Role = "reference"
	Candidate Role = "candidate"
	Floor     Role = "floor"
)

// Row is one checkpoint.
type Row struct {
	Checkpoint string `json:"checkpoint"`
	// Label is the checkpoint's name, with what tells it from others of that name in the table.
	Label string `json:"label"`
	Role  Role   `json:"role"`
	// Target stands in place of the table's protocol, for a row on another engine or from a pack.
	Target evidence.Fields `json:"target,omitempty"`
	// Varied holds this row's values of the varied fields.
	Varied  evidence.Fields  `json:"varied,omitempty"`
	Subject evidence.Subject `json:"subject"`
	// Bytes is the size of the weights, all shards together.
	Bytes         int64   `json:"bytes,omitempty"`
	BitsPerWeight float64 `json:"bits_per_weight,omitempty"`
	// Source is the checkpoint's hf:// address or the last element of its path, where its run recorded that.
	Source string           `json:"source,omitempty"`
	Recipe *evidence.Recipe `json:"recipe,omitempty"`

	Metrics evidence.Metrics `json:"metrics"`
	// Descriptors describe the metrics that are not among the common ones, under their names here. See NameInRow.
	Descriptors evidence.Descriptors `json:"descriptors,omitempty"`
	Intervals   stats.Intervals      `json:"intervals,omitempty"`
	// NoInterval says why a scored row lacks intervals.
	NoInterval string `json:"no_interval,omitempty"`
	// WithinNoise names, for a metric, the row that this one cannot be told from.
	WithinNoise map[evidence.Metric]string `json:"within_noise,omitempty"`
	// Retrieval is the paired test against the reference.
	Retrieval *stats.RetrievalTest `json:"retrieval_test,omitempty"`
	// Needles describes scored retrieval, with a candidate's cases paired with the reference's.
	Needles *stats.NeedleProfile `json:"needles,omitempty"`
	// BestForSize is set where no sound candidate as small is closer to the reference.
	BestForSize bool              `json:"best_for_size"`
	Partial     bool              `json:"partial"`
	Scoring     *evidence.Scoring `json:"scoring,omitempty"`
	Verdict     evidence.Verdict  `json:"verdict"`
	// NotJudged says why that is the verdict.
	NotJudged string `json:"not_judged,omitempty"`
	Jobs      []Job  `json:"jobs"`

	Cases       []evidence.Case       `json:"cases,omitempty"`
	Explanation *evidence.Explanation `json:"explanation,omitempty"`
	ByPosition  *stats.Profile        `json:"kl_by_position,omitempty"`
	// Passages and Answers quote the corpus, and are loaded only on request.
	Passages []evidence.Passage `json:"passages,omitempty"`
	Answers  []evidence.Answer  `json:"answers,omitempty"`
	// Absent lists the private artifacts that were asked for and are not in the folder.
	Absent []string `json:"absent,omitempty"`

	items []*item
}

// Weights is the digest of the file that the checkpoint's path names, where it has one.
func (r *Row) Weights() evidence.Digest { return weightsOf(r.Subject) }

// Job is one stage of a row: the run's judgement, and where and when it was measured.
type Job struct {
	evidence.Entry
	// Unjudged is set where no run in the comparison holds this result to its gates.
	Unjudged    bool                  `json:"unjudged,omitempty"`
	Started     time.Time             `json:"started,omitzero"`
	Host        evidence.Host         `json:"host,omitzero"`
	Provenance  evidence.Provenance   `json:"provenance,omitzero"`
	Checks      []evidence.Check      `json:"checks,omitempty"`
	Differences []evidence.Difference `json:"differences,omitempty"`
	// Log is the path of the engine's output, which no export holds.
	Log string `json:"-"`
}

// Job finds the row's job of one of these stages, or nil.
func (r *Row) Job(stages ...evidence.Stage) *Job {
	i := slices.IndexFunc(r.Jobs, func(job Job) bool { return slices.Contains(stages, job.Stage) })
	if i < 0 {
		return nil
	}
	return &r.Jobs[i]
}

// ScoringStages share the ppl section's protocol. A row holds at most one of them.
var ScoringStages = []evidence.Stage{evidence.StageRef, evidence.StageCand, evidence.StageFloor}

// FileStages check a checkpoint without loading it.
var FileStages = []evidence.Stage{evidence.StageVerify, evidence.StageSettings}

// Pair compares two rows token by token and case by case.
type Pair struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Intervals hold To's perplexity over From's, and To's KL and top-1 minus From's.
	Intervals  stats.Intervals      `json:"intervals,omitempty"`
	NoInterval string               `json:"no_interval,omitempty"`
	Retrieval  *stats.RetrievalTest `json:"retrieval_test,omitempty"`
	Needles    *stats.Needles       `json:"needles,omitempty"`
}

// Options narrow or deepen a comparison.
type Options struct {
	// Only keeps these checkpoints, and the reference.
	Only []string
	// Vary lists protocol fields that may differ within a table.
	Vary []string
	// Against pairs every other row with this one.
	Against string
	// AllPairs pairs every row with every other, in a table of up to MaxPaired rows.
	AllPairs bool
	// Spread adds the intervals of the KL percentiles and of dp_rms.
	Spread bool
	// Detail adds those, and KL by position.
	Detail bool
	// NoGates judges by faults alone, as if no config had gates or baselines.
	NoGates bool
	// Public leaves out host names, paths and addresses.
	Public bool
	// Passages adds the text that quotes the corpus.
	Passages bool
}
