package evidence

import (
	"slices"
	"strings"
)

// StageExplain finds out which tensors or settings a candidate's KL comes from.
const StageExplain Stage = "explain"

// Blame is where an explanation puts a candidate's loss.
type Blame string

// What may be blamed.
const (
	BlameTensors Blame = "tensors"
	// BlameEven is a loss that is spread over the whole model, as a sound quantisation's is.
	BlameEven    Blame = "even"
	BlameSetting Blame = "setting"
	BlameBackend Blame = "back_end"
	// BlameUnknown is a loss that no part accounts for, and BlameNothing the absence of any loss.
	BlameUnknown Blame = "unknown"
	BlameNothing Blame = "nothing"
)

// Explanation says where a candidate's KL comes from.
type Explanation struct {
	Blame Blame `json:"blame"`
	// Summary is the conclusion, for people.
	Summary string `json:"summary"`
	// KL is the candidate's mean over Windows windows of the corpus. Culprits that are close may have had more.
	KL      float64 `json:"kl"`
	Windows int     `json:"windows"`
	// Culprits have the largest shares, and the largest comes first.
	Culprits []Culprit `json:"culprits,omitempty"`
	// Settings are those that differ from the reference's and were tried.
	Settings []SettingShare `json:"settings,omitempty"`
	// Groups are the finest sets of tensors that the search measured, on its fewer windows. No two overlap.
	Groups []Culprit `json:"groups,omitempty"`
	// Layers is the number of layers in the model.
	Layers int `json:"layers"`
	// CPUShare is the share of the KL that goes away on the CPU, where that was tried.
	CPUShare *float64 `json:"cpu_share,omitempty"`
	Advice   *Advice  `json:"advice,omitempty"`
	// Trials counts the model loads, and WindowsScored the windows of all of them together.
	Trials        int      `json:"trials"`
	WindowsScored int      `json:"windows_scored"`
	Notes         []string `json:"notes,omitempty"`
}

// Portion is the share of a candidate's KL that goes away when something of the reference's is put back.
type Portion struct {
	Share float64 `json:"share"`
	// Low and High are a 95% interval. They are absent where too few windows were scored.
	Low  *float64 `json:"low,omitempty"`
	High *float64 `json:"high,omitempty"`
}

// Culprit is a set of tensors, and what putting back the reference's does.
type Culprit struct {
	Tensors []string `json:"tensors"`
	Portion
	// Bytes is how much larger the file gets.
	Bytes int64 `json:"bytes"`
	// Weights describes the candidate's tensors: their types, and any damage.
	Weights string `json:"weights,omitempty"`
}

// SettingShare is some settings, and what giving them the reference's values does.
type SettingShare struct {
	Keys []string `json:"keys"`
	Portion
}

// Advice is a recipe that wins back much of the loss for few bytes.
type Advice struct {
	// Arguments are for llama-quantize. There are none where quantising again is enough.
	Arguments []string `json:"arguments"`
	// Bytes is how much larger the file gets.
	Bytes int64 `json:"bytes"`
	// KL is measured with the recipe applied, on the explanation's windows.
	KL float64 `json:"kl"`
	Portion
}

// FailsKLGate reports whether the entry broke an upper limit on some measure of KL.
func (e Entry) FailsKLGate() bool {
	return e.Stage == StageCand && slices.ContainsFunc(e.Gates, func(gate Gate) bool {
		return gate.Outcome == Fail && gate.Bound == Max && strings.HasPrefix(string(gate.Metric), "kl_")
	})
}
