package safetensors

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
)

// Model is a checkpoint's config, its index and the headers of its weights.
type Model struct {
	Config Config
	// Index is the content of IndexFile, or nil.
	Index  []byte
	Shards []Shard
}

// Shard is one file of weights.
type Shard struct {
	model.File
	*Header
}

// Open reads a local checkpoint, as Files lists it.
func Open(files []model.File) (m Model, err error) {
	if m.Config, err = ReadConfig(files); err != nil {
		return m, err
	}
	for _, file := range model.Shards(files) {
		header, err := ReadFile(file.Path)
		if err != nil {
			return m, err
		}
		m.Shards = append(m.Shards, Shard{file, header})
	}
	m.Index, err = Part(files, IndexFile)
	return m, err
}

// ReadConfig reads a local checkpoint's config.json.
func ReadConfig(files []model.File) (Config, error) {
	content, err := Part(files, ConfigFile)
	if err != nil {
		return nil, err
	}
	return ParseConfig(content)
}

// Sum totals the tensors, all together and by type.
func (m Model) Sum() (all gguf.Totals, byType map[string]gguf.Totals) {
	byType = map[string]gguf.Totals{}
	for _, shard := range m.Shards {
		for _, tensor := range shard.Tensors {
			with := func(t gguf.Totals) gguf.Totals {
				return gguf.Totals{
					Tensors:    t.Tensors + 1,
					Parameters: t.Parameters + m.Config.Parameters(tensor),
					Bytes:      t.Bytes + tensor.Bytes,
				}
			}
			all, byType[tensor.DType] = with(all), with(byType[tensor.DType])
		}
	}
	return all, byType
}

// Incomplete says, from the headers alone, why the files are not one whole model.
func (m Model) Incomplete() []string {
	reasons := m.checkShards()[evidence.Fail]
	for _, shard := range m.Shards {
		if shard.FileBytes < shard.End() {
			reasons = append(reasons,
				fmt.Sprintf("%s has %d bytes and its tensors need %d", shard.Name, shard.FileBytes, shard.End()))
		}
	}
	return reasons[:min(len(reasons), 3)]
}

var shardNumbers = regexp.MustCompile(`-\d+-of-(\d+)\.safetensors$`)

// checkShards holds the files to their index. Without one, their names still say how many there should be.
func (m Model) checkShards() model.Findings {
	f := model.Findings{}
	if m.Index == nil {
		if match := shardNumbers.FindStringSubmatch(m.Shards[0].Name); match != nil {
			if count, _ := strconv.Atoi(match[1]); len(m.Shards) < count {
				f.Add(evidence.Fail, "only %d of %d shards are there", len(m.Shards), count)
			}
		}
		return f
	}
	shardOf, err := parseIndex(m.Index)
	if err != nil {
		f.Add(evidence.Fail, "%s cannot be read: %.200s", IndexFile, err.Error())
	} else if len(shardOf) == 0 {
		f.Add(evidence.Fail, "%s has no weight_map", IndexFile)
	}
	present, missing := map[string]bool{}, map[string]bool{}
	for _, shard := range m.Shards {
		present[shard.Name] = true
		for _, tensor := range shard.Tensors {
			if shardOf[tensor.Name] == shard.Name {
				delete(shardOf, tensor.Name)
			}
		}
	}
	for _, tensor := range slices.Sorted(maps.Keys(shardOf)) {
		switch name := shardOf[tensor]; {
		case present[name]:
			f.Add(evidence.Fail, "the index puts tensor %.80q in %.80q, which lacks it", tensor, name)
		case !missing[name]:
			missing[name] = true
			f.Add(evidence.Fail, "shard %.80q is missing", name)
		}
	}
	return f
}

// checkTables has the safetensors library's rule that tensors fill a file exactly.
func (m Model) checkTables() model.Findings {
	f, holder, unknown := model.Findings{}, map[string]string{}, map[string]bool{}
	for _, shard := range m.Shards {
		end := int64(0)
		for _, tensor := range shard.Tensors {
			if other, twice := holder[tensor.Name]; twice {
				f.Add(evidence.Fail, "tensor %.80q is in %.80q and %.80q", tensor.Name, other, shard.Name)
			}
			if tensor.Offset != end {
				f.Add(evidence.Fail, "tensor %.80q does not start where the one before it ends", tensor.Name)
			}
			if _, known := tensor.Layout(); !known && !unknown[tensor.DType] {
				unknown[tensor.DType] = true
				f.Add(evidence.Unchecked, "census cannot look for NaN in tensors of type %.20q", tensor.DType)
			}
			holder[tensor.Name], end = shard.Name, tensor.Offset+tensor.Bytes
		}
		if extra := shard.FileBytes - shard.End(); extra > 0 {
			f.Add(evidence.Fail, "%.80q has %d bytes after its last tensor", shard.Name, extra)
		}
	}
	if len(holder) == 0 {
		f.Add(evidence.Fail, "there are no tensors")
	}
	return f
}
