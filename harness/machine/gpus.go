package machine

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
)

// Root is the folder that holds a machine's /sys, /proc and /dev.
type Root string

// This is the machine that census runs on.
const This Root = "/"

// Vendor is a PCI vendor ID as sysfs spells it.
type Vendor string

// The vendors with interfaces of their own.
const (
	AMD    Vendor = "0x1002"
	NVIDIA Vendor = "0x10de"
	Apple  Vendor = "0x106b"
)

// GPU is one graphics device.
type GPU struct {
	Vendor Vendor
	// Address is the bus address, which is the same under every back end.
	Address string
	// RenderNode is its file in /dev/dri. An NVIDIA GPU has none here, since it is passed on through CDI.
	RenderNode string
	// NVIDIAIndex is its number in nvidia-smi and CDI.
	NVIDIAIndex int

	dir string // its folder in sysfs
}

// GPUs lists what a back end can use, in the order that `devices:` counts them.
func (r Root) GPUs(backend config.GPU) []GPU {
	switch backend {
	case config.ROCm:
		return slices.DeleteFunc(r.renderGPUs(), func(gpu GPU) bool { return gpu.Vendor != AMD })
	case config.CUDA:
		return r.nvidiaGPUs()
	case config.Vulkan:
		return append(r.renderGPUs(), r.nvidiaGPUs()...)
	case config.Metal:
		if _, isMac := describeApple(); isMac {
			return []GPU{{Vendor: Apple, Address: "apple"}}
		}
	}
	return nil
}

// Select lists the GPUs that a job on the device sees.
func (r Root) Select(backend config.GPU, device *int) ([]GPU, error) {
	if backend == config.NoGPU || backend == "" {
		return nil, nil
	}
	all, indexes := r.GPUs(backend), Visible(device)
	if indexes == nil {
		return all, nil
	}
	var selected []GPU
	for _, index := range indexes {
		if assigned := AssignedDevices(); assigned != nil && !slices.Contains(assigned, index) {
			return nil, evidence.Problemf(evidence.CausePermission, "Slurm gave this job the GPUs %v, not GPU %d",
				assigned, index).
				Then("remove `devices:` from the config")
		}
		if index < 0 || index >= len(all) {
			return nil, evidence.Problemf(evidence.CauseOther, "there is no GPU %d: this host has %d for %s",
				index, len(all), backend).
				Then("correct `devices:`, which counts from 0; `census doctor` lists the GPUs")
		}
		selected = append(selected, all[index])
	}
	return selected, nil
}

// Visible lists the indexes that a job on the device sees. Nil means all.
func Visible(device *int) []int {
	if device != nil {
		return []int{*device}
	}
	return AssignedDevices()
}

// AssignedDevices lists the GPUs that Slurm gave this job, or nil. CUDA_VISIBLE_DEVICES
// will not do: where Slurm confines devices it counts from 0 in every job.
func AssignedDevices() []int {
	var devices []int
	for field := range strings.SplitSeq(cmp.Or(os.Getenv("SLURM_STEP_GPUS"), os.Getenv("SLURM_JOB_GPUS")), ",") {
		if index, err := strconv.Atoi(field); err == nil {
			devices = append(devices, index)
		}
	}
	return devices
}

// renderGPUs are in the order of their render nodes, which is also ROCm's.
func (r Root) renderGPUs() []GPU {
	var gpus []GPU
	for _, node := range r.Glob("sys/class/drm/renderD*") {
		dir := filepath.Join(node, "device")
		uevent := pairs(r.Read(dir, "uevent"), "=")
		vendor := Vendor(r.Read(dir, "vendor"))
		// The nodes that amdgpu holds ready for partitions have no driver.
		if vendor == NVIDIA && uevent["DRIVER"] == "nvidia" || uevent["DRIVER"] == "" {
			continue
		}
		if vendor == NVIDIA {
			vendor = "" // under nouveau it is a render node like any other
		}
		name := filepath.Base(node)
		gpus = append(gpus, GPU{
			Vendor: vendor, Address: cmp.Or(uevent["PCI_SLOT_NAME"], name), RenderNode: "/dev/dri/" + name, dir: dir,
		})
	}
	return r.given(gpus, func(gpu GPU) string { return gpu.RenderNode })
}

// given is for census inside a container, where the kernel lists every GPU but only some have a device file.
// If none has one, all are kept, so that the doctor can say what is missing.
func (r Root) given(gpus []GPU, deviceFile func(GPU) string) []GPU {
	present := slices.DeleteFunc(slices.Clone(gpus), func(gpu GPU) bool {
		_, err := os.Stat(r.Path(deviceFile(gpu)))
		return err != nil
	})
	if len(present) == 0 {
		return gpus
	}
	return present
}

// ROCmVisible is the value of ROCR_VISIBLE_DEVICES that shows only the GPUs with these indexes.
// ROCm numbers only the GPUs whose render node the process may open.
func (r Root) ROCmVisible(indexes []int) string {
	var numbers []string
	usable := 0
	for index, gpu := range r.GPUs(config.ROCm) {
		if slices.Contains(indexes, index) {
			numbers = append(numbers, strconv.Itoa(usable))
		}
		if node, err := os.OpenFile(r.Path(gpu.RenderNode), os.O_RDWR, 0); err == nil {
			usable++
			_ = node.Close()
		}
	}
	return strings.Join(numbers, ",")
}

// nvidiaGPUs are in bus order, which is also nvidia-smi's.
func (r Root) nvidiaGPUs() []GPU {
	var gpus []GPU
	for _, dir := range r.Glob("proc/driver/nvidia/gpus/*") {
		gpus = append(gpus, GPU{Vendor: NVIDIA, Address: filepath.Base(dir)})
	}
	gpus = r.given(gpus, func(gpu GPU) string {
		information := r.Read("proc/driver/nvidia/gpus", gpu.Address, "information")
		return "dev/nvidia" + pairs(information, ":")["Device Minor"]
	})
	for index := range gpus {
		gpus[index].NVIDIAIndex = index
	}
	return gpus
}

// Path is where a file of the machine lies.
func (r Root) Path(path ...string) string { return filepath.Join(string(r), filepath.Join(path...)) }

// Read returns a small file's trimmed text, or "" where the kernel does not offer it.
func (r Root) Read(path ...string) string {
	content, _ := os.ReadFile(r.Path(path...))
	return strings.TrimSpace(string(content))
}

// Glob returns sorted paths relative to the root.
func (r Root) Glob(pattern string) []string {
	matches, err := fs.Glob(os.DirFS(string(r)), pattern)
	if err != nil {
		panic(fmt.Sprintf("bad pattern %q", pattern))
	}
	return matches
}

// pairs reads lines of a name, a separator and a value.
func pairs(text, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, separator); ok {
			values[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return values
}
