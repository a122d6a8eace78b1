package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/tool/demo/toy"
)

const (
	seq = 512
	// wideVocabulary is Qwen's. With one narrow layer before it the logits dominate, as on a fast GPU.
	wideVocabulary = 151_936
)

func metric(run evidence.Run, name evidence.Metric) float64 {
	return run.Results[len(run.Results)-1].Metrics[name]
}

// scoreBoth races ref and cand on both sides.
func (b *bench) scoreBoth(
	repeats, seq int, reference, candidate string,
) (run evidence.Run, seconds []float64, err error) {
	if err := b.configure(fmt.Sprintf("stages: {ppl: {seq: %d}}", seq), reference, candidate); err != nil {
		return run, nil, err
	}
	seconds, err = race(repeats, func() error {
		return b.peerScores(seq, reference, candidate)
	}, b.cold(&run, "ref", "cand"))
	return run, seconds, err
}

func (b *bench) logits() ([]line, error) {
	if err := errors.Join(b.writeToys(wideVocabulary), b.writeText(48*seq)); err != nil {
		return nil, err
	}
	run, seconds, err := b.scoreBoth(b.repeats, seq, "ref", "cand")
	if err != nil {
		return nil, err
	}
	reference, err := store.Results(b.path("results")).Result(run.Results[0].Key, run.Results[0].Result)
	if err != nil {
		return nil, err
	}
	logits, err := os.Stat(b.path("logits"))
	if err != nil {
		return nil, err
	}
	positions := metric(run, evidence.Positions)
	peer, census := float64(logits.Size())/positions, float64(reference.Scoring.DumpBytes)/positions
	return []line{
		timed("ref + cand, logits dominate, 48 windows", seconds[0], seconds[1], "4x"),
		{
			"Reference dump, a position", fmt.Sprintf("%.0f B", peer), fmt.Sprintf("%.0f B", census), peer / census,
			"1,300 B",
		},
	}, nil
}

func (b *bench) forward() ([]line, error) {
	if err := errors.Join(b.writeReal("Q8_0"), b.writeText(realText(12*seq))); err != nil {
		return nil, err
	}
	half, seconds, err := b.scoreBoth(b.repeats, seq, "F16", "Q8_0")
	if err != nil {
		return nil, err
	}
	var all evidence.Run
	if err := b.configure("stages: {ppl: {score: all}}", "F16", "Q8_0"); err != nil {
		return nil, err
	}
	allSeconds, err := race(b.repeats, b.cold(&all, "ref", "cand"))
	if err != nil {
		return nil, err
	}
	peer, census := metric(half, evidence.Positions)/seconds[0], metric(all, evidence.Positions)/allSeconds[0]
	return []line{
		timed(fmt.Sprintf("ref + cand, real model, %.0f windows", metric(half, evidence.Positions)/(seq/2-1)),
			seconds[0], seconds[1], "1x"),
		{
			"The same with `score: all`, positions a second", fmt.Sprintf("%.0f", peer), fmt.Sprintf("%.0f", census),
			census / peer, "1.7x",
		},
	}, nil
}

func (b *bench) memory() (lines []line, err error) {
	for _, context := range []int{8 << 10, 64 << 10} {
		err := errors.Join(b.writeToys(wideVocabulary), b.writeText(2*context),
			b.configure(fmt.Sprintf("stages: {ppl: {seq: %d}}", context), "ref", "cand"))
		if err != nil {
			return nil, err
		}
		census, err := b.peakMemory(b.cold(new(evidence.Run), "ref", "cand"))
		if err != nil {
			return nil, err
		}
		l := line{
			fmt.Sprintf("Peak memory at %dk context", context>>10), "not run", humanize.Bytes(census), 0, "1.5 GB",
		}
		// The peer's need grows with the context, and at 64k it would swap.
		if context <= 8<<10 {
			peer, err := b.peakMemory(func() error { return b.peerScores(context, "ref", "cand") })
			if err != nil {
				return nil, err
			}
			l.peer, l.gain = humanize.Bytes(peer), float64(peer)/float64(census)
		}
		lines = append(lines, l)
	}
	return lines, nil
}

// peakMemory is the most that any container of the image has had resident, weights and KV cache included.
func (b *bench) peakMemory(side func() error) (peak uint64, err error) {
	done := make(chan error)
	go func() { done <- side() }()
	for {
		select {
		case err := <-done:
			return peak, err
		case <-time.After(200 * time.Millisecond):
		}
		pids, _ := b.podman.Run(b.ctx, "ps", "--filter", "ancestor="+b.image, "--format", "{{.Pid}}")
		for pid := range strings.FieldsSeq(pids) {
			peak = max(peak, uint64(machine.This.PeakResident(pid)))
		}
	}
}

func (b *bench) retrieval() ([]line, error) {
	const depth = 4096
	if err := errors.Join(b.writeReal("Q8_0"), b.writeText(8*depth),
		b.configure("stages: {niah: {depths: [4096]}}", "Q8_0")); err != nil {
		return nil, err
	}
	seconds, err := race(1,
		func() error { return b.peerRetrieves("Q8_0", depth, false) },
		b.cold(new(evidence.Run), "niah"),
		func() error { return b.peerRetrieves("Q8_0", depth, true) })
	if err != nil {
		return nil, err
	}
	return []line{
		timed("9 retrieval cases at depth 4,096, peer uncached", seconds[0], seconds[1], "2.5x"),
		timed("The same, peer with the server's cache on", seconds[2], seconds[1], ""),
	}, nil
}

