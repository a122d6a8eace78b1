// Package judge turns measurements into verdicts. It looks for faults, holds results to the config's gates
// and to their own past, and only reads evidence, so changing a limit never measures again.
//
// The verdict "not judged" exits 0, because runs of only ref or verify are steps of a census, and scripts go on
// after them.
//
// Drift is tracked by files and settings, and not by key. A reference that is measured again can change its dump's
// bytes, and with them every candidate's key. A damaged baseline is replaced by the next result.
package judge
