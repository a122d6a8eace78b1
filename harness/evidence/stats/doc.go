// Package stats turns per-position records and retrieval cases into metrics,
// intervals and tests, the same way for every engine. Neighbouring tokens are
// correlated, so nothing here takes a token for an independent sample.
//
// # Intervals of tokens
//
//  1. The positions are cut into contiguous blocks, between sequences where possible. A topic lasts for several
//     windows, so a block is as long as five default windows. There are at least 5 blocks and at most 30.
//  2. The standard error is cluster-robust over those blocks. Where neighbouring blocks move together, their
//     covariance is added.
//  3. The limits use a t distribution with one degree of freedom per three blocks, since the variance takes each
//     block together with its two neighbours.
//
// A mean KL is taken on the log scale, unless it is within noise of zero. The interval of dp_rms is the square root
// of that of the mean square. The tests require each interval to hold the truth in 92% of draws, and
// docs/statistics.md has the measured coverage.
//
// # Intervals of scored retrieval
//
// Each haystack is compared with the others of its own depth, with Welch's degrees of freedom over the depths.
// needle_nll and needle_kl are taken on the log scale. hit_rate gets Wilson's interval for as many independent
// cases as would give the same error.
package stats
