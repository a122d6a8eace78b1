package slurm_test

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/machinetest"
	"census/harness/dev/testhost"
)

// cluster is a census of the stand-in halogen image on real Slurm. Jobs use an ordinary user's podman.
type cluster struct {
	*halogentest.Census
	t    *testing.T
	root *testhost.Host
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	h, _ := testhost.ROCm(t, machinetest.StrixHalo, machinetest.StrixHalo)
	c := &cluster{Census: halogentest.New(t, h), t: t, root: h.JoinSlurm()}
	c.Configure("gpu: rocm")
	return c
}

func (c *cluster) submitCommand(args ...string) *exec.Cmd {
	return c.Command(testhost.Census(c.t), append([]string{"submit", "--partition=gpu"}, args...)...)
}

func (c *cluster) submit(args ...string) testhost.Output {
	c.t.Helper()
	return c.Start(c.submitCommand(args...))()
}

// queue gives a field of each unfinished job.
func (c *cluster) queue(format string, args ...string) []string {
	return strings.Fields(c.Run("squeue", append(args, "--noheader", "--format="+format)...).Exits(0).Stdout)
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(300 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}

func (c *cluster) awaitEmptyQueue() {
	c.t.Helper()
	c.await("an empty queue", func() bool { return len(c.queue("%i")) == 0 })
}

// awaitContainer waits until a job's container is the only thing that runs, and returns the job's ID and node.
func (c *cluster) awaitContainer(title string) (id, node string) {
	c.t.Helper()
	c.await(title, func() bool {
		running := c.queue("%i %N", "--states=running,completing")
		if len(running) != 2 || len(c.queue("%i", "--states=running", "--name=census "+title)) != 1 {
			return false
		}
		id, node = running[0], running[1]
		return c.Podman("ps", "--quiet") != ""
	})
	return id, node
}

// loseNode kills a job's processes without warning, and has Slurm mark their node as down.
func (c *cluster) loseNode(id, node string) {
	c.t.Helper()
	asRoot := func(args ...string) string { return c.root.Run("scontrol", args...).Exits(0).Stdout }
	killed := 0
	for line := range strings.Lines(asRoot("listpids", id, node)) {
		if pid, err := strconv.Atoi(strings.Fields(line)[0]); err == nil && pid > 1 &&
			syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed++
		}
	}
	require.Positive(c.t, killed)
	asRoot("update", "nodename="+node, "state=down", "reason=lost")
}
