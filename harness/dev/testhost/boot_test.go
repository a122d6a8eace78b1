package testhost_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/dev/testhost"
)

func TestBootedMachineRunsUnitsAndContainers(t *testing.T) {
	for name, newHost := range map[string]func(testing.TB) *testhost.Host{
		"root": testhost.Podman, "rootless": testhost.Rootless,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newHost(t).Boot()
			m.AddUnit("sleeper.service", "[Service]\nExecStart=sleep 600\n")
			m.Systemctl("start", "sleeper")
			assert.Equal(t, "active", m.Systemctl("is-active", "sleeper"))
			assert.Equal(t, "hello", m.Podman("run", "--rm", "--network=none", m.BaseImage(), "echo", "hello"))
		})
	}
}
