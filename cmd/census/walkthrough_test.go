package main

import (
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// exception is how the commands that match a pattern are treated. Any other is run as it stands, and must exit with 0.
type exception struct {
	pattern string
	// instead replaces the match, and may quote it as $0. A command that is left empty is not run.
	instead string
	// exit and shows are what a command that cannot succeed here must end with, and print.
	exit  int
	shows string
	why   string
}

const inCheckout = `cd "$$CHECKOUT" && `

// The first exception that matches applies.
var exceptions = []exception{
	{pattern: `^sudo .*`, why: "it changes the machine, and needs a package mirror"},
	{pattern: `^(\.ci/run|go (test|vet|run))\b.*`, why: "it is these tests, their benchmarks or the linter"},
	{pattern: `^go install$|^census (dump 1|.*\b(DIR|FILE|NAME)\b).*`, why: "it is a name, a file's first line or a synopsis"},
	{pattern: `^make (test|lint|bench|dist|demo)\b`, instead: inCheckout + "make --dry-run $1", why: "it runs these tests, downloads, or takes many minutes"},
	{pattern: `^(make |.*go install |census compare results/example)`, instead: inCheckout + "$0", why: "it is typed in a clone"},

	{pattern: `hf://owner/model-GGUF`, instead: "hf://$$REPO", why: "the stand-in Hub has one repository"},
	{pattern: `https://example.org/`, instead: "$$HF_ENDPOINT/$$REPO/resolve/main/", why: "the tests reach no other host"},
	{pattern: `^census timer status`, instead: "systemctl start --all 'census-*.service' || true; $0", shows: `last verdict +pass`, why: "a night must pass first"},
	{pattern: `^.*>> check.log$`, instead: "set +e; $0; cat check.log", shows: `verdict: pass\nexit 0\n`, why: "its outcome is in the log"},
	{pattern: `^census report$`, instead: "$0; cat report.html", shows: `<h1>How close`, why: "its outcome is in the file"},
	{pattern: `^census run probe`, instead: "$0", exit: exitFailed, shows: `repeats a planted code`, why: "a toy model repeats no code"},
}

func exceptionFor(line string) int {
	return slices.IndexFunc(exceptions, func(e exception) bool { return regexp.MustCompile(e.pattern).MatchString(line) })
}

// Each machine has a reader of its own. Pages that are not named go to the first, after the README.
var machines = []struct {
	name  string
	start func(*testing.T, standIns) *reader
	pages []string
}{
	{"workstation", workstation, nil},
	{"second workstation", workstation, []string{"docs/api.md", "docs/nightly.md", "docs/probe.md"}}, // they bring their own configs
	{"halogen host", halogenHost, []string{"docs/halogen.md"}},
	{"cluster", cluster, []string{"docs/slurm.md"}},
}

func TestTheManualsCommandsRun(t *testing.T) {
	commands, parts := commandsOf(manual(t)), newStandIns(t)
	machineOf := map[string]int{}
	for i, machine := range machines {
		for _, name := range machine.pages {
			machineOf[name] = i
			assert.True(t, slices.ContainsFunc(commands, func(c command) bool { return c.page == name }), "%s has no commands", name)
		}
	}
	for i, machine := range machines {
		t.Run(machine.name, func(t *testing.T) {
			t.Parallel()
			r := machine.start(t, parts)
			for _, c := range commands {
				if machineOf[c.page] == i {
					r.follow(c)
				}
			}
		})
	}
}

func TestEveryExceptionIsNeeded(t *testing.T) {
	commands := commandsOf(manual(t))
	for i, e := range exceptions {
		assert.True(t, slices.ContainsFunc(commands, func(c command) bool { return exceptionFor(c.line) == i }), e.pattern)
	}
}
