//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/testhost"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/runtime"
)

// session is a census's scratch folder. It holds the lock, or any other census would end its processes.
type session struct {
	*Runtime
	t       *testing.T
	scratch *store.Scratch
}

func newSession(t *testing.T) *session {
	t.Helper()
	return sessionIn(t, t.TempDir())
}

func sessionIn(t *testing.T, dir string) *session {
	t.Helper()
	cache := store.Cache(dir)
	scratch, err := cache.NewScratch(store.NewID(time.Now()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = scratch.Close() })
	return &session{New(cache), t, scratch}
}

func (s *session) path(name string) string { return filepath.Join(s.Root(s.scratch.Dir), name) }

func (s *session) start(spec runtime.Spec, script string, args ...string) runtime.Process {
	s.t.Helper()
	spec.Image, spec.Owner, spec.Scratch = config.OnPath, s.scratch.Dir, s.scratch.Dir
	spec.Entrypoint, spec.Args = []string{"sh", "-c", script, "sh"}, args
	started, err := s.Start(s.t.Context(), spec)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, started.Remove()) })
	return started
}

type outcome struct {
	code           int
	stdout, stderr string
}

func (s *session) run(spec runtime.Spec, script string, args ...string) outcome {
	s.t.Helper()
	var stdout, stderr strings.Builder
	spec.Stdout, spec.Stderr = &stdout, &stderr
	exit, err := s.start(spec, script, args...).Wait(s.t.Context())
	require.NoError(s.t, err)
	return outcome{exit.Code, stdout.String(), stderr.String()}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 5*time.Millisecond, "waited in vain for "+what)
}

func isAlive(pid int) bool {
	return machine.This.Read("proc", strconv.Itoa(pid), "cmdline") != "" // a zombie has none
}

// output can be read while a process writes to it.
type output struct {
	sync.Mutex
	text string
}

func (o *output) Write(data []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	o.text += string(data)
	return len(data), nil
}

func (o *output) String() string {
	o.Lock()
	defer o.Unlock()
	return o.text
}

// awaitSleepers returns the PIDs that were printed, once each has become a sleep.
func (o *output) awaitSleepers(t *testing.T, count int) (pids []int) {
	t.Helper()
	await(t, "the PIDs", func() bool { return strings.Count(o.String(), "\n") >= count })
	for _, word := range strings.Fields(o.String())[:count] {
		await(t, "a sleep", func() bool {
			return strings.HasPrefix(machine.This.Read("proc", word, "cmdline"), "sleep\x00")
		})
		pid, err := strconv.Atoi(word)
		require.NoError(t, err)
		handle, err := os.FindProcess(pid)
		require.NoError(t, err)
		t.Cleanup(func() { _ = handle.Kill() })
		pids = append(pids, pid)
	}
	return pids
}

func assertEnded(t *testing.T, pids []int) {
	t.Helper()
	for i, pid := range pids {
		assert.False(t, isAlive(pid), "process %d of %v", i, pids)
	}
}

// family starts a child, and a grandchild that has a session of its own and none of the output.
const family = `sleep 600 & echo $!
(setsid sleep 600 > /dev/null 2>&1 & echo $!)
`

func TestExitCodesAndOutput(t *testing.T) {
	s := newSession(t)
	assert.Equal(t, outcome{0, "a b|", "bad\n"}, s.run(runtime.Spec{}, `printf '%s|' "$@"; cat; echo bad >&2`, "a b"))
	assert.Equal(t, 7, s.run(runtime.Spec{}, "exit 7").code)
	assert.Equal(t, 137, s.run(runtime.Spec{}, "kill -KILL $$").code)
	assert.Len(t, s.run(runtime.Spec{}, "head -c 3000000 /dev/zero").stdout, 3000000)
	assert.Empty(t, s.start(runtime.Spec{}, "true").Address(), "it has no port")
}

func TestProgramThatCannotStartLeavesNothing(t *testing.T) {
	s := newSession(t)
	programs := filepath.Dir(write(t, filepath.Join(t.TempDir(), "garbled"), "\x00\x01"))
	for program, want := range map[string]string{
		"absent-program": "there is no program", "garbled": "exec format error",
	} {
		_, err := s.Start(t.Context(),
			runtime.Spec{Image: programs, Entrypoint: []string{program}, Scratch: s.scratch.Dir})
		assert.ErrorContains(t, err, want)
		assert.NoFileExists(t, s.path(""))
	}
}

