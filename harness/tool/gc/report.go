package gc

import (
	"fmt"
	"io"
	"strings"

	"census/harness/display"
)

// Write lists what went and what was spared, then the totals.
func (r *Report) Write(out io.Writer) error {
	removed, freed := "removed", "freed"
	if r.Policy.DryRun {
		removed, freed = "would remove", "would free"
	}
	var text strings.Builder
	var freedBytes int64
	for _, item := range r.Removed {
		fmt.Fprintf(&text, "%s %s\n", removed, item)
		freedBytes += item.Bytes
	}
	for _, item := range r.Spared {
		fmt.Fprintf(&text, "kept %s: %s\n", item, item.Protection)
	}
	fmt.Fprintf(&text, "%s %s, leaving %s of dumps and logs", freed, display.Bytes(freedBytes),
		display.Bytes(r.LeftBytes))
	if limit := r.Policy.MaxBytes; limit != nil && r.LeftBytes > *limit {
		fmt.Fprintf(&text, ", which is over %s because of what must be kept", display.Bytes(*limit))
	}
	_, err := fmt.Fprintln(out, text.String())
	return err
}

func (i Item) String() string {
	return fmt.Sprintf("%s %s (%s)", i.Kind, display.Line(i.Path), display.Bytes(i.Bytes))
}
