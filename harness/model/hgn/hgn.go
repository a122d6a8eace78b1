// Package hgn knows how halogen's .hgn checkpoints start, and the names of the files that are published beside them.
package hgn

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"path/filepath"
	"slices"
	"strings"
)

// Magic starts every .hgn file.
const Magic = "HGN1"

// DeclaredBytes is the length that the start of a file claims for all of it, or 0 if that is no .hgn header.
func DeclaredBytes(start []byte) uint64 {
	const at = 32
	if len(start) < at+8 || string(start[:len(Magic)]) != Magic {
		return 0
	}
	return binary.LittleEndian.Uint64(start[at:])
}

// ModelID is the model that the start of a file names, or "" if that is no .hgn header.
func ModelID(start []byte) string {
	const from, to = 40, 104
	if len(start) < to || string(start[:len(Magic)]) != Magic {
		return ""
	}
	return string(bytes.TrimRight(start[from:to], "\x00"))
}

// Is27B reports whether a checkpoint is of Qwen3.8-27B and not of Flash-Next. It goes by
// the model id, or by the file's name where the id cannot be read and so is empty.
func Is27B(modelID, file string) bool {
	return strings.Contains(strings.ToLower(cmp.Or(modelID, filepath.Base(file))), "-27b")
}

// Names that the engine looks for beside a checkpoint of Flash-Next.
const (
	TableName  = "qwen38-flash-next-ngram.hgn"
	HeadName   = "qwen38-flash-next-mtp.hgn"
	VisionName = "qwen38-flash-next-vision.hgn"
)

// Vision27BName is the one file that goes with a checkpoint of Qwen3.8-27B.
const Vision27BName = "qwen38-27b-vision.hgn"

// DrafterNames are the files that only the server picks up.
var DrafterNames = []string{"qwen38-flash-next-drafter-r2-ht4.hgn", "qwen38-flash-next-drafter-r2.hgn"}

// VisionKnob is the variable that has the engine read a vision tower.
const VisionKnob = "HALOGEN_VISION_TOWER"

// WantsVision reports whether the knobs ask for the vision tower. VisionKnob may also be a path.
func WantsVision(knobs map[string]string) bool {
	return slices.Contains([]string{"1", "auto", "yes", "true"}, knobs[VisionKnob])
}

// OverlayName is the file whose tensors replace those of the weights whenever it exists.
func OverlayName(weights string) string { return strings.TrimSuffix(weights, ".hgn") + ".overlay.hgn" }

// Sidecars names the files that the engine picks up if they lie beside weights of this name.
// The folder "tokenizer" is the other such thing.
func Sidecars(weights string) []string {
	if filepath.Ext(weights) == ".gguf" {
		return []string{HeadName, OverlayName(weights)}
	}
	if Is27B("", weights) {
		return []string{OverlayName(weights)}
	}
	return append([]string{TableName, OverlayName(weights)}, DrafterNames...)
}

// Companion reports whether a file of this name goes with a checkpoint and is not one itself.
func Companion(name string) bool {
	return slices.Contains([]string{TableName, HeadName, VisionName, Vision27BName}, name) ||
		strings.HasPrefix(name, "qwen38-flash-next-drafter-") ||
		strings.Contains(name, ".overlay") && filepath.Ext(name) == ".hgn"
}

// IsCompanionID is Companion for a file that has been renamed, by its model id.
func IsCompanionID(modelID string) bool {
	return slices.Contains([]string{"ngram", "mtp", "vision"}, modelID[strings.LastIndex(modelID, "-")+1:])
}

// VisionNameFor is the name of the vision tower that goes with a checkpoint. It takes what Is27B does.
func VisionNameFor(modelID, file string) string {
	if Is27B(modelID, file) {
		return Vision27BName
	}
	return VisionName
}
