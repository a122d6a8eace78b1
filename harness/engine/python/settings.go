package python

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/engine/chat"
	"census/harness/engine/scoring"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/safetensors"
)

// CompareProtocol implements engine.Comparer. The version is raised whenever a difference could be weighed otherwise.
func (e *Engine) CompareProtocol(config.Checkpoint) (protocol evidence.Fields, inImage bool) {
	return evidence.Fields{"comparer": "safetensors/1"}, true
}

// ReadSettings implements engine.Comparer.
func (e *Engine) ReadSettings(s *engine.Session) (model.Settings, error) {
	return safetensors.SettingsToKeep(s.Files)
}

// CompareSettings implements engine.Comparer. Where the files alone cannot say whether a difference has an effect,
// it asks transformers, on which all three engines rely for that.
// No weights are loaded, and none of the checkpoint's code.
func (e *Engine) CompareSettings(ctx context.Context, s *engine.Session, stored []byte) ([]evidence.Difference, error) {
	candidate, err := safetensors.ReadSettings(s.Files)
	if err != nil {
		return nil, err
	}
	reference, across, err := asFolder(stored, candidate)
	if err != nil {
		return nil, err
	}
	differences := safetensors.CompareSettings(reference, candidate)
	open := map[gguf.Question][]*gguf.Difference{}
	for i, difference := range differences {
		open[difference.Question] = append(open[difference.Question], &differences[i])
	}
	if len(open[gguf.IsRead])+len(open[gguf.ChangesTokens]) == 0 {
		return append(gguf.AsFound(differences), across...), nil
	}
	sh, err := e.startShim(ctx, s, false)
	if err != nil {
		return nil, err
	}
	defer sh.close()
	t := trials{sh, reference, candidate}
	effective, err := t.weighByConfig(ctx, open[gguf.IsRead])
	if err := cmp.Or(err, t.weighByTokens(ctx, open[gguf.ChangesTokens])); err != nil {
		return nil, err
	}
	written := slices.DeleteFunc(gguf.AsFound(differences), func(d evidence.Difference) bool {
		return slices.ContainsFunc(effective, func(other evidence.Difference) bool { return other.Key == d.Key })
	})
	return slices.Concat(written, effective, across), nil
}

// asFolder stands the candidate with a GGUF file's template in for that file, and compares their other settings itself.
func asFolder(stored []byte, candidate safetensors.Settings) (safetensors.Settings, []evidence.Difference, error) {
	if folder, err := safetensors.KeptSettings(stored); folder != nil || err != nil {
		return folder, nil, err
	}
	header, err := gguf.Read(bytes.NewReader(stored), int64(len(stored)))
	if err != nil {
		return nil, nil, err
	}
	reference := candidate
	if template, _ := header.Metadata[gguf.KeyChatTemplate].Text(); template != candidate.Template() {
		reference = candidate.WithTemplate(template)
	}
	return reference, safetensors.CompareWithGGUF(candidate, header.Metadata, model.Safetensors), nil
}

// trials put variations of two checkpoints' settings to transformers.
type trials struct {
	shim                 *shim
	reference, candidate safetensors.Settings
}

// in lays some settings out as a folder, and gives its path as the shim sees it.
func (t trials) in(settings safetensors.Settings, try func(dir string) error) error {
	dir, err := os.MkdirTemp(t.shim.dir, "trial")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // else it goes with the shim's folder
	if err := settings.Write(dir); err != nil {
		return err
	}
	return try(t.shim.Path(workDir, filepath.Base(dir)))
}

// weighByConfig replaces differences in how two configs are written by those in what transformers makes of them.
// Where it cannot read both, each stays a fault.
func (t trials) weighByConfig(ctx context.Context, open []*gguf.Difference) ([]evidence.Difference, error) {
	if len(open) == 0 {
		return nil, nil
	}
	var configs []safetensors.Config
	for _, settings := range []safetensors.Settings{t.reference, t.candidate} {
		var text string
		err := t.in(settings, func(dir string) error {
			return t.shim.call(ctx, "read_config", args{"path": dir}, &text)
		})
		if err != nil || text == "" {
			return nil, err
		}
		config, err := safetensors.ParseConfig([]byte(text))
		if err != nil {
			return nil, err
		}
		configs = append(configs, config)
	}
	for _, difference := range open {
		difference.Severity, difference.Effect = evidence.Harmless, ""
	}
	return safetensors.CompareConfigs(configs[0], configs[1]), nil
}

// weighByTokens leaves each difference a fault if transformers refuses the reference's tokenizer.
func (t trials) weighByTokens(ctx context.Context, open []*gguf.Difference) error {
	if len(open) == 0 {
		return nil
	}
	reference, err := t.render(ctx, t.reference)
	if reference == nil {
		return err
	}
	candidate, err := t.render(ctx, t.candidate)
	if err != nil {
		return err
	}
	err = scoring.Weigh(open, reference, candidate, func(key string) (*scoring.Rendering, error) {
		return t.render(ctx, t.reference.With(key, t.candidate[key]))
	})
	for _, difference := range open {
		if slices.Contains([]string{"tokenizer.pre_tokenizer", "tokenizer.normalizer", "tokenizer.model"},
			difference.Key) {
			scoring.MayActElsewhere(difference)
		}
	}
	return err
}

func (t trials) render(ctx context.Context, settings safetensors.Settings) (r *scoring.Rendering, _ error) {
	var opened *tokenizer
	err := t.in(settings, func(dir string) (err error) {
		opened, err = t.shim.openTokenizer(ctx, dir, true)
		return err
	})
	if opened == nil {
		return nil, err
	}
	r = new(scoring.Rendering)
	ends := settings.Ends()
	if opened.End != nil {
		ends = append(ends, *opened.End)
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ends))) {
		r.Ends = append(r.Ends, strconv.Itoa(id))
	}
	for _, prompt := range scoring.Prompts {
		text := prompt.Text
		if prompt.Request != nil {
			options := args{"add_generation_prompt": true}
			more, _ := prompt.Request["chat_template_kwargs"].(chat.Body)
			maps.Copy(options, args(more))
			text, err = opened.render(ctx, prompt.Request["messages"], prompt.Request["tools"], options)
		}
		if err != nil && !errors.Is(err, scoring.ErrRefused) {
			return nil, err
		}
		var tokens []int32
		if tokens, err = opened.cut(ctx, text, prompt.Request == nil, true); err != nil {
			return nil, err
		}
		r.Texts, r.Tokens = append(r.Texts, text), append(r.Tokens, tokens)
	}
	return r, nil
}
