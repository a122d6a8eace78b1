package verdict

import "math"

// Regime grades a quantisation's shift.
type Regime string

// The regimes, from best to worst.
const (
	Safe        Regime = "safe"
	Mild        Regime = "mild"
	Significant Regime = "significant"
	Cliff       Regime = "cliff"
)

// Shift is how far a quantisation is guessed to lower γ.
type Shift struct {
	Scheme      string  `json:"scheme"`
	BasePenalty float64 `json:"base_penalty"`
	Multiplier  float64 `json:"arch_multiplier"`
	Gamma       float64 `json:"gamma_shift"`
	Regime      Regime  `json:"regime"`
	Parameters  *int64  `json:"n_params"`
	DeltaPPL    Range   `json:"delta_ppl"`
	// Advice is verify_with_eval, or a switch to AdvisedScheme.
	Advice        *string `json:"recommend_code"`
	AdvisedScheme *string `json:"recommend_scheme"`
}

// Range is a guess with its bounds.
type Range struct {
	Low  float64 `json:"low"`
	Mid  float64 `json:"mid"`
	High float64 `json:"high"`
}

type scheme struct {
	name    string
	penalty float64
	// leastBits is below what any honest file of the scheme spends on a weight.
	leastBits float64
	// better is the scheme to switch to from a cliff.
	better string
}

func schemeOf(label string) (s scheme, known bool) {
	switch label {
	case "F32", "F16", "BF16":
		return scheme{leastBits: 15}, true
	case "Q8_0", "Q6_K":
		return scheme{"q8_0", 0.008, 6, ""}, true
	case "Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M":
		return scheme{"q5_km", 0.020, 5, ""}, true
	case "Q4_0", "Q4_1", "Q4_K_S", "Q4_K_M":
		return scheme{"q4_km", 0.050, 4, "q5_km"}, true
	case "Q3_K_S", "Q3_K_M", "Q3_K_L":
		return scheme{"q3_km", 0.110, 3, "q4_km"}, true
	case "Q2_K":
		return scheme{"q2_k", 0.180, 2, "q4_km"}, true
	}
	return scheme{}, false
}

// shift takes 0 for an unknown number of parameters.
func (s scheme) shift(g Geometry, parameters int64) *Shift {
	multiplier := multiplierOf(g, float64(parameters))
	exact, sizeFactor := s.penalty*multiplier, 1.0
	shift := &Shift{
		Scheme: "gguf_" + s.name, BasePenalty: s.penalty, Multiplier: round(multiplier, 100), Gamma: round(exact, 1000),
	}
	if parameters > 0 {
		shift.Parameters, sizeFactor = &parameters, max(0.1, 1+math.Log10(float64(parameters)/1e9)/4)
	}
	ppl := 8 * exact * exact * sizeFactor
	shift.DeltaPPL = Range{round(0.6*ppl, 100), round(ppl, 100), round(1.5*ppl, 100)}
	switch {
	case exact <= 0.015:
		shift.Regime = Safe
	case exact <= 0.04:
		shift.Regime = Mild
	case exact <= 0.08:
		shift.Regime, shift.Advice = Significant, new("verify_with_eval")
	default:
		shift.Regime, shift.Advice, shift.AdvisedScheme = Cliff, new("switch_to_"+s.better), new("gguf_"+s.better)
	}
	return shift
}

func multiplierOf(g Geometry, parameters float64) float64 {
	multiplier := 1.0
	switch size := g.HeadSize; {
	case size == 0:
	case size < 64:
		multiplier *= 1.5
	case size < 96:
		multiplier *= 1.2
	case size < 128:
		multiplier *= 1.05
	}
	switch {
	case g.HeadsPerKV >= 8:
		multiplier *= 1.3
	case g.HeadsPerKV >= 4:
		multiplier *= 1.15
	}
	if g.SlidingWindow > 0 {
		multiplier *= 0.92
	}
	switch {
	case parameters == 0:
	case parameters < 1.5e9:
		multiplier *= 1.4
	case parameters < 4e9:
		multiplier *= 1.15
	case parameters >= 30e9:
		multiplier *= 0.85
	case parameters >= 7e9:
		multiplier *= 0.95
	}
	return multiplier
}

// round takes halves up. The conversion keeps arm64 from fusing the steps, which would move a half.
func round(x, scale float64) float64 { return math.Floor(float64(x*scale)+0.5) / scale }
