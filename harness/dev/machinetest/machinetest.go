// Package machinetest lays out stand-ins for /sys and /proc, after the kernel's amdgpu,
// amdkfd and DRM usage documentation. No GPU was read to make them.
package machinetest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"census/harness/machine"
)

// GiB is a unit of memory.
const GiB = 1 << 30

// Tree is a machine in a folder.
type Tree struct {
	machine.Root
	t testing.TB
}

// New lays out a machine with no GPU in dir.
func New(t testing.TB, dir string) Tree {
	tree := Tree{machine.Root(dir), t}
	tree.Write("proc/sys/kernel/osrelease", "6.18.4")
	tree.Write("proc/cpuinfo", "processor\t: 0\nmodel name\t: Stand-in CPU")
	return tree
}

// Write sets a file's line at once, as the kernel would.
func (tree Tree) Write(path string, value any) {
	tree.t.Helper()
	path = tree.Path(path)
	require.NoError(tree.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(tree.t,
		renameio.WriteFile(path, fmt.Appendln(nil, value), 0o644, renameio.WithTempDir(filepath.Dir(path))))
}

// AMD is a GPU under amdgpu.
type AMD struct {
	PCIID      string
	Target     int
	VRAM, GTT  int64
	Integrated bool
}

// Two kinds of AMD GPU.
var (
	StrixHalo = AMD{PCIID: "1002:1586", Target: 110501, VRAM: GiB / 2, GTT: 120 * GiB, Integrated: true}
	Radeon    = AMD{PCIID: "1002:744C", Target: 110000, VRAM: 24 * GiB, GTT: 32 * GiB}
)

// Device is a file in the sysfs folder of the GPU with the nth render node.
func Device(n int, name string) string {
	return fmt.Sprintf("sys/class/drm/renderD%d/device/%s", 128+n, name)
}

// AddDRM adds a GPU under any driver, with the nth render node.
func (tree Tree) AddDRM(n int, driver string, vendor machine.Vendor, pciID string) {
	tree.Write(Device(n, "uevent"), fmt.Sprintf("DRIVER=%s\nPCI_CLASS=38000\nPCI_ID=%s\nPCI_SLOT_NAME=0000:c%d:00.0",
		driver, pciID, n))
	tree.Write(Device(n, "vendor"), vendor)
	tree.Write(Device(n, "revision"), "0xc1")
	tree.Write(fmt.Sprintf("dev/dri/renderD%d", 128+n), "")
}

// AddAMD adds an idle GPU with the nth render node.
func (tree Tree) AddAMD(n int, gpu AMD) {
	tree.AddDRM(n, "amdgpu", machine.AMD, gpu.PCIID)
	metrics := "\x78\x00\x01\x03"
	if gpu.Integrated {
		metrics = "\x08\x01\x03\x00"
	}
	for name, value := range map[string]any{
		"mem_info_vram_total": gpu.VRAM, "mem_info_vram_used": 150 << 20, "mem_info_gtt_total": gpu.GTT,
		"mem_info_gtt_used": 20 << 20,
		"vbios_version":     "113-STANDIN-001", "fw_version/mec_fw_version": "0x0000001f", "gpu_metrics": metrics,
	} {
		tree.Write(Device(n, name), value)
	}
	const nodes = "sys/class/kfd/kfd/topology/nodes"
	tree.Write(nodes+"/0/properties", "cpu_cores_count 32\nsimd_count 0\ngfx_target_version 0\ndrm_render_minor 0")
	tree.Write(fmt.Sprintf("%s/%d/properties", nodes, n+1),
		fmt.Sprintf("simd_count 80\ngfx_target_version %d\ndrm_render_minor %d\ncapability 671326848",
			gpu.Target, 128+n))
	tree.Write(fmt.Sprintf("%s/%d/gpu_id", nodes, n+1), 4000+n)
	require.NoError(tree.t, os.MkdirAll(tree.Path("sys/class/kfd/kfd/proc"), 0o755))
	tree.Write("dev/kfd", "")
}

// AddProcess adds a process in a cgroup.
func (tree Tree) AddProcess(pid, parent int, name, cgroup string) {
	tree.Write(fmt.Sprintf("proc/%d/comm", pid), name)
	tree.Write(fmt.Sprintf("proc/%d/status", pid), fmt.Sprintf("Name:\t%s\nPPid:\t%d", name, parent))
	tree.Write(fmt.Sprintf("proc/%d/cgroup", pid), "0::"+cgroup)
}

// HoldROCm makes a process a ROCm client with a queue on the nth GPU.
func (tree Tree) HoldROCm(pid, n int) {
	tree.Write(fmt.Sprintf("sys/class/kfd/kfd/proc/%d/queues/0/gpuid", pid), 4000+n)
}

// HoldVulkan makes a process hold memory through the nth render node.
func (tree Tree) HoldVulkan(pid, n int, bytes int64) {
	tree.Write(fmt.Sprintf("proc/%d/fdinfo/5", pid),
		fmt.Sprintf("pos:\t0\ndrm-driver:\tamdgpu\ndrm-memory-vram:\t12 KiB\ndrm-memory-gtt: \t%d KiB", bytes>>10))
	require.NoError(tree.t, os.MkdirAll(tree.Path(fmt.Sprintf("proc/%d/fd", pid)), 0o755))
	require.NoError(tree.t,
		os.Symlink(fmt.Sprintf("/dev/dri/renderD%d", 128+n), tree.Path(fmt.Sprintf("proc/%d/fd/5", pid))))
}

// AddNVIDIA adds a GPU under NVIDIA's driver, and puts on PATH a stand-in for nvidia-smi that answers from the tree.
func (tree Tree) AddNVIDIA(n int, name string) {
	address := fmt.Sprintf("0000:c%d:00.0", n)
	tree.AddDRM(n, "nvidia", machine.NVIDIA, "10DE:2684")
	tree.Write("proc/driver/nvidia/gpus/"+address+"/information",
		fmt.Sprintf("Model: \t\t %s\nDevice Minor: \t %d", name, n))
	answers := "smi/--id=" + address + "/--query-"
	tree.Write(answers+"gpu=driver_version,vbios_version,memory.total,name", "580.65.06, 95.02.18.80.5F, 24564, "+name)
	tree.Write(answers+"gpu=uuid", fmt.Sprint("GPU-", n))
	tree.Write(answers+"gpu=memory.used", 300)
	tree.Write(answers+"compute-apps=pid", "")
	tree.Write("smi/nvidia-smi", "#!/bin/sh\nexec cat \"${0%/*}/$1/$2\"")
	require.NoError(tree.t, os.Chmod(tree.Path("smi/nvidia-smi"), 0o755))
	tree.t.Setenv("PATH", tree.Path("smi")+":"+os.Getenv("PATH"))
}
