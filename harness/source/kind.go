package source

import (
	"bytes"
	"encoding/binary"
	"path"
	"regexp"
	"slices"
	"strings"

	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/hgn"
)

var (
	// leftover matches an unfinished download, a piece or a backup. Such a file starts as a model does.
	leftover = regexp.MustCompile(
		`(?i)\.(gguf|hgn)[.~-][^.]*$|[.-](part|partial(-\d+)?|incomplete|tmp|(cr)?download|bak)$`)
	// draftName matches what llama.cpp's own downloader takes for a draft head, and the folder that some lie in.
	// Whole models have such names too, so only draftPrefix counts where the content can be read.
	draftName   = regexp.MustCompile(`(mtp|dflash|eagle3|dspark)-[^/]*$|(^|/)MTP/[^/]*$`)
	draftPrefix = regexp.MustCompile(`(?i)^(mtp|dflash|eagle3|dspark)-`)
)

// isHubModel can go only by a file's path in its repository.
func isHubModel(file string, formats []model.Format) bool {
	return isModelName(file, model.FormatOf(file), formats) && !draftName.MatchString(file)
}

// isLocalModel goes by content too, so it also finds a model whose name has no extension.
func isLocalModel(file Model, formats []model.Format) bool {
	start := model.ReadStart(file.Path)
	format := model.FormatFrom(start, file.Path)
	switch {
	case format != model.FormatOf(file.Path) && leftover.MatchString(path.Base(file.Path)):
		return false
	case !isModelName(file.Path, format, formats):
		return false
	case format == model.HGN:
		return !hgn.IsCompanionID(hgn.ModelID(start))
	}
	return !declaresNoModel(start) && !isDraftHead(file.Path, start)
}

// isModelName sets aside the files that are published beside models, in the same format.
func isModelName(file string, format model.Format, formats []model.Format) bool {
	name := strings.ToLower(path.Base(file))
	switch {
	case !slices.Contains(formats, format), format == model.Safetensors: // which is a model only with its folder
		return false
	case format == model.HGN:
		return !hgn.Companion(name)
	case strings.Contains(name, "mmproj"), draftPrefix.MatchString(name):
		return false
	}
	// A quantisation made with an importance matrix may say so in its name, but then it has a tag too.
	return !strings.Contains(name, "imatrix") || Tag(name) != ""
}

// notModels are the keys and values by which a GGUF file says that it only goes with a model.
var notModels = [][2]string{
	{gguf.KeyArchitecture, "clip"}, {"general.type", "mmproj"}, {"general.type", "adapter"},
	{"general.type", "imatrix"},
	{gguf.KeyArchitecture, "eagle3"}, {gguf.KeyArchitecture, "dflash"}, {gguf.KeyArchitecture, "dflash-draft"},
	{gguf.KeyArchitecture, "dspark"}, {gguf.KeyArchitecture, "gemma4-assistant"},
}

// IsModel is false for a projector, an adapter, an importance matrix or a draft head. It takes all of a file's shards.
func IsModel(shards []*gguf.Header) bool {
	declared := slices.ContainsFunc(notModels, func(pair [2]string) bool {
		value, _ := shards[0].Metadata[pair[0]].Text()
		return value == pair[1]
	})
	return !declared && !lacksFirstLayer(shards)
}

// lacksFirstLayer is true of a draft head that has its model's architecture, and only the last of its layers.
func lacksFirstLayer(shards []*gguf.Header) bool {
	hasLayers := false
	for _, shard := range shards {
		for _, tensor := range shard.Tensors {
			if strings.HasPrefix(tensor.Name, "blk.0.") {
				return false
			}
			hasLayers = hasLayers || strings.HasPrefix(tensor.Name, "blk.")
		}
	}
	// The first layer may lie in a shard that is missing, and that is for verify to report.
	count, _ := shards[0].Metadata[gguf.KeySplitCount].Int()
	return hasLayers && count <= int64(len(shards))
}

// declaresNoModel looks at a GGUF file's first keys, where writers put what kind of file it is.
// Reading every header in full would take far longer.
func declaresNoModel(start []byte) bool {
	for _, declared := range notModels {
		pair := binary.LittleEndian.AppendUint32([]byte(declared[0]), uint32(gguf.String))
		pair = binary.LittleEndian.AppendUint64(pair, uint64(len(declared[1])))
		if bytes.Contains(start, append(pair, declared[1]...)) {
			return true
		}
	}
	return false
}

// isDraftHead reads the whole header only of a file that has too few tensors for more than a few layers.
func isDraftHead(file string, start []byte) bool {
	const countAt, mostTensors = 8, 100
	if len(start) < countAt+8 || binary.LittleEndian.Uint64(start[countAt:]) > mostTensors {
		return false
	}
	header, err := gguf.ReadFile(file)
	return err == nil && lacksFirstLayer([]*gguf.Header{header})
}
