package initconfig

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/bits"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"census/configs"
	"census/harness/config"
	"census/harness/display"
	"census/harness/engine/python"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/source"
	"census/harness/tool/inspect"
	"census/harness/tool/inspect/verdict"
)

//go:embed census.yaml.tmpl
var layout string

const (
	// answerRoom is the context that retrieval needs beyond its prompt.
	answerRoom = 256
	leastDepth = 128
	// leastScoredDepth holds an example and one question under any tokenizer.
	leastScoredDepth = 512
	// bytesPerToken is above any tokenizer's average.
	bytesPerToken = 8
)

// Draft is a config fitted to some checkpoints. Its exported fields are the template's.
type Draft struct {
	target
	// Entries start with the reference.
	Entries []entry
	Why     string
	// GPULayers is set where the reference is too large for the GPU.
	GPULayers *int64
	// Packed is set where the reference is a pack, which brings its corpus and settings.
	Sample, Packed, PackedRetrieval bool
	Seq, Windows, Limit             int64
	Depths                          []int64
	SpeedDepths                     []int64
	// Scored is set where retrieval can be scored, and RunsOnce for a config that is not kept.
	Scored, RunsOnce bool
	Notes            []string

	// home is the config's folder.
	home, corpus string
	corpusBytes  int
	// kept starts with the reference.
	kept []*found
}

type entry struct {
	Name, Path string
	// Own is the target of a checkpoint that needs another engine than the config's.
	Own *target
}

func newDraft(ctx context.Context, r Request) (d *Draft, err error) {
	d = &Draft{RunsOnce: r.RunsNow, home: absolute(filepath.Dir(r.File))}
	var format model.Format
	if r.Preset != "" {
		if d.Preset, err = configs.Load(r.Preset); err != nil {
			return nil, err
		}
		format = map[string]model.Format{
			"llama.cpp": model.GGUF, "halogen": model.HGN, "vllm": model.Safetensors,
		}[d.Preset.Engine]
		if format == "" {
			return nil, fmt.Errorf(
				"a folder is for llama.cpp, vllm or halogen; run `census init --preset %s` and edit its paths",
				r.Preset)
		}
	}
	models, format, err := d.findModels(ctx, r.Targets, format)
	if err != nil {
		return nil, err
	}
	reference, err := chooseReference(models, r.Targets)
	if err != nil {
		return nil, err
	}
	d.chooseEntries(reference, models)
	if err := d.chooseEngines(ctx, r); err != nil {
		return nil, err
	}
	d.Packed = reference.Format == model.Pack
	d.PackedRetrieval = d.Packed && len(reference.Pack.Of(evidence.StageNiah)) > 0
	if d.Packed && r.Corpus != "" {
		return nil, errors.New("a pack brings its own corpus; leave out --corpus")
	}
	if !d.Packed {
		if d.corpusBytes, err = d.chooseCorpus(r.Corpus); err != nil {
			return nil, err
		}
	}
	// A glob passes over a file that has only just been written, which suits a nightly run but not
	// a check of a download.
	if !r.RunsNow && len(r.Targets) == 1 && !reference.named && !config.Path(reference.Path).Remote() {
		if glob := globFor(absolute(r.Targets[0]), format, d.kept); glob != "" {
			d.Entries = []entry{d.Entries[0], {Name: "candidates", Path: glob}}
		}
	}
	d.fitStages()
	switch {
	case models[0].named:
		d.Why = "the file that was named first"
	case format == model.HGN:
		d.Why = "the largest file"
	default:
		d.Why = fmt.Sprintf("the most precise file, at %.2f bits per weight", reference.precision)
	}
	if reference.Format == model.GGUF && d.Preset.GPU != config.NoGPU && r.GPU != nil {
		d.fitReference(r.GPU(d.Preset.GPU))
	}
	return d, nil
}

// chooseEntries keeps a damaged file among the candidates: it may be a download, and otherwise verify reports it.
func (d *Draft) chooseEntries(reference *found, models []*found) {
	d.kept = []*found{reference}
	named := []source.Model{{Path: reference.Path, Name: reference.Name}}
	if reference.Format == model.Pack && model.FormatOf(reference.Pack.Files()[0].Name) == model.GGUF {
		named[0].Path = reference.Pack.Files()[0].Name // so that the rows have the names that the publisher's have
	}
	for _, m := range models {
		switch {
		case m == reference:
			continue
		case m.fault != nil:
			d.Notes = append(d.Notes, m.fault.Error())
		case m.kind != reference.kind && m.Format == reference.Format && !m.named:
			d.Notes = append(d.Notes,
				m.title()+" is left out: its architecture, width or size of vocabulary is not the reference's")
			continue
		}
		d.kept, named = append(d.kept, m), append(named, source.Model{Path: m.Path, Name: m.Name})
	}
	for i, name := range source.Names(named, "", "") {
		d.Entries = append(d.Entries, entry{Name: name, Path: d.kept[i].Path})
	}
	// A candidate with a shorter context must fail, and not make the test easier for all.
	d.Limit = reference.context
	for _, m := range d.kept {
		if reference.Format == model.Pack { // which does not say, but whose settings fail such a candidate
			d.Limit = max(d.Limit, m.context)
		}
	}
	if len(d.kept) == 1 {
		d.Notes = append(d.Notes, "there is no candidate yet; put one beside the reference, or name one after it")
	}
	const clearlyMore = 1.1
	if i := slices.IndexFunc(d.kept, func(m *found) bool {
		return m.precision > clearlyMore*reference.precision
	}); i >= 0 && reference.Format != model.Pack {
		d.Notes = append(d.Notes,
			d.kept[i].title()+" is more precise than the reference; if it is the one you trust, name it first")
	}
}

