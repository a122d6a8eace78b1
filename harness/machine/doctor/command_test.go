package doctor_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/machinetest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/machine/doctor"
)

func examine(t *testing.T, h *testhost.Host, exit int) (findings doctor.Findings) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(h.Census("doctor", "--json").Exits(exit).Stdout), &findings))
	for _, finding := range findings {
		assert.Equal(t, finding.Outcome == evidence.Pass, finding.Fix == "", "%+v", finding)
	}
	return findings
}

func onROCm(t *testing.T) (*halogentest.Census, machinetest.Tree) {
	h, tree := testhost.ROCm(t, machinetest.StrixHalo)
	c := halogentest.New(t, h)
	c.Configure("gpu: rocm")
	return c, tree
}

func TestDoctorOnAHealthyHost(t *testing.T) {
	t.Parallel()
	c, _ := onROCm(t)
	findings := examine(t, c.Host, 0)
	for _, message := range []string{
		"with crun, rootless", "/dev/kfd is usable through the group " + testhost.GPUGroup, "are readable",
		"is given the GPU", "needed",
	} {
		assert.Equal(t, evidence.Pass, find(t, findings, message).Outcome)
	}
	assert.Empty(t, c.Containers())

	limited := c.Run("sh", "-c", `ulimit -l 64; exec "$0" doctor`, testhost.Census(t)).Exits(0)
	t.Log("\n" + limited.Stdout)
	assert.Regexp(t, `warn +memlock +an engine may lock only 64\.0 KiB.*\n +fix: .*limits.d`, limited.Stdout)
}

func TestDoctorFindsWhyTheGPUIsOutOfReach(t *testing.T) {
	t.Parallel()
	c, _ := onROCm(t)
	c.UseRuntime("runc")
	assert.Contains(t, find(t, examine(t, c.Host, 3), "/dev/kfd needs the group").Fix, "install crun")

	ref := c.Census("run", "ref", "--json").Exits(3).Record().Results[0]
	assert.Equal(t, evidence.CausePermission, ref.Problem.Cause, "a run makes the same check")
	assert.Empty(t, ref.Result, "and starts nothing")

	c.DropGroups()
	assert.Contains(t, find(t, examine(t, c.Host, 3), "/dev/kfd needs the group").Fix, "log in again")
}

func TestDoctorFindsFilesFoldersImagesAndLeftovers(t *testing.T) {
	t.Parallel()
	c := halogentest.New(t, testhost.Rootless(t))
	c.Podman("create", "--network=none", "--label=census.owner="+c.Path("gone"), c.BaseImage(), "true")
	c.Configure("image: localhost/absent\nresults: /census-results")
	require.NoError(t,
		os.Chmod(c.Path(halogentest.Model(halogentest.Candidate), "..", "tokenizer", "tokenizer.json"), 0))
	findings := examine(t, c.Host, 3)
	for message, fix := range map[string]string{
		"is not readable": "chmod", "cannot write in /": "install -d",
		"is not on this host": "podman pull localhost/absent", "left 1 container": "census recover",
	} {
		assert.Contains(t, find(t, findings, message).Fix, fix)
	}
	assert.Len(t, c.Containers(), 1, "the doctor mends nothing")
}

func TestDoctorChecksTheHostWhateverTheConfig(t *testing.T) {
	t.Parallel()
	h, _ := testhost.ROCm(t, machinetest.Radeon)
	find(t, examine(t, h, 0), "AMD gfx1100")
	h.Write("census.yaml", "engin: halogen\n")
	out := h.Census("doctor").Exits(2)
	assert.Contains(t, out.Stdout, "AMD gfx1100")
	assert.Contains(t, out.Stderr, "census.yaml:1")

	require.NoError(t, os.Remove(h.Path("census.yaml")))
	assert.Regexp(t, `FAIL +podman +podman is not installed`,
		h.Run("env", "PATH=/absent", testhost.Census(t), "doctor").Exits(3).Stdout)
}

func TestRunRecordsTheGPUAndWaitsForItsMemory(t *testing.T) {
	t.Parallel()
	c, tree := onROCm(t)
	gtt := machinetest.Device(0, "mem_info_gtt_used")
	c.Behave(halogentest.Reference, standin.Behaviour{Takes: 3 * time.Second})
	wait := c.Start(c.Command(testhost.Census(t), "run", "ref", "--json"))
	require.Eventually(t, func() bool { return len(c.Containers()) > 0 }, time.Minute, 20*time.Millisecond)
	tree.Write(gtt, 30*machinetest.GiB+20<<20)
	require.Eventually(t, func() bool { return len(c.Containers()) == 0 }, time.Minute, 20*time.Millisecond)

	assert.Equal(t, evidence.Pass, find(t, examine(t, c.Host, 0), "held by census run").Outcome,
		"it still has the GPU, and its memory is no fault")
	tree.Write(gtt, 20<<20)
	entry := wait().Exits(0).Record().Results[0]
	result, err := store.Results(c.Path("results")).Result(entry.Key, entry.Result)
	require.NoError(t, err)
	assert.EqualValues(t, 30*machinetest.GiB, result.Provenance.PeakGPUBytes)
	assert.Equal(t, "AMD gfx1151 1002:1586 rev c1", result.Protocol[evidence.FieldGPUModel])
	assert.Equal(t, "amdgpu", result.Host.State["driver"])
	assert.Contains(t, result.Host.State["firmware"], "mec=0x0000001f")
	assert.Equal(t, "/dev/kfd /dev/dri", result.Provenance.Containers[0].Settings["devices"])
}
