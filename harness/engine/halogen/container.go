package halogen

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/hgn"
	"census/harness/runtime"
	"census/harness/source/corpus"
)

// The names under which files are mounted. Knobs name files under modelsDir, so it is part of the config's format.
const (
	modelsDir    = "/models"
	tokenizerDir = "/tokenizer"
	tableDir     = "/ngram" // for a table that is not beside its checkpoint
	workDir      = "/eval"
	dumpDir      = "/dump"
	corpusName   = "corpus.txt"
)

// Killing the engine with GPU work pending can strand tens of GiB until a reboot,
// so it gets the time that its own server allows it.
const gpuStopTimeout = 30 * time.Second

// serverKnobs appear to do nothing in ppl and niah.
var serverKnobs = []string{
	envContext, "HALOGEN_KV_POOL_POSITIONS", "HALOGEN_KV_SLOTS", "HALOGEN_MAX_TOK", "HALOGEN_MODEL_ID",
	"HALOGEN_SPEC_ADAPT",
}

// modelSpec is a container that can load the session's checkpoint, less its arguments.
func (h halogen) modelSpec(s *engine.Session) (runtime.Spec, error) {
	p, err := h.findFiles(s.Checkpoint)
	if err != nil {
		return runtime.Spec{}, err
	}
	if err := p.checkLoadable(s); err != nil {
		return runtime.Spec{}, err
	}
	spec := runtime.Spec{Env: p.knobs, StopTimeout: gpuStopTimeout}
	spec.Env[envCheckpoint] = s.Path(modelsDir, filepath.Base(p.path(evidence.RoleWeights)))
	spec.Env[envTokenizer] = s.Path(tokenizerDir)
	var models, tokenizer []string
	for _, file := range p.files {
		switch name := filepath.Base(file.Path); {
		case strings.HasPrefix(file.Role, prefixTokenizer):
			tokenizer = append(tokenizer, file.Path)
		case file.Role == roleTable && filepath.Dir(file.Path) != p.dir:
			spec.Env[envTable] = s.Path(tableDir, name)
			spec.Mounts = append(spec.Mounts, runtime.Mount{Source: file.Path, Target: spec.Env[envTable]})
		case file.Role == roleTable:
			spec.Env[envTable] = s.Path(modelsDir, name)
			fallthrough
		default:
			models = append(models, file.Path)
		}
	}
	spec.Mounts = slices.Concat(
		mountFolder(p.dir, s.Path(modelsDir), models), mountFolder(filepath.Dir(tokenizer[0]), s.Path(tokenizerDir),
			tokenizer), spec.Mounts)
	return spec, nil
}

// w4bID is the model id of the 4-bit checkpoint that is published together with an overlay.
const w4bID = "qwen3.8-flash-next"

// predates27B matches the releases before 0.21.0.
var predates27B = regexp.MustCompile(`^0\.(1?\d|20)\.`)

func (p *modelFiles) checkLoadable(s *engine.Session) error {
	version := s.Image.Env["HALOGEN_IMAGE_VERSION"]
	switch {
	case !slices.EqualFunc(p.files, s.Files, func(a, b model.File) bool { return a.Role == b.Role }):
		return evidence.Problemf(evidence.CauseFileChanged, "a file beside %s came or went after hashing",
			s.Checkpoint.Path).
			Then("run again once the folder has settled")
	case hgn.Is27B(p.modelID, "") && predates27B.MatchString(version):
		return evidence.Problemf(evidence.CauseUnsupported, "halogen %s cannot load Qwen3.8-27B", version).
			Then("use image 0.21.0 or later, as `census init --preset halogen-27b` does")
	case p.path(roleVocabulary) == "":
		return evidence.Problemf(evidence.CauseBadInput, "there is no tokenizer/tokenizer.json in %s", p.dir).
			Then("download the tokenizer folder there, or name it in the checkpoint's `tokenizer`")
	case p.gguf && p.path(roleHead) == "":
		return evidence.Problemf(evidence.CauseBadInput, "halogen cannot load a GGUF without its draft head").
			Then("download %s into %s", hgn.HeadName, p.dir)
	case p.modelID == w4bID && p.path(roleOverlay) == "" && p.knobs[envOverlay] == "":
		s.Noticef(
			"this checkpoint has w4b's model id but no .overlay.hgn beside it; w4b scores 6 to 9%% worse without one")
	}
	return nil
}

// mountFolder shows dir at target. A symlink would dangle there, so where one is on
// the way to any of the files that matter, those are mounted one by one instead.
func mountFolder(dir, target string, files []string) []runtime.Mount {
	var mounts []runtime.Mount
	realDir, _ := filepath.EvalSymlinks(dir) // podman reports a path that is gone
	linked := false
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		name, _ := filepath.Rel(dir, file)
		resolved, _ := filepath.EvalSymlinks(file)
		linked = linked || resolved != filepath.Join(realDir, name)
		mounts = append(mounts, runtime.Mount{Source: file, Target: path.Join(target, name)})
	}
	if linked {
		return mounts
	}
	return []runtime.Mount{{Source: dir, Target: target}}
}

// fileSpec runs a mode that reads only the checkpoint's own file.
func fileSpec(s *engine.Session, mode string, flags ...string) runtime.Spec {
	weights := string(s.Checkpoint.Path)
	inside := s.Path(modelsDir, filepath.Base(weights))
	return runtime.Spec{
		Args:        append([]string{mode, inside}, flags...),
		Env:         map[string]string{envCheckpoint: inside},
		Mounts:      mountFolder(filepath.Dir(weights), s.Path(modelsDir), []string{weights}),
		StopTimeout: time.Second,
	}
}

// pass is a run of ppl or niah over a corpus.
type pass struct {
	runtime.Spec
	// dir is this host's side of workDir.
	dir  string
	text corpus.Text
}

func (h halogen) newPass(s *engine.Session, mode string, source config.Corpus) (p pass, err error) {
	if p.Spec, err = h.modelSpec(s); err != nil {
		return p, err
	}
	if source.Path == "" {
		return p, evidence.Problemf(evidence.CauseBadInput, "halogen's %s needs a text", mode).
			Then("name one under `corpus`")
	}
	if p.text, err = corpus.Read(string(source.Path)); err != nil {
		return p, err
	}
	if p.dir, err = os.MkdirTemp(s.Scratch, mode); err != nil {
		return p, err
	}
	p.Args = []string{mode, p.Env[envCheckpoint], "--corpus", s.Path(workDir, corpusName), "--json"}
	p.Mounts = append(p.Mounts, runtime.Mount{Source: p.dir, Target: s.Path(workDir), Writable: true})
	if idle := slices.DeleteFunc(slices.Clone(serverKnobs), func(name string) bool {
		return p.Env[name] == ""
	}); len(idle) > 0 {
		s.Effective("server_only_knobs", strings.Join(idle, " "))
	}
	return p, os.WriteFile(filepath.Join(p.dir, corpusName), p.text.Content, 0o600)
}
