package scorer

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"census/harness/evidence"
	"census/harness/kl"
)

// The phases of a pass.
const (
	PhaseLoad  = "load"
	PhaseScore = "score"
)

const (
	eventPrefix   = "census-scorer: "
	scoreFile     = "score.json"
	positionsFile = "positions.bin"
)

// Event is a line from the scorer in its container to census outside.
type Event struct {
	// Phase has ended, after Took.
	Phase string        `json:"phase,omitempty"`
	Took  time.Duration `json:"took_ns,omitempty"`
	// Done of Total tokens are decoded.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Trial is the number of the model load that an explanation has come to.
	Trial     int64             `json:"trial,omitempty"`
	Effective evidence.Fields   `json:"effective,omitempty"`
	Problem   *evidence.Problem `json:"problem,omitempty"`
}

type events struct{ log io.Writer }

func (e events) send(event Event) {
	line, _ := json.Marshal(event) // an Event has nothing that can fail
	_, _ = fmt.Fprintf(e.log, "%s%s\n", eventPrefix, line)
}

// ParseEvent finds an event in a line of the log, where it may follow a line that libllama left open.
func ParseEvent(line string) (event Event, found bool) {
	_, text, found := strings.Cut(line, eventPrefix)
	found = found && json.Unmarshal([]byte(text), &event) == nil
	return event, found
}

func writeScore(dir string, score kl.Score) error {
	if err := os.WriteFile(filepath.Join(dir, positionsFile), evidence.EncodePositions(score.Positions),
		0o600); err != nil {
		return err
	}
	score.Positions = nil
	content, err := json.Marshal(score)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, scoreFile), content, 0o600)
}

// ReadScore reads what Main left in a job's Output.
func ReadScore(dir string) (score kl.Score, err error) {
	content, err := os.ReadFile(filepath.Join(dir, scoreFile))
	if err != nil {
		return score, err
	}
	if err := json.Unmarshal(content, &score); err != nil {
		return score, err
	}
	if content, err = os.ReadFile(filepath.Join(dir, positionsFile)); err != nil {
		return score, err
	}
	score.Positions, err = evidence.DecodePositions(content)
	return score, err
}
