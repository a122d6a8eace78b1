package systemd_test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
)

const sleeper = "[Service]\nExecStart=sleep 600\n"

type machine struct {
	testhost.Machine
	t      *testing.T
	pauser string
}

// boot gives an ordinary user a running serve.service.
func boot(t *testing.T) machine {
	t.Parallel()
	m := machine{testhost.Rootless(t).Boot(), t, testhost.Build(t, "census/harness/machine/systemd/testdata/pauser")}
	m.AddUnit("serve.service", sleeper)
	m.Systemctl("start", "serve")
	return m
}

func state(h *testhost.Host, unit string) string {
	return h.Systemctl("show", "--property=ActiveState", "--value", unit)
}

// pause returns what was stopped, and a function that ends the pause by "resume" or "die".
func (m machine) pause(units ...string) (stopped string, end func(how string) error) {
	cmd := m.Command(m.pauser, units...)
	in, err := cmd.StdinPipe()
	require.NoError(m.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(m.t, err)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	require.NoError(m.t, cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		m.t.Fatal(cmd.Wait(), stderr.String())
	}
	return strings.TrimSpace(line), func(how string) error {
		_, _ = io.WriteString(in, how+"\n")
		return cmd.Wait()
	}
}

func (m machine) resumeAbandoned() string { return strings.TrimSpace(m.Run(m.pauser).Exits(0).Stdout) }

func TestOnlyWhatRanIsStartedAgain(t *testing.T) {
	m := boot(t)
	m.AddUnit("idle.service", sleeper)
	m.AddUnit("proxy.service", "[Unit]\nRequires=serve.service\n"+sleeper)
	m.AddUnit("loading.service",
		"[Service]\nType=notify\nExecStart=sh -c 'test -e %t/loaded && systemd-notify --ready; sleep 600'\n"+
			"NotifyAccess=all\n")
	m.Systemctl("start", "--no-block", "loading")
	m.Systemctl("start", "proxy")

	stopped, end := m.pause("serve", "idle.service", "loading")
	assert.Equal(t, "[serve.service loading.service proxy.service]", stopped)
	for _, unit := range []string{"serve", "proxy", "loading"} {
		assert.Equal(t, "inactive", state(m.Host, unit), unit)
	}
	m.Run("touch", filepath.Join(m.Getenv("XDG_RUNTIME_DIR"), "loaded")).Exits(0)
	require.NoError(t, end("resume"))
	for unit, want := range map[string]string{
		"serve": "active", "proxy": "active", "loading": "active", "idle": "inactive",
	} {
		assert.Equal(t, want, state(m.Host, unit), unit)
	}
}

func TestBadNamesStopNothing(t *testing.T) {
	m := boot(t)
	before := m.Systemctl("show", "--property=InvocationID", "serve")
	for _, name := range []string{"absent", "../no name", "serve@.service"} {
		assert.Contains(t, m.Run(m.pauser, "serve", name).Exits(1).Stderr, name)
	}
	m.Root.Run("systemd-run", "--unit=passing", "sleep", "600").Exits(0)
	assert.Contains(t, m.Run(m.pauser, "serve", "passing").Exits(1).Stderr, "transient")
	assert.Equal(t, before, m.Systemctl("show", "--property=InvocationID", "serve"))
}

func TestUnitIsNotStoppedWithoutANote(t *testing.T) {
	m := boot(t)
	m.Env = append(m.Env, "XDG_STATE_HOME="+m.Write("a-file", ""))
	m.Run(m.pauser, "serve").Exits(1)
	assert.Equal(t, "active", state(m.Host, "serve"))
}

func TestLastOfTwoCensusesStartsTheUnit(t *testing.T) {
	m := boot(t)
	m.Run("ln", "-s", "serve.service", filepath.Join(m.Getenv("XDG_CONFIG_HOME"), "systemd/user/alias.service")).
		Exits(0)
	m.Systemctl("daemon-reload")
	for _, how := range []string{"resume", "die"} {
		_, endFirst := m.pause("serve")
		_, endSecond := m.pause("alias")
		_ = endFirst(how)
		assert.Empty(t, m.resumeAbandoned())
		assert.Equal(t, "inactive", state(m.Host, "serve"), how)
		require.NoError(t, endSecond("resume"))
		assert.Equal(t, "active", state(m.Host, "serve"), how)
	}
}

func TestKilledCensusLeavesANote(t *testing.T) {
	m := boot(t)
	_, end := m.pause("serve")
	require.Error(t, end("die"))
	assert.Equal(t, "inactive", state(m.Host, "serve"))
	assert.Equal(t, "[serve.service]", m.resumeAbandoned())
	assert.Equal(t, "active", state(m.Host, "serve"))

	m.Systemctl("stop", "serve")
	assert.Empty(t, m.resumeAbandoned(), "a note is good for one start")
}

func TestNoteDoesNotOutliveItsBoot(t *testing.T) {
	m := boot(t)
	_, end := m.pause("serve")
	require.Error(t, end("die"))
	notes, _ := filepath.Glob(filepath.Join(m.Getenv("XDG_STATE_HOME"), "census/units/*/*.stopped"))
	require.Len(t, notes, 1)
	require.NoError(t, os.WriteFile(notes[0], []byte("another boot"), 0o600))
	assert.Empty(t, m.resumeAbandoned())
	assert.Equal(t, "inactive", state(m.Host, "serve"))
}

func TestFailedStartIsReported(t *testing.T) {
	m := boot(t)
	m.AddUnit("once.service", sleeper+"ExecStartPre=mkdir %t/once\n")
	m.Systemctl("start", "once")
	assert.Contains(t, m.Run(m.pauser, "once", "serve").Exits(1).Stderr,
		"once.service did not start again (failed); see `journalctl --user -u once.service`")
	assert.Equal(t, "active", state(m.Host, "serve"))
}

func TestPolkitRefusalGivesARuleThatWorks(t *testing.T) {
	testhost.Program(t, "/usr/lib/polkit-1/polkitd")
	m := boot(t)
	m.Root.AddUnit("shared.service", sleeper)
	m.Root.AddUnit("proxy.service", "[Unit]\nRequires=shared.service\n"+sleeper)
	m.Root.Systemctl("start", "proxy")

	refusal := m.Run(m.pauser, "serve", "shared").Exits(1).Stderr
	assert.Equal(t, "active", state(m.Host, "serve"))
	assert.Empty(t, m.resumeAbandoned())
	_, advice, found := strings.Cut(refusal, "save this as ")
	require.True(t, found, refusal)
	file, rule, _ := strings.Cut(advice, ":\n")
	m.Root.Run("cp", m.Write("rule", rule), file).Exits(0)
	m.Root.Systemctl("restart", "polkit")

	_, end := m.pause("serve", "shared")
	assert.Equal(t, "inactive", state(m.Root, "shared"))
	require.NoError(t, end("resume"))
	assert.Equal(t, "active", state(m.Root, "shared"))
	assert.Equal(t, "active", state(m.Root, "proxy"))
}