func TestStrayVariablesDoNotReachTheProcess(t *testing.T) {
	for _, name := range []string{"LLAMA_ARG_CTX_SIZE", "GGML_CUDA_FORCE_MMQ", "OMP_NUM_THREADS", "HF_TOKEN"} {
		t.Setenv(name, "stray")
	}
	t.Setenv("CUDA_HOME", "/opt/cuda")
	env := newSession(t).run(runtime.Spec{Env: map[string]string{"GGML_KNOB": "set"}}, "env").stdout
	assert.NotContains(t, env, "stray")
	assert.Subset(t, strings.Fields(env), []string{"GGML_KNOB=set", "CUDA_HOME=/opt/cuda", "CUDA_VISIBLE_DEVICES=-1"})
}

func TestOnlyItsOwnFoldersCanBeWritten(t *testing.T) {
	if landlockVersion() < 3 {
		testhost.Need(t, "Landlock", errors.New("it governs truncation from Linux 6.2"))
	}
	inMemory, err := os.MkdirTemp("/dev/shm", "census-test-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(inMemory) })
	for _, models := range []string{t.TempDir(), inMemory} {
		s, results := newSession(t), t.TempDir()
		checkpoint := write(t, filepath.Join(models, "m.gguf"), "weights")
		spec := runtime.Spec{Mounts: []runtime.Mount{
			{
				Source: checkpoint, Target: s.path("models/m.gguf"),
			}, {Source: results, Target: s.path("out"), Writable: true},
		}}
		run := func(script string) outcome {
			return s.run(spec, script, s.path("models/m.gguf"), checkpoint, s.path("out"))
		}
		for _, denied := range []string{
			`echo more >> "$1"`, `echo other > "$2"`, `truncate -s 0 "$1"`, `rm "$2"`, `mv "$2" "$2.old"`,
			`mv "$2" "$3"`,
			`ln "$2" "$3/link" && echo more >> "$3/link"`, `touch "$2.new"`, `mkdir "$2.d"`, `ln -s x "$2.link"`,
		} {
			assert.NotZero(t, run(denied).code, denied)
		}
		allowed := run(`set -e; cat "$1"; echo > /dev/null
			for dir in "$3" "$HOME" "$TMPDIR"; do mkdir "$dir/d"; echo a > "$dir/d/f"; echo b > "$dir/d/f"; mv "$dir/d/f" "$dir/kept"; done`)
		assert.Equal(t, outcome{stdout: "weights"}, allowed)
		assert.FileExists(t, filepath.Join(results, "kept"))
		assert.Empty(t, run(`ls -A "$HOME"`).stdout, "each process has a new home")
		left, _ := filepath.Glob(filepath.Join(models, "*"))
		assert.Equal(t, []string{checkpoint}, left)
		write(t, checkpoint, "census itself may still write")
	}
}

func TestDescendantsEndWithTheProcess(t *testing.T) {
	var printed output
	done := filepath.Join(t.TempDir(), "done")
	started := newSession(t).start(runtime.Spec{Stdout: &printed},
		family+`until [ -e "$1" ]; do sleep 0.01; done`, done)
	pids := printed.awaitSleepers(t, 2)
	write(t, done, "")
	_, err := started.Wait(t.Context())
	require.NoError(t, err)
	assertEnded(t, pids)
}

func TestRemoveEndsEveryProcess(t *testing.T) {
	for name, script := range map[string]string{
		"plain":            "echo $$; exec sleep 600",
		"ignores SIGTERM":  "trap '' TERM; echo $$; exec sleep 600",
		"leaves its group": "trap '' TERM; echo $$; exec setsid sleep 600",
	} {
		t.Run(name, func(t *testing.T) {
			var printed output
			s := newSession(t)
			started := s.start(runtime.Spec{Stdout: &printed, StopTimeout: 100 * time.Millisecond}, family+script)
			pids := printed.awaitSleepers(t, 3)
			assert.Positive(t, started.PeakMemory())
			require.NoError(t, started.Remove())
			assertEnded(t, pids)
			assert.NoFileExists(t, s.path(""))
		})
	}
}

func TestRemoveIsGentle(t *testing.T) {
	var printed output
	started := newSession(t).start(runtime.Spec{Stdout: &printed, StopTimeout: time.Minute},
		`trap 'echo saved; exit' TERM; sleep 600 & echo $!; wait`)
	printed.awaitSleepers(t, 1)
	require.NoError(t, started.Remove())
	assert.Contains(t, printed.String(), "saved")
}

func TestDescendantThatCannotBeFoundDoesNotHoldUpTheJob(t *testing.T) {
	var printed output
	started := newSession(t).start(runtime.Spec{Stdout: &printed},
		`trap 'echo last; exit' TERM; env -i setsid sleep 3600 & echo $!; wait`)
	printed.awaitSleepers(t, 1)
	require.NoError(t, started.Remove())
	assert.Contains(t, printed.String(), "last")
}

func TestDrainKeepsWhatASlowWriterLeftInThePipe(t *testing.T) {
	read, held, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = held.Close() }()
	_, err = held.WriteString("last words")
	require.NoError(t, cmp.Or(err, read.SetReadDeadline(time.Now())))
	var copied strings.Builder
	drain(&copied, read)
	assert.Equal(t, "last words", copied.String())
}

