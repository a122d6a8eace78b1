package initconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/source"
	"census/harness/source/hub"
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
	// precision is bits a weight, or for a .hgn file its size.
	precision float64
	// kind is equal for models that can be compared.
	kind    string
	context int64
}

// findModels keeps the models of one format. Unless that is given, it prefers .hgn files, which only halogen runs.
func findModels(ctx context.Context, targets []string, format model.Format) ([]*found, model.Format, error) {
	var models []*found
	for _, target := range targets {
		if config.Path(target).Remote() && !hub.IsAddress(target) {
			return nil, "", fmt.Errorf("cannot use %s; name a file, a folder or hf://owner/repo", hub.Redact(target))
		}
		// A shell's glob names every shard of a model.
		isShard := len(gguf.Shards(target)) > 1
		target = gguf.FirstShard(target)
		read, single, err := inspect.ReadHeaders(ctx, absolute(target))
		if err != nil {
			return nil, "", err
		}
		for _, headers := range read {
			m := &found{Headers: headers, named: single}
			if single && config.Path(target).Remote() {
				m.Path = target // and not this day's commit
			}
			m.fault = m.describe()
			accessory := len(headers.Headers) > 0 && !source.IsModel(headers.Headers[0].Metadata)
			repeated := slices.ContainsFunc(models, func(other *found) bool { return other.Path == m.Path })
			if repeated && single && !isShard {
				return nil, "", fmt.Errorf("%s is named twice; give the reference, and then other files to compare with it", target)
			}
			if accessory && single && len(models) == 0 {
				return nil, "", fmt.Errorf("%s goes with a model and is not one itself; name the reference first", target)
			}
			if !repeated && !accessory {
				models = append(models, m)
			}
		}
	}
	isHGN := func(m *found) bool { return model.FormatOf(m.Path) == model.HGN }
	if format == "" && slices.ContainsFunc(models, isHGN) {
		format = model.HGN
	}
	format = cmp.Or(format, model.GGUF)
	models = slices.DeleteFunc(models, func(m *found) bool { return !m.named && model.FormatOf(m.Path) != format })
	if len(models) == 0 {
		return nil, "", fmt.Errorf("there is no model (%s) in %s; name another folder", format, strings.Join(targets, ", "))
	}
	return models, format, nil
}

func (m *found) describe() error {
	if m.Err != nil || model.FormatOf(m.Path) == model.HGN {
		m.precision = float64(m.Bytes)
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

// chooseReference takes a file that is named first, or else the most precise of the commonest kind.
// A base model tends to have the shortest name,
// and where there is a BF16 file the F16 one was made from it.
func chooseReference(models []*found) (*found, error) {
	if models[0].named {
		return models[0], models[0].fault
	}
	sound := slices.DeleteFunc(slices.Clone(models), func(m *found) bool { return m.fault != nil })
	if len(sound) == 0 {
		return nil, errors.Join(errors.New("no checkpoint there can be the reference"), models[0].fault)
	}
	members := map[string]int{}
	for _, m := range sound {
		members[m.kind]++
	}
	original := func(m *found) int { return strings.Count(source.Tag(m.Path), "BF16") }
	return slices.MaxFunc(sound, func(a, b *found) int {
		return cmp.Or(cmp.Compare(members[a.kind], members[b.kind]), cmp.Compare(a.precision, b.precision),
			cmp.Compare(original(a), original(b)), cmp.Compare(len(b.Path), len(a.Path)))
	}), nil
}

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
	for _, start := range []string{"", source.Escape(prefix)} {
		pattern := filepath.Join(dir, folders+start+"*"+string(format))
		if match, err := source.MatchLocal(pattern, []model.Format{format}); err == nil && len(match.Models) == len(kept) {
			return pattern
		}
	}
	return ""
}
