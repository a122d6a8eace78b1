package kernel

import "golang.org/x/sys/cpu"

// available lists what this CPU can run, fastest first.
func available() (all []loops) {
	if cpu.X86.HasAVX512F {
		all = append(all, loops{"avx512", indexAboveAVX512, expSumsAVX512, widenAVX512})
	}
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		all = append(all, loops{"avx2", indexAboveAVX2, expSumsAVX2, widenAVX2})
	}
	return append(all, portable)
}
