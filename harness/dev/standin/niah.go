package standin

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
)

func (j *job) niah() error {
	flags := flag.NewFlagSet("niah", flag.ExitOnError)
	corpus, out, gen := flags.String("corpus", "", ""), flags.String("out", os.TempDir(), ""), flags.Int("gen", 32, "")
	depthList, positionList := flags.String("depths", "4096,32768", ""), flags.String("positions", "0.05,0.5,0.95", "")
	flags.Bool("json", false, "")
	_ = flags.Parse(j.args) // exits 2
	var depths []int
	var positions []float64
	m, err := j.load()
	if err := cmp.Or(err, json.Unmarshal([]byte("["+*depthList+"]"), &depths),
		json.Unmarshal([]byte("["+*positionList+"]"), &positions)); err != nil {
		return err
	}
	filler, err := m.words(*corpus)
	if err != nil || len(filler) < 256 {
		return cmp.Or(err, exitf(1, "niah: the filler is %d ids; give a longer corpus", len(filler)))
	}
	var cases []map[string]any
	hits := 0
	for _, needle := range []string{"vault7", "relay", "ledger"} {
		for _, depth := range depths {
			for _, position := range positions {
				answer, hit := "CODE-"+needle, len(cases) >= m.misses
				said := strings.Join(filler[:8], " ")
				if hit {
					said = " " + answer
					hits++
				}
				cases = append(cases, map[string]any{
					"name": fmt.Sprintf("%s_T%d_p%02.0f",
						needle, depth, math.RoundToEven(position*100)), "needle": needle,
					"T": depth, "frac": position, "answer": answer, "gen": *gen, "tiled": depth > len(filler),
					"text": said, "hit": hit,
				})
			}
		}
	}
	logf("niah: %d cases at depths %s, positions %s", len(cases), *depthList, *positionList)
	// As under the real --json, only the files show that a case is done.
	j.work(len(cases), func(step int) {
		err = cmp.Or(err, os.WriteFile(filepath.Join(*out, fmt.Sprint(cases[step-1]["name"], ".gen")), nil, 0o644))
	})
	switch j.Fault {
	case SkipsACase:
		cases, hits = cases[1:], hits-1
	case WrongTotal:
		hits--
	}
	return cmp.Or(err, j.print(map[string]any{
		"depths": depths, "positions": positions, "gen": *gen, "overall": []int{hits, len(cases)}, "cases": cases,
	}))
}
