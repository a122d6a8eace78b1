package slurm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/run"
	"census/harness/stage"
	"census/stages"
)

func TestScoredRetrievalTakesItsRepliesAlongAndFollowsTheReferences(t *testing.T) {
	cfg, err := config.Parse("census.yaml", []byte("engine: llama.cpp\nimage: none\ncache: c\nreference: a\n"+
		"checkpoints: {b: b.gguf, a: a.gguf}\nstages: {niah: {method: scored}}"))
	require.NoError(t, err)
	planned, _, err := stages.Catalog.Jobs(stage.Request{Config: cfg, Target: stages.Catalog.Targets(cfg, nil)}, nil)
	require.NoError(t, err)
	plan := &run.Plan{Config: cfg}
	for _, job := range planned {
		if stage.Overlap(job.Selectors, []string{"niah", "speed"}) {
			plan.Jobs = append(plan.Jobs, job)
		}
	}
	jobs, titles := split(plan), []string{}
	for _, job := range jobs {
		titles = append(titles, job.Title)
	}
	assert.Equal(t, []string{"niah a, replies", "niah b, replies", "speed b", "speed a"}, titles)
	assert.Equal(t, jobs[:1], jobs[1].follows)
}
