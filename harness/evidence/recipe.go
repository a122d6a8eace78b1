package evidence

// Recipe is how a checkpoint's weights are stored, as far as its header tells.
type Recipe struct {
	// Name is what the checkpoint calls its quantisation, such as Q4_K_M or awq.
	Name string `json:"name,omitempty"`
	// Bytes is the room that the tensors of each type take.
	Bytes map[string]int64 `json:"bytes"`
	// Importance is nil unless the header records an importance matrix.
	Importance *Importance `json:"importance_matrix,omitempty"`
}

// Importance is what llama-quantize noted of its importance matrix. Files are named without their folders.
type Importance struct {
	File    string `json:"file,omitempty"`
	Dataset string `json:"dataset,omitempty"`
	Chunks  int64  `json:"chunks,omitempty"`
}
