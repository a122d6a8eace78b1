package gguf

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/redact"
)

// Keys of the tokenizer that are compared in ways of their own.
const (
	keyTokenizer  = "tokenizer.ggml.model"
	keyPre        = "tokenizer.ggml.pre"
	keyMerges     = "tokenizer.ggml.merges"
	keyScores     = "tokenizer.ggml.scores"
	keyTokenTypes = "tokenizer.ggml.token_type"
)

// ropeTables are tensors that hold a setting. A file without them still loads, and goes wrong only at depth.
var ropeTables = regexp.MustCompile(`^rope_(freqs|factors_\w+)\.weight$`)

// ReadSettings gives a model's metadata, with a key for each table of RoPE factors among its shards' tensors.
// It leaves out how the model is split and aligned, and the home folders that a converter may have noted.
func ReadSettings(shards []string) (Metadata, error) {
	var settings Metadata
	for _, path := range shards {
		header, err := ReadFile(path)
		if err != nil {
			return nil, err
		}
		if settings == nil {
			settings = header.Metadata
		}
		for _, tensor := range header.Tensors {
			if ropeTables.MatchString(tensor.Name) {
				if settings[tensor.Name], err = readRopeTable(path, header, tensor); err != nil {
					return nil, err
				}
			}
		}
	}
	for key, value := range settings {
		if IsLayoutKey(key) {
			delete(settings, key)
		} else if text, isText := value.Text(); isText && !strings.HasPrefix(key, "tokenizer.") {
			settings[key] = ValueOf(redact.Home(text))
		}
	}
	return settings, nil
}

// IsLayoutKey reports whether a key says only how a model is split or aligned.
func IsLayoutKey(key string) bool { return key == KeyAlignment || strings.HasPrefix(key, "split.") }

// readRopeTable gives the factors of a table, which has one for each pair of a head's dimensions.
func readRopeTable(path string, header *Header, tensor Tensor) (Value, error) {
	const mostFactors = 4096
	if tensor.Type != F32 || tensor.Elements() > mostFactors || header.FileBytes < header.End() {
		return ValueOf("unreadable"), nil
	}
	file, _, err := open(path)
	if err != nil {
		return Value{}, err
	}
	defer func() { _ = file.Close() }()
	factors := make([]float32, tensor.Elements())
	err = binary.Read(io.NewSectionReader(file, header.DataOffset+tensor.Offset, tensor.Bytes), le, factors)
	return ValueOf(factors), err
}

// nearlyEqual allows for the rounding of the different libraries in which converters compute a table.
func nearlyEqual(a, b Value) bool {
	floatsOf := func(v Value) (numbers []float64) {
		for item := range v.Items() {
			number, _ := item.Float()
			numbers = append(numbers, number)
		}
		return numbers
	}
	return a.Len() > 0 && a.Len() == b.Len() && floats.EqualApprox(floatsOf(a), floatsOf(b), 1e-3)
}

// Encode gives a GGUF file that has this metadata and no tensors.
func (m Metadata) Encode() []byte {
	var file bytes.Buffer
	_ = writePadded(&file, encodeHeader(m, nil), defaultAlignment) // a buffer takes every write
	return file.Bytes()
}

// With returns a copy that has another value for a key. The zero Value removes the key.
func (m Metadata) With(key string, value Value) Metadata {
	changed := maps.Clone(m)
	changed[key] = value
	if !value.Exists() {
		delete(changed, key)
	}
	return changed
}

// effective fills in the defaults that llama.cpp has for every architecture, after load_hparams in
// its llama-model.cpp, and gives each setting that can be spelled in several ways one spelling.
func (m Metadata) effective() Metadata {
	e, prefix := maps.Clone(m), m.Architecture()+"."
	for key, value := range e {
		if strings.HasPrefix(key, prefix) && isPerLayer(key) {
			e[key] = value.collapsed()
		}
	}
	fill := func(key string, value Value) {
		if !e[prefix+key].Exists() && value.Exists() {
			e[prefix+key] = value
		}
	}
	fill("attention.head_count", ValueOf(uint32(0)))
	fill("attention.head_count_kv", e.Arch("attention.head_count"))
	if heads, _ := e.Arch("attention.head_count").Int(); heads > 0 {
		width, _ := e.Arch("embedding_length").Int()
		fill("attention.key_length", ValueOf(width/heads))
		fill("attention.value_length", ValueOf(width/heads))
		fill("rope.dimension_count", e.Arch("attention.key_length"))
	}
	fill("rope.freq_base", ValueOf(float32(10000)))
	fill("rope.scaling.attn_factor", ValueOf(float32(1)))

	fill("rope.scaling.factor", e.Arch("rope.scale_linear"))
	delete(e, prefix+"rope.scale_linear")
	scaling, _ := e.Arch("rope.scaling.type").Text()
	if factor, _ := e.Arch("rope.scaling.factor").Float(); factor == 0 || scaling == "none" {
		e[prefix+"rope.scaling.factor"] = ValueOf(float32(1))
	}
	if scaling == "none" || scaling == "" {
		e[prefix+"rope.scaling.type"] = ValueOf("linear")
	}
	fill("rope.scaling.original_context_length", e.Arch("context_length"))
	if size, _ := e.Arch("vocab_size").Int(); size == int64(e[KeyTokens].Len()) {
		delete(e, prefix+"vocab_size")
	}
	// Some converters keep a model's draft layers, which are counted as blocks and are not run.
	if draft, _ := e.Arch("nextn_predict_layers").Int(); draft > 0 {
		blocks, _ := e.Arch("block_count").Int()
		e[prefix+"block_count"] = ValueOf(blocks - draft)
	}
	return e
}

