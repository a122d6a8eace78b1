package podman_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
)

// TestEverythingUnderDebiansPodman runs this package's tests once more, under podman 4.3.
func TestEverythingUnderDebiansPodman(t *testing.T) {
	if testhost.OnDebiansPodman() {
		assert.Contains(t, testhost.Podman(t).Podman("--version"), "version 4.3.")
		return
	}
	testhost.Slow(t)
	again := exec.CommandContext(t.Context(), os.Args[0])
	again.Env = append(os.Environ(), testhost.PodmanVariable+"=debian")
	output, err := again.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
