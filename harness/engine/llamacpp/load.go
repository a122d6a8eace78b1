package llamacpp

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"census/harness/config"
	"census/harness/engine/llamacpp/scorer"
	"census/harness/evidence"
)

// loadFacts are what llama.cpp says of itself while it loads, by the name that evidence gives each.
// Recent builds put a timestamp first, so none is anchored.
var loadFacts = sync.OnceValue(func() map[string]*regexp.Regexp {
	return map[string]*regexp.Regexp{
		"build":       regexp.MustCompile(`\bbuild(?:_info)?(?::| =)? +(b?\d+[ -]\(?\w+\)?)`),
		"gpu_layers":  regexp.MustCompile(`offloaded (\d+/\d+) layers to GPU`),
		"context":     regexp.MustCompile(`: n_ctx += (\d+)$`),
		"batch_size":  regexp.MustCompile(`: n_batch += (\d+)$`),
		"ubatch_size": regexp.MustCompile(`: n_ubatch += (\d+)$`),
		"flash_attn":  regexp.MustCompile(`(?:: flash_attn += |Flash Attention (?:.*set to )?)(\w+)$`),
		"kv_cache":    regexp.MustCompile(`K \((\w+)\): .* V \((\w+)\):`),
		"threads":     regexp.MustCompile(`system_info: n_threads = (\d+)`),
	}
})

// A device's description may hold brackets, and its bus address may follow in others.
var deviceLine = regexp.MustCompile(
	`using device ((?:(?:ROCm|CUDA|Vulkan|MTL)\d+|Metal)(?: \(.*?\))?)(?: \([^()]*\))? - |\b((?:(?:ROCm|CUDA|Vulkan|MTL)\d+|Metal)) (?:model )?buffer size`)

// Under `split-mode: tensor` the model goes to one device called Meta(CUDA0,CUDA1), or in some builds just Meta().
// Its members are listed before that, unless the knob `device` named them.
var (
	memberLine = regexp.MustCompile(`: - device \d+: ((?:ROCm|CUDA|Vulkan|MTL)\d+ \(.*\))$`)
	metaDevice = regexp.MustCompile(`using device Meta\(((?:,?(?:ROCm|CUDA|Vulkan|MTL)\d+)+)\)`)
)

// devicesIn lists the GPUs that a line says are used.
func devicesIn(line string) []string {
	if match := deviceLine.FindStringSubmatch(line); match != nil {
		return []string{match[1] + match[2]}
	}
	if match := memberLine.FindStringSubmatch(line); match != nil {
		return match[1:]
	}
	if match := metaDevice.FindStringSubmatch(line); match != nil {
		return strings.Split(match[1], ",")
	}
	return nil
}

// movedLine takes any buffer, since a tensor that is sent to the CPU may land in pinned memory such as CUDA_Host.
var movedLine = regexp.MustCompile(`\btensor (\S+) .*buffer type overridden to `)

// searchedBytes is how much of a log is searched, far more than any load prints. The patterns are
// slow, and would keep an engine that prints without end from reaching its limit for minutes.
const searchedBytes = 8 << 20

// loadLog follows a model load in llama.cpp's log. The zero value is ready, and safe for concurrent use.
type loadLog struct {
	mu      sync.Mutex
	facts   evidence.Fields
	devices []string
	// moved lists the tensors that a knob kept on the CPU.
	moved []string
	bytes int
}

// observe suits engine.Command's OnStderr and OnStdout.
func (l *loadLog) observe(line string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes += len(line) + 1
	if l.bytes > searchedBytes {
		return nil
	}
	if match := movedLine.FindStringSubmatch(line); match != nil {
		l.moved = append(l.moved, match[1])
	}
	for name, pattern := range loadFacts() {
		if match := pattern.FindStringSubmatch(line); match != nil {
			l.facts = l.facts.With(evidence.Fields{name: strings.Join(match[1:], "/")})
		}
	}
	for _, device := range devicesIn(line) {
		name, _, _ := strings.Cut(device, " ")
		if !slices.ContainsFunc(l.devices, func(known string) bool { return strings.HasPrefix(known+" ", name+" ") }) {
			l.devices = append(l.devices, device)
		}
	}
	return nil
}

// effective is what the log has said so far, for Recorder.Effective.
func (l *loadLog) effective() evidence.Fields {
	l.mu.Lock()
	defer l.mu.Unlock()
	facts := l.facts.With(nil)
	if len(l.moved) > 0 {
		facts["tensors_on_cpu"] = strconv.Itoa(len(l.moved))
	}
	if len(l.devices) > 0 {
		facts["devices"] = strings.Join(l.devices, ", ")
	}
	return facts
}

// checkGPU refuses a loaded model that fell back to the CPU. The count of layers is not
// enough: a build with RPC reports them as offloaded when it has no device at all.
func (l *loadLog) checkGPU(gpu config.GPU, knobs config.Knobs) error {
	facts := l.effective()
	offloaded, _, _ := strings.Cut(facts["gpu_layers"], "/")
	switch {
	case gpu == config.NoGPU && facts["devices"] != "" && offloaded != "0":
		return evidence.Problemf(evidence.CauseBadInput, "gpu is none, but llama.cpp used %s", facts["devices"]).
			Then("name that back end under `gpu`, or set the knob n-gpu-layers to 0")
	case gpu == config.NoGPU:
		return nil
	case !slices.ContainsFunc(strings.Split(facts["devices"], ", "), func(device string) bool {
		return scorer.IsDeviceOf(gpu, device)
	}):
		return scorer.NoDevice(gpu)
	case offloaded == "" || offloaded == "0" && knobs[knobGPULayers] != "0":
		return evidence.Problemf(evidence.CauseGPUUnused, "gpu is %s, but llama.cpp put no layer on it", gpu).
			Then("check the knobs that place tensors, or write `gpu: none`")
	}
	return nil
}
