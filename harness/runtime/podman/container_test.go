package podman_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/runtime"
	"census/harness/runtime/podman"
)

func connect(t testing.TB, h *testhost.Host) *podman.Client {
	t.Helper()
	h.Setenv()
	client := new(podman.Client)
	require.NoError(t, client.Connect(t.Context()))
	t.Cleanup(client.Close)
	return client
}

type ended struct {
	runtime.Exit
	stdout, stderr string
	record         evidence.Container
}

func run(t testing.TB, client *podman.Client, spec runtime.Spec) ended {
	t.Helper()
	var stdout, stderr bytes.Buffer
	spec.Stdout, spec.Stderr = &stdout, &stderr
	container, err := client.Start(t.Context(), spec)
	require.NoError(t, err)
	exit, err := container.Wait(t.Context())
	require.NoError(t, err)
	require.NoError(t, container.Remove())
	return ended{exit, stdout.String(), stderr.String(), container.Record()}
}

func script(h *testhost.Host, text string) runtime.Spec {
	return runtime.Spec{Image: h.BaseImage(), Args: []string{"sh", "-c", text}}
}

func problemOf(t *testing.T, err error) *evidence.Problem {
	t.Helper()
	var problem *evidence.Problem
	require.ErrorAs(t, err, &problem)
	assert.NotEmpty(t, problem.Next)
	return problem
}

// startReady returns once the script has printed its first byte.
func startReady(t *testing.T, client *podman.Client, spec runtime.Spec) (runtime.Process, *bytes.Buffer) {
	t.Helper()
	ready, signal := io.Pipe()
	stderr := new(bytes.Buffer)
	spec.Stdout, spec.Stderr = signal, stderr
	container, err := client.Start(t.Context(), spec)
	require.NoError(t, err)
	_, err = ready.Read(make([]byte, 64))
	require.NoError(t, err)
	return container, stderr
}

const untilTerm = `trap 'echo goodbye >&2; exit 7' TERM; echo ready; while :; do sleep 0.05; done`

func TestRunKeepsStreamsApartAndRecordsWithoutSecrets(t *testing.T) {
	h := testhost.Podman(t)
	client := connect(t, h)
	spec := script(h, `echo "$KNOB $HF_TOKEN"; ls /sys/class/net; echo trouble >&2; exit 3`)
	spec.Args = append(spec.Args, "sh", "--api-key", "hush")
	spec.Env = map[string]string{"KNOB": "a b", "HF_TOKEN": "hush"}

	got := run(t, client, spec)
	assert.Equal(t, 3, got.Code)
	assert.Equal(t, "a b hush\nlo\n", got.stdout)
	assert.Equal(t, "trouble\n", got.stderr)
	assert.Equal(t, "a b", got.record.Env["KNOB"])
	assert.Equal(t, "/usr/local/bin:/bin", got.record.Env["PATH"], "the image's own variables")
	assert.Equal(t, evidence.Fields{"runtime": "runc", "user": "0:0", "network": "none"}, got.record.Settings)
	assert.NotContains(t, fmt.Sprint(got.record), "hush")
	assert.Empty(t, h.Containers())
	assert.Regexp(t, `^\d+\.\d+`, client.Version())
}

type slowWriter struct{ bytes.Buffer }

func (w *slowWriter) Write(data []byte) (int, error) {
	if w.Len()>>18 != (w.Len()+len(data))>>18 {
		time.Sleep(40 * time.Millisecond)
	}
	return w.Buffer.Write(data)
}

func TestNoOutputIsLostToASlowReader(t *testing.T) {
	h := testhost.Podman(t)
	var stdout slowWriter
	spec := script(h, "seq 1000000; printf end")
	spec.Stdout = struct{ io.Writer }{&stdout}
	container, err := connect(t, h).Start(t.Context(), spec)
	require.NoError(t, err)
	_, err = container.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "none", h.Podman("inspect", "--format={{.HostConfig.LogConfig.Type}}", h.Containers()[0]),
		"no copy goes to the journal")
	require.NoError(t, container.Remove())

	var want strings.Builder
	for i := range 1_000_000 {
		fmt.Fprintln(&want, i+1)
	}
	assert.True(t, want.String()+"end" == stdout.String(), "got %d bytes of %d", stdout.Len(), want.Len()+3)
}

