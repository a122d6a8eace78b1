package scorer

import (
	"errors"

	"census/harness/config"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/model/gguf"
)

// Job is one pass over a corpus. Its paths are as the process that scores sees them.
type Job struct {
	kl.Request
	Model string `json:"model"`
	// Programs is the folder of llama.cpp's programs, where the host runtime has chosen one.
	Programs string `json:"programs,omitempty"`
	// Corpus is read by a reference only. It is a text, or with Chat a JSON list of dump.Sequence.
	Corpus string `json:"corpus,omitempty"`
	// Output is the folder that gets the outcome.
	Output string `json:"output"`

	GPU       config.GPU       `json:"gpu"`
	GPULayers int              `json:"gpu_layers,omitempty"`
	Options   libllama.Options `json:"options,omitzero"`
	// Batch is the most tokens in one forward pass. OtherBatch runs half as many as it would have.
	Batch      int  `json:"batch"`
	OtherBatch bool `json:"other_batch,omitempty"`
	// Threads defaults to one for each physical core.
	Threads int `json:"threads,omitempty"`
	// Overlap reduces one batch while the next decodes, which pays where the CPU would otherwise be idle.
	Overlap bool `json:"overlap,omitempty"`

	Explain *Inquiry `json:"explain,omitempty"`
}

func (j Job) open() (*kl.Pass, error) {
	header, err := gguf.ReadFile(j.Model)
	if errors.As(err, new(*gguf.FormatError)) {
		return nil, evidence.Problemf(evidence.CauseBadCheckpoint, "the checkpoint cannot be read: %v", err).
			Then("run `census run verify`")
	}
	if err != nil {
		return nil, err
	}
	return kl.Open(j.Request, gguf.NewVocabulary(header.Metadata))
}
