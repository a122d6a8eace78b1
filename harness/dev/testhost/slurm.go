package testhost

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// killWait is Slurm's default of 30 s, shortened to below halogen's stop timeout.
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
PartitionName=gpu Nodes=ALL
`

// Slurm's resolver wants an address besides 127.0.0.1.
const slurmDaemons = `trap 'kill 0' EXIT # the process group that timeout made
cd "$1"; ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname localhost
mkdir state n1 n2; mungekey --create --keyfile=munge.key
munged --foreground --key-file="$1/munge.key" --socket="$1/munge.sock" --pid-file="$1/munge.pid" --seed-file="$1/munge.seed" &
timeout 60 sh -c 'until [ -S munge.sock ]; do sleep 0.1; done'
slurmctld -D & slurmd -D -N n1 & slurmd -D -N n2 &
timeout 60 sh -c 'until [ "$(sinfo --noheader --states=idle --responding --format=%D)" = 2 ]; do sleep 0.2; done'
echo $$; wait`

// JoinSlurm starts a real slurmctld with the nodes n1 and n2 in the partition "gpu", on a network of
// their own. The host must be a ROCm one with two GPUs, which each node then has. Its commands run
// on the login node from now on, and those of the host returned run there as root.
func (h *Host) JoinSlurm() (root *Host) {
	t := h.t
	t.Helper()
	for _, program := range []string{"slurmctld", "slurmd", "sbatch", "munged", "ip"} {
		Program(t, program)
	}
	dir, err := os.MkdirTemp("/tmp", "census-slurm-") // munge wants a short path that is root's
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o755))
	for name, text := range map[string]string{
		"slurm.conf":  fmt.Sprintf(slurmConf, dir, killWait),
		"cgroup.conf": "CgroupPlugin=cgroup/v1\n", // unused, but that of version 2 would want systemd
		"gres.conf":   "Name=gpu File=/dev/dri/renderD[128-129]\n",
		"prolog": "#!/bin/sh\nmkdir -p $CENSUS_LOCK_DIR/$SLURMD_NODENAME; " +
			"echo export CENSUS_LOCK_DIR=$CENSUS_LOCK_DIR/$SLURMD_NODENAME\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	settings := "SLURM_CONF=" + filepath.Join(dir, "slurm.conf")
	h.Env = append(h.Env, settings)

	// The daemons join the host's mounts, where the GPUs are, through a process that is in there.
	inside := h.Command("sh", "-c", "echo $$; exec sleep 600")
	pid := h.startAndListen(inside)
	start := exec.Command("timeout", "600", "nsenter", "--target="+pid, "--mount", "unshare", "--net", "--uts", "sh",
		"-ec", slurmDaemons, "sh", dir)
	start.Env = append(os.Environ(), settings)
	enter := []string{"nsenter", "--target=" + h.startAndListen(start), "--net", "--uts"}

	outside := h.wrapper
	h.wrapper = slices.Concat(enter, outside)
	t.Cleanup(func() {
		defer func() { h.wrapper = outside }()
		h.Run("timeout", "180", "sh", "-c", `scancel --me; while [ -n "$(squeue --noheader)" ]; do sleep 0.3; done`).
			Exits(0)
	})
	return h.asRoot(enter)
}

// startAndListen returns the first line of a command that runs until the test ends.
func (h *Host) startAndListen(cmd *exec.Cmd) string {
	h.t.Helper()
	var log strings.Builder
	cmd.Stderr, cmd.WaitDelay = &log, 5*time.Second
	stdout, err := cmd.StdoutPipe()
	require.NoError(h.t, err)
	require.NoError(h.t, cmd.Start())
	h.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if h.t.Failed() {
			h.t.Log(log.String())
		}
	})
	lines := bufio.NewScanner(stdout)
	require.True(h.t, lines.Scan(), "%v did not start", cmd.Args)
	return lines.Text()
}
