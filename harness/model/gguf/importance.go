package gguf

import (
	"strings"

	"census/harness/evidence"
)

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

// Importance describes the importance matrix, and is nil where the header records none.
func (m Metadata) Importance() *evidence.Importance {
	if !m.UsedImportance() {
		return nil
	}
	baseName := func(key string) string {
		path, _ := m[KeyImportance+key].Text()
		return path[strings.LastIndexAny(path, `/\`)+1:] // The file may have been made on Windows.
	}
	chunks, _ := m[KeyImportance+"chunks_count"].Int()
	return &evidence.Importance{File: baseName("file"), Dataset: baseName("dataset"), Chunks: chunks}
}

func recipeOf(shards []*Header) *evidence.Recipe {
	metadata := shards[0].Metadata
	recipe := &evidence.Recipe{Bytes: map[string]int64{}, Importance: metadata.Importance()}
	if fileType, declared := metadata.FileType(); declared {
		recipe.Name = fileType.String()
	}
	_, byType := Sum(shards...)
	for kind, totals := range byType {
		recipe.Bytes[kind.String()] = totals.Bytes
	}
	return recipe
}
