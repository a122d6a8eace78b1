package machine

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"census/harness/config"
)

// modelBytes is the least GPU memory that makes a graphics client worth naming.
const modelBytes = 512 << 20

// Process is a process of the machine.
type Process struct {
	PID  int
	Name string
}

func (p Process) String() string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

// Holders lists the processes that compute on the GPUs. Other users' Vulkan processes show only to root.
func (r Root) Holders(gpus []GPU) []Process {
	var pids []string
	for _, gpu := range gpus {
		if gpu.Vendor == NVIDIA {
			rows, _ := querySMI(gpu, "compute-apps", "pid")
			pids = append(pids, slices.Concat(rows...)...)
			continue
		}
		pids = append(pids, r.kfdClients(gpu, len(r.GPUs(config.ROCm)) == 1)...)
		if used, _ := r.used(gpu); used >= modelBytes || gpu.Vendor != AMD {
			pids = append(pids, r.drmClients(gpu)...)
		}
	}
	var holders []Process
	for _, text := range slices.Compact(slices.Sorted(slices.Values(pids))) {
		if pid, err := strconv.Atoi(text); err == nil {
			holders = append(holders, Process{pid, cmp.Or(r.Read("proc", text, "comm"), "a process")})
		}
	}
	return holders
}

// kfdClients are listed for all GPUs together. Among several, a client holds those on which it has memory or a queue.
func (r Root) kfdClients(gpu GPU, only bool) []string {
	if gpu.Vendor != AMD {
		return nil
	}
	id := r.KFDNode(gpu).id
	var pids []string
	for _, client := range r.Glob("sys/class/kfd/kfd/proc/*") {
		queued := slices.ContainsFunc(r.Glob(client+"/queues/*/gpuid"), func(queue string) bool {
			return r.Read(queue) == id
		})
		if only || queued || r.number(client, "vram_"+id) > 0 {
			pids = append(pids, filepath.Base(client))
		}
	}
	return pids
}

// drmClients reads the usage that the kernel gives for each open render node.
func (r Root) drmClients(gpu GPU) []string {
	var pids []string
	for _, descriptor := range r.Glob("proc/[0-9]*/fd/*") {
		if target, _ := os.Readlink(r.Path(descriptor)); target != gpu.RenderNode {
			continue
		}
		for name, value := range pairs(r.Read(strings.Replace(descriptor, "/fd/", "/fdinfo/", 1)), ":") {
			size, _ := humanize.ParseBytes(value)
			if (strings.HasPrefix(name, "drm-resident-") || strings.HasPrefix(name, "drm-memory-")) &&
				size >= modelBytes {
				pids = append(pids, strings.Split(descriptor, "/")[1])
			}
		}
	}
	return pids
}

// Units lists the systemd services that a process and its ancestors run in, nearest first.
// A container has a scope of its own, but its parent, conmon, stays in the service that started it.
func (r Root) Units(process Process) []string {
	var units []string
	for pid := strconv.Itoa(process.PID); pid != "" && pid != "0" && pid != "1"; pid = r.status(pid)["PPid"] {
		parts := strings.FieldsFunc(r.Read("proc", pid, "cgroup"), func(c rune) bool { return c == '/' || c == '\n' })
		for _, part := range slices.Backward(parts) {
			if strings.HasSuffix(part, ".service") && !strings.HasPrefix(part, "user@") &&
				!slices.Contains(units, part) {
				units = append(units, part)
			}
		}
	}
	return units
}

func (r Root) status(pid string) map[string]string { return pairs(r.Read("proc", pid, "status"), ":") }

// PeakResident adds up the most RAM that a process and each of its living descendants has held.
// It is 0 for one that has ended.
func (r Root) PeakResident(pid string) int64 {
	kibibytes, _ := strconv.ParseInt(strings.TrimSuffix(r.status(pid)["VmHWM"], " kB"), 10, 64)
	peak := kibibytes << 10
	for _, children := range r.Glob("proc/" + pid + "/task/*/children") {
		for child := range strings.FieldsSeq(r.Read(children)) {
			peak += r.PeakResident(child)
		}
	}
	return peak
}
