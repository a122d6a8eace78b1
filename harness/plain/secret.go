package plain

import "regexp"

// Redacted stands where a secret was.
const Redacted = "[redacted]"

// A name must end in the word, so that MAX_TOKENS and TOKENIZER are no secrets.
var secretName = regexp.MustCompile(`(?i)(^|[-_])(api[-_]?keys?|(access|secret|private)[-_]key|token|secret|password|passwd|credentials?)$`)

// modelToken is a name in which the word means a piece of text. Such a knob can move the numbers.
var modelToken = regexp.MustCompile(`(?i)(^|[-_])(per|bos|eos|eot|pad|unk|sep|mask|stop|start|end|first|last|next|special|image|think)[-_]token$`)

// IsSecret reports whether a variable or flag of this name holds a key or a token.
func IsSecret(name string) bool { return secretName.MatchString(name) && !modelToken.MatchString(name) }
