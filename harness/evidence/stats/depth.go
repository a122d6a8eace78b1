package stats

import (
	"maps"
	"math/bits"
	"slices"

	"gonum.org/v1/gonum/stat"

	"census/harness/evidence"
)

// MinSequences is how many sequences it takes to tell a depth from the text that happens to lie there.
const MinSequences = 8

// Profile is KL by position in the context.
type Profile struct {
	Bands []Band `json:"bands"`
	// Confounded is set where some band draws on fewer than MinSequences sequences.
	Confounded bool `json:"confounded"`
}

// Band is the positions with From to To tokens of context, both included.
type Band struct {
	From      uint32  `json:"from"`
	To        uint32  `json:"to"`
	Positions int     `json:"positions"`
	Sequences int     `json:"sequences"`
	KL        float64 `json:"kl_mean"`
	// Interval is absent where the band holds too little text.
	Interval *Interval `json:"interval,omitempty"`
}

const (
	// shallow is the depth below which everything is one band.
	shallow   = 32
	wantBands = 8
)

// KLByPosition has its edges at powers of two, where batches and sliding windows end and so where faults begin.
// A short range is divided further, to give about eight bands.
func KLByPosition(positions []evidence.Position) Profile {
	if len(positions) == 0 {
		return Profile{}
	}
	least, most := depthRange(positions)
	doublings := bits.Len32(max(most, shallow)) - bits.Len32(max(least, shallow)) + 1
	splits := bits.Len(uint((wantBands - 1) / doublings))
	members := map[uint32][]evidence.Position{}
	for _, p := range positions {
		var start uint32
		if p.Offset >= shallow {
			width := bits.Len32(p.Offset) - 1 - splits
			start = p.Offset >> width << width
		}
		members[start] = append(members[start], p)
	}
	var profile Profile
	for _, start := range slices.Sorted(maps.Keys(members)) {
		band := bandOf(members[start])
		profile.Bands = append(profile.Bands, band)
		profile.Confounded = profile.Confounded || band.Sequences < MinSequences
	}
	return profile
}

func bandOf(positions []evidence.Position) Band {
	band := Band{
		Positions: len(positions), Sequences: countSequences(positions), KL: stat.Mean(column(positions, klOf), nil),
	}
	band.From, band.To = depthRange(positions)
	if cuts, err := blocksOf(positions); err == nil {
		band.Interval = new(cuts.kl(positions))
	}
	return band
}

func depthRange(positions []evidence.Position) (least, most uint32) {
	least = positions[0].Offset
	for _, p := range positions {
		least, most = min(least, p.Offset), max(most, p.Offset)
	}
	return least, most
}
