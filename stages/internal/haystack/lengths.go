package haystack

import (
	"slices"

	"census/harness/config"
)

// The lengths of prompt that census builds, in tokens.
const (
	minLength = 128
	maxLength = 16 << 20
)

// CheckLengths reports a bad list of lengths, and returns it in ascending order with each length once.
func CheckLengths(cfg *config.Config, setting string, lengths []int) []int {
	lengths = slices.Compact(slices.Sorted(slices.Values(lengths)))
	if len(lengths) == 0 || lengths[0] < minLength || lengths[len(lengths)-1] > maxLength {
		cfg.Problemf(setting, "list lengths from %d to %d tokens, as in [4096, 32768]", minLength, maxLength)
	}
	return lengths
}
