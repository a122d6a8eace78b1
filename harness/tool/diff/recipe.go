package diff

import (
	"cmp"
	"maps"
	"slices"

	"census/harness/evidence"
	"census/harness/model/weights"
)

// Summary is how one checkpoint is stored.
type Summary struct {
	Source string `json:"source"`
	Bytes  int64  `json:"bytes"`
	// Quantisation is what the checkpoint calls itself, such as Q4_K_M or awq.
	Quantisation string `json:"quantisation,omitempty"`
	// Importance is nil unless the header records an importance matrix.
	Importance *evidence.Importance `json:"importance_matrix"`
	// Recipe has the types that take the most room first.
	Recipe []Ingredient `json:"recipe"`
}

// Ingredient is the tensors of one type.
type Ingredient struct {
	Type    string `json:"type"`
	Tensors int    `json:"tensors"`
	Bytes   int64  `json:"bytes"`
	// Where names them by role and layer.
	Where string `json:"where"`
}

func (c *checkpoint) summary() Summary {
	s := Summary{Source: c.source, Bytes: c.bytes, Quantisation: c.quantisation}
	if fileType, declared := c.metadata.FileType(); declared {
		s.Quantisation = fileType.String()
	}
	s.Importance = c.metadata.Importance()
	names, bytes := map[string][]string{}, map[string]int64{}
	for _, tensor := range c.tensors {
		names[tensor.Type.Name] = append(names[tensor.Type.Name], tensor.Name)
		bytes[tensor.Type.Name] += tensor.Data.Size()
	}
	for _, kind := range slices.Sorted(maps.Keys(names)) {
		s.Recipe = append(s.Recipe, Ingredient{kind, len(names[kind]), bytes[kind], weights.Fold(names[kind])})
	}
	slices.SortStableFunc(s.Recipe, func(a, b Ingredient) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return s
}
