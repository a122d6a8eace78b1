// Gen writes the kernel package's assembly. It is a module of its own, so that census does not depend on avo.
package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	block      = 64 // kernel.Block
	floatBytes = 4
	// degree keeps the series for 2^f within float32's precision where |f| <= 1/2.
	degree = 6
	// lessThan is VCMPPS's ordered predicate, which is false for NaN.
	lessThan = U8(0x11)
)

// target is an instruction set.
type target struct {
	name   string
	lanes  int
	vector func() reg.VecVirtual
}

func main() {
	for _, t := range []target{{"AVX2", 8, YMM}, {"AVX512", 16, ZMM}} {
		t.indexAbove()
		t.expSums()
		t.widen()
	}
	Generate()
}

func (t target) indexAbove() {
	TEXT("indexAbove"+t.name, NOSPLIT, "func(values []float32, threshold float32) int")
	Pragma("noescape")
	values, length := Load(Param("values").Base(), GP64()), Load(Param("values").Len(), GP64())
	threshold, index, mask := t.vector(), GP64(), GP32()
	VBROADCASTSS(Load(Param("threshold"), XMM()), threshold)
	MOVQ(I32(-t.lanes), index)

	Label("next")
	ADDQ(U8(t.lanes), index)
	CMPQ(index, length)
	JGE(LabelRef("done"))
	if source := (Mem{Base: values, Index: index, Scale: floatBytes}); t.lanes == 8 {
		above := YMM()
		VCMPPS(lessThan, source, threshold, above)
		VMOVMSKPS(above, mask)
	} else {
		above := K()
		VCMPPS(lessThan, source, threshold, above)
		KMOVW(above, mask)
	}
	TESTL(mask, mask)
	JZ(LabelRef("next"))
	BSFL(mask, mask)
	ADDQ(mask.As64(), index)

	Label("done")
	Store(index, ReturnIndex(0))
	VZEROUPPER()
	RET()
}

func (t target) expSums() {
	TEXT("expSums"+t.name, NOSPLIT, "func(sums, values []float32, shift float32)")
	Pragma("noescape")
	sums, left := Load(Param("sums").Base(), GP64()), Load(Param("sums").Len(), GP64())
	values, shift := Load(Param("values").Base(), GP64()), t.vector()
	VBROADCASTSS(Load(Param("shift"), XMM()), shift)
	exp := t.exp()

	Label("block")
	DECQ(left)
	JS(LabelRef("done"))
	var sum reg.VecVirtual
	for offset := 0; offset < block; offset += t.lanes {
		x := t.vector()
		VMOVUPS(Mem{Base: values, Disp: offset * floatBytes}, x)
		VSUBPS(shift, x, x)
		if mantissa, power := exp(x); sum == nil {
			sum = t.vector()
			VMULPS(mantissa, power, sum)
		} else {
			VFMADD231PS(mantissa, power, sum)
		}
	}
	t.addLanes(sum)
	VMOVSS(sum.AsX(), Mem{Base: sums})
	ADDQ(U8(floatBytes), sums)
	ADDQ(U32(block*floatBytes), values)
	JMP(LabelRef("block"))

	Label("done")
	VZEROUPPER()
	RET()
}

func (t target) widen() {
	TEXT("widen"+t.name, NOSPLIT, "func(wide []float32, narrow []byte)")
	Pragma("noescape")
	wide, left := Load(Param("wide").Base(), GP64()), Load(Param("wide").Len(), GP64())
	narrow, x := Load(Param("narrow").Base(), GP64()), t.vector()
	Label("next")
	SUBQ(U8(t.lanes), left)
	JS(LabelRef("done"))
	VPMOVZXWD(Mem{Base: narrow}, x)
	VPSLLD(U8(16), x, x)
	VMOVUPS(x, Mem{Base: wide})
	ADDQ(U8(t.lanes*floatBytes/2), narrow)
	ADDQ(U8(t.lanes*floatBytes), wide)
	JMP(LabelRef("next"))
	Label("done")
	VZEROUPPER()
	RET()
}

// exp loads its constants and returns the code for e^x, as 2^f times 2^n with n whole.
func (t target) exp() func(x reg.VecVirtual) (mantissa, power reg.VecVirtual) {
	const bias, mantissaBits = 127, 23
	// Adding rounder leaves n + bias in the low bits. At the floor those are 0, and so is the power.
	log2e, floor, rounder := t.constant(math.Log2E), t.constant(-bias), t.constant(3<<(mantissaBits-1)+bias)
	var series [degree + 1]reg.VecVirtual
	for k := range series {
		series[k] = t.constant(math.Pow(math.Ln2, float64(k)) / math.Gamma(float64(k+1)))
	}
	return func(x reg.VecVirtual) (mantissa, power reg.VecVirtual) {
		mantissa, power = t.vector(), t.vector()
		VMULPS(log2e, x, x)
		VMAXPS(x, floor, x) // in this order of operands a NaN survives
		VADDPS(rounder, x, power)
		VSUBPS(rounder, power, mantissa)
		VSUBPS(mantissa, x, x)
		VPSLLD(U8(mantissaBits), power, power)
		VMOVAPS(series[degree], mantissa)
		for k := degree - 1; k >= 0; k-- {
			VFMADD213PS(series[k], x, mantissa)
		}
		return mantissa, power
	}
}

// addLanes leaves the sum of all lanes in the first.
func (t target) addLanes(sum reg.VecVirtual) {
	upper := t.vector()
	if t.lanes == 16 {
		VEXTRACTF64X4(U8(1), sum, upper.AsY())
		VADDPS(upper.AsY(), sum.AsY(), sum.AsY())
	}
	VEXTRACTF128(U8(1), sum.AsY(), upper.AsX())
	VADDPS(upper.AsX(), sum.AsX(), sum.AsX())
	VMOVHLPS(sum.AsX(), sum.AsX(), upper.AsX())
	VADDPS(upper.AsX(), sum.AsX(), sum.AsX())
	VMOVSHDUP(sum.AsX(), upper.AsX())
	VADDSS(upper.AsX(), sum.AsX(), sum.AsX())
}

func (t target) constant(value float64) reg.VecVirtual {
	bits, vector := GP32(), t.vector()
	Comment(fmt.Sprint(float32(value)))
	MOVL(U32(math.Float32bits(float32(value))), bits)
	VMOVD(bits, vector.AsX())
	VBROADCASTSS(vector.AsX(), vector)
	return vector
}
