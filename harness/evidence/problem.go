package evidence

import "fmt"

// Cause classifies a problem, so that scripts need not read messages.
type Cause string

// The causes. Status says which of them condemn the checkpoint.
const (
	CauseBadCheckpoint Cause = "bad_checkpoint"
	CauseNotFinite     Cause = "not_finite"
	CauseChecksFailed  Cause = "checks_failed"

	CauseBadInput     Cause = "bad_input" // a corpus too short, another tokenizer, a depth past the context
	CauseBadOutput    Cause = "bad_output"
	CauseUnsupported  Cause = "unsupported_image"
	CauseMissingImage Cause = "missing_image"
	CauseOutOfMemory  Cause = "out_of_memory"
	CauseGPUFault     Cause = "gpu_fault"
	CauseGPUUnused    Cause = "gpu_unused"
	CausePermission   Cause = "permission"
	CauseDiskFull     Cause = "disk_full"
	CauseTimeout      Cause = "timeout"
	CauseStalled      Cause = "stalled"
	CauseFileChanged  Cause = "file_changed"
	CauseInterrupted  Cause = "interrupted"
	CauseOther        Cause = "other"
)

// Problem is why a job did not end well. It is an error, so it travels up from
// wherever the cause is known.
type Problem struct {
	Cause Cause `json:"cause"`
	// Message must not quote the corpus.
	Message string `json:"message"`
	// Next is what the user can do about it.
	Next string `json:"next,omitempty"`
	// Excerpt is engine output for the terminal. It may quote the corpus, so it is never stored.
	Excerpt string `json:"-"`
}

// Problemf makes a problem; follow it with Then.
func Problemf(cause Cause, format string, args ...any) *Problem {
	return &Problem{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

// Then sets the next step.
func (p *Problem) Then(format string, args ...any) *Problem {
	p.Next = fmt.Sprintf(format, args...)
	return p
}

func (p *Problem) Error() string {
	if p.Next == "" {
		return p.Message
	}
	return p.Message + "; " + p.Next
}

// Status is Failed where the problem is itself a finding about the checkpoint, and otherwise Error.
func (p *Problem) Status() Status {
	if p.Cause == CauseBadCheckpoint || p.Cause == CauseNotFinite || p.Cause == CauseChecksFailed {
		return Failed
	}
	return Error
}
