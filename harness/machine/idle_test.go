package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The host is a stand-in /proc/stat of two cores, of which one is idle and the other busy for some of the time.
func TestAHostIsIdleBelowHalfACore(t *testing.T) {
	for percent, idle := range map[int]bool{0: true, 40: true, 60: false, 100: false} {
		synctest.Test(t, func(t *testing.T) {
			root := t.TempDir()
			require.NoError(t, os.Mkdir(filepath.Join(root, "proc"), 0o755))
			answer := make(chan bool)
			go func() {
				time.Sleep(time.Millisecond)
				answer <- Root(root).AwaitIdle(t.Context())
			}()
			for step := 0; ; step++ {
				stat := fmt.Sprintf("cpu 1 1 1 1 1 1 1 1\ncpu0 %d 0 0 %d 0 0 0 0 0 0\ncpu1 0 0 0 0 %d 0 0 0 0 0\n",
					step*percent, step*(100-percent), step*100)
				require.NoError(t, os.WriteFile(filepath.Join(root, "proc/stat"), []byte(stat), 0o644))
				select {
				case got := <-answer:
					assert.Equal(t, idle, got, percent)
					return
				case <-time.After(10 * time.Millisecond):
				}
			}
		})
	}
}
