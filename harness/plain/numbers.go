package plain

import (
	"fmt"
	"strings"
)

// Numbers spells a list of numbers with a separator between them.
func Numbers[T int | int64 | float64](values []T, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", separator)
}
