// Package settings compares each candidate's settings with the reference's: its tokenizer, chat template,
// end tokens and hyperparameters. Most mistakes in those leave perplexity and KL exactly as they were.
//
// This is a stage of its own, and not part of cand, so that stored scores stay valid and the comparison needs no
// GPU and neither file's weights.
package settings
