package report_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
)

// BenchmarkTenThousandResults times whole processes on 112 nights of 30 checkpoints. The last
// night has per-position records the size of wikitext-2's, which compare reads for its intervals.
func BenchmarkTenThousandResults(b *testing.B) {
	census, folder := testhost.Census(b), tenThousandResults(b)
	for _, command := range []string{"compare", "history"} {
		b.Run(command, func(b *testing.B) {
			var cpu time.Duration
			var peak int64
			for b.Loop() {
				cmd := exec.CommandContext(b.Context(), census, command, string(folder))
				require.NoError(b, cmd.Run())
				cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
				peak = max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			}
			if runtime.GOOS == "linux" {
				peak *= 1024
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(peak)/1e6, "peak-MB")
		})
	}
}

func tenThousandResults(b *testing.B) store.Results {
	folder := reporttest.New(b)
	census := reporttest.Census{Windows: 580, Edit: func(result *evidence.Result, _ *evidence.Entry) {
		if result.Stage != evidence.StageVerify {
			result.Provenance.Effective = padding("effective", 16)
			result.Provenance.Containers = []evidence.Container{
				{
					Command: strings.Repeat("podman run --rm ", 50), Env: padding("VARIABLE", 12),
					Settings: padding("setting", 16),
				},
			}
		}
	}}
	for i := range 30 {
		census.Checkpoints = append(census.Checkpoints,
			reporttest.Checkpoint{Name: fmt.Sprint("quant", i), BitsPerWeight: 16 - float64(i)/3, KL: float64(i) / 300})
	}
	last := folder.Run(census)
	results, errs := folder.AllResults()
	require.Empty(b, errs)
	var bytes int
	write := func(path string, value any) {
		content, err := json.MarshalIndent(value, "", " ")
		require.NoError(b, err)
		require.NoError(b, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(b, os.WriteFile(path, content, 0o644))
		bytes += len(content)
	}
	for night := 1; night*len(results) < 10_000; night++ {
		run := *last
		run.Started = last.Started.AddDate(0, 0, -night)
		run.ID = store.NewID(run.Started)
		for i, result := range results {
			result.ID, result.Run, result.Started = store.NewID(run.Started), run.ID, run.Started
			// A new image each week.
			result.Protocol[evidence.FieldImage] = string(store.DigestOf([]byte{byte(night / 7)}))
			result.Key = evidence.KeyOf(result.Stage, result.Subject, result.Protocol)
			run.Results[i].Key, run.Results[i].Result = result.Key, result.ID
			write(folder.ResultPath(result.Key, result.ID), result)
			for _, artifact := range result.Artifacts {
				write(folder.ArtifactPath(result, artifact.Name), nil)
			}
		}
		write(folder.RunPath(run.ID), run)
	}
	b.Logf("%d MB of JSON in %s", bytes/1e6, folder.Results)
	return folder.Results
}

func padding(name string, count int) evidence.Fields {
	fields := evidence.Fields{}
	for i := range count {
		fields[fmt.Sprint(name, "_", i)] = "a value of a usual length"
	}
	return fields
}
