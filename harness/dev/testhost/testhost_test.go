package testhost_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/dev/testhost"
	"census/harness/tool/demo/toolbox"
)

func TestHostsDoNotSeeEachOthersContainers(t *testing.T) {
	for name, newHost := range map[string]func(testing.TB) *testhost.Host{
		"caller": testhost.Podman, "rootless": testhost.Rootless,
	} {
		t.Run(name, func(t *testing.T) {
			first, second := newHost(t), newHost(t)
			assert.Equal(t, "hello", first.Podman("run", "--network=none", first.BaseImage(), "echo", "hello"))
			assert.Len(t, first.Containers(), 1)
			assert.Empty(t, second.Containers())
		})
	}
}

func TestLlamaImagesRun(t *testing.T) {
	h := testhost.Podman(t)
	for _, build := range []int{testhost.OldestLlama, toolbox.NewestLlama} {
		out := h.Run("podman", "run", "--rm", "--network=none", h.LlamaImage(build), "llama-server",
			"--version").Exits(0)
		assert.Contains(t, out.Stderr, "version")
	}
}