// isPerLayer reports whether llama.cpp takes one number for all layers in place of a list.
func isPerLayer(key string) bool {
	return slices.ContainsFunc([]string{".head_count", ".head_count_kv", "feed_forward_length", ".expert_used_count"},
		func(suffix string) bool { return strings.HasSuffix(key, suffix) })
}

// collapsed is the one value of an array whose items are all the same, and otherwise the value as it is.
func (v Value) collapsed() Value {
	only := v
	for item := range v.Items() {
		if only.Kind == Array {
			only = item
		} else if !item.equals(only) {
			return v
		}
	}
	return only
}

// equals compares numbers by value, whatever their width.
func (v Value) equals(other Value) bool {
	if v.Kind == other.Kind && bytes.Equal(v.raw, other.raw) {
		return true
	}
	if v.Kind == Array && other.Kind == Array {
		return v.Len() == other.Len() && firstUnequal(v, other) == v.Len()
	}
	mine, isNumber := v.Float()
	theirs, alsoNumber := other.Float()
	return isNumber && alsoNumber && mine == theirs
}

// firstUnequal is the length of the start that two arrays share.
func firstUnequal(a, b Value) (index int) {
	theirs := slices.Collect(b.Items())
	for item := range a.Items() {
		if index == len(theirs) || !item.equals(theirs[index]) {
			break
		}
		index++
	}
	return index
}

func (v Value) item(index int) Value {
	for item := range v.Items() {
		if index == 0 {
			return item
		}
		index--
	}
	return Value{}
}

// spell writes a setting for people. Of a long text or array it gives the place where the other model's differs.
func (m Metadata) spell(key string, other Metadata) string {
	value, rival := m[key], other[key]
	if text, isText := value.Text(); isText {
		rivalText, _ := rival.Text()
		return display.Excerpt(text, rivalText)
	}
	switch id, isWhole := value.Int(); {
	case !value.Exists():
		return "unset"
	case isWhole && strings.HasSuffix(key, "_token_id"):
		return m.spellToken(int(id))
	case value.Kind != Array:
		return fmt.Sprint(value.Any())
	}
	index := firstUnequal(value, rival)
	if rival.Kind != Array || index == min(value.Len(), rival.Len()) {
		return fmt.Sprintf("a list of %d", value.Len())
	}
	item := Metadata{"": value.item(index)}.spell("", nil)
	if key == keyTokenTypes || key == keyScores {
		return item + " for token " + m.spellToken(index)
	}
	return fmt.Sprintf("%s at index %d", item, index)
}

func (m Metadata) spellToken(id int) string {
	piece, known := m[KeyTokens].item(id).Text()
	if !known {
		return fmt.Sprint(id)
	}
	return fmt.Sprintf("%d (%.40q)", id, piece)
}

// spellSetting adds the default that stands for a key which is unset.
func spellSetting(key string, own, ownEffective, other Metadata) string {
	text := own.spell(key, other)
	if !own[key].Exists() && ownEffective[key].Exists() {
		text += " (so " + ownEffective.spell(key, nil) + ")"
	}
	return cmp.Or(text, `""`)
}

// SettingsToKeep gives all that a later comparison needs of a checkpoint.
func SettingsToKeep(files []model.File) (model.Settings, error) {
	metadata, err := SettingsOf(files)
	if err != nil {
		return model.Settings{}, err
	}
	// What is kept is shared, and a quantiser notes where its importance matrix lay.
	for key, value := range metadata {
		if text, _ := value.Text(); harmlessKeys.MatchString(key) &&
			(path.IsAbs(text) || strings.HasPrefix(text, "~/")) {
			metadata[key] = ValueOf(path.Base(text))
		}
	}
	return model.Settings{Content: metadata.Encode(), Vocabulary: metadata[KeyTokens].Len()}, nil
}

// SettingsToCompare gives both sides of a comparison, from what was kept of the reference and the candidate's files.
func SettingsToCompare(kept []byte, files []model.File) (reference, candidate Metadata, err error) {
	header, err := Read(bytes.NewReader(kept), int64(len(kept)))
	if err != nil {
		return nil, nil, err
	}
	candidate, err = SettingsOf(files)
	return header.Metadata, candidate, err
}

// SettingsOf is ReadSettings for a checkpoint, with a bad file as its problem.
func SettingsOf(files []model.File) (Metadata, error) {
	var shards []string
	for _, file := range model.Shards(files) {
		shards = append(shards, file.Path)
	}
	metadata, err := ReadSettings(shards)
	if bad, isBad := errors.AsType[*FormatError](err); isBad {
		return nil, evidence.Problemf(evidence.CauseBadCheckpoint, "its settings cannot be read: %v", bad.Reason).
			Then("download or convert the checkpoint again")
	}
	return metadata, err
}
