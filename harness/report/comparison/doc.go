// Package comparison decides what stands in a table: which results are the latest,
// which may be ranked together, and which differences are more than noise. It reads
// evidence only, and leaves the look to package report.
//
// A config that has moved together with its results folder is the same config. A file that is damaged or of a newer
// format is reported, and the rest is shown. No row is marked best for its size if the reference failed, and
// nothing is ranked under --vary.
//
// For a card, the results are judged again with no gates. Merely leaving out the failed gates would miss the faults
// that are not looked for once the reference has failed one.
package comparison
