package nightly

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"census/harness/dev/machinetest"
	"census/harness/dev/testhost"
)

// newROCmNight has booted, with a stand-in for a GPU.
func newROCmNight(t *testing.T) (n *night, sysfs machinetest.Tree) {
	n = newNight(t, func(t testing.TB) (h *testhost.Host) {
		h, sysfs = testhost.ROCm(t, machinetest.StrixHalo)
		return h
	})
	return n.boot(), sysfs
}

func TestInstallChecksDevicesInsideAUnit(t *testing.T) {
	n, _ := newROCmNight(t)
	n.Configure("gpu: rocm")
	name, _ := n.install("ref")
	n.Systemctl("start", name)
	assert.Empty(t, measured(n.run(0, "ref")), "the unit's result serves the shell")

	// As for a user who joined the GPU's group after their manager started.
	n.root.AddUnit("user-manager.service.d/groups.conf", "[Service]\nExecStart=\n"+
		"ExecStart=!setpriv --reuid "+testhost.User+" --regid "+testhost.User+
		" --clear-groups /lib/systemd/systemd --user --log-target=null --unit=timers.target\n")
	n.Podman("system", "migrate")
	n.root.Systemctl("restart", "user-manager")
	n.census("doctor").Exits(0)
	output := n.census("timer", "install", "--on", yearly).Exits(1)
	assert.Regexp(t, `FAIL +devices +/dev/kfd.*\n.*systemctl restart user@`, output.Stdout)
}

func TestServingUnitWaitsForAKilledRunsGPUMemory(t *testing.T) {
	n, sysfs := newROCmNight(t)
	n.Configure(stopServe + "gpu: rocm")
	n.Behave(reference, forever)
	killed := n.start("ref")
	killed.awaitJob("ref base")
	used := machinetest.Device(0, "mem_info_gtt_used")
	sysfs.Write(used, int64(40)<<30)
	killed.end("KILL")

	next := n.start("verify", "--only", reference)
	next.awaitLine("removed 1 container")
	time.Sleep(time.Second)
	assert.False(t, n.serving())
	sysfs.Write(used, 20<<20)
	next.wait().Exits(0)
	n.assertClean()
}
