// Package kl turns rows of logits into per-position records of NLL, KL and top-1 agreement. A reference's
// rows are reduced to a dump, and a candidate's are compared with that dump. The rows may come from any source:
// it opens a Pass, calls Begin once it knows the length of a row, and hands its rows over within Run.
//
// # Estimating KL
//
// For each position the reference keeps its 96 likeliest tokens, the total mass of the rest, and 64 seeded draws
// from that tail, one from each 64th of its mass. KL is the exact sum over the 96, plus the tail as one bucket,
// plus the tail's mass times a mean over the draws.
//
// Let r be the candidate's probability divided by the reference's, each normalised within the tail. The mean is
// normally that of r - 1 - ln r, which has very little noise. It cannot see mass that moved onto tokens which the
// reference never draws, but the mean of -ln r can. So the whole run uses -ln r when the two sums differ by over 4
// standard errors. The sampling error falls with the square root of the number of positions.
//
// # Stopping early
//
// Windows come in a seeded random order that is the same for every candidate. The first 32, 64, 128 and so on are
// each spread evenly over the corpus. At each of those counts, the full pass's result is predicted:
//  1. A t interval is taken over the windows so far, corrected for the share of the corpus that they cover. An
//     error rate of 0.2% is split equally among these checks and the gates.
//  2. Windows are skewed, so each side is widened as if one more window were as extreme as the most extreme so far.
//  3. A gate fails if the whole interval is beyond its limit.
//  4. A gate passes if the whole interval is within it, a twelfth of the corpus has been seen, and it would hold
//     even if the unseen windows were 1.8 times as far from the reference.
//
// A dump holds the reference's vocabulary, so that a candidate of any format can be matched against it, and a
// mismatch can be named.
package kl
