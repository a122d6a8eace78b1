package model

import (
	"bytes"
	"os"
	"path"
	"strings"

	"census/harness/model/hgn"
)

// Format is a kind of checkpoint, spelled as its file name's extension.
type Format string

// The formats. A Folder has a config.json, as a Transformers model does.
const (
	GGUF   Format = ".gguf"
	HGN    Format = ".hgn"
	Folder Format = "a folder with a config.json"
	// Safetensors is a Folder whose weights census reads itself.
	Safetensors Format = ".safetensors"
	// Pack stands for a reference whose weights are elsewhere.
	Pack Format = ".census"
)

// PackStart is how a pack's bytes start.
const PackStart = "census-pack-"

// FormatOf goes by the name alone.
func FormatOf(name string) Format { return Format(strings.ToLower(path.Ext(name))) }

// FormatAt goes by a local file's first bytes, and by its name where those say nothing or cannot be read.
func FormatAt(path string) Format { return FormatFrom(ReadStart(path), path) }

// FormatFrom is FormatAt for a file whose start has been read.
func FormatFrom(start []byte, name string) Format {
	switch {
	case bytes.HasPrefix(start, []byte("GGUF")):
		return GGUF
	case bytes.HasPrefix(start, []byte(hgn.Magic)):
		return HGN
	case bytes.HasPrefix(start, []byte(PackStart)):
		return Pack
	}
	return FormatOf(name)
}

// ReadStart returns what it can of a regular file's first 512 bytes.
func ReadStart(path string) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() { // opening a pipe would block
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	start := make([]byte, 512)
	n, _ := file.Read(start)
	return start[:n]
}
