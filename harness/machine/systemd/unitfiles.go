package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coreos/go-systemd/v22/unit"
)

// Units are a timer's files, ready to print or install.
type Units struct {
	Timer
	calendar string
	program  string
	stages   []string
	env      environment
}

// Units prepares `census run stages…` to run whenever calendar says, in this process's environment.
func (t Timer) Units(ctx context.Context, calendar string, stages []string) (*Units, error) {
	configText, err := os.ReadFile(t.Config)
	if err != nil {
		return nil, err
	}
	program, err := ownPath()
	if err != nil {
		return nil, err
	}
	u := &Units{t, calendar, program, stages, shellEnvironment(configText)}
	if err := u.validate(); err != nil {
		return nil, err
	}
	return u, checkCalendar(ctx, calendar)
}

// ownPath keeps the symlink that census was started through, which is what an upgrade repoints.
func ownPath() (string, error) {
	path, err := exec.LookPath(os.Args[0])
	if err != nil {
		return "", fmt.Errorf("find the census program: %w", err)
	}
	return filepath.Abs(path)
}

// validate refuses what no quoting would get past systemd.
func (u *Units) validate() error {
	if strings.ContainsAny(u.program, `"'\`) {
		return fmt.Errorf(
			"systemd runs no program with a quote or a backslash in its path, as %q has; install census elsewhere",
			u.program)
	}
	if strings.HasPrefix(u.program, filepath.Join(os.TempDir(), "go-build")) {
		return errors.New("this census is a temporary file of `go run`; install it with `go install`, and run that")
	}
	for _, text := range slices.Concat([]string{u.program, u.Config, u.dir, u.calendar}, u.stages,
		slices.Collect(maps.Values(u.env.settings))) {
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%q cannot stand in a unit file; use UTF-8 without control characters", text)
		}
	}
	for name, value := range u.env.private {
		if !utf8.ValidString(value) {
			return fmt.Errorf("systemd takes only UTF-8 in a variable, and %s holds something else; unset it", name)
		}
	}
	return nil
}

func checkCalendar(ctx context.Context, calendar string) error {
	analyze := exec.CommandContext(ctx, "systemd-analyze", "calendar", "--", calendar)
	output, err := analyze.CombinedOutput()
	switch {
	case errors.As(err, new(*exec.ExitError)):
		return fmt.Errorf("--on: %s; write a time such as 03:00, or 'Sat *-*-* 02:30'",
			strings.TrimSpace(string(output)))
	case err != nil:
		return fmt.Errorf("timers need systemd: %w", err)
	case strings.Contains(string(output), "Next elapse: never"):
		return fmt.Errorf("--on: %q never comes again; write a time that repeats, such as 03:00", calendar)
	}
	return nil
}

// Print writes the units as they would be installed, and of the private file only its names.
func (u *Units) Print(out io.Writer) error {
	_, err := fmt.Fprintf(out, "# %s\n%s\n# %s\n%s\n# %s (mode 0600) sets: %s\n",
		u.path(u.Service()), u.serviceText(), u.path(u.timerUnit()), u.timerText(),
		u.path(u.envFile()), cmp.Or(strings.Join(slices.Sorted(maps.Keys(u.env.private)), " "), "nothing"))
	return err
}

func (u *Units) serviceText() string {
	return u.service("census of", "run",
		unit.NewUnitOption("Service", "ExecStopPost", u.commandLine("recover")),
		// Stopping a container gently, waiting for its memory and starting the serving units takes minutes.
		unit.NewUnitOption("Service", "TimeoutStopSec", "10min"))
}

// checkText is a unit that differs from the real one only in running the doctor.
func (u *Units) checkText(output string) string {
	return u.service("Host check for", "doctor",
		unit.NewUnitOption("Service", "StandardOutput", "append:"+literal(output)))
}

func (u *Units) service(description, command string, more ...*unit.UnitOption) string {
	options := []*unit.UnitOption{u.describe(description)}
	add := func(section, name, value string) { options = append(options, unit.NewUnitOption(section, name, value)) }
	if u.Scope == System {
		add("Unit", "Wants", "network-online.target")
		add("Unit", "After", "network-online.target remote-fs.target")
	}
	add("Service", "Type", "oneshot")
	add("Service", "NotifyAccess", "main")
	add("Service", "ExecStart", u.commandLine(command, u.stages...))
	options = append(options, more...)
	// Only census is signalled, and it or `census recover` stops the containers:
	// killing one in mid-flight can strand GPU memory.
	add("Service", "KillMode", "process")
	// An engine that runs out of memory is a result to record.
	add("Service", "OOMPolicy", "continue")
	add("Service", "LimitMEMLOCK", "infinity")
	for _, name := range slices.Sorted(maps.Keys(u.env.settings)) {
		add("Service", "Environment", quoted(name+"="+u.env.settings[name]))
	}
	if len(u.env.private) > 0 {
		add("Service", "EnvironmentFile", literal(globEscaper.Replace(u.path(u.envFile()))))
	}
	return serialize(options)
}

func (u *Units) timerText() string {
	return serialize([]*unit.UnitOption{
		u.describe("Timer for the census of"),
		unit.NewUnitOption("Timer", "OnCalendar", u.calendar),
		unit.NewUnitOption("Timer", "Persistent", "true"),
		unit.NewUnitOption("Timer", "AccuracySec", "1s"),
		unit.NewUnitOption("Install", "WantedBy", "timers.target"),
	})
}

func (u *Units) describe(what string) *unit.UnitOption {
	return unit.NewUnitOption("Unit", "Description", what+" "+quoted(u.Config))
}

// commandLine starts with a colon, which turns off the expansion of $.
func (u *Units) commandLine(command string, args ...string) string {
	words := slices.Concat([]string{u.program, "--config", u.Config, command}, args)
	for i, word := range words {
		words[i] = quoted(word)
	}
	return ":" + strings.Join(words, " ")
}

// stagesOf reads the stages back from a service's ExecStart property, whose entries begin with a path and its argv.
func stagesOf(execStart any) []string {
	const before = 4 // census --config FILE run
	if commands, _ := execStart.([][]any); len(commands) > 0 {
		if argv, _ := commands[0][1].([]string); len(argv) > before {
			return argv[before:]
		}
	}
	return nil
}

var (
	quoteEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	globEscaper  = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
)

// literal keeps systemd from reading a specifier into text.
func literal(text string) string { return strings.ReplaceAll(text, "%", "%%") }

func quoted(word string) string { return `"` + literal(quoteEscaper.Replace(word)) + `"` }

func serialize(options []*unit.UnitOption) string {
	text, _ := io.ReadAll(unit.Serialize(options)) // reads from memory
	return string(text)
}
