// Bench times census beside a script around llama-perplexity and llama-server:
// in turn, in the same image, on the same files, as whole processes.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
)

// line is a line of the table. Gain is how many times better census did.
type line struct {
	work, peer, census string
	gain               float64
	target             string
}

type comparison struct {
	name string
	run  func(*bench) ([]line, error)
}

var comparisons = []comparison{
	{"logits", (*bench).logits},
	{"forward", (*bench).forward},
	{"memory", (*bench).memory},
	{"retrieval", (*bench).retrieval},
	{"scored", (*bench).scored},
	{"needles", (*bench).needles},
	{"depth", (*bench).depth},
	{"speed", (*bench).speed},
	{"quick", (*bench).quick},
	{"containers", (*bench).containers},
	{"host", (*bench).host},
	{"pack", (*bench).pack},
	{"vllm", (*bench).vllm},
	{"rows", (*bench).rows},
	{"sweep", (*bench).sweep},
	{"diff", (*bench).diff},
	{"explain", (*bench).explain},
	{"culprits", (*bench).culprits},
}

func main() {
	log.SetFlags(log.Ltime)
	var chosen options
	flag.StringVar(&chosen.corpus, "corpus", "", "the text to score; the default is the demo's, repeated")
	flag.StringVar(&chosen.image, "image", "",
		"a llama.cpp image that podman has, with its tools on the PATH; the default is the demo's")
	flag.IntVar(&chosen.repeats, "repeats", 3,
		"runs of each side, of which the median counts; the longest comparisons run once")
	chosen.explainFlags()
	flag.Parse()
	if err := run(chosen, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(chosen options, names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(comparisons, func(c comparison) bool { return c.name == name }) {
			return fmt.Errorf("there is no comparison %q; docs/performance.md lists them", name)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b, err := setUp(ctx, chosen)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.dir) }()

	table := tablewriter.NewTable(os.Stdout, tablewriter.WithRenderer(renderer.NewMarkdown()),
		tablewriter.WithHeaderAutoFormat(tw.Off))
	table.Header("Work", "Peer", "census", "Gain", "Target")
	defer func() { _ = table.Render() }()
	var failed []string
	for _, c := range comparisons {
		if len(names) > 0 && !slices.Contains(names, c.name) {
			continue
		}
		log.Print(c.name)
		lines, err := c.run(b)
		if err != nil {
			// The whole run takes over an hour, so the other comparisons go on.
			log.Printf("  failed: %v", err)
			failed = append(failed, c.name)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for _, l := range lines {
			gain := ""
			if l.gain > 0 {
				gain = fmt.Sprintf("%.2fx", l.gain)
			}
			log.Printf("  %s: %s against %s, %s", l.work, l.census, l.peer, gain)
			if err := table.Append(l.work, l.peer, l.census, gain, l.target); err != nil {
				return err
			}
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("these comparisons failed: %s", strings.Join(failed, ", "))
	}
	return nil
}
