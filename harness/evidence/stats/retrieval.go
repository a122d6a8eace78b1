package stats

import (
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"census/harness/evidence"
)

// HitRate is Wilson's interval with the haystack as the unit: questions about one text
// tend to fail together, so they count as one trial. There must be at least one case.
func HitRate(cases []evidence.Case) Interval {
	hits, haystacks := 0, map[string]bool{}
	for _, c := range cases {
		hits += hit(c)
		haystacks[c.Haystack] = true
	}
	return wilson(float64(hits)/float64(len(cases)), float64(len(haystacks)), distuv.UnitNormal.Quantile(1-Alpha/2))
}

// RetrievalTest compares two checkpoints on the cases that both were asked.
type RetrievalTest struct {
	// Gained and Lost count the cases that only the second, and only the first, got right.
	Gained int `json:"gained"`
	Lost   int `json:"lost"`
	// Haystacks is how many had different numbers of hits. Fewer than 6 cannot give a P under 0.05.
	Haystacks int `json:"haystacks_differing"`
	// P is two-sided and exact.
	P float64 `json:"p"`
	// CouldTell is set where the test could have found a loss: the second's missing every case
	// would have counted as one.
	CouldTell bool `json:"could_tell"`
}

// CompareRetrieval is the sign-flip test on each haystack's difference in hits.
// With one case a haystack it is McNemar's exact test.
func CompareRetrieval(a, b []evidence.Case) RetrievalTest {
	first := map[string]int{}
	for _, c := range a {
		first[c.Name] = hit(c)
	}
	var test RetrievalTest
	differences, canLose := map[string]int{}, map[string]bool{}
	for _, c := range b {
		if before, asked := first[c.Name]; asked {
			differences[c.Haystack] += hit(c) - before
			test.Gained += max(0, hit(c)-before)
			test.Lost += max(0, before-hit(c))
			if before > 0 {
				canLose[c.Haystack] = true
			}
		}
	}
	test.CouldTell = math.Pow(0.5, float64(len(canLose)-1)) < Alpha
	// chance[s] is the probability, were the checkpoints alike, that the haystacks favouring b add up to s.
	chance, total := []float64{1}, 0
	for _, difference := range slices.Sorted(maps.Values(differences)) {
		if difference == 0 {
			continue
		}
		size := abs(difference)
		test.Haystacks++
		total += size
		next := make([]float64, total+1)
		for sum, p := range chance {
			next[sum] += p / 2
			next[sum+size] += p / 2
		}
		chance = next
	}
	for sum, p := range chance {
		if abs(2*sum-total) >= abs(test.Gained-test.Lost) {
			test.P = min(1, test.P+p)
		}
	}
	return test
}

func hit(c evidence.Case) int {
	if c.Outcome == evidence.Hit {
		return 1
	}
	return 0
}

func abs(n int) int { return max(n, -n) }
