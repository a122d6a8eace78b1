package machine_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/machine"
)

// blocker takes and drops a lock, and returns whoever it had to wait for instead.
func blocker(t *testing.T, root machine.Root, backend config.GPU, device *int) (holder string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	unlock, err := root.LockGPU(ctx, backend, device, "second", func(other string) {
		holder = other
		cancel()
	})
	if err == nil {
		unlock()
	} else {
		require.ErrorIs(t, err, context.Canceled)
	}
	return holder
}

func TestLocksExcludeWhatSharesAGPU(t *testing.T) {
	t.Setenv("CENSUS_LOCK_DIR", t.TempDir())
	tree := layOut(t)
	tree.AddDRM(0, "i915", "0x8086", "8086:A780")
	tree.AddAMD(1, machinetest.Radeon)
	tree.AddAMD(2, machinetest.Radeon)
	type use struct {
		backend config.GPU
		device  *int
	}
	for name, c := range map[string]struct {
		first, second use
		waits         bool
	}{
		"all, then one":         {use{config.ROCm, nil}, use{config.ROCm, new(1)}, true},
		"one, then all":         {use{config.ROCm, new(1)}, use{config.ROCm, nil}, true},
		"two GPUs":              {use{config.ROCm, new(0)}, use{config.ROCm, new(1)}, false},
		"one GPU by two names":  {use{config.ROCm, new(0)}, use{config.Vulkan, new(1)}, true},
		"two GPUs by one index": {use{config.ROCm, new(0)}, use{config.Vulkan, new(0)}, false},
		"no GPU":                {use{config.NoGPU, nil}, use{config.NoGPU, nil}, false},
		"no GPU, one index":     {use{config.NoGPU, new(0)}, use{config.NoGPU, new(0)}, true},
		"no GPU, two indexes":   {use{config.NoGPU, new(0)}, use{config.NoGPU, new(1)}, false},
	} {
		unlock, err := tree.LockGPU(t.Context(), c.first.backend, c.first.device, "first", nil)
		require.NoError(t, err)
		assert.Equal(t, c.waits, blocker(t, tree.Root, c.second.backend, c.second.device) != "", name)
		assert.Empty(t, tree.LockHolder(c.first.backend, c.first.device), "its own lock is no other census's")
		unlock()
		assert.Empty(t, blocker(t, tree.Root, c.second.backend, c.second.device), name)
	}
}

func TestLockNamesItsHolderAndDiesWithIt(t *testing.T) {
	if os.Getenv("HOLD_THE_LOCK") != "" {
		unlock, err := machine.LockGPU(t.Context(), config.NoGPU, new(0), "the night's run", nil)
		require.NoError(t, err)
		defer unlock()
		fmt.Println("locked")
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	dir := t.TempDir()
	t.Setenv("CENSUS_LOCK_DIR", dir)
	holder := exec.Command("sh", "-c", `umask 077; HOLD_THE_LOCK=1 exec "$@"`, "sh", os.Args[0],
		"-test.run=^"+t.Name()+"$")
	_, err := holder.StdinPipe()
	require.NoError(t, err)
	stdout, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	require.True(t, bufio.NewScanner(stdout).Scan())

	named := fmt.Sprintf(`^the night's run \(pid %d, for \w+s\)$`, holder.Process.Pid)
	assert.Regexp(t, named, blocker(t, machine.This, config.NoGPU, new(0)))
	assert.Regexp(t, named, machine.This.LockHolder(config.NoGPU, new(0)))
	info, err := os.Stat(filepath.Join(dir, "census-gpu-0.lock"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o666, info.Mode().Perm(), "other users can take it next")

	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	assert.Empty(t, blocker(t, machine.This, config.NoGPU, new(0)))
}

func TestLockNeverWritesThroughALink(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("CENSUS_LOCK_DIR", dir)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "other"), []byte("kept"), 0o600))
	require.NoError(t, os.Symlink("other", filepath.Join(dir, "census-gpu-0.lock")))
	_, err := machine.LockGPU(t.Context(), config.NoGPU, new(0), "first", nil)
	require.Error(t, err)
	assert.Equal(t, "kept", machine.Root(dir).Read("other"))
}
