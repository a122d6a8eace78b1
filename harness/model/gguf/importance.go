package gguf

import "strings"

// KeyImportance starts the keys in which llama-quantize notes the importance matrix that it was given.
const KeyImportance = "quantize.imatrix."

// UsedImportance reports whether the header records an importance matrix.
func (m Metadata) UsedImportance() bool {
	for key := range m {
		if strings.HasPrefix(key, KeyImportance) {
			return true
		}
	}
	return false
}
