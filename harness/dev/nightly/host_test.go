package nightly

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/machinetest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

const (
	hostConfig = "engine: llama.cpp\nruntime: host\nknobs: {threads: 1}\nreference: base\n" + stopServe
	// Jobs on the small models end at once. Those on the large one take minutes, so only the test ends them.
	smallModels = "corpus: short.txt\ncheckpoints: {base: base.gguf, tuned: tuned.gguf}\n" +
		"stages: {niah: {depths: [400], positions: [0.5]}}\n"
	largeModel = "corpus: long.txt\ncheckpoints: {base: large.gguf}\nstages: {niah: {depths: [30000]}}\n"
)

// newHostNight has booted, and has the real llama.cpp on its shell's PATH.
func newHostNight(t *testing.T, host newHost, config string) *night {
	t.Parallel()
	n := &night{Census: &halogentest.Census{Host: host(t)}, t: t}
	text := corpus.Text[:3000]
	for name, model := range map[string]*toy.Model{
		"base":  toy.NewBigram(text, toy.BigramOptions{}).Model,
		"tuned": toy.NewBigram(text, toy.BigramOptions{Options: toy.Options{Noise: 0.1}}).Model,
		"large": toy.NewRandom(toy.Shape{Layers: 4, Width: 256}, toy.Options{Context: 32768}),
	} {
		_, err := model.Write(n.Path(name))
		require.NoError(t, err)
	}
	n.Write("short.txt", text)
	n.Write("long.txt", strings.Repeat(text, 300))
	n.Write("census.yaml", hostConfig+config)
	n.boot()
	n.Env = append(n.Env, "PATH="+n.Getenv("PATH")+":"+testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)))
	return n
}

// processesWith lists the machine's processes that have a pattern in one of their files under /proc.
func (n *night) processesWith(file, pattern string) (pids []string) {
	for _, path := range strings.Fields(n.root.Run("sh", "-c", `grep -ls "$1" /proc/[0-9]*/"$0"`, file,
		pattern).Stdout) {
		pids = append(pids, filepath.Base(filepath.Dir(path)))
	}
	return pids
}

// enginesAndWatchdogs finds both by the link in their arguments.
func (n *night) enginesAndWatchdogs() []string {
	return n.processesWith("cmdline", "/tmp/census-hos[t]-")
}

// awaitEngines waits until so many processes have loaded the large model.
func (n *night) awaitEngines(count int) (pids []string) {
	n.t.Helper()
	n.await("the engines", func() bool {
		pids = n.processesWith("maps", "/large.gguf")
		return len(pids) == count
	})
	return pids
}

// assertNoEngine also checks that the host is as census found it.
func (n *night) assertNoEngine() {
	n.t.Helper()
	assert.Empty(n.t, n.enginesAndWatchdogs())
	links, _ := filepath.Glob("/tmp/census-host-*")
	for _, link := range links {
		target, _ := os.Readlink(link)
		assert.NotContains(n.t, target, n.Getenv("XDG_CACHE_HOME"))
	}
	n.assertClean()
}

func TestOnHostKilledAtSeededMoments(t *testing.T) {
	n := newHostNight(t, testhost.New, smallModels+oneGPU)
	// After a kill census would ask podman for leftovers too, and most kills would fall on that.
	n.Run("sh", "-c", `if podman=$(command -v podman); then mount --bind /dev/null "$podman"; fi`).Exits(0)
	n.killAtSeededMoments(0, func() {
		n.await("the engine to end by itself", func() bool { return len(n.enginesAndWatchdogs()) == 0 })
	})
	n.assertNoEngine()
}

func TestOnHostASignalLeavesNoProcess(t *testing.T) {
	n := newHostNight(t, testhost.Rootless, largeModel)
	for _, c := range []struct {
		stage  evidence.Stage
		signal string
		code   int
	}{{"ref", "TERM", 143}, {"ref", "INT", 130}, {"niah", "TERM", 143}, {"niah", "INT", 130}} {
		run := n.start(string(c.stage))
		run.awaitLine(string(c.stage) + " base: measuring")
		n.awaitEngines(1)
		assert.False(t, n.serving())
		record := run.end(c.signal).Exits(c.code).Record()
		assert.Equal(t, evidence.CauseInterrupted, entryOf(t, record, c.stage).Problem.Cause)
		n.assertNoEngine()
	}
}