// quick's peer is census's own full pass, which is already the faster of the two.
func (b *bench) quick() (lines []line, err error) {
	if err := errors.Join(b.writeToys(wideVocabulary), b.writeText(580*seq),
		b.configure("", "ref", "cand")); err != nil {
		return nil, err
	}
	run, err := b.census("ref", "cand")
	if err != nil {
		return nil, err
	}
	config, err := os.ReadFile(b.path("census.yaml"))
	if err != nil {
		return nil, err
	}
	cand := func(flags ...string) func() error {
		return func() error { _, err := b.census(append(flags, "cand", "--fresh")...); return err }
	}
	for _, side := range []struct {
		verdict string
		limit   float64
	}{{"pass", 2}, {"fail", 0.5}} {
		gated := fmt.Appendf(config[:len(config):len(config)], "gates: {kl_mean: {max: %g}}\n",
			side.limit*metric(run, evidence.KLMean))
		if err := os.WriteFile(b.path("census.yaml"), gated, 0o600); err != nil {
			return nil, err
		}
		seconds, err := race(1, cand(), cand("--quick"))
		if err != nil {
			return nil, err
		}
		lines = append(lines,
			timed("`--quick` "+side.verdict+" against census's full pass, 580 windows", seconds[0], seconds[1], "5x"))
	}
	return lines, nil
}

const tinyJobs = 20

// scoreTiny races both sides on models so small that little but the cost of a job is left. The seconds are for one job.
func (b *bench) scoreTiny() (run evidence.Run, peer, census float64, err error) {
	names := make([]string, tinyJobs)
	for i := range names {
		names[i] = "tiny" + strconv.Itoa(i)
		if _, err := toy.NewRandom(toy.Shape{Layers: 1, Width: 32, Seed: uint64(i)},
			toy.Options{}).Write(b.path(names[i])); err != nil {
			return run, 0, 0, err
		}
	}
	if err := errors.Join(b.writeText(2*seq), b.configure("", names...)); err != nil {
		return run, 0, 0, err
	}
	seconds, err := race(b.repeats, func() error {
		return b.peerScores(seq, names[0], names[1:]...)
	}, b.cold(&run, "ref", "cand"))
	if err != nil {
		return run, 0, 0, err
	}
	return run, seconds[0] / tinyJobs, seconds[1] / tinyJobs, nil
}

func (b *bench) containers() ([]line, error) {
	_, peer, census, err := b.scoreTiny()
	return []line{timed("A job with next to no work, mean of 20", peer, census, "1x")}, err
}

func (b *bench) sweep() ([]line, error) {
	// Short windows keep the sweep to minutes on a CPU, while leaving --quick something to skip.
	const windows, seq, depth = 192, 128, 1024
	models := []string{"F16", "Q8_0", "Q6_K", "Q5_K_M", "Q2_K"}
	err := errors.Join(b.writeReal(models[1:]...), b.writeText(realText(windows*seq)),
		b.configure(fmt.Sprintf("stages: {ppl: {seq: %d}, niah: {depths: [%d]}}\ngates: {kl_mean: {max: 0.1}}",
			seq, depth), models...))
	if err != nil {
		return nil, err
	}
	script := func() error {
		err := b.peerScores(seq, models[0], models[1:]...)
		for _, model := range models {
			err = errors.Join(err, b.peerRetrieves(model, depth, false))
		}
		return err
	}
	night := func(jobs int) func() error {
		return func() error {
			run, err := b.census("all", "--quick")
			if measured := slices.DeleteFunc(run.Results, func(e evidence.Entry) bool {
				return e.Reused
			}); err == nil && len(measured) != jobs {
				err = fmt.Errorf("the night measured %d jobs instead of %d", len(measured), jobs)
			}
			return err
		}
	}
	// The embeddings stay as they are, so that the new file is no other's twin.
	replace := func(name, quantisation string) func() error {
		return func() error {
			err := b.tool("llama-quantize", "--token-embedding-type", "f16", "/work/F16.gguf", "/work/next.gguf",
				quantisation)
			return errors.Join(err, os.Rename(b.path("next.gguf"), b.path(name+".gguf")))
		}
	}
	const jobsOfAFile = 3 // verify, a pass and retrieval
	var first evidence.Run
	seconds, err := race(1, script, b.cold(&first, "all", "--quick"), night(0),
		replace("Q5_K_M", "Q5_K_S"), night(jobsOfAFile), replace("F16", "Q8_0"), night(jobsOfAFile+len(models[1:])))
	if err != nil {
		return nil, err
	}
	scored := first.Results[len(models)].Metrics[evidence.Positions] // the reference's, after each file's verify
	return []line{
		timed(fmt.Sprintf("First sweep of 5 files: `--quick` on %.0f windows of %d, and retrieval",
			scored/(seq/2-1), seq), seconds[0], seconds[1], "2x"),
		timed("The next night, nothing changed", seconds[0], seconds[2], "under 1 s"),
		timed("The next night, one candidate changed", seconds[0], seconds[4], "4x"),
		timed("The next night, the reference changed", seconds[0], seconds[6], "4x"),
	}, nil
}

// realText is the bytes of English that the demo's model cuts into about so many tokens.
func realText(tokens int) int { return int(float64(tokens) * 4.3) }
