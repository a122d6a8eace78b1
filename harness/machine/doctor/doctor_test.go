package doctor_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/evidence"
	"census/harness/machine/doctor"
	"census/harness/runtime"
)

// find returns the one finding whose message holds the text.
func find(t *testing.T, findings doctor.Findings, text string) doctor.Finding {
	t.Helper()
	var found doctor.Findings
	for _, finding := range findings {
		if strings.Contains(finding.Message, text) {
			found = append(found, finding)
		}
	}
	require.Len(t, found, 1, "%q in %+v", text, findings)
	return found[0]
}

func TestFindings(t *testing.T) {
	gtt := machinetest.Device(0, "mem_info_gtt_used")
	serving := func(tree machinetest.Tree, _ *doctor.Input) {
		tree.AddProcess(50, 1, "conmon", "/user.slice/user@1000.service/app.slice/halogen.service")
		tree.AddProcess(51, 50, "engine", "/user.slice/user@1000.service/user.slice/libpod-1f.scope/container")
		tree.HoldROCm(51, 0)
		tree.Write(gtt, 35*machinetest.GiB)
	}
	for name, c := range map[string]struct {
		arrange      func(tree machinetest.Tree, in *doctor.Input)
		outcome      evidence.Outcome
		message, fix string
	}{
		"a healthy GPU": {
			func(machinetest.Tree, *doctor.Input) {}, evidence.Pass,
			"AMD gfx1151 1002:1586 rev c1, 120 GiB; driver amdgpu; firmware 113-", "",
		},
		"another back end": {func(_ machinetest.Tree, in *doctor.Input) { in.Config.GPU = config.CUDA },
			evidence.Fail, "no GPU for cuda", "`gpu: rocm`"},
		"a device that is not there": {func(_ machinetest.Tree, in *doctor.Input) { in.Config.Devices = []int{0, 1} },
			evidence.Fail, "no GPU 1", "`devices:`"},
		"no /dev/kfd": {func(tree machinetest.Tree, _ *doctor.Input) { _ = os.Remove(tree.Path("dev/kfd")) },
			evidence.Fail, "/dev/kfd: no such file", "dmesg"},
		"a desktop's memory": {func(tree machinetest.Tree, _ *doctor.Input) {
			tree.Write(gtt, 1800<<20)
		}, evidence.Pass, "idle", ""},
		"some stranded memory": {func(tree machinetest.Tree, _ *doctor.Input) { tree.Write(gtt, 3*machinetest.GiB) },
			evidence.Warning, "3.00 GiB of GPU memory is stranded", "fuser"},
		"a stranded model": {func(tree machinetest.Tree, _ *doctor.Input) { tree.Write(gtt, 35*machinetest.GiB) },
			evidence.Fail, "35.0 GiB of GPU memory is stranded", "reboot"},
		"a server": {serving, evidence.Warning, "engine (pid 51) holds GPU 0", "add halogen.service to stop_units"},
		"a server in stop_units": {func(tree machinetest.Tree, in *doctor.Input) {
			serving(tree, in)
			in.Config.StopUnits = []string{"halogen"}
		}, evidence.Pass, "of halogen.service, which a run stops", ""},
		"silent page faults": {func(tree machinetest.Tree, _ *doctor.Input) {
			tree.Write("proc/cmdline", "ro amdgpu.noretry=0 quiet")
		},
			evidence.Warning, "silent hang", "grubby"},
		"no SVM": {func(tree machinetest.Tree, _ *doctor.Input) {
			tree.Write("sys/class/kfd/kfd/topology/nodes/1/properties",
				"gfx_target_version 110501\ndrm_render_minor 128\ncapability 537109120")
		}, evidence.Warning, "shared virtual memory", "6.18.4"},
		"SELinux": {func(tree machinetest.Tree, _ *doctor.Input) {
			tree.Write("sys/fs/selinux/enforce", 1)
		}, evidence.Pass, "no file is relabelled", ""},
		"NVIDIA without CDI": {func(tree machinetest.Tree, in *doctor.Input) {
			in.Config.GPU = config.CUDA
			tree.AddNVIDIA(1, "card")
		}, evidence.Warning, "no file in /etc/cdi", "nvidia-ctk cdi generate"},
		"NVIDIA with CDI": {func(tree machinetest.Tree, in *doctor.Input) {
			in.Config.GPU = config.CUDA
			tree.AddNVIDIA(1, "card")
			tree.Write("etc/cdi/nvidia.yaml", "kind: nvidia.com/gpu")
		}, evidence.Pass, "/etc/cdi/nvidia.yaml", ""},
		"a missing file": {func(tree machinetest.Tree, in *doctor.Input) {
			in.Files = []string{tree.Path("a b/model.gguf")}
		},
			evidence.Fail, "model.gguf: no such file", "a b'"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("CENSUS_LOCK_DIR", t.TempDir())
			t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
			t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+filepath.Join(t.TempDir(), "absent"))
			tree := machinetest.New(t, t.TempDir())
			tree.AddAMD(0, machinetest.StrixHalo)
			in := doctor.Input{Config: &config.Config{GPU: config.ROCm}, Root: tree.Root}
			c.arrange(tree, &in)

			findings := doctor.Check(t.Context(), in)
			finding := find(t, findings, c.message)
			assert.Equal(t, c.outcome, finding.Outcome)
			assert.Contains(t, finding.Fix, c.fix)
			if in.Config.StopUnits == nil { // no systemd knows that unit
				assert.Equal(t, c.outcome == evidence.Fail, findings.Err() != nil, findings.Err())
			}
		})
	}
}

