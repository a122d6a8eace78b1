// Package haystack builds prompts of an exact length in tokens with codes hidden in
// them, asks for the codes and scores the answers. Everything follows from a seed.
//
// A prompt is sized with the server's /tokenize, and every reply's usage.prompt_tokens is checked against the
// depth. Where there is no such route, the size is found with one-token replies.
//
// An answer first gets 64 tokens. If it is cut off while thinking, it and all later ones get max_tokens, as far as
// the context has room. Any other cut answer gets eight times more, until it ends or repeats itself. One that has
// given the code gets 512 at most. Once at least three replies, and most of those so far, have been endless, the
// rest get no more than 64, so a broken file costs little time.
package haystack
