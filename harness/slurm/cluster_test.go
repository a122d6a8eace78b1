package slurm_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/engine/halogen/halogentest"
	"census/harness/host/hosttest"
	"census/harness/testhost"
)

// killWait is Slurm's default of 30 s, shortened. The stand-in's own stop timeout stays at 30 s.
const killWait = 16

// The nodes share a machine, so a prolog gives each its own GPU locks.
const slurmConf = `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=%[1]s/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=%[1]s/state
SlurmdSpoolDir=%[1]s/%%n
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/%%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
TaskProlog=%[1]s/prolog
MailProg=/bin/true
MessageTimeout=60
KillWait=%[2]d
GresTypes=gpu
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[16818-16819] CPUs=2 Gres=gpu:2
PartitionName=gpus Nodes=ALL
`

// Slurm's resolver wants an address besides 127.0.0.1.
const daemons = `trap 'kill 0' EXIT # the process group that timeout made
cd "$1"; ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname localhost
mkdir state n1 n2; mungekey --create --keyfile=munge.key
munged --foreground --key-file="$1/munge.key" --socket="$1/munge.sock" --pid-file="$1/munge.pid" --seed-file="$1/munge.seed" &
timeout 60 sh -c 'until [ -S munge.sock ]; do sleep 0.1; done'
slurmctld -D & slurmd -D -N n1 & slurmd -D -N n2 &
timeout 60 sh -c 'until [ "$(sinfo --noheader --states=idle --responding --format=%D)" = 2 ]; do sleep 0.2; done'
echo $$; wait`

// cluster is a real slurmctld with two nodes, on a network of their own. Each node has
// two stand-in GPUs, and jobs run the stand-in halogen image in an ordinary user's podman.
type cluster struct {
	*halogentest.Census
	t *testing.T
	// pid is in the cluster's namespaces.
	pid string
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	for _, program := range []string{"slurmctld", "slurmd", "sbatch", "munged", "ip"} {
		testhost.Program(t, program)
	}
	h, _ := testhost.ROCm(t, hosttest.StrixHalo, hosttest.StrixHalo)
	c := &cluster{Census: halogentest.New(t, h), t: t}
	c.Configure("gpu: rocm")

	dir, err := os.MkdirTemp("/tmp", "census-slurm-") // munge wants a short path that is root's
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o755))
	for name, text := range map[string]string{
		"slurm.conf":  fmt.Sprintf(slurmConf, dir, killWait),
		"cgroup.conf": "CgroupPlugin=cgroup/v1\n", // unused, but that of version 2 would want systemd
		"gres.conf":   "Name=gpu File=/dev/dri/renderD[128-129]\n",
		"prolog":      "#!/bin/sh\nmkdir -p $CENSUS_LOCK_DIR/$SLURMD_NODENAME; echo export CENSUS_LOCK_DIR=$CENSUS_LOCK_DIR/$SLURMD_NODENAME\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	settings := "SLURM_CONF=" + filepath.Join(dir, "slurm.conf")
	c.Env = append(c.Env, settings)

	// The daemons join the host's mounts, where the GPUs are, through a process that is in there.
	inside := c.Command("sh", "-c", "echo $$; exec sleep 600")
	pid := c.startAndListen(inside)
	start := exec.Command("timeout", "600", "nsenter", "--target="+pid, "--mount", "unshare", "--net", "--uts", "sh", "-ec", daemons, "sh", dir)
	start.Env = append(os.Environ(), settings)
	c.pid = c.startAndListen(start)
	t.Cleanup(func() {
		c.run("scancel", "--me")
		c.awaitEmptyQueue()
	})
	return c
}

// startAndListen returns the first line of a command that runs until the test ends.
func (c *cluster) startAndListen(cmd *exec.Cmd) string {
	c.t.Helper()
	var log strings.Builder
	cmd.Stderr, cmd.WaitDelay = &log, 5*time.Second
	stdout, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, cmd.Start())
	c.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if _ = cmd.Wait(); c.t.Failed() {
			c.t.Log(log.String())
		}
	})
	lines := bufio.NewScanner(stdout)
	require.True(c.t, lines.Scan(), "%v did not start", cmd.Args)
	return lines.Text()
}

// command runs on the login node.
func (c *cluster) command(program string, args ...string) *exec.Cmd {
	cmd := c.Command(program, args...)
	cmd.Path, cmd.Args = testhost.Program(c.t, "nsenter"), slices.Concat([]string{"nsenter", "--target=" + c.pid, "--net"}, cmd.Args)
	return cmd
}

func (c *cluster) run(program string, args ...string) testhost.Output {
	c.t.Helper()
	return c.Start(c.command(program, args...))()
}

func (c *cluster) submitCommand(args ...string) *exec.Cmd {
	return c.command(testhost.Census(c.t), append([]string{"submit", "--partition=gpus"}, args...)...)
}

func (c *cluster) submit(args ...string) testhost.Output {
	c.t.Helper()
	return c.Start(c.submitCommand(args...))()
}

// queue gives a field of each unfinished job.
func (c *cluster) queue(format string, args ...string) []string {
	return strings.Fields(c.run("squeue", append(args, "--noheader", "--format="+format)...).Exits(0).Stdout)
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
	asRoot := func(args ...string) string {
		cmd := exec.Command("nsenter", append([]string{"--target=" + c.pid, "--net", "--uts", "scontrol"}, args...)...)
		cmd.Env = append(os.Environ(), "SLURM_CONF="+c.Getenv("SLURM_CONF"))
		output, err := cmd.CombinedOutput()
		require.NoError(c.t, err, string(output))
		return string(output)
	}
	killed := 0
	for line := range strings.Lines(asRoot("listpids", id, node)) {
		if pid, err := strconv.Atoi(strings.Fields(line)[0]); err == nil && pid > 1 && syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed++
		}
	}
	require.Positive(c.t, killed)
	asRoot("update", "nodename="+node, "state=down", "reason=lost")
}
