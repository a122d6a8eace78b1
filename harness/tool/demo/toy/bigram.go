package toy

import (
	"math"
	"slices"
)

// BigramOptions vary a bigram model.
type BigramOptions struct {
	Options
	// RareMass is the share of every prediction that moves to RareToken.
	RareMass float64
}

// Bigram predicts each byte from the one before it.
type Bigram struct {
	*Model
	// logProbs is indexed by a token, then by the token after it.
	logProbs [byteTokens][]float64
}

// NewBigram fits a table to the corpus.
//
// Each token's embedding is a unit vector and the layers are zero, so a position's
// logits are one column of the output matrix, which holds the table.
func NewBigram(corpus string, options BigramOptions) *Bigram {
	b := &Bigram{}
	vocabulary, noise := options.vocabulary(), options.noise()
	output := make([]float32, vocabulary*byteTokens)
	for before, counts := range options.countPairs(corpus) {
		for after := range counts {
			counts[after] *= math.Exp(noise())
		}
		total := 0.0
		for _, count := range counts {
			total += count
		}
		for after, count := range counts {
			share := (1 - options.RareMass) * count / total
			if after == RareToken {
				share += options.RareMass
			}
			b.logProbs[before] = append(b.logProbs[before], math.Log(share))
			// The last norm stretches a unit vector by the root of its width.
			output[after*byteTokens+before] = float32(math.Log(share) / math.Sqrt(byteTokens))
		}
	}
	unitVectors := func(length, rows int) []float32 {
		weights := make([]float32, length*rows)
		for token := range rows {
			weights[token*length+token%length] = 1
		}
		return weights
	}
	b.Model = assemble("toy bigram", options.Options, Shape{Layers: 1, Width: byteTokens}, unitVectors,
		constant(0), output)
	return b
}

// countPairs shares one more sighting among all the tokens after each, so that nothing is impossible.
func (o Options) countPairs(corpus string) (counts [byteTokens][]float64) {
	for before := range counts {
		counts[before] = slices.Repeat([]float64{1 / float64(o.vocabulary())}, o.vocabulary())
	}
	tokens := o.tokenize(corpus)
	for i := 1; i < len(tokens); i++ {
		counts[tokens[i-1]][tokens[i]]++
	}
	const always = 1000
	counts[askToken][replyToken], counts[replyToken][endToken] = always, always
	return counts
}

// Pair is a scored position: a token, and the one that followed it.
type Pair struct{ Before, After int }

// Pairs lists the positions scored in each whole window of seq tokens. Under llama-perplexity's
// protocol first is seq/2; it is 0 to score every position.
func (b *Bigram) Pairs(text string, seq, first int) []Pair {
	var pairs []Pair
	for window := range slices.Chunk(b.options.tokenize(text), seq) {
		if !b.options.NoBOS {
			window[0] = bosToken
		}
		for i := first; len(window) == seq && i < seq-1; i++ {
			pairs = append(pairs, Pair{window[i], window[i+1]})
		}
	}
	return pairs
}

// Perplexity is exact over the given positions.
func (b *Bigram) Perplexity(pairs []Pair) float64 {
	sum := 0.0
	for _, pair := range pairs {
		sum -= b.logProbs[pair.Before][pair.After]
	}
	return math.Exp(sum / float64(len(pairs)))
}

// KL is the exact mean divergence of a candidate from b over the given positions, in nats.
func (b *Bigram) KL(candidate *Bigram, pairs []Pair) float64 {
	var after [byteTokens]float64
	for before, row := range b.logProbs {
		for token, logProb := range row {
			after[before] += math.Exp(logProb) * (logProb - candidate.logProbs[before][token])
		}
	}
	sum := 0.0
	for _, pair := range pairs {
		sum += after[pair.Before]
	}
	return sum / float64(len(pairs))
}
