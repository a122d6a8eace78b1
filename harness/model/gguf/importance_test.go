package gguf

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/evidence"
)

func TestARecipeNamesNoFolder(t *testing.T) {
	header := mustParse(t, file(t, map[string]any{
		"general.file_type": uint32(15), KeyImportance + "chunks_count": int32(125),
		KeyImportance + "file": "/models/out/imatrix.dat", KeyImportance + "dataset": `C:\texts\mixed.txt`,
	}))
	recipe := recipeOf([]*Header{header})
	assert.Equal(t, "Q4_K_M", recipe.Name)
	assert.Equal(t, &evidence.Importance{File: "imatrix.dat", Dataset: "mixed.txt", Chunks: 125}, recipe.Importance)
	assert.Nil(t, mustParse(t, file(t, nil)).Metadata.Importance())
}
