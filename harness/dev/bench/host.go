package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/tool/demo/toolbox"
)

// host runs both sides without containers, from the build that the default image is made of.
func (b *bench) host() ([]line, error) {
	prefix, err := b.box.Install(b.ctx, toolbox.Llama(toolbox.NewestLlama))
	if err != nil {
		return nil, err
	}
	defer func() { b.programs = "" }()
	same, err := b.sameNumbers(filepath.Join(prefix, "bin"))
	if err != nil {
		return nil, err
	}
	logits, err := b.logits()
	if err != nil {
		return nil, err
	}
	logits[0].work = "On the host: " + logits[0].work
	run, peer, census, err := b.scoreTiny()
	if err != nil {
		return nil, err
	}
	harness := run.Finished.Sub(run.Started).Seconds()
	for _, entry := range run.Results {
		result, err := store.Results(b.path("results")).Result(entry.Key, entry.Result)
		if err != nil {
			return nil, err
		}
		for _, seconds := range result.PhaseSeconds {
			harness -= seconds
		}
	}
	return []line{
		same, logits[0], timed("On the host: a job with next to no work, mean of 20", peer, census, "1x"),
		{
			work: "The same, less loading and scoring", census: fmt.Sprintf("%.0f ms", 1000*harness/tinyJobs),
			target: "50 ms",
		},
	}, nil
}

// sameNumbers scores a real model under podman and then on the host, where it leaves the bench.
func (b *bench) sameNumbers(programs string) (line, error) {
	if err := errors.Join(b.writeReal("Q4_K_M"), b.writeText(realText(4*seq))); err != nil {
		return line{}, err
	}
	var runs [2]evidence.Run
	for i, place := range []string{"", programs} {
		b.programs = place
		if err := cmp.Or(b.configure("", "F16", "Q4_K_M"), b.cold(&runs[i], "ref", "cand")()); err != nil {
			return line{}, err
		}
	}
	outcome := "differ"
	if slices.EqualFunc(runs[0].Results, runs[1].Results, func(a, b evidence.Entry) bool {
		return maps.Equal(a.Metrics, b.Metrics)
	}) {
		outcome = "identical"
	}
	return line{
		work: "Every metric of a real model, on the host and under podman", census: outcome, target: "identical",
	}, nil
}
