package comparison

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/reporttest"
	"census/harness/evidence"
)

// cacheStudy is one file under three KV caches, of which the last is as large as the second and further from the
// reference.
func cacheStudy(stages ...evidence.Stage) reporttest.Census {
	variant := func(name, knob, value string, kl, cache float64) reporttest.Checkpoint {
		own := evidence.Fields{evidence.KnobPrefix + knob: value}
		return reporttest.Checkpoint{
			Name:          name,
			File:          "q8",
			BitsPerWeight: 8.5,
			KL:            kl,
			Decode:        30,
			Cache:         cache,
			Overrides:     own,
		}
	}
	return reporttest.Census{Windows: 16, Stages: stages, Checkpoints: []reporttest.Checkpoint{
		{Name: "base", BitsPerWeight: 16, Decode: 20, Cache: 4e9},
		variant("f16", "cache-type-k", "f16", 0.001, 4e9), variant("v4", "cache-type-v", "q4_0", 0.01, 2.5e9),
		variant("k4", "cache-type-k", "q4_0", 0.1, 2.5e9),
	}}
}

func bestForSize(table *Table) (names []string) {
	for _, row := range table.Rows {
		if row.BestForSize {
			names = append(names, row.Label)
		}
	}
	return names
}

func TestCacheVariantsAreComparedByMemory(t *testing.T) {
	folder := reporttest.New(t)
	folder.Run(cacheStudy("ref", "cand"))
	assert.Empty(t, bestForSize(latest(t, folder).Tables[0]), "their file's size says nothing")
	folder.Run(cacheStudy("speed"))
	assert.Equal(t, []string{"f16", "v4"}, bestForSize(latest(t, folder).Tables[0]))
}

func TestSpeedsOfTwoHostsStandApart(t *testing.T) {
	var sources []Source
	for i, host := range []string{"one", "two"} {
		folder, census := reporttest.New(t), cacheStudy("speed")
		census.Host, folder.Now = host, folder.Now.AddDate(0, 0, i)
		folder.Run(census)
		sources = append(sources, Source{Folder: folder.Results})
	}
	tables := compare(t, Options{}, sources...).Tables
	require.Len(t, tables, 2)
	assert.Equal(t, []evidence.Change{{Field: "host", From: "one", To: "two"}}, tables[1].Apart.Changes)
	interval := tables[0].Rows[0].Intervals["speed.decode_tps"]
	assert.InDelta(t, 20*1.025, interval.High, 0.01, "three repeats that lie 1% apart")

	tables = compare(t, Options{Vary: []string{"host"}}, sources...).Tables
	require.Len(t, tables, 1)
	assert.Equal(t, "base @two", tables[0].Rows[1].Label)
}