const helperVariable = "CENSUS_TEST_HOST_CACHE"

// TestHelperCensus is the census that other tests kill.
// It prints its processes' PIDs, and then its watchdog's and its link.
func TestHelperCensus(t *testing.T) {
	cache := os.Getenv(helperVariable)
	if cache == "" {
		t.Skip("other tests start this one")
	}
	var printed output
	s := sessionIn(t, cache)
	started := s.start(runtime.Spec{Stdout: &printed, StopTimeout: 200 * time.Millisecond}, family+os.Getenv("SCRIPT"))
	printed.awaitSleepers(t, 3)
	fmt.Print(printed.String(), started.(*process).watchdog.Process.Pid, " ", s.path(""), "\n")
	time.Sleep(time.Minute)
}

// helper is a census in another process, with three processes of its own.
type helper struct {
	cmd      *exec.Cmd
	cache    store.Cache
	pids     []int
	watchdog int
	link     string
}

func startHelper(t *testing.T, script string) helper {
	t.Helper()
	var printed output
	h := helper{cmd: exec.Command(os.Args[0], "-test.run=^TestHelperCensus$"), cache: store.Cache(t.TempDir())}
	h.cmd.Env, h.cmd.Stdout = append(os.Environ(), helperVariable+"="+string(h.cache), "SCRIPT="+script), &printed
	require.NoError(t, h.cmd.Start())
	t.Cleanup(h.kill)
	h.pids = printed.awaitSleepers(t, 3)
	_, err := fmt.Sscan(strings.Split(printed.String(), "\n")[3], &h.watchdog, &h.link)
	require.NoError(t, err)
	return h
}

func (h helper) kill() {
	_ = h.cmd.Process.Kill()
	_ = h.cmd.Wait()
}

// removeOwned does what recovery does, for this cache alone.
func (h helper) removeOwned(ctx context.Context) error {
	r := New(h.cache)
	owned, err := r.Owned(ctx)
	for _, one := range owned {
		if strings.Contains(one.Owner, string(h.cache)) && store.Abandoned(one.Owner) {
			err = errors.Join(err, r.Remove(ctx, one.ID))
		}
	}
	return err
}

func TestKilledCensusTakesItsProcessesWithIt(t *testing.T) {
	for _, script := range []string{"echo $$; exec sleep 600", "trap '' TERM; echo $$; exec env -i setsid sleep 600"} {
		h := startHelper(t, script)
		require.FileExists(t, h.link)
		h.kill()
		for _, pid := range append(h.pids, h.watchdog) {
			await(t, "the end of each process", func() bool { return !isAlive(pid) })
		}
		assert.NoFileExists(t, h.link)
	}
}

func TestRecoveryEndsOnlyADeadCensussProcesses(t *testing.T) {
	const script = "echo $$; exec sleep 600"
	dead, living := startHelper(t, script), startHelper(t, script)
	unrelated := exec.Command("sleep", "600")
	require.NoError(t, unrelated.Start())
	t.Cleanup(func() { _, _ = unrelated.Process.Kill(), unrelated.Wait() })

	require.NoError(t, syscall.Kill(dead.watchdog, syscall.SIGKILL))
	dead.kill()
	require.NoError(t, errors.Join(dead.removeOwned(t.Context()), living.removeOwned(t.Context())))
	assertEnded(t, dead.pids)
	for _, pid := range append(living.pids, unrelated.Process.Pid) {
		assert.True(t, isAlive(pid))
	}

	require.NoError(t, store.RemoveScratch(dead.cache.AbandonedScratch()[0]))
	New(dead.cache).Close()
	assert.NoFileExists(t, dead.link)
	assert.FileExists(t, living.link)
}

func TestShortLivedProcessIsNotTakenForADeadCensuss(t *testing.T) {
	s := newSession(t)
	// Of the processes with this ID, the one that is found has often ended by the time that its owner is looked up.
	s.start(runtime.Spec{}, "while :; do CENSUS_PROCESS=churn sleep 0.001; done")
	for range 300 {
		owned, err := s.Owned(t.Context())
		require.NoError(t, err)
		for _, one := range owned {
			require.False(t, strings.HasSuffix(one.Owner, s.scratch.Dir) && store.Abandoned(one.Owner))
		}
	}
}

func TestLinkIsInUseWhileItsProcessRuns(t *testing.T) {
	var printed output
	s := newSession(t)
	started := s.start(runtime.Spec{Stdout: &printed}, "echo $$; exec sleep 600")
	printed.awaitSleepers(t, 1)
	assert.True(t, isInUse(s.path("")))
	require.NoError(t, started.Remove())
	assert.False(t, isInUse(s.path("")))
}
