package initconfig

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/hgn"
	"census/harness/source"
	"census/harness/source/hub"
	"census/harness/source/ollama"
	"census/harness/tool/inspect"
	"census/harness/tool/inspect/verdict"
)

// found is a checkpoint that a target names or holds.
type found struct {
	inspect.Headers
	// named is set where the user gave this very file.
	named bool
	// fault is why it cannot be the reference.
	fault error
	// precision is bits per weight, or for a .hgn file its size.
	precision float64
	// kind is equal for models that can be compared.
	kind    string
	context int64
}

// findModels keeps the models of one format. Unless that is given, it prefers .hgn files, which only halogen runs.
func (d *Draft) findModels(ctx context.Context, targets []string, format model.Format) ([]*found, model.Format, error) {
	var models []*found
	for _, target := range targets {
		if config.Path(target).Remote() && !hub.IsAddress(target) && !ollama.IsAddress(target) {
			return nil, "", fmt.Errorf("cannot use %s; name a file, a folder, hf://owner/repo or ollama://NAME",
				hub.Redact(target))
		}
		// A shell's glob names every shard of a model.
		isShard := len(gguf.Shards(target)) > 1
		target = gguf.FirstShard(target)
		listing, err := inspect.ReadHeaders(ctx, absolute(target))
		if err != nil {
			return nil, "", err
		}
		listing = d.narrow(listing, len(targets) == 1 && format != model.Safetensors)
		d.Notes = append(d.Notes, listing.Notices...)
		for _, headers := range listing.Models {
			m := &found{Headers: headers, named: listing.Single}
			if m.named && config.Path(target).Remote() {
				m.Path = target // and not this day's commit or blob
			}
			m.fault = m.describe()
			accessory := len(headers.Headers) > 0 && !source.IsModel(headers.Headers)
			repeated := slices.ContainsFunc(models, func(other *found) bool { return other.Path == m.Path })
			if repeated && m.named && !isShard {
				return nil, "", fmt.Errorf(
					"%s is named twice; give the reference, and then other files to compare with it", target)
			}
			if accessory && m.named && len(models) == 0 {
				return nil, "", fmt.Errorf("%s goes with a model and is not one itself; name the reference first",
					target)
			}
			if !repeated && !accessory {
				models = append(models, m)
			}
		}
	}
	isHGN := func(m *found) bool { return m.Format == model.HGN }
	if format == "" && slices.ContainsFunc(models, isHGN) {
		format = model.HGN
	}
	// GGUF files and safetensors can be compared, so both are kept unless a preset is for one.
	mixes := format == ""
	format = cmp.Or(format, model.GGUF)
	models = slices.DeleteFunc(models, func(m *found) bool {
		return !m.named && m.Format != format && (!mixes || m.Folder == nil)
	})
	if len(models) == 0 {
		return nil, "", fmt.Errorf("there is no model (%s) in %s; name another folder",
			format, strings.Join(targets, ", "))
	}
	return models, format, nil
}

// narrow decides between the GGUF files in a folder and its safetensors, which are often what they were converted from.
// A folder that is the only target stands for its GGUF files. Among others, a folder of safetensors stands for itself.
func (d *Draft) narrow(listing inspect.Listing, prefersFiles bool) inspect.Listing {
	isFolder := func(m inspect.Headers) bool { return m.Format == model.Safetensors }
	files := slices.DeleteFunc(slices.Clone(listing.Models), isFolder)
	switch i := slices.IndexFunc(listing.Models, func(m inspect.Headers) bool { return m.IsTarget }); {
	case prefersFiles && len(files) > 0 && len(files) < len(listing.Models):
		d.Notes = append(d.Notes,
			"the safetensors there are left out; to trust those, name their folder and then the GGUF files")
		listing.Models = files
	case i >= 0 && (!prefersFiles || len(listing.Models) == 1):
		listing.Models, listing.Single = listing.Models[i:i+1], true
	}
	return listing
}

func (m *found) describeFolder() error {
	if reasons := m.Folder.Incomplete(); len(reasons) > 0 {
		return fmt.Errorf("%s: %s", m.Path, reasons[0])
	}
	totals, _ := m.Folder.Sum()
	settings := m.Folder.Config
	m.precision, m.context = totals.BitsPerWeight(), settings.ContextLength()
	m.kind = fmt.Sprint(settings["model_type"], " ", settings.Number("hidden_size", "n_embd"), " ",
		bits.Len(uint(settings.Number("vocab_size"))))
	return nil
}

func (m *found) describe() error {
	switch {
	case m.Err == nil && m.Folder != nil:
		return m.describeFolder()
	case m.Format == model.Pack:
		return m.Err
	}
	if m.Err != nil || m.Format == model.HGN {
		m.precision = float64(m.Bytes)
		m.kind = m.halogenPreset()
		return m.Err
	}
	if reasons := gguf.Incomplete(m.Headers.Headers); len(reasons) > 0 {
		return fmt.Errorf("%s: %s", m.Path, reasons[0])
	}
	metadata := m.Headers.Headers[0].Metadata
	totals, _ := gguf.Sum(m.Headers.Headers...)
	m.precision, m.context = totals.BitsPerWeight(), metadata.ContextLength()
	// Only the vocabulary's order of size counts. A file whose tokenizer is merely wrong must be measured, and fail.
	vocabulary := bits.Len(uint(metadata[gguf.KeyTokens].Len()))
	m.kind = fmt.Sprint(metadata.Architecture(), " ", verdict.GeometryOf(metadata).Embedding, " ", vocabulary)
	if totals.Tensors == 0 {
		return fmt.Errorf("%s holds no tensors", m.Path)
	}
	return nil
}

// halogenPreset is the preset whose image can load a .hgn file.
func (m *found) halogenPreset() string {
	if hgn.Is27B(hgn.ModelID(model.ReadStart(m.Path)), m.Path) {
		return "halogen-27b"
	}
	return "halogen"
}

// title is what to call the model in a message.
func (m *found) title() string { return cmp.Or(m.Name, filepath.Base(m.Path)) }

// globFor finds a pattern within dir that matches the kept models and no other, or returns "".
func globFor(dir string, format model.Format, kept []*found) string {
	prefix, folders := filepath.Base(kept[0].Path), ""
	for _, m := range kept {
		for !strings.HasPrefix(filepath.Base(m.Path), prefix) {
			prefix = prefix[:len(prefix)-1]
		}
		if filepath.Dir(m.Path) != dir {
			folders = "**/"
		}
	}
	prefix = prefix[:strings.LastIndexAny(prefix, "-_.")+1]
	isStranger := func(matched source.Model) bool {
		return !slices.ContainsFunc(kept, func(m *found) bool { return m.Path == matched.Path })
	}
	for _, start := range []string{"", source.Escape(prefix)} {
		pattern := filepath.Join(dir, folders+start+"*"+string(format))
		match, err := source.MatchLocal(pattern, []model.Format{format})
		if err == nil && len(match.Models) == len(kept) && !slices.ContainsFunc(match.Models, isStranger) {
			return pattern
		}
	}
	return ""
}
