// Package speed measures how fast a served checkpoint reads and writes at each depth, and how much memory it holds.
//
// Nothing else of census runs during the timings. The processors are looked at before and after them, and the
// result is disturbed if other work holds over half a core, or a tenth of a larger machine.
//
// Every prompt opens with other words, and tokens that the server says were cached do not count. The reply is
// greedy, with ignore_eos where the server takes it. Prompts hold the chat template, so decoding at depth 0 starts
// after a few dozen tokens.
//
// Where the server reports no timings, prefill is the wait for the first token of a stream, and decoding is the
// time from there to the last. If the reply comes in one piece, a second request for one token separates the two.
package speed
