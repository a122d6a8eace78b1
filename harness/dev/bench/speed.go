package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"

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
	own, peer := make([][]float64, len(speedTests)), make([][]float64, len(speedTests))
	for range b.repeats {
		run, err := b.census("speed", "--fresh")
		if err != nil {
			return nil, err
		}
		entry := entryOf(run, evidence.StageSpeed, "Q8_0")
		for _, notice := range entry.Notices {
			lines = append(lines, line{work: "Notice", census: notice})
		}
		for i, test := range speedTests {
			rate, err := b.llamaBench(test.args + " -t " + threads)
			if err != nil {
				return nil, err
			}
			own[i], peer[i] = append(own[i], entry.Metrics[test.metric]), append(peer[i], rate)
		}
	}
	for i, test := range speedTests {
		own, peer := median(own[i]), median(peer[i])
		lines = append(lines, line{
			test.work + ", tokens a second", fmt.Sprintf("%.1f", peer), fmt.Sprintf("%.1f",
				own), own / peer, "0.95x to 1.05x",
		})
	}
	return lines, nil
}

// speedTests pair each of the stage's metrics with llama-bench's arguments for the same work.
var speedTests = []struct {
	work   string
	metric evidence.Metric
	args   string
}{
	{"Prefill of 512 tokens", evidence.PrefillTPS.AtDepth(0), "-p 512 -n 0"},
	{"Decoding at depth 0", evidence.DecodeTPS.AtDepth(0), "-p 0 -n 128"},
	{"Prefill of 1,024 tokens", evidence.PrefillTPS, "-p 1024 -n 0"},
	{"Decoding at depth 1,024", evidence.DecodeTPS, "-p 0 -n 128 -d 1024"},
}

func (b *bench) llamaBench(args string) (tokensPerSecond float64, _ error) {
	stdout, err := b.peerRuns(nil, "llama-bench", strings.Fields(args+" -m /work/Q8_0.gguf -fa 1 -r 3 -o json")...)
	var tests []struct {
		Rate float64 `json:"avg_ts"`
	}
	if err := errors.Join(err, json.Unmarshal(stdout, &tests)); err != nil || len(tests) != 1 {
		return 0, errors.Join(errors.New("llama-bench gave no rate"), err)
	}
	return tests[0].Rate, nil
}
