package halogen

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/hgn"
)

// Roles of a checkpoint's other files. A prefix is followed by the name that the engine looks for.
const (
	roleTable       = "ngram_table"
	roleOverlay     = "overlay"
	roleHead        = "draft_head"
	roleRepack      = "repack_cache"
	prefixDrafter   = "drafter/"
	prefixKnob      = "knob/"
	prefixTokenizer = "tokenizer/"
	roleVocabulary  = prefixTokenizer + "tokenizer.json"
)

// modelFiles is a checkpoint with all that the engine reads along with it. Its paths keep
// their symlinks, because the engine finds files by name.
type modelFiles struct {
	header
	dir   string
	knobs config.Knobs
	files []model.File
}

// Files leaves out what is missing unless the config names it, so that a lone download can be verified.
func (h halogen) Files(checkpoint config.Checkpoint) ([]model.File, error) {
	found, err := h.findFiles(checkpoint)
	return found.files, err
}

func (h halogen) findFiles(checkpoint config.Checkpoint) (p modelFiles, err error) {
	weights := string(checkpoint.Path)
	if p.header, err = readHeader(weights); err != nil {
		return modelFiles{}, err
	}
	p.dir, p.knobs = filepath.Dir(weights), h.cfg.KnobsFor(checkpoint)
	if p.gguf {
		p.addGGUF(weights)
	} else {
		p.add(evidence.RoleWeights, weights)
	}
	// Both models may lie in one folder, and only Flash-Next reads the table and the drafters.
	flashNext := p.gguf || !hgn.Is27B(p.modelID, weights)
	switch {
	case checkpoint.NgramTable != "":
		p.add(roleTable, string(checkpoint.NgramTable))
	case flashNext && !p.gguf && !p.ownTable:
		p.addBeside(roleTable, hgn.TableName)
	}
	if p.knobs[envOverlay] == "" {
		p.addBeside(roleOverlay, hgn.OverlayName(filepath.Base(p.path(evidence.RoleWeights))))
	}
	if flashNext && p.knobs[envOverlay] == "" {
		for _, name := range hgn.DrafterNames {
			p.addBeside(prefixDrafter+name, name)
		}
	}
	if hgn.WantsVision(p.knobs) {
		p.addBeside(prefixKnob+hgn.VisionKnob, hgn.VisionNameFor(p.modelID, weights))
	}
	p.addKnobFiles()
	if err := p.addTokenizer(string(checkpoint.Tokenizer)); err != nil {
		return modelFiles{}, err
	}
	return p, nil
}

func (p *modelFiles) addGGUF(weights string) {
	shards := gguf.ShardFiles(weights)
	p.files = append(p.files, shards...)
	if p.knobs[envHead] == "" {
		p.addBeside(roleHead, hgn.HeadName)
	}
	// The engine loads a repacked copy in place of the shards, trusting only their sizes and times.
	name := filepath.Base(shards[0].Path)
	shard, _ := gguf.ParseShard(name)
	for _, stem := range []string{strings.TrimSuffix(name, ".gguf"), shard.Prefix} {
		if isFile(filepath.Join(p.dir, stem+".hgn.json")) && p.path(roleRepack) == "" {
			p.addBeside(roleRepack, stem+".hgn")
		}
	}
}

// addKnobFiles adds what knobs name under /models. Any other path is in the image, which its digest pins.
func (p *modelFiles) addKnobFiles() {
	roles := map[string]string{envOverlay: roleOverlay, envHead: roleHead}
	for _, name := range slices.Sorted(maps.Keys(p.knobs)) {
		if value := p.knobs[name]; inModels(value) {
			file := filepath.Join(p.dir, strings.TrimPrefix(path.Clean(value), modelsDir))
			if info, err := os.Stat(file); err != nil || !info.IsDir() {
				p.add(cmp.Or(roles[name], prefixKnob+name), file)
			}
		}
	}
}

func inModels(value string) bool { return strings.HasPrefix(path.Clean(value), modelsDir+"/") }

func (p *modelFiles) addTokenizer(named string) error {
	dir := cmp.Or(named, filepath.Join(p.dir, "tokenizer"))
	if !isFile(filepath.Join(dir, "tokenizer.json")) {
		if named == "" {
			return nil
		}
		// The engine would fall back on the one beside the checkpoint.
		return evidence.Problemf(evidence.CauseBadInput, "%s is not a folder with a tokenizer.json", named).
			Then("point `tokenizer` at the folder that holds it")
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		weights := slices.Contains([]string{".hgn", ".gguf", ".safetensors"}, filepath.Ext(name))
		if file := filepath.Join(dir, name); !weights && name[0] != '.' && isFile(file) {
			p.add(prefixTokenizer+name, file)
		}
	}
	return err
}

func (p *modelFiles) add(role, file string) {
	p.files = append(p.files, model.File{Role: role, Path: file})
}

func (p *modelFiles) addBeside(role, name string) {
	if file := filepath.Join(p.dir, name); isFile(file) {
		p.add(role, file)
	}
}

func (p *modelFiles) path(role string) string { return model.PathOf(p.files, role) }

func isFile(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular()
}