func TestMountsTakeAnyPathWhateverTheImagesUser(t *testing.T) {
	h := testhost.Podman(t)
	client := connect(t, h)
	model := h.Write(`a, b: "é"/model`, "weights")
	require.NoError(t, os.Chmod(model, 0o600))
	require.NoError(t, os.Symlink(model, h.Path("link")))
	scratch := filepath.Dir(h.Write("out,put/keep", ""))
	require.NoError(t, os.Chmod(scratch, 0o700))
	spec := runtime.Spec{
		Image: h.Import("unprivileged",
			testhost.Image{Changes: []string{"USER 1234", `ENTRYPOINT ["/bin/false"]`}}),
		Entrypoint: []string{"sh", "-c"},
		Args: []string{
			`cat '/m:1,2' > /out/copy; cat /out/copy; echo more 2>/dev/null >> '/m:1,2' || echo ' is read-only'`,
		},
		Mounts: []runtime.Mount{
			{Source: h.Path("link"), Target: "/m:1,2"}, {Source: scratch, Target: "/out", Writable: true},
		},
	}
	const want = "weights is read-only\n"
	assert.Equal(t, want, run(t, client, spec).stdout)
	assert.FileExists(t, filepath.Join(scratch, "copy"))
	assert.Equal(t, want, h.Run("sh", "-c", client.CommandLine(spec)).Exits(0).Stdout, "the equivalent line")
}

func TestRemoveStopsGently(t *testing.T) {
	h := testhost.Podman(t)
	container, stderr := startReady(t, connect(t, h), script(h, untilTerm))
	require.NoError(t, container.Remove())
	assert.Equal(t, "goodbye\n", stderr.String())
	assert.Empty(t, h.Containers())
	assert.NoError(t, container.Remove(), "one that is already gone")
}

func TestRemoveKillsAfterTheStopTimeout(t *testing.T) {
	h := testhost.Podman(t)
	spec := script(h, "echo ready; sleep 1000")
	spec.StopTimeout = time.Second
	container, _ := startReady(t, connect(t, h), spec)
	assert.Equal(t, "1", h.Podman("inspect", "--format={{.Config.StopTimeout}}", h.Containers()[0]))
	require.NoError(t, container.Remove())
	assert.Empty(t, h.Containers())
}

// countdown is cancelled at its nth check, which reaches every step of a start on any machine.
type countdown struct {
	context.Context
	left   int
	cancel func()
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		c.cancel()
	}
	return c.Context.Err()
}

func TestCancelledStartLeavesNoContainer(t *testing.T) {
	h := testhost.Podman(t)
	client := connect(t, h)
	for checks := 0; ; checks++ {
		ctx, cancel := context.WithCancel(t.Context())
		container, err := client.Start(&countdown{ctx, checks, cancel}, script(h, "true"))
		cancel()
		if err == nil {
			require.NoError(t, container.Remove())
			assert.GreaterOrEqual(t, checks, 3)
			return
		}
		require.ErrorIs(t, err, context.Canceled)
		require.Empty(t, h.Containers(), "cancelled at check %d", checks)
	}
}

func TestFailedStartsAreToldApart(t *testing.T) {
	h := testhost.Podman(t)
	client := connect(t, h)
	for cause, spec := range map[evidence.Cause]runtime.Spec{
		evidence.CauseMissingImage: {Image: "localhost/absent", Args: []string{"true"}},
		evidence.CauseUnsupported:  {Image: h.BaseImage(), Args: []string{"llama-server"}},
		evidence.CausePermission: {
			Image: h.BaseImage(), Args: []string{"/data"},
			Mounts: []runtime.Mount{{Source: h.Write("data", ""), Target: "/data"}},
		},
		evidence.CauseOther: {
			Image: h.BaseImage(), Args: []string{"true"},
			Mounts: []runtime.Mount{{Source: h.Path("absent"), Target: "/m"}},
		},
	} {
		_, err := client.Start(t.Context(), spec)
		assert.Equal(t, cause, problemOf(t, err).Cause, err)
	}
	assert.Empty(t, h.Containers())
}

func TestListFindsOnlyLabelledContainers(t *testing.T) {
	h := testhost.Podman(t)
	client := connect(t, h)
	stranger := h.Podman("create", "--network=none", h.BaseImage(), "true")
	spec := script(h, untilTerm)
	spec.Owner = "7"
	startReady(t, client, spec)

	found, err := client.Owned(t.Context())
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, "7", found[0].Owner)
	require.NoError(t, client.Remove(t.Context(), found[0].ID))
	assert.Equal(t, []string{stranger}, h.Containers())
}

func TestKilledContainerGivesItsExitCode(t *testing.T) {
	h := testhost.Podman(t)
	container, _ := startReady(t, connect(t, h), script(h, untilTerm))
	h.Podman("kill", h.Containers()[0])
	exit, err := container.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 137, exit.Code)
}

// BenchmarkContainer sets census's cost for one container beside that of the equivalent `podman run`.
func BenchmarkContainer(b *testing.B) {
	h := testhost.Podman(b)
	spec := runtime.Spec{Image: h.BaseImage(), Args: []string{"true"}}
	client := connect(b, h)
	b.Run("census", func(b *testing.B) {
		for b.Loop() {
			run(b, client, spec)
		}
	})
	b.Run("census-with-service-start", func(b *testing.B) {
		for b.Loop() {
			client := new(podman.Client)
			run(b, client, spec)
			client.Close()
		}
	})
	b.Run("podman-run", func(b *testing.B) {
		for b.Loop() {
			h.Run("sh", "-c", client.CommandLine(spec)).Exits(0)
		}
	})
}
