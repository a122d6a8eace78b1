package model

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Limits on the values in a JSON file, which take far more memory decoded than written.
const (
	MaxValues = 1_000_000
	// MaxTokenizerValues is twice what the largest tokenizers have, with their merges.
	MaxTokenizerValues = 4_000_000
)

// TooManyValues is the error for JSON that is past such a limit.
type TooManyValues struct{ Limit int }

func (e TooManyValues) Error() string {
	return fmt.Sprintf("it is past census's limit of %d values", e.Limit)
}

// DecodeJSON is json.Unmarshal for a stranger's file. It counts values by the punctuation before each,
// so a comma or bracket within a string counts too.
func DecodeJSON(content []byte, maxValues int, into any) error {
	values := 0
	for _, mark := range []byte(",[{") {
		values += bytes.Count(content, []byte{mark})
	}
	if values > maxValues {
		return TooManyValues{maxValues}
	}
	return json.Unmarshal(content, into)
}
