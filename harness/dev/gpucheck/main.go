// Gpucheck holds census to llama-perplexity on this machine's GPU, times both, and writes one file to send back.
// It needs a llama.cpp build and nothing else: no network, no podman and no model.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"syscall"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/redact"
	"census/harness/tool/demo/toy"
)

// Both sides run the same kernels, but in batches of other shapes, and census samples the tail of each distribution.
const perplexityTolerance, klTolerance = 0.002, 0.02

const seq = 512

type options struct {
	census, programs, output string
	windows, layers, words   int
}

// report is the file to send back. The model and the text are census's own, so its logs quote nothing private.
type report struct {
	Agrees bool `json:"agrees"`
	// Problem is why the check did not get to its end.
	Problem string             `json:"problem,omitempty"`
	GPU     config.GPU         `json:"gpu"`
	Shape   toy.Shape          `json:"shape"`
	Windows int                `json:"windows"`
	Census  side               `json:"census"`
	Peer    side               `json:"llama_perplexity"`
	Doctor  json.RawMessage    `json:"doctor,omitempty"`
	Results []*evidence.Result `json:"results"`
	// Logs are the engine's, by stage and checkpoint.
	Logs map[string]string `json:"logs"`
}

// side is what one of the two tools made of the reference and the candidate.
type side struct {
	ReferencePerplexity float64 `json:"reference_ppl"`
	CandidatePerplexity float64 `json:"candidate_ppl"`
	KL                  float64 `json:"kl_mean"`
	Seconds             float64 `json:"seconds"`
}

func (s side) agreesWith(peer side) bool {
	within := func(a, b, tolerance float64) bool { return math.Abs(a-b) <= tolerance*b }
	return within(s.ReferencePerplexity, peer.ReferencePerplexity, perplexityTolerance) &&
		within(s.CandidatePerplexity, peer.CandidatePerplexity, perplexityTolerance) &&
		within(s.KL, peer.KL, klTolerance)
}

func main() {
	log.SetFlags(0)
	var chosen options
	flag.StringVar(&chosen.census, "census", "bin/census", "the census binary")
	flag.StringVar(&chosen.programs, "programs", "",
		"the folder of llama.cpp's programs; the default is the one on PATH")
	flag.StringVar(&chosen.output, "o", "gpu-check.json", "the file to write")
	flag.IntVar(&chosen.windows, "windows", 48, "windows of 512 tokens; llama-perplexity writes 77 MB for each")
	flag.IntVar(&chosen.layers, "layers", 28, "the model's layers")
	flag.IntVar(&chosen.words, "vocabulary", 151_936, "the model's vocabulary")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	c := &check{options: chosen, report: report{Windows: chosen.windows, Logs: map[string]string{}}}
	if err := c.run(ctx); err != nil {
		c.Problem = redact.Home(err.Error())
	}
	content, err := json.MarshalIndent(c.report, "", " ")
	if err := cmp.Or(err, os.WriteFile(chosen.output, content, 0o644)); err != nil {
		log.Fatal(err)
	}
	if c.Problem != "" {
		log.Fatalf("%s\nThe check did not finish. Please send %s.", c.Problem, chosen.output)
	}
	fmt.Printf("gpu: %-12s %14s %14s %10s %9s\n", c.GPU, "reference ppl", "candidate ppl", "KL", "seconds")
	for i, s := range []side{c.Census, c.Peer} {
		name := []string{"census", "llama-perplexity"}[i]
		fmt.Printf("%-17s %14.3f %14.3f %10.6f %9.1f\n", name, s.ReferencePerplexity, s.CandidatePerplexity, s.KL,
			s.Seconds)
	}
	if !c.Agrees {
		log.Fatalf("They DISAGREE. Please send %s.", chosen.output)
	}
	fmt.Printf("They agree, and census ran at %.1fx the speed. Please send %s.\n", c.Peer.Seconds/c.Census.Seconds,
		chosen.output)
}
