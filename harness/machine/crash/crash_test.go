package crash

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyACrashRunsTheCommand(t *testing.T) {
	if ending := os.Getenv("ENDING"); ending != "" {
		stop, err := Watch("sh", "-c", "echo cleaned up >&2")
		require.NoError(t, err)
		if ending == "panic" {
			go panic("in another goroutine")
			select {}
		}
		stop()
		return
	}
	for ending, crashes := range map[string]bool{"panic": true, "return": false} {
		child := exec.Command(os.Args[0], "-test.run="+t.Name())
		child.Env, child.Dir = append(os.Environ(), "ENDING="+ending), t.TempDir()
		output, err := child.CombinedOutput()
		if !crashes {
			require.NoError(t, err)
			assert.NotContains(t, string(output), "cleaned up")
			continue
		}
		assert.Regexp(t, `(?s)panic: in another goroutine.*cleaned up\n$`, string(output))
		assert.Equal(t, syscall.SIGABRT, child.ProcessState.Sys().(syscall.WaitStatus).Signal())
	}
}
