package nightly

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

const (
	reference = halogentest.Reference
	candidate = halogentest.Candidate
	stopServe = "stop_units: [serve.service]\n"
)

// forever is a job that only the test ends.
var forever = standin.Behaviour{Takes: time.Hour}

// night is a census of the stand-in on a host of its own.
type night struct {
	*halogentest.Census
	t *testing.T
	// root is set once the host has booted.
	root *testhost.Host
}

type newHost func(testing.TB) *testhost.Host

func newNight(t *testing.T, host newHost) *night {
	t.Parallel()
	return &night{Census: halogentest.New(t, host(t)), t: t}
}

// onBothPodmans runs a test as root with system units, and as a user with user units.
func onBothPodmans(t *testing.T, test func(t *testing.T, n *night)) {
	t.Parallel()
	for name, host := range map[string]newHost{"root": testhost.Podman, "rootless": testhost.Rootless} {
		t.Run(name, func(t *testing.T) { test(t, newNight(t, host)) })
	}
}

// boot starts systemd, and a serving unit that notes when it starts and stops.
func (n *night) boot() *night {
	n.root = n.Boot().Root
	note := "sh -c 'date +%%s%%N >> " + n.Path("serve.log") + "'\n"
	n.AddUnit("serve.service", "[Service]\nExecStart=sleep 900\nExecStartPre="+note+"ExecStopPost="+note)
	n.Systemctl("start", "serve")
	return n
}

func (n *night) property(unit, name string) string {
	return n.Systemctl("show", "--value", "--property="+name, unit)
}

func (n *night) serving() bool { return n.property("serve", "ActiveState") == "active" }

// serveChanges are the moments at which the serving unit stopped and started, in turn.
func (n *night) serveChanges() (moments []time.Time) {
	for _, field := range strings.Fields(n.read("serve.log"))[1:] {
		nanoseconds, err := strconv.ParseInt(field, 10, 64)
		require.NoError(n.t, err)
		moments = append(moments, time.Unix(0, nanoseconds))
	}
	return moments
}

func (n *night) read(name string) string {
	content, err := os.ReadFile(n.Path(name))
	require.NoError(n.t, err)
	return string(content)
}

func (n *night) census(args ...string) testhost.Output { return n.Host.Census(args...) }

func (n *night) run(code int, args ...string) evidence.Run {
	n.t.Helper()
	return n.census(append([]string{"run", "--json"}, args...)...).Exits(code).Record()
}

// background is a run that was started by hand and is under way.
type background struct {
	n    *night
	name string
	wait func() testhost.Output
}

// start keeps the run's progress in a file, where the test can follow it.
func (n *night) start(args ...string) background {
	name := store.NewID(time.Now())
	n.Write(name+".err", "")
	script := []string{
		"-c", `echo $$ > "$0.pid"; exec env --default-signal "$@" 2> "$0.err"`, name, testhost.Census(n.t), "run",
		"--json",
	}
	return background{n, name, n.Start(n.Command("sh", append(script, args...)...))}
}

func (b background) said() string { return b.n.read(b.name + ".err") }
func (b background) pid() string  { return strings.TrimSpace(b.n.read(b.name + ".pid")) }

func (b background) awaitLine(text string) {
	b.n.t.Helper()
	eventually(func() bool {
		return strings.Contains(b.said(), text) ||
			b.said() != "" && b.n.Run("test", "-e", "/proc/"+b.pid()+"/exe").Code != 0
	})
	if !strings.Contains(b.said(), text) {
		b.n.t.Fatalf("census never said %q:\n%s", text, b.said())
	}
}

// awaitJob returns the container of a job that has started.
func (b background) awaitJob(title string) string {
	b.n.t.Helper()
	b.awaitLine(title + ": measuring")
	return b.n.awaitContainer()
}

func (b background) end(signal string) testhost.Output {
	b.n.kill(signal, b.pid())
	return b.wait()
}

func (n *night) kill(signal, pid string) {
	n.Run("sh", "-c", `kill -s "$0" -- "$1"`, signal, pid).Exits(0)
}

func (n *night) awaitContainer() (id string) {
	n.t.Helper()
	n.await("a running container", func() bool {
		id = n.Podman("ps", "--quiet", "--no-trunc", "--filter=status=running", "--filter=label=census.stand-in")
		return id != ""
	})
	return id
}

func (n *night) await(what string, condition func() bool) {
	n.t.Helper()
	require.True(n.t, eventually(condition), "waited in vain for "+what)
}

func eventually(condition func() bool) bool {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if condition() {
			return true
		}
	}
	return false
}

func (n *night) results() store.Results { return store.Results(n.Path("results")) }

// assertClean checks that the host is as census found it.
func (n *night) assertClean() {
	n.t.Helper()
	if n.Image != "" {
		assert.Empty(n.t, n.Containers())
	}
	assert.Empty(n.t, n.Run("sh", "-c", `ls -A "$XDG_CACHE_HOME/census/scratch"`).Stdout)
	if n.root != nil {
		assert.True(n.t, n.serving(), "the serving unit runs")
	}
}

func entryOf(t *testing.T, run evidence.Run, stage evidence.Stage) evidence.Entry {
	t.Helper()
	entries := run.Entries()
	at := slices.IndexFunc(entries, func(e evidence.Entry) bool { return e.Stage == stage })
	require.GreaterOrEqual(t, at, 0, "no %s in %+v", stage, run)
	return entries[at]
}

// measured lists the stages of the entries that were not reused.
func measured(run evidence.Run) (stages []evidence.Stage) {
	for _, entry := range run.Results {
		if !entry.Reused {
			stages = append(stages, entry.Stage)
		}
	}
	return stages
}
