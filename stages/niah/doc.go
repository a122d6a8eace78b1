// Package niah asks whether a checkpoint can find a code hidden in a long text.
//
// # Scored retrieval
//
// Each turn asks one question, and only the code is taken as the answer. Copying all codes into one answer is
// cheaper per case, but so easy that it could not tell SmolLM2's Q4_K_M from its F16.
//
// At least about a quarter of the conversation is filler, so a short depth has fewer questions: 14 at 1,024 tokens
// under SmolLM2's tokenizer. One example comes first, unscored, to show the form of an answer. A quarter of the
// codes are never asked for, so none can be found by elimination. Needles lie within 4% of their position, and are
// asked for in a random order.
//
// Each answer starts as a finished last answer does in the chat template, so any thinking is closed. A model with
// no template gets plain text. Candidates get the reference's tokens from a small dump in the cache.
//
// A scored hit can differ from greedy decoding only in a near tie, since another batch shape rounds differently.
//
// # Generated retrieval
//
// The six-digit codes and the stretch of text follow from the depth alone. A corpus that is too short is repeated,
// with a notice. Each haystack has a code at each position, rotated from one haystack to the next. Its questions
// differ only in their last words, so a server's prompt cache reads the haystack once, and nine cases cost three
// prefills. That holds for sliding-window models too. For a recurrent or hybrid model, llama-server rereads from
// its last context checkpoint.
//
// The deepest prompts go first, so that a depth which does not fit shows early. On llama.cpp the limit is the
// GGUF's context_length, unless a rope-* or override-kv knob stretches it. With llama-server, each wrong answer is
// followed by a check for NaN.
package niah
