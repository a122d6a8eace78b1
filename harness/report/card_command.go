package report

import (
	"cmp"
	"slices"
	"strings"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/report/comparison"
	"census/harness/source/hub"
)

// defaultPack is what a card calls a pack of which it knows nothing.
const defaultPack = "reference.census"

// packOf is the pack that a table's command names. It is empty where the table has no command.
func (o CardOptions) packOf(t *comparison.Table) string {
	reference := t.Rows[0]
	switch {
	case reference.Role != comparison.Reference || !slices.ContainsFunc(t.Rows, scoredCandidate):
		return ""
	case isPacked(reference):
		return cmp.Or(o.Pack, argumentFor(reference.Source), defaultPack)
	case o.CanPack(engineOf(t, reference)):
		return cmp.Or(o.Pack, defaultPack)
	}
	return ""
}

// reproduction gives the command that scores the table's files against a pack, and says what it cannot repeat.
func (m *markdown) reproduction(t *comparison.Table, options CardOptions) {
	pack := options.packOf(t)
	if pack == "" {
		return
	}
	arguments := []string{pack}
	var apart []*comparison.Row
	for _, row := range candidates(t, scoredCandidate) {
		argument := argumentFor(row.Source)
		if argument == "" && len(row.Subject.Files) > 0 {
			argument = argumentFor(row.Subject.Files[0].Name)
		}
		if hasKnobs(row.Subject.Overrides) || argument == "" || slices.Contains(arguments, argument) {
			apart = append(apart, row)
		} else {
			arguments = append(arguments, argument)
		}
	}
	if len(arguments) == 1 {
		return
	}
	lines := []string{"census check"}
	for _, argument := range arguments {
		lines = append(lines, display.Line(display.Shell(argument)))
	}
	if job := t.Rows[0].Job(evidence.StageRef); job != nil && comparison.IsPublicImage(job.Provenance.Image) {
		lines = append(lines, "--image "+display.Line(display.Shell(job.Provenance.Image)))
	}
	beyondScoring := func(job comparison.Job) bool {
		return job.Stage == evidence.StageNiah || job.Stage == evidence.StageSpeed
	}
	if !slices.ContainsFunc(t.Jobs(), beyondScoring) {
		lines = append(lines, "--stages ref,cand")
	}
	command := strings.Join(lines, " ")
	if len(command) > maxWidth {
		command = strings.Join(lines, " \\\n    ")
	}
	m.Heading("Reproduce")
	m.text("The pack holds the reference's predictions and its text, so this needs neither of them. " +
		"The last digits depend on the engine's build and the hardware.")
	m.block("```sh", command, "```")
	if hasKnobs(t.Protocol) {
		m.text("That command uses the engine's defaults. To use the knobs under Method, put them in a config.")
	}
	if slices.ContainsFunc(t.Rows, func(row *comparison.Row) bool { return ownEngine(t, row) != "" }) {
		m.text("It picks each file's engine by its format. To choose another, name it in a config.")
	}
	if len(apart) > 0 {
		m.text("It leaves out " + named(apart) + ", whose own settings under Method need a config.")
	}
}

// argumentFor spells a checkpoint's source so that census takes it for one.
func argumentFor(source string) string {
	if address, err := hub.ParseAddress(source); err == nil {
		return address.Pinned().String()
	}
	if strings.HasPrefix(source, "-") {
		return "./" + source
	}
	return source
}

func hasKnobs(fields evidence.Fields) bool {
	for name := range fields {
		if strings.HasPrefix(name, evidence.KnobPrefix) {
			return true
		}
	}
	return false
}