func TestDiskNeedsAddUpOnOneFileSystem(t *testing.T) {
	dir := t.TempDir()
	var space unix.Statfs_t
	require.NoError(t, unix.Statfs(dir, &space))
	most := int64(float64(space.Bavail) * float64(space.Bsize) * 0.7)
	in := doctor.Input{
		Config: &config.Config{GPU: config.NoGPU}, Disk: map[string]int64{filepath.Join(dir, "new", "cache"): most},
	}
	require.NoError(t, doctor.Check(t.Context(), in).Err())

	in.Disk[filepath.Join(dir, "results")] = most
	var problem *evidence.Problem
	require.ErrorAs(t, doctor.Check(t.Context(), in).Err(), &problem)
	assert.Equal(t, evidence.CauseDiskFull, problem.Cause)
	assert.Contains(t, problem.Next, "census gc")
}

// podmanOf is a stand-in that only tells its version.
type podmanOf struct {
	runtime.Runtime
	version string
}

func (podmanOf) Connect(context.Context) error { return nil }
func (p podmanOf) Version() string             { return p.version }

func TestCDIMustBeOfAVersionThatPodmanReads(t *testing.T) {
	const newer, older = "cdiVersion: 0.7.0\nkind: nvidia.com/gpu", `{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu"}`
	for _, c := range []struct {
		podman, spec string
		want         evidence.Outcome
	}{
		{"4.9.3", newer, evidence.Fail}, {"4.3.1", newer, evidence.Fail},
		{"4.9.3", older, evidence.Pass}, {"5.1.0-rc1", newer, evidence.Pass}, {"5.10.0", newer, evidence.Pass},
	} {
		t.Setenv("CENSUS_LOCK_DIR", t.TempDir())
		tree := machinetest.New(t, t.TempDir())
		tree.AddNVIDIA(0, "card")
		tree.Write("var/run/cdi/nvidia.yaml", c.spec)
		in := doctor.Input{Config: &config.Config{GPU: config.CUDA}, Root: tree.Root,
			Runtime: podmanOf{version: c.podman}}
		finding := find(t, doctor.Check(t.Context(), in), "/var/run/cdi/nvidia.yaml")
		assert.Equal(t, c.want, finding.Outcome, c)
		assert.Equal(t, c.want == evidence.Fail, strings.Contains(finding.Fix, "--feature-flag no-additional-gids"))
	}
}
