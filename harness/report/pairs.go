package report

import (
	"fmt"

	"census/harness/evidence"
	"census/harness/evidence/stats"
	"census/harness/report/comparison"
)

var pairedMetrics = []struct {
	metric evidence.Metric
	title  string
}{{evidence.KLMean, "KL"}, {evidence.PPLRatio, "ppl"}, {evidence.Top1, "top-1 points"}}

// reading says in words what a pair shows. KL measures distance, so no row is called better.
func reading(p comparison.Pair) string {
	kl, hasKL := p.Intervals[evidence.KLMean]
	ratio, hasRatio := p.Intervals[evidence.PPLRatio]
	say := func(format string) string { return fmt.Sprintf(format, p.To, p.From) }
	switch {
	case p.NoInterval != "":
		return say("%s cannot be tested against %s, since ") + p.NoInterval
	case hasRatio && ratio == (stats.Interval{Value: 1, Low: 1, High: 1}) && kl == (stats.Interval{}):
		return say("%s gives the same numbers as %s")
	case hasKL && kl.Holds(0):
		return say("%s and %s are within noise of each other in KL")
	case hasKL && kl.Value < 0:
		return say("%s is closer to the reference than %s")
	case hasKL:
		return say("%s is further from the reference than %s")
	case hasRatio && ratio.Holds(1):
		return say("%s and %s are within noise of each other in perplexity")
	case hasRatio && ratio.Value < 1:
		return say("%s has a lower perplexity than %s")
	case hasRatio:
		return say("%s has a higher perplexity than %s")
	}
	return say("%s against %s")
}

// factsOf gives a pair's differences, each with its interval.
func factsOf(p comparison.Pair) []fact {
	var facts []fact
	for _, m := range pairedMetrics {
		if interval, paired := p.Intervals[m.metric]; paired && interval.Low < interval.High {
			text := fmt.Sprintf("%s (%s)", difference(m.metric, interval.Value), span(difference, m.metric, interval))
			if none := map[bool]float64{true: 1}[m.metric == evidence.PPLRatio]; interval.Holds(none) {
				text += ", within noise"
			}
			facts = append(facts, fact{m.title, text})
		}
	}
	if needles := p.Needles; needles != nil && len(needles.Change) > 0 {
		facts = append(facts, fact{titleNeedleNLL, describeChange(*needles) + ", " + string(needles.Finding)})
	}
	if test := p.Retrieval; test != nil {
		text := retrievalTest(test)
		if test.Lost+test.Gained == 0 {
			text = "the same hits"
		} else if test.P >= stats.Alpha && test.CouldTell {
			text += ", within noise"
		} else if test.P >= stats.Alpha {
			text += ", too few to tell"
		}
		facts = append(facts, fact{titleRetrieval, text})
	}
	return facts
}
