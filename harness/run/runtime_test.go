package run_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/run"
	"census/harness/runtime"
)

// fakeRuntime is a stand-in whose processes end at once.
type fakeRuntime struct {
	// images are digests by name.
	images map[string]string

	mu      sync.Mutex
	started []runtime.Spec
	owned   []runtime.Owned
}

func (*fakeRuntime) Connect(context.Context) error { return nil }
func (*fakeRuntime) Root(string) string            { return "/fake" }
func (*fakeRuntime) Version() string               { return "0" }
func (*fakeRuntime) Close()                        {}

func (*fakeRuntime) Describe(context.Context) (runtime.Info, error) {
	return runtime.Info{OCIRuntime: "crun"}, nil
}

func (f *fakeRuntime) Identify(_ context.Context, name string, _ runtime.Parts) (runtime.Image, error) {
	if f.images[name] == "" {
		return runtime.Image{}, runtime.ErrNoImage
	}
	return runtime.Image{ID: "id of " + name, Digest: f.images[name]}, nil
}

func (f *fakeRuntime) Pull(_ context.Context, name string, _ func(done, total int64)) error {
	f.images[name] = "sha256:pulled"
	return nil
}

func (f *fakeRuntime) Start(_ context.Context, spec runtime.Spec) (runtime.Process, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.started = append(f.started, spec)
	return endedProcess{}, nil
}

func (*fakeRuntime) CommandLine(spec runtime.Spec) string { return fmt.Sprint(spec.Image, spec.Args) }

func (f *fakeRuntime) Owned(context.Context) ([]runtime.Owned, error) {
	return slices.Clone(f.owned), nil
}

func (f *fakeRuntime) Remove(_ context.Context, id string) error {
	f.owned = slices.DeleteFunc(f.owned, func(process runtime.Owned) bool { return process.ID == id })
	return nil
}

func (f *fakeRuntime) alone(store.Cache) runtime.Set { return runtime.Set{config.Podman: f} }

type endedProcess struct{ runtime.Process }

func (endedProcess) Wait(context.Context) (runtime.Exit, error) { return runtime.Exit{}, nil }
func (endedProcess) Address() string                            { return "127.0.0.1:1" }
func (endedProcess) Remove() error                              { return nil }
func (endedProcess) Record() evidence.Container                 { return evidence.Container{Command: "fake"} }

// install gives the lab a stand-in tree of /sys and /dev with these GPUs.
func (l *lab) install(gpus ...machinetest.AMD) {
	tree := machinetest.New(l.tb, l.tb.TempDir())
	for i, gpu := range gpus {
		tree.AddAMD(i, gpu)
	}
	l.machine = tree.Root
}

func TestImageKnobsAndGPUAreInTheKey(t *testing.T) {
	for want, change := range map[string]func(*lab){
		"image changed from sha256:1 to sha256:2":  func(l *lab) { l.runtime.images["engine"] = "sha256:2" },
		"image changed from sha256:1 to sha256:pu": func(l *lab) { l.edit("image: engine", "image: absent") },
		"image changed from unset to sha256:1": func(l *lab) {
			l.edit("base.bin", "{path: base.bin, image: engine}")
		},
		"knobs.threads changed from unset to 2": func(l *lab) { l.config += "knobs: {threads: 2}\n" },
		"knobs.threads changed from unset to 3": func(l *lab) {
			l.edit("base.bin", "{path: base.bin, knobs: {threads: 3}}")
		},
		"backend changed from rocm to vulkan": func(l *lab) { l.edit("gpu: rocm", "gpu: vulkan") },
		"gpu_model changed":                   func(l *lab) { l.install(machinetest.Radeon) },
	} {
		t.Run(want, func(t *testing.T) {
			l := newLab(t)
			l.install(machinetest.StrixHalo)
			l.config += "gpu: rocm\n"
			first := l.run("ref").Results[0]
			require.Equal(t, evidence.OK, first.Status, first.Problem)
			change(l)
			second := l.run("ref").Results[0]
			assert.NotEqual(t, first.Key, second.Key)
			assert.Contains(t, second.Reason, want)
		})
	}
}

func TestAnotherNameForTheSameImageMeasuresNothing(t *testing.T) {
	l := newLab(t)
	l.run("ref")
	l.runtime.images["mirror"] = l.runtime.images["engine"]
	l.edit("image: engine", "image: mirror")
	assert.Equal(t, []string{"ref base ok*"}, summary(l.run("ref")))
}

func TestAProcessGetsItsImageGPUOwnerAndPaths(t *testing.T) {
	l := newLab(t)
	l.install(machinetest.StrixHalo, machinetest.StrixHalo)
	l.config += "gpu: rocm\ndevices: [1]\n"
	plan, err := l.plan(run.Options{Selectors: []string{"ref"}})
	require.NoError(t, err)
	jobs := plan.DryRun(t.Context()).Jobs
	assert.Equal(t, "engine[score /fake/model]", jobs[len(jobs)-1].Command)
	assert.Empty(t, l.runtime.started)

	l.run("ref")
	require.Len(t, l.runtime.started, 1)
	spec := l.runtime.started[0]
	assert.Equal(t, []any{"id of engine", config.ROCm, 1}, []any{spec.Image, spec.GPU, *spec.Device})
	assert.Contains(t, spec.Owner, l.path("cache"))
}

func TestARunRemovesOnlyTheProcessesOfADeadOne(t *testing.T) {
	l := newLab(t)
	living, err := store.Cache(l.path("cache")).NewScratch("living")
	require.NoError(t, err)
	l.runtime.owned = []runtime.Owned{{ID: "a", Owner: l.path("gone")}, {ID: "b", Owner: living.Dir}}
	l.run("ref")
	assert.Equal(t, []runtime.Owned{{ID: "b", Owner: living.Dir}}, l.runtime.owned)
	require.NoError(t, living.Close())
}
