package verdict

import (
	"cmp"
	"fmt"
	"math"

	"census/harness/model/gguf"
)

// Verdict is the guess in a word.
type Verdict string

// The verdicts.
const (
	Healthy    Verdict = "healthy"
	WithCare   Verdict = "usable_with_care"
	Degrades   Verdict = "degrades"
	Incomplete Verdict = "incomplete"
)

// Thresholds on γ after quantisation.
const (
	HealthyFrom  = 0.6
	DegradesUpTo = 0.2
)

// Input is what a guess is made from.
type Input struct {
	Metadata gguf.Metadata
	// Totals sum the tensors of all shards. Without any, the size is estimated from the geometry.
	Totals gguf.Totals
	// Tag is the quantisation in the file's name, for a header that declares none.
	Tag string
	// Target is the context length asked about, and 0 the model's own.
	Target int64
	// Theta stands in for the header's RoPE base, unless it is 0.
	Theta float64
}

// Prediction is the verdict with its figures. One that cannot be worked out is nil.
type Prediction struct {
	Verdict Verdict `json:"verdict"`
	// Basis is always "prediction", for a reader who has only the JSON.
	Basis string `json:"verdict_basis"`
	// Reasons say what is missing, and what holds the verdict back.
	Reasons []string `json:"verdict_reasons,omitempty"`
	// Warnings are those of Reasons that are facts, and matter to a reader who does not want the verdict.
	Warnings []string `json:"-"`

	Label         string   `json:"quant_label,omitempty"`
	Theta         *float64 `json:"theta"`
	ThetaSupplied bool     `json:"theta_supplied"`
	// ThetaScaled is θ times RoPE's scaling factor. It then stands for θ, which makes γ an estimate.
	ThetaScaled   *float64 `json:"theta_scaled_estimate"`
	Context       *int64   `json:"context_length"`
	Target        *int64   `json:"target"`
	WithinContext *bool    `json:"within_context"`

	GammaTrain    *float64 `json:"gamma_train"`
	GammaAtTarget *float64 `json:"gamma_at_target"`
	GammaQuant    *float64 `json:"gamma_quant"`
	// Quant is nil for a lossless type, and for one that the heuristic does not cover.
	Quant *Shift `json:"quant"`
}

// Predict always answers, if only with Incomplete.
func Predict(in Input) Prediction {
	p := Prediction{Basis: "prediction"}
	p.setContext(in)
	shifted := p.setQuant(in)
	if p.GammaAtTarget != nil && shifted {
		p.GammaQuant = new(*p.GammaAtTarget)
		if p.Quant != nil {
			*p.GammaQuant -= p.Quant.Gamma
		}
	}

	var regime Regime
	if p.Quant != nil {
		regime = p.Quant.Regime
	}
	switch {
	case p.Context == nil || p.GammaQuant == nil:
		p.Verdict = Incomplete
	case *p.GammaQuant <= DegradesUpTo || regime == Cliff:
		p.Verdict = Degrades
	case *p.GammaQuant >= HealthyFrom && regime != Significant && *p.WithinContext:
		p.Verdict = Healthy
	default:
		p.Verdict = WithCare
	}
	return p
}

func (p *Prediction) reasonf(format string, args ...any) {
	p.Reasons = append(p.Reasons, fmt.Sprintf(format, args...))
}

func (p *Prediction) warnf(format string, args ...any) {
	p.reasonf(format, args...)
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Prediction) setContext(in Input) {
	prefix, rope := cmp.Or(in.Metadata.Architecture(), "<architecture>"), RoPEOf(in.Metadata)
	context := in.Metadata.ContextLength()
	target, theta := cmp.Or(in.Target, context), cmp.Or(in.Theta, rope.Base)
	p.Context, p.Target, p.Theta, p.ThetaSupplied = known(context), known(target), known(theta), in.Theta > 0
	if context == 0 {
		p.reasonf("the header has no usable %s.context_length", prefix)
	} else {
		p.WithinContext = new(target <= context)
	}
	if context > 0 && target > context {
		p.warnf("%d tokens is beyond the model's context of %d", target, context)
	}
	if theta == 0 {
		p.reasonf("the header has no usable %s.rope.freq_base; if the model uses RoPE, give it with --theta", prefix)
		return
	}
	if (rope.Scaling == "yarn" || rope.Scaling == "linear") && rope.Factor > 0 && rope.Factor != 1 {
		theta = min(theta*rope.Factor, math.MaxFloat64)
		p.ThetaScaled = &theta
	}
	p.GammaTrain, p.GammaAtTarget = gamma(theta, context), gamma(theta, target)
}

// gamma is the exponent by which attention is taken to fall off with distance.
func gamma(theta float64, length int64) *float64 {
	z := float64(length) * math.Sqrt2 / theta
	if length == 0 || math.IsInf(z, 0) {
		return nil
	}
	return new((2 - z) / (2 + z))
}

// setQuant reports whether the heuristic covers the file's quantisation.
func (p *Prediction) setQuant(in Input) bool {
	p.Label = in.Tag
	if declared, ok := in.Metadata.FileType(); ok {
		p.Label = declared.String()
	}
	scheme, covered := schemeOf(p.Label)
	switch bits := in.Totals.BitsPerWeight(); {
	case p.Label == "":
		p.reasonf("neither %s nor the file's name gives a quantisation", gguf.KeyFileType)
	case !covered:
		p.reasonf("the heuristic has no figure for %s", p.Label)
	case bits > 0 && bits < scheme.leastBits:
		p.warnf("the file calls itself %s, but its tensors have only %.2f bits per weight", p.Label, bits)
	default:
		if geometry := GeometryOf(in.Metadata); scheme.penalty > 0 {
			p.Quant = scheme.shift(geometry, cmp.Or(in.Totals.Parameters, geometry.estimateParameters()))
		}
		return true
	}
	return false
}

// estimateParameters is 0 where the header says too little, or too much to be true.
func (g Geometry) estimateParameters() int64 {
	layers, width := float64(g.Layers), float64(g.Embedding)
	if estimate := 12*layers*width*width + 2*float64(g.Vocabulary)*width; layers > 0 && estimate <= gguf.MaxWeights {
		return int64(estimate)
	}
	return 0
}

func known[N int64 | float64](n N) *N {
	if n == 0 {
		return nil
	}
	return &n
}
