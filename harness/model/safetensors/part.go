package safetensors

import "census/harness/model"

// PartFile is one of a checkpoint's other files as Files would list it, for a caller that has only some of them.
func PartFile(name, path string) model.File {
	return model.File{Role: partRole + name, Path: path, Name: name}
}
