package run_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/run"
	"census/stages"
)

// testdata/released has two folders in which the binary of commit cba43b2 ran `census run all`, less the engines' logs.
func TestResultsOfTheReleasedBinaryKeepTheirKeys(t *testing.T) {
	for _, name := range []string{"llama.cpp", "halogen"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("XDG_STATE_HOME", dir)
			require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "released", name))))
			cfg, err := config.Load(filepath.Join(dir, "census.yaml"))
			require.NoError(t, err)
			results := store.Results(cfg.Results)
			runs, damaged := results.AllRuns()
			require.Empty(t, damaged)
			released := runs[0]
			last := released.Results[len(released.Results)-1]
			sample, err := results.Result(last.Key, last.Result)
			require.NoError(t, err)

			sameHost := machinetest.New(t, t.TempDir())
			sameHost.Write("proc/sys/kernel/osrelease", released.Host.State["kernel"])
			catalog := stages.Catalog
			catalog.NewRuntimes = (&fakeRuntime{
				images: map[string]string{cfg.Image: sample.Protocol[evidence.FieldImage]},
			}).alone
			plan, err := run.NewPlan(t.Context(), cfg, catalog,
				run.Options{Selectors: []string{"verify", "ref", "cand", "niah"}, Machine: sameHost.Root})
			require.NoError(t, err)
			record, err := plan.Run(t.Context(), progress.New(io.Discard))
			require.NoError(t, err)

			today := map[evidence.JobName]evidence.Entry{}
			for _, entry := range record.Results {
				today[entry.JobName()] = entry
			}
			for _, then := range released.Results {
				now := today[then.JobName()]
				assert.Equal(t, then.Key, now.Key, then.JobName())
				if then.Metrics[evidence.Positions] > 0 {
					assert.Equal(t, then.Result, now.Result, "%v is reused: %s", then.JobName(), now.Reason)
				}
			}
		})
	}
}
