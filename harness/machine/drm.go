package machine

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"census/harness/config"
)

// describeDRM reads sysfs. amdgpu offers all of these files, and other drivers only uevent.
func (r Root) describeDRM(gpu GPU, backend config.GPU) description {
	uevent := pairs(r.Read(gpu.dir, "uevent"), "=")
	driver := uevent["DRIVER"]
	// The PCI revision tells apart the products that are made of one chip.
	id := words(strings.ToLower(uevent["PCI_ID"]), strings.Replace(r.Read(gpu.dir, "revision"), "0x", "rev ", 1))
	name := driver
	if gpu.Vendor == AMD {
		name = cmp.Or(r.Read(gpu.dir, "product_name"), words("AMD", r.KFDNode(gpu).Target))
	}
	firmware := []string{r.Read(gpu.dir, "vbios_version")}
	for _, part := range []string{"mec", "mes", "rlc", "sdma", "smc"} {
		if version := r.Read(gpu.dir, "fw_version", part+"_fw_version"); version != "" {
			firmware = append(firmware, part+"="+version)
		}
	}
	memory, gtt := r.number(gpu.dir, "mem_info_vram_total"), r.number(gpu.dir, "mem_info_gtt_total")
	if r.integrated(gpu) && backend == config.ROCm {
		memory = max(memory, gtt) // ROCm allocates from one of the two
	} else if r.integrated(gpu) {
		memory += gtt
	}
	return description{
		words(name, id), words(driver, r.Read("sys/module", driver, "version")), words(firmware...), memory,
	}
}

// integrated goes by the format of gpu_metrics, its third byte: 1 on a card, higher on an APU.
func (r Root) integrated(gpu GPU) bool {
	if gpu.Vendor != AMD {
		return false
	}
	metrics, _ := os.ReadFile(r.Path(gpu.dir, "gpu_metrics"))
	return len(metrics) > 2 && metrics[2] > 1
}

// cardsAmong leaves out integrated GPUs unless there is nothing else, as llama.cpp does.
func (r Root) cardsAmong(gpus []GPU) []GPU {
	// Intel's integrated GPUs have a fixed place on the bus.
	cards := slices.DeleteFunc(slices.Clone(gpus), func(gpu GPU) bool {
		return r.integrated(gpu) || gpu.Address == "0000:00:02.0"
	})
	if len(cards) == 0 {
		return gpus
	}
	return cards
}

// rocmTargets are the instruction sets that llama.cpp's official ROCm image is built for.
var rocmTargets = []string{
	"gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200",
	"gfx1201",
}

// builtForROCm reports whether that image has code for every AMD GPU that it would use.
func (r Root) builtForROCm() bool {
	return !slices.ContainsFunc(r.cardsAmong(r.GPUs(config.ROCm)), func(gpu GPU) bool {
		return !slices.Contains(rocmTargets, r.KFDNode(gpu).Target)
	})
}

// KFDNode is what ROCm's kernel driver says of a GPU. It is zero for one that the driver does not list.
type KFDNode struct {
	// Target is the instruction set, such as gfx1151.
	Target string
	// SVM is shared virtual memory.
	SVM bool

	id string
}

// KFDNode finds a GPU in the driver's topology.
func (r Root) KFDNode(gpu GPU) KFDNode {
	const svm = 0x08000000
	for _, node := range r.Glob("sys/class/kfd/kfd/topology/nodes/*") {
		properties := pairs(r.Read(node, "properties"), " ")
		if "renderD"+properties["drm_render_minor"] != filepath.Base(gpu.RenderNode) {
			continue
		}
		version, _ := strconv.Atoi(properties["gfx_target_version"])
		capability, _ := strconv.ParseUint(properties["capability"], 10, 64)
		return KFDNode{
			fmt.Sprintf("gfx%d%x%x", version/10000, version/100%100, version%100), capability&svm != 0,
			r.Read(node, "gpu_id"),
		}
	}
	return KFDNode{}
}

func (r Root) number(path ...string) int64 {
	n, _ := strconv.ParseInt(r.Read(path...), 10, 64)
	return n
}

// words joins those parts that are not empty.
func words(parts ...string) string {
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}
