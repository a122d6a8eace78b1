package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
)

// Fit prints one sentence for each table, which must have been given its Fit.
func Fit(w io.Writer, c *comparison.Comparison, asMarkdown bool) error {
	var sentences []string
	for _, t := range c.Tables {
		sentence := fitSentence(t)
		if len(c.Tables) > 1 {
			sentence = title(c, t) + ": " + sentence
		}
		if asMarkdown {
			sentence = escaped(sentence)
		}
		sentences = append(sentences, display.Line(sentence))
	}
	_, err := io.WriteString(w, strings.Join(sentences, "\n\n")+"\n")
	return err
}

func fitSentence(t *comparison.Table) string {
	fit, room := t.Fit, display.Bytes(t.Fit.Bytes)
	var text string
	switch {
	case fit.Choice != nil:
		row := fit.Choice.Row
		passed, kind := "passed", "the closest"
		if row.Verdict == evidence.VerdictProvisional {
			passed = "passed provisionally"
		}
		facts := describeNeed(fit.Choice)
		if kl := metricCell(evidence.KLMean)(row).Text; kl != "" {
			facts = "its KL is " + kl + ", and " + facts
		} else {
			kind = "a" // With no KL there is no order.
		}
		text = fmt.Sprintf("%s is %s candidate that %s and fits in %s: %s", row.Label, kind, passed, room, facts)
	case fit.Smallest != nil:
		text = fmt.Sprintf("No candidate that passed fits in %s: the smallest is %s, and %s", room,
			fit.Smallest.Checkpoint, describeNeed(fit.Smallest))
	case slices.ContainsFunc(t.Rows, isPassingOfUnknownSize):
		text = fmt.Sprintf(
			"The memory of the candidates that passed is unknown, so census cannot tell which fits in %s", room)
	default:
		text = fmt.Sprintf("No candidate has passed, so there is none to fit in %s (`census compare` says why)", room)
	}
	if fit.Reference != nil {
		text += fmt.Sprintf("; the reference itself fits, since %s", describeNeed(fit.Reference))
	}
	return text + "."
}

func isPassingOfUnknownSize(row *comparison.Row) bool {
	return row.Role == comparison.Candidate && row.Verdict == evidence.VerdictPass && row.Bytes == 0
}

func describeNeed(need *comparison.Need) string {
	amount := display.Bytes(need.Bytes)
	if need.Context > 0 {
		amount += " at a context of " + count(need.Context)
	}
	switch {
	case !need.Estimated:
		return "it was measured to need " + amount
	case need.Like != "":
		return fmt.Sprintf("it needs an estimated %s, going by %s's memory", amount, need.Like)
	}
	return fmt.Sprintf("it needs an estimated %s with a short context, going by its size", amount)
}
