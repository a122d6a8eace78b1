package main

import (
	"cmp"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"

	"census/harness/dev/faults"
	"census/harness/evidence"
	"census/harness/model/weights"
)

// faultKinds are what a seeded file may have. Each gives the tensors that it changes.
var faultKinds = []struct {
	name  string
	plant func(p faults.Planter, victim weights.Tensor, random *rand.Rand) []faults.Plant
}{
	{"coarse", func(p faults.Planter, victim weights.Tensor, _ *rand.Rand) []faults.Plant {
		const q2K, q4_0 = 10, 2
		as := p.Library.Type(q2K)
		if !as.Fits(victim.RowLength()) {
			as = p.Library.Type(q4_0)
		}
		return []faults.Plant{{Name: victim.Name, Fault: faults.Keep, As: as}}
	}},
	{"swapped", func(_ faults.Planter, victim weights.Tensor, random *rand.Rand) []faults.Plant {
		const layers = 30
		place := weights.PlaceOf(victim.Name)
		other := fmt.Sprintf("blk.%d.%s.weight", (place.Layer+1+random.IntN(layers-1))%layers, place.Role)
		return []faults.Plant{
			{Name: victim.Name, From: other, Fault: faults.Keep},
			{Name: other, From: victim.Name, Fault: faults.Keep},
		}
	}},
	{"zeroed", only(faults.Zero)},
	{"permuted", only(faults.Interleave(64))},
	{"revised", only(faults.Drift(0.3))},
	{"overwritten", only(faults.Overwrite(0.4, 0.5, 1))},
	{"scaled", only(faults.Scale(1.5))},
}

func only(fault faults.Fault) func(faults.Planter, weights.Tensor, *rand.Rand) []faults.Plant {
	return func(_ faults.Planter, victim weights.Tensor, _ *rand.Rand) []faults.Plant {
		return []faults.Plant{{Name: victim.Name, Fault: fault}}
	}
}

// seedFaults plants two faults in random matrices. The kind of the first goes round, and that of the second is drawn.
func seedFaults(p faults.Planter, seed int) (plants []faults.Plant, kinds []string) {
	random := rand.New(rand.NewPCG(uint64(seed), 17))
	matrices := slices.DeleteFunc(slices.Clone(p.Candidate.Tensors), func(t weights.Tensor) bool {
		return len(t.Shape) < 2 || weights.PlaceOf(t.Name).Layer == weights.NoLayer
	})
	for kind := seed % len(faultKinds); len(kinds) < 2; kind = random.IntN(len(faultKinds)) {
		more := faultKinds[kind].plant(p, matrices[random.IntN(len(matrices))], random)
		isPlanted := func(plant faults.Plant) bool {
			return slices.ContainsFunc(plants, func(earlier faults.Plant) bool { return earlier.Name == plant.Name })
		}
		if !slices.ContainsFunc(more, isPlanted) {
			plants, kinds = append(plants, more...), append(kinds, faultKinds[kind].name)
		}
	}
	return plants, kinds
}

const (
	// culpritSeq is a quarter of the usual window, so that twenty files take minutes on a CPU.
	culpritSeq = 128
	// firstSeed is past the seeds that the search and the judge were tuned on.
	firstSeed = 1000
)

// culprits counts how often the first culprit is the planted tensor whose restoring helps most. The judge writes
// a whole file for each, and scores it with cand on other windows.
func (b *bench) culprits() ([]line, error) {
	defer func() { b.programs = "" }()
	bases := []string{"Q4_K_M", "Q8_0"}
	if err := b.onHost(bases...); err != nil {
		return nil, err
	}
	var planters []faults.Planter
	for _, base := range bases {
		planter, err := faults.Open(b.programs, b.path("F16.gguf"), b.path(base+".gguf"))
		if err != nil {
			return nil, err
		}
		planters = append(planters, planter)
	}
	if err := b.forget(); err != nil {
		return nil, err
	}
	right, windows := 0, 0
	for seed := firstSeed; seed < firstSeed+b.seeds; seed++ {
		planter := planters[seed%len(planters)]
		plants, kinds := seedFaults(planter, seed)
		found, err := b.explainPlanted(planter, plants)
		if err != nil {
			return nil, err
		}
		worst, left, err := b.restoreInTurn(planter, plants)
		if err != nil {
			return nil, err
		}
		first := found.Culprits[0]
		isRight := slices.Equal(first.Tensors, []string{worst})
		if isRight {
			right++
		}
		windows += found.WindowsScored
		log.Printf("  seed %d, %s in %s: right %t; KL %.3f, first %s with %.0f%%; the judge has %s",
			seed, strings.Join(kinds, " and "), bases[seed%len(bases)], isRight, found.KL, first.Tensors,
			100*first.Share, left)
	}
	return []line{
		{
			work:   "Seeded files whose first culprit is right",
			census: fmt.Sprintf("%d of %d", right, b.seeds),
			target: "19 of 20",
		},
		{work: "Windows scored for each, on average", census: fmt.Sprint(windows / max(1, b.seeds))},
	}, nil
}

func (b *bench) explainPlanted(planter faults.Planter, plants []faults.Plant) (*evidence.Explanation, error) {
	err := cmp.Or(
		planter.Write(b.path("faulty.gguf"), plants...),
		b.writeConfig(b.explainSettings(culpritSeq, explainWindows), "F16", "faulty"),
	)
	if err != nil {
		return nil, err
	}
	if _, err := b.census("ref"); err != nil {
		return nil, err
	}
	result, _, err := b.measured(evidence.StageExplain, "faulty")
	if err != nil {
		return nil, err
	}
	if len(result.Explanation.Culprits) == 0 {
		return nil, fmt.Errorf("there is no culprit: %s", result.Explanation.Summary)
	}
	return result.Explanation, nil
}

// restoreInTurn gives the planted tensor that leaves the least KL once it is the reference's, and the KL of each.
func (b *bench) restoreInTurn(planter faults.Planter, plants []faults.Plant) (worst, left string, err error) {
	var names []string
	tensorOf := map[string]string{}
	for i, plant := range plants {
		restored := slices.Clone(plants)
		restored[i] = faults.Plant{Name: plant.Name, Fault: faults.Keep, As: weights.F16}
		names = append(names, fmt.Sprint("restored", i))
		tensorOf[names[i]] = plant.Name
		if err := planter.Write(b.path(names[i]+".gguf"), restored...); err != nil {
			return "", "", err
		}
	}
	// Those that come within a quarter of the best are judged again on far more text.
	const near = 1.25
	for _, windows := range []int{judgeWindows, 5 * judgeWindows} {
		if err := b.writeConfig(b.explainSettings(culpritSeq, windows),
			append([]string{"F16"}, names...)...); err != nil {
			return "", "", err
		}
		kl, err := b.meanKL()
		if err != nil {
			return "", "", err
		}
		slices.SortFunc(names, func(x, y string) int { return cmp.Compare(kl[x], kl[y]) })
		left = ""
		for _, name := range names {
			left += fmt.Sprintf("%s %.4f ", tensorOf[name], kl[name])
		}
		least := kl[names[0]]
		if names = slices.DeleteFunc(names, func(name string) bool { return kl[name] > near*least }); len(names) == 1 {
			break
		}
	}
	return tensorOf[names[0]], left, nil
}
