package kl

import (
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/testhost"
	"census/harness/evidence"
)

// The lengths of the real windows: the default, and one so short that each is far noisier.
const (
	defaultSeq = 512
	shortSeq   = 96
)

// realWindows are two candidates' tallies.
func realWindows(t *testing.T, seq int) (candidates [2][]tally) {
	file, err := os.Open(fmt.Sprintf("testdata/windows-%d.csv", seq))
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	reader := csv.NewReader(file)
	reader.Comment = '#'
	lines, err := reader.ReadAll()
	require.NoError(t, err)
	for _, line := range lines {
		for c := range candidates {
			window := tally{positions: float64(seq/2 - 1)}
			for m := range window.sums {
				window.sums[m], err = strconv.ParseFloat(line[3*c+m], 64)
				require.NoError(t, err)
			}
			candidates[c] = append(candidates[c], window)
		}
	}
	return candidates
}

// spoil makes some windows catastrophic: so many times as far from the reference, on every metric.
func spoil(random *rand.Rand, windows []tally, count int, times float64) []tally {
	windows = slices.Clone(windows)
	for _, i := range random.Perm(len(windows))[:count] {
		w := &windows[i]
		w.sums = [3]float64{
			w.sums[0] * times, max(0, w.positions-(w.positions-w.sums[1])*times), w.sums[2] + w.sums[0]*(times-1),
		}
	}
	return windows
}

// trial sets a gate that allows `room` times the full pass's distance from perfect, and runs the rule.
func trial(random *rand.Rand, windows []tally, metric evidence.Metric, room float64) (taken int, wrong bool) {
	m := slices.Index(quickMetrics, metric)
	distance := func(windows []tally) float64 {
		var sum, positions float64
		for _, w := range windows {
			sum, positions = sum+w.sums[m], positions+w.positions
		}
		if metric == evidence.Top1 {
			return 1 - sum/positions
		}
		return sum / positions
	}
	limit := room * distance(windows)
	gate := map[evidence.Metric]config.Gate{
		evidence.KLMean: {Max: &limit}, evidence.Top1: {Min: new(1 - limit)},
		evidence.PPLRatio: {Max: new(math.Exp(limit))},
	}[metric]
	rule := stoppingRule{len(windows), map[evidence.Metric]config.Gate{metric: gate}}
	var seen []tally
	for _, i := range stratified(Spread(len(windows), 0), random) {
		seen = append(seen, windows[i])
	}
	for _, look := range rule.looks() {
		if rule.decide(seen[:look]) != nil {
			return look, distance(seen[:look]) > limit != (distance(windows) > limit)
		}
	}
	return len(windows), false
}

// wrongShare is the worse of the two lengths' shares.
func wrongShare(t *testing.T, spoiled int, times, fixedRoom float64) float64 {
	return max(wrongShareAt(t, defaultSeq, spoiled, times, fixedRoom),
		wrongShareAt(t, shortSeq, spoiled, times, fixedRoom))
}

// wrongShareAt is over limits from a quarter to four times the truth, evenly on a log scale, or at one fixed room.
func wrongShareAt(t *testing.T, seq, spoiled int, times, fixedRoom float64) float64 {
	const trials = 1800
	random, candidates, wrongs := rand.New(rand.NewPCG(uint64(spoiled), uint64(times))), realWindows(t, seq), 0
	for i := range trials {
		room := fixedRoom
		if room == 0 {
			room = math.Pow(4, 2*random.Float64()-1)
		}
		if _, wrong := trial(random, spoil(random, candidates[i%2], spoiled, times), quickMetrics[i%3], room); wrong {
			wrongs++
		}
	}
	t.Logf("seq %d, %d windows %g times worse, room %g: %.2f%% wrong",
		seq, spoiled, times, fixedRoom, 100*float64(wrongs)/trials)
	return float64(wrongs) / trials
}

func TestQuickIsSeldomWrongOnRealWindows(t *testing.T) {
	testhost.Slow(t)
	for _, room := range []float64{0, 0.999, 1.001} {
		assert.Less(t, wrongShare(t, 0, 1, room), 0.005)
	}
}

func TestQuickIsSeldomWrongWithCatastrophicWindows(t *testing.T) {
	testhost.Slow(t)
	for _, spoiled := range []int{1, 6, 12} {
		assert.Less(t, wrongShare(t, spoiled, 30, 0), 0.01)
	}
	// No sample can see a few windows that outweigh all the others. These are the limits in docs/quick.md.
	assert.Less(t, wrongShare(t, 6, 100, 0), 0.03)
	assert.Less(t, wrongShare(t, 1, 1000, 0), 0.13)
}

// timesSooner is the corpus's windows over the mean that the rule takes.
func timesSooner(random *rand.Rand, windows []tally, metric evidence.Metric, room float64) float64 {
	const trials = 200
	total := 0
	for range trials {
		taken, _ := trial(random, windows, metric, room)
		total += taken
	}
	return float64(trials*len(windows)) / float64(total)
}

func TestQuickIsFiveTimesSoonerAtTwiceTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for _, seq := range []int{defaultSeq, shortSeq} {
		for c, windows := range realWindows(t, seq) {
			for _, metric := range quickMetrics {
				for _, room := range []float64{0.5, 2} {
					sooner := timesSooner(random, windows, metric, room)
					t.Logf("seq %d, candidate %d, %s, room %g: %.1f times sooner", seq, c, metric, room, sooner)
					// Q8_0's perplexity is within 0.5% of the reference's, and a few windows cannot show half of that.
					if noisy := metric == evidence.PPLRatio && (seq == shortSeq || c == 0 && room < 1); !noisy {
						assert.Greater(t, sooner, 5.0)
					}
				}
			}
		}
	}
}

func TestOneFailureDecidesButAPassNeedsEveryGate(t *testing.T) {
	seen := realWindows(t, shortSeq)[1][:64] // KL 0.05, top-1 0.87
	decide := func(gates map[evidence.Metric]config.Gate) []evidence.Metric {
		return stoppingRule{576, gates}.decide(seen)
	}
	near := config.Gate{Max: new(0.055)}
	assert.Nil(t, decide(map[evidence.Metric]config.Gate{evidence.KLMean: near, evidence.Top1: {Min: new(0.5)}}))
	assert.Equal(t, []evidence.Metric{evidence.Top1},
		decide(map[evidence.Metric]config.Gate{evidence.KLMean: near, evidence.Top1: {Min: new(0.99)}}))
	assert.Empty(t, stoppingRule{576, map[evidence.Metric]config.Gate{evidence.KLMax: near}}.looks())
}

func TestEveryLookCoversTheCorpusEvenly(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	for total := 33; total < 700; total += 29 {
		order := stratified(Spread(total, 0), random)
		require.ElementsMatch(t, Spread(total, 0), order)
		for look := firstLook; look < total; look *= 2 {
			for i, window := range slices.Sorted(slices.Values(order[:look])) {
				require.InDelta(t, (float64(i)+0.5)*float64(total)/float64(look), window,
					float64(total)/float64(look)/2+4)
			}
		}
	}
}