func TestOnHostSecondCensusWaitsForTheGPU(t *testing.T) {
	n := newHostNight(t, testhost.Rootless, largeModel+oneGPU)
	n.Write("small.yaml", hostConfig+smallModels+oneGPU+"results: small")
	for _, signal := range []string{"TERM", "KILL"} {
		holder := n.start("niah")
		holder.awaitLine("niah base: measuring")
		engine := n.awaitEngines(1)
		waiter := n.start("-c", "small.yaml", "--fresh", "ref")
		waiter.awaitLine("pid " + holder.pid())
		assert.NotContains(t, waiter.said(), "ref base: measuring")
		assert.Equal(t, engine, n.awaitEngines(1), "a living census keeps its process")

		if signal == "KILL" { // with the watchdog gone, it is up to the waiter to end the engine
			n.kill("KILL", n.processesWith("cmdline", "census-watchdo[g]")[0])
		}
		holder.end(signal)
		waiter.wait().Exits(0)
		n.assertNoEngine()
	}
}

func TestOnHostEachDeviceHasItsOwnProcess(t *testing.T) {
	var sysfs machinetest.Tree
	n := newHostNight(t, func(t testing.TB) (h *testhost.Host) {
		h, sysfs = testhost.ROCm(t, machinetest.StrixHalo, machinetest.StrixHalo)
		return h
	}, "")
	// This llama.cpp has no ROCm, which only the engine openai lets pass.
	n.Write("copy/large.gguf", n.read("large.gguf")+"\x00")
	n.Write("census.yaml", stopServe+`
engine: openai
runtime: host
gpu: rocm
devices: [0, 1]
server: {command: [llama-server, -m, "{path}", -t, "1", -np, "1", --host, "{host}", --port, "{port}"], health: /health}
reference: base
checkpoints: {base: large.gguf, copy: copy/large.gguf}
stages: {niah: {depths: [30000]}}`)
	run := n.start("niah")
	run.awaitLine("niah copy: measuring")
	engines := n.awaitEngines(2)
	assert.ElementsMatch(t, engines,
		append(n.processesWith("environ", "ROCR_VISIBLE_DEVICES=0"),
			n.processesWith("environ", "ROCR_VISIBLE_DEVICES=1")...))
	assert.Len(t, n.processesWith("environ", "ROCR_VISIBLE_DEVICES=1"), 1)

	// The engines end with census, but the serving unit must still wait for their memory.
	used := machinetest.Device(0, "mem_info_gtt_used")
	sysfs.Write(used, int64(40)<<30)
	run.end("KILL")
	n.await("the engines to end by themselves", func() bool { return len(n.enginesAndWatchdogs()) == 0 })
	recovered := n.Start(n.Command(testhost.Census(t), "recover"))
	time.Sleep(2 * time.Second)
	assert.False(t, n.serving())
	sysfs.Write(used, 20<<20)
	recovered().Exits(0)
	n.assertNoEngine()
}

func TestOnHostTimerFindsTheShellsPrograms(t *testing.T) {
	n := newHostNight(t, testhost.Rootless, smallModels+alwaysOld)
	byHand := entryOf(t, n.run(0, "ref"), evidence.StageRef)
	name, _ := n.install("ref")
	n.Systemctl("start", name)
	runs, damaged := n.results().AllRuns()
	require.Empty(t, damaged)
	require.Len(t, runs, 2)
	byTimer := entryOf(t, *runs[1], evidence.StageRef)
	assert.False(t, byTimer.Reused)
	assert.Equal(t, byHand.Key, byTimer.Key)
	assert.Equal(t, byHand.Metrics, byTimer.Metrics)
	n.assertNoEngine()

	n.Write("census.yaml", hostConfig+largeModel)
	n.Systemctl("start", "--no-block", name)
	n.awaitEngines(1)
	n.Systemctl("kill", "--signal=KILL", "--kill-who=main", name)
	n.await("the unit's end", func() bool { return n.property(name, "ActiveState") == "failed" })
	n.await("the watchdog's end", func() bool { return len(n.enginesAndWatchdogs()) == 0 })
	n.assertNoEngine()
}
