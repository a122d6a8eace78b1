package podman_test

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/runtime"
)

// report says what a container was given, as seen from inside.
const report = `
for node in /dev/kfd /dev/dri/*; do
	if [ -c $node ]; then
		if head -c1 $node >/dev/null 2>&1 && echo 2>/dev/null >$node; then echo "$node: usable"; else echo "$node: denied"; fi
	fi
done
echo "ipc: $(readlink /proc/self/ns/ipc)"
echo "visible: $ROCR_VISIBLE_DEVICES"
echo "shm: $(($(stat -f -c "%b * %S" /dev/shm) >> 20))"
echo "memlock: $(ulimit -Sl) $(ulimit -Hl)"
grep -E '^(Uid|Gid|Groups|CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status`

func parseReport(text string) map[string]string {
	seen := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ":")
		seen[name] = strings.TrimSpace(value)
	}
	return seen
}

// lowered runs a command under a soft memlock limit below the hard one, which a request for more then shows.
func lowered(h *testhost.Host, words ...string) *exec.Cmd {
	return h.Command("sh", append([]string{"-c", `ulimit -Sl 64; exec "$@"`, "sh"}, words...)...)
}

func launch(t *testing.T, h *testhost.Host, spec runtime.Spec) *exec.Cmd {
	t.Helper()
	encoded, err := json.Marshal(spec)
	require.NoError(t, err)
	return lowered(h, testhost.Build(t, "census/harness/runtime/podman/testdata/launch"), string(encoded))
}

func reportUnder(t *testing.T, h *testhost.Host, gpu config.GPU, device *int) (map[string]string, evidence.Container) {
	t.Helper()
	spec := script(h, report)
	spec.GPU, spec.Device = gpu, device
	out := h.Start(launch(t, h, spec))().Exits(0)
	var record evidence.Container
	require.NoError(t, json.Unmarshal([]byte(out.Stderr), &record))
	return parseReport(out.Stdout), record
}

func devicesIn(seen map[string]string) (usable []string) {
	for _, node := range []string{"/dev/kfd", "/dev/dri/renderD128", "/dev/dri/renderD129"} {
		if state, present := seen[node]; present {
			usable = append(usable, node+" "+state)
		}
	}
	return usable
}

// hardMemlock is in bytes, or -1 for no limit.
func hardMemlock(h *testhost.Host) string {
	const script = `limit=$(ulimit -Hl); if [ $limit = unlimited ]; then echo -1; else echo $((limit * 1024)); fi`
	return strings.TrimSpace(h.Run("sh", "-c", script).Stdout)
}

func TestROCmGivesWhatTheScriptGives(t *testing.T) {
	h, _ := testhost.ROCm(t, machinetest.StrixHalo)
	byHand := func(flags string) map[string]string {
		words := append(strings.Fields("podman run --rm --network=none "+flags), h.BaseImage(), "sh", "-c", report)
		return parseReport(h.Start(lowered(h, words...))().Exits(0).Stdout)
	}
	const devices = "--device /dev/kfd --device /dev/dri"
	memlock := "-1:-1"
	if hard := hardMemlock(h); testhost.OnDebiansPodman() { // which refuses what later ones lower
		memlock = hard + ":" + hard
	}
	scripts := byHand("--ipc=host --ulimit memlock=" + memlock + " " + devices +
		" --group-add keep-groups --security-opt seccomp=unconfined")
	seen, record := reportUnder(t, h, config.ROCm, nil)
	t.Log(seen)
	assert.Equal(t, scripts, seen)
	assert.Equal(t, seen, parseReport(h.Start(lowered(h, "sh", "-c", record.Command))().Exits(0).Stdout),
		"the equivalent line")

	assert.Contains(t, record.Command, "memlock="+hardMemlock(h)+":", "the line says what was sent")

	// Each flag makes a difference that the report can see.
	bare := byHand(devices)
	assert.Equal(t, []string{"/dev/kfd denied", "/dev/dri/renderD128 denied"}, devicesIn(bare))
	assert.Equal(t, []string{"/dev/kfd usable", "/dev/dri/renderD128 usable"}, devicesIn(seen))
	for _, fact := range []string{"ipc", "memlock", "Groups", "Seccomp"} {
		assert.NotEqual(t, bare[fact], seen[fact], fact)
	}
	assert.Equal(t, strings.TrimSpace(h.Run("readlink", "/proc/self/ns/ipc").Stdout), seen["ipc"])

	granted := "unlimited"
	if _, hard, _ := strings.Cut(seen["memlock"], " "); hard != granted {
		granted = strings.TrimSpace(h.Run("sh", "-c", "echo $(("+hard+" * 1024))").Stdout)
	}
	assert.Equal(t, evidence.Fields{
		"runtime": "crun", "user": "0:0", "network": "none", "devices": "/dev/kfd /dev/dri",
		"keep_groups": "true", "ipc": "host", "seccomp": "unconfined", "memlock": granted,
	}, record.Settings)
}

func TestEachBackEndGetsOnlyWhatItNeeds(t *testing.T) {
	h, _ := testhost.ROCm(t, machinetest.Radeon, machinetest.Radeon)
	hostIPC := strings.TrimSpace(h.Run("readlink", "/proc/self/ns/ipc").Stdout)
	second := 1

	for gpu, want := range map[config.GPU][]string{config.NoGPU: nil, config.Vulkan: {"/dev/dri/renderD129 usable"}} {
		seen, _ := reportUnder(t, h, gpu, &second)
		assert.Equal(t, want, devicesIn(seen), gpu)
		assert.Equal(t, "2", seen["Seccomp"], gpu)
		assert.Equal(t, "16384", seen["shm"], gpu)
		assert.NotEqual(t, hostIPC, seen["ipc"], gpu)
		assert.Regexp(t, "^64 ", seen["memlock"], gpu)
	}
	seen, _ := reportUnder(t, h, config.ROCm, &second)
	all := []string{"/dev/kfd usable", "/dev/dri/renderD128 usable", "/dev/dri/renderD129 usable"}
	assert.Equal(t, all, devicesIn(seen), "rootless, ROCm needs every node")
	assert.Equal(t, "1", seen["visible"])

	h.Env = append(h.Env, "SLURM_JOB_GPUS=0")
	seen, _ = reportUnder(t, h, config.ROCm, nil)
	assert.Equal(t, "0", seen["visible"])
	spec := script(h, "true")
	spec.GPU, spec.Device = config.ROCm, &second
	assert.Contains(t, h.Start(launch(t, h, spec))().Exits(1).Stderr, "Slurm gave this job")
}
