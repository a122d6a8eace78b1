package portability

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// starters are the programs that start an image with census in it.
var starters = []string{"podman", "apptainer"}

// rig is an ordinary user with a.gguf, b.gguf and an image that has llama.cpp and no podman.
type rig struct {
	*testhost.Host
	t     *testing.T
	image string
}

func newRig(t *testing.T, candidate *toy.Model) rig {
	h := testhost.Rootless(t)
	for name, model := range map[string]*toy.Model{
		"a": toy.NewBigram(corpus.Text, toy.BigramOptions{}).Model, "b": candidate,
	} {
		path, err := model.Write(h.Path(name))
		require.NoError(t, err)
		require.NoError(t, os.Chmod(path, 0o644))
	}
	return rig{h, t, h.OfficialImage(toolbox.NewestLlama)}
}

// inside runs census in the image, with the host's working folder and cache.
func (r rig) inside(starter string, args ...string) *exec.Cmd {
	binary, cache := testhost.Census(r.t)+":/census:ro", r.Getenv("XDG_CACHE_HOME")
	if starter == "apptainer" {
		return r.Command(starter,
			slices.Concat([]string{"exec", "--bind", binary, r.ForApptainer(r.image), "/census"}, args)...)
	}
	return r.Command(starter, slices.Concat([]string{
		"run", "--network=none", "-v", binary, "-v", r.Dir + ":" + r.Dir, "-w", r.Dir,
		"-v", cache + ":" + cache, "-e", "XDG_CACHE_HOME=" + cache, "--entrypoint", "/census", r.image,
	}, args)...)
}

// engines lists the processes that the user's census has started, in any container.
func (r rig) engines() []process {
	return slices.DeleteFunc(processes(), func(p process) bool {
		return !strings.Contains(p.read("environ"), "CENSUS_OWNER="+r.Getenv("XDG_CACHE_HOME"))
	})
}

// assertTidy looks in the cache, in the host's /tmp, which Apptainer shares, and in the layer of
// each of podman's containers.
func (r rig) assertTidy() {
	r.t.Helper()
	assert.Empty(r.t, r.engines())
	cache := filepath.Join(r.Getenv("XDG_CACHE_HOME"), "census")
	scratch, err := os.ReadDir(filepath.Join(cache, "scratch"))
	require.NoError(r.t, err)
	assert.Empty(r.t, scratch)
	links, _ := filepath.Glob("/tmp/census-host-*")
	for _, link := range links {
		target, _ := os.Readlink(link)
		assert.NotContains(r.t, target, cache)
	}
	mountPoints := []string{"/census", "/etc", "/tmp", filepath.Dir(r.Dir), r.Dir, filepath.Dir(cache)}
	for _, container := range r.Containers() {
		for change := range strings.Lines(r.Podman("diff", container)) {
			assert.Contains(r.t, mountPoints, strings.Fields(change)[1], "left in the container")
		}
	}
}

// process is a PID, as this host sees it.
type process string

func processes() (all []process) {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		all = append(all, process(filepath.Base(folder)))
	}
	return all
}

func (p process) read(file string) string { return machine.This.Read("proc", string(p), file) }

// status is a field of the process's status, or "" once it is gone.
func (p process) status(field string) string {
	_, rest, _ := strings.Cut(p.read("status"), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func metricsOf(run evidence.Run) map[string]evidence.Metrics {
	metrics := map[string]evidence.Metrics{}
	for _, entry := range run.Results {
		if entry.Stage != "speed" { // whose timings never repeat
			metrics[string(entry.Stage)+" "+entry.Checkpoint] = entry.Metrics
		}
	}
	return metrics
}

func TestCheckInsideAnImageGivesThePodmanRuntimesNumbers(t *testing.T) {
	t.Parallel()
	noisy := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Noise: 0.3, NoiseSeed: 1}}).Model
	check := []string{"check", "a.gguf", "b.gguf", "--json"}
	outside := newRig(t, noisy)
	want := metricsOf(outside.Census(append(check, "--image", outside.image)...).Exits(0).Record())
	require.Positive(t, want["cand b"][evidence.KLMean])
	require.Contains(t, want["niah b"], evidence.HitRate)

	for _, starter := range starters {
		t.Run(starter, func(t *testing.T) {
			r := newRig(t, noisy)
			first := r.Start(r.inside(starter, check...))().Exits(0)
			assert.Contains(t, first.Stderr, "on this host, from /app")
			assert.Equal(t, want, metricsOf(first.Record()))

			second := r.Start(r.inside(starter, check...))().Exits(0).Record()
			require.Equal(t, want, metricsOf(second))
			for _, entry := range second.Results {
				// A speed belongs to its host, and a new container may have another name.
				assert.True(t, entry.Reused || entry.Stage == "speed", "%s %s in a new container: %s",
					entry.Stage, entry.Checkpoint, entry.Reason)
			}
			r.assertTidy()
		})
	}
}

func TestAStopInsideAnImageLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, starter := range starters {
		t.Run(starter, func(t *testing.T) {
			// The candidate is slow, so that the stop comes during its pass, after the reference's has ended.
			// Its other shape also has llama-server tried on its settings.
			r := newRig(t, toy.NewRandom(toy.Shape{Layers: 24, Width: 256}, toy.Options{}))
			cmd := r.inside(starter, "check", "a.gguf", "b.gguf", "--stages", "ref,cand")
			wait := r.Start(cmd)
			var census string
			require.Eventually(t, func() bool {
				for _, engine := range r.engines() {
					if job := engine.read("cmdline"); strings.Contains(job, `"dump":`) &&
						!strings.Contains(job, `"reference":true`) {
						census = engine.status("PPid")
					}
				}
				return census != ""
			}, 3*time.Minute, 50*time.Millisecond, "the candidate's scorer never started")
			children := slices.DeleteFunc(processes(), func(p process) bool { return p.status("PPid") != census })
			assert.Len(t, children, 3,
				"the scorer, its watchdog and the watcher of a crash, and no zombie from the reference's pass")

			if starter == "podman" {
				assert.Equal(t, census+"\t1", process(census).status("NSpid"))
				r.Podman("stop", "--all", "--time=60")
			} else {
				require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			}
			assert.Contains(t, wait().Exits(143).Stderr, "census: interrupted")
			r.assertTidy()
		})
	}
}