// fitStages cuts the preset's settings down to the reference's context and the text's length.
func (d *Draft) fitStages() {
	var ppl struct {
		Seq     int `yaml:"seq"`
		Windows int `yaml:"windows"`
	}
	var niah struct {
		Method string `yaml:"method"`
		Depths []int  `yaml:"depths"`
	}
	var speed struct {
		Depths []int `yaml:"depths"`
	}
	d.Preset.Settings("ppl", &ppl)
	d.Preset.Settings("niah", &niah)
	d.Preset.Settings("speed", &speed)
	d.Seq = min(int64(ppl.Seq), cmp.Or(d.Limit, int64(ppl.Seq)))
	if d.Build.Static {
		d.Notes = append(d.Notes,
			"this llama.cpp has no libllama, so llama-perplexity scores the whole text, which is slower")
	} else if d.corpusBytes > ppl.Windows*ppl.Seq*bytesPerToken {
		d.Windows = int64(ppl.Windows)
	}
	d.Scored = niah.Method == "scored" && !d.Build.Static && (d.Limit == 0 || d.Limit >= leastScoredDepth)
	d.Depths = d.within(niah.Depths)
	if len(d.Depths) == 0 {
		d.Depths = []int64{1 << (bits.Len64(uint64(max(d.Limit-answerRoom, leastDepth))) - 1)}
	}
	if d.Scored {
		d.Depths[0] = max(d.Depths[0], leastScoredDepth) // A scored depth includes its answers.
	}
	if d.Preset.Engine != python.Transformers.Name && d.Preset.Engine != python.MLX.Name && !d.cannotServe() {
		d.SpeedDepths = d.within(speed.Depths)
	}
}

// within keeps the depths that leave room for an answer in the reference's context.
func (d *Draft) within(depths []int) (kept []int64) {
	for _, depth := range depths {
		if d.Limit == 0 || int64(depth)+answerRoom <= d.Limit {
			kept = append(kept, int64(depth))
		}
	}
	return kept
}

// fitReference leaves on the CPU the share of its layers that the GPU has no room for.
func (d *Draft) fitReference(gpu *inspect.GPU) {
	memory, err := inspect.EstimateMemory(d.kept[0].Headers.Headers, slices.Max(d.Depths)+answerRoom, gpu)
	if err != nil || gpu == nil || *memory.Fits {
		return
	}
	share := float64(gpu.Bytes-memory.WorkingBytes) / float64(memory.WeightBytes+memory.KVCacheBytes)
	layers := verdict.GeometryOf(d.kept[0].Headers.Headers[0].Metadata).Layers
	d.GPULayers = new(max(1, int64(0.9*share*float64(layers))))
	d.Notes = append(d.Notes, fmt.Sprintf("the reference is too large for %s, so only %d layers go there; "+
		"`census inspect` on the folder shows which candidates fit", gpu, *d.GPULayers))
}

func (d *Draft) render() ([]byte, error) {
	parsed, err := template.New("").Funcs(template.FuncMap{
		"scalar": scalar, "comment": display.Line, "path": d.path,
		"corpus": func() string { return d.path(d.corpus) },
		"list":   func(numbers []int64) string { return "[" + display.Numbers(numbers, ", ") + "]" },
	}).Parse(layout)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	err = parsed.Execute(&text, d)
	return []byte(text.String()), err
}

var plainScalar = regexp.MustCompile(`^[A-Za-z/][\w./@:-]*\w$`)

// scalar can use Go's quoting, since YAML has all of its escapes.
func scalar(text string) string {
	if plainScalar.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}

// path is relative where that keeps the config's folder movable as a whole.
func (d *Draft) path(absolute string) string {
	if relative, err := filepath.Rel(d.home, absolute); err == nil && filepath.IsLocal(relative) &&
		!strings.HasPrefix(relative, "~") {
		return scalar(relative)
	}
	return scalar(absolute)
}
