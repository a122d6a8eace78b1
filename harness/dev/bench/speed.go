package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strconv"

	"census/harness/evidence"
)

// speed holds stage speed to llama-bench, with the same threads and flash attention on for both.
func (b *bench) speed() (lines []line, err error) {
	defer func() { b.programs = "" }()
	threads := strconv.Itoa(cmp.Or(b.threads, runtime.NumCPU()))
	settings := "knobs: {flash-attn: on, threads: " + threads + "}\nstages: {speed: {depths: [0, 1024]}}"
	if err := errors.Join(b.onHost("Q8_0"), b.configure(settings, "Q8_0")); err != nil {
		return nil, err
	}
	run, err := b.census("speed")
	if err != nil {
		return nil, err
	}
	own := entryOf(run, evidence.StageSpeed, "Q8_0")
	for _, c := range []struct {
		work   string
		metric evidence.Metric
		args   []string
	}{
		{"Prefill of 512 tokens", evidence.PrefillTPS.AtDepth(0), []string{"-p", "512", "-n", "0"}},
		{"Decoding at depth 0", evidence.DecodeTPS.AtDepth(0), []string{"-p", "0", "-n", "128"}},
		{"Prefill of 1,024 tokens", evidence.PrefillTPS, []string{"-p", "1024", "-n", "0"}},
		{"Decoding at depth 1,024", evidence.DecodeTPS, []string{"-p", "0", "-n", "128", "-d", "1024"}},
	} {
		stdout, err := b.peerRuns(
			nil,
			"llama-bench",
			append(c.args, "-m", "/work/Q8_0.gguf", "-t", threads, "-fa", "1", "-r", "3", "-o", "json")...)
		var tests []struct {
			Rate float64 `json:"avg_ts"`
		}
		if err := errors.Join(err, json.Unmarshal(stdout, &tests)); err != nil || len(tests) != 1 {
			return nil, errors.Join(errors.New("llama-bench gave no rate"), err)
		}
		peer, census := tests[0].Rate, own.Metrics[c.metric]
		lines = append(
			lines,
			line{
				c.work + ", tokens a second",
				fmt.Sprintf("%.1f", peer),
				fmt.Sprintf("%.1f", census),
				census / peer,
				"0.95x to 1.05x",
			},
		)
	}
	for _, notice := range own.Notices {
		lines = append(lines, line{work: "Notice", census: notice})
	}
	return lines, nil
}
