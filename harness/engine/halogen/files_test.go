package halogen

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/standin"
	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model/hgn"
	"census/harness/runtime"
)

func folder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, map[string]string{
		"m/v2.hgn":          string(standin.Weights{}.Bytes()),
		"m/w4b.hgn":         string(standin.Weights{OwnTable: true, ModelID: w4bID}.Bytes()),
		"m/w4b.overlay.hgn": "", "m/speed.hgn": "", "m/" + hgn.TableName: "", "m/" + hgn.HeadName: "", "m/" +
			hgn.VisionName: "",
		"m/q-00001-of-00002.gguf": "GGUF", "m/q-00002-of-00002.gguf": "GGUF", "m/r.gguf": "GGUF", "m/r.hgn": "",
		"m/r.hgn.json":               "",
		"m/tokenizer/tokenizer.json": "", "m/tokenizer/.DS_Store": "",
		"other/table.hgn": "", "other/tokenizer.json": "", "other/chat_template.jinja": "",
		"m/dense.hgn": string(standin.Weights{ModelID: "qwen3.8-27b-ht4"}.Bytes()), "m/" + hgn.Vision27BName: "",
		"lone/v2.hgn": "damaged", "lone/" + hgn.DrafterNames[1]: "", "corpus.txt": "a b",
	})
	return dir
}

func TestFilesAreAllThatTheEnginePicksUp(t *testing.T) {
	dir := folder(t)
	const table, tokenizer, head = "ngram_table=m/" +
		hgn.TableName, "tokenizer/tokenizer.json=m/tokenizer/tokenizer.json", "draft_head=m/" + hgn.HeadName
	for checkpoint, want := range map[string][]string{
		"{path: m/v2.hgn}":  {"weights=m/v2.hgn", table, tokenizer},
		"{path: m/w4b.hgn}": {"weights=m/w4b.hgn", "overlay=m/w4b.overlay.hgn", tokenizer},
		"{path: m/w4b.hgn, knobs: {HALOGEN_CK_OVERLAY: none}}": {"weights=m/w4b.hgn", tokenizer},
		"{path: m/w4b.hgn, knobs: {HALOGEN_CK_OVERLAY: /models/speed.hgn}}": {
			"weights=m/w4b.hgn", "overlay=m/speed.hgn", tokenizer,
		},
		"{path: m/v2.hgn, knobs: {HALOGEN_VISION_TOWER: 1, HALOGEN_MATMUL_TUNING_FILE: /models/speed.hgn}}": {
			"weights=m/v2.hgn", table, "knob/HALOGEN_VISION_TOWER=m/" + hgn.VisionName,
			"knob/HALOGEN_MATMUL_TUNING_FILE=m/speed.hgn", tokenizer,
		},
		"{path: m/v2.hgn, ngram_table: other/table.hgn, tokenizer: other}": {
			"weights=m/v2.hgn", "ngram_table=other/table.hgn",
			"tokenizer/chat_template.jinja=other/chat_template.jinja", "tokenizer/tokenizer.json=other/tokenizer.json",
		},
		"{path: m/dense.hgn, knobs: {HALOGEN_VISION_TOWER: 1}}": {
			"weights=m/dense.hgn", "knob/HALOGEN_VISION_TOWER=m/" + hgn.Vision27BName, tokenizer,
		},
		"{path: m/q-00002-of-00002.gguf}": {
			"weights=m/q-00001-of-00002.gguf", "weights.2=m/q-00002-of-00002.gguf", head, tokenizer,
		},
		"{path: m/r.gguf}": {"weights=m/r.gguf", head, "repack_cache=m/r.hgn", tokenizer},
		"{path: lone/v2.hgn}": {
			"weights=lone/v2.hgn", "drafter/" + hgn.DrafterNames[1] + "=lone/" + hgn.DrafterNames[1],
		},
	} {
		h := configure(t, dir, "checkpoints: {a: "+checkpoint+"}")
		require.NoError(t, h.cfg.Err())
		files, err := h.Files(h.cfg.Checkpoints[0])
		require.NoError(t, err)
		var got []string
		for _, file := range files {
			got = append(got, file.Role+"="+file.Path[len(dir)+1:])
		}
		assert.Equal(t, want, got, checkpoint)
	}
}

func TestNamedTokenizerNeverFallsBack(t *testing.T) {
	h := configure(t, folder(t), "checkpoints: {a: {path: m/v2.hgn, tokenizer: lone}}")
	_, err := h.Files(h.cfg.Checkpoints[0])
	assert.ErrorContains(t, err, "not a folder with a tokenizer.json")
}

// dryScore is the container that would score the config's checkpoint against a dump that does not exist.
func dryScore(t *testing.T, h halogen, afterHashing func()) (spec runtime.Spec, said *recorder, err error) {
	t.Helper()
	s, said := newSession()
	s.Checkpoint, s.Scratch = h.cfg.Checkpoints[0], t.TempDir()
	s.Files, err = h.Files(s.Checkpoint)
	require.NoError(t, err)
	afterHashing()
	s.Launch = func(_ context.Context, launched runtime.Spec) (runtime.Process, error) {
		spec = launched
		return nil, engine.ErrDryRun
	}
	request := engine.ScoreRequest{Worst: 5, Corpus: h.cfg.Corpora[0], Dump: "/absent/dump", OtherBatch: true}
	_, err = h.PlanScore(func(any) {}, false).Score(t.Context(), s, request)
	return spec, said, err
}

func TestContainerOfAScore(t *testing.T) {
	dir := folder(t)
	h := configure(t, dir, "corpus: corpus.txt\nknobs: {HALOGEN_CTX: 4096, HSA_XNACK: 1}\n"+
		"checkpoints: {a: {path: m/v2.hgn, ngram_table: other/table.hgn}}")
	spec, said, err := dryScore(t, h, func() {})
	require.ErrorIs(t, err, engine.ErrDryRun)
	assert.Equal(t, []string{
		"ppl", "/models/v2.hgn", "--corpus", "/eval/corpus.txt", "--json", "--chunk", "512", "--seq", "262144",
		"--ref", "/dump/dump", "--per-pos", "/eval/per-position.bin", "--worst", "5",
	}, spec.Args)
	assert.Equal(t, map[string]string{
		"HALOGEN_CTX": "4096", "HSA_XNACK": "1", envCheckpoint: "/models/v2.hgn", envTable: "/ngram/table.hgn",
		envTokenizer: "/tokenizer",
	}, spec.Env)
	assert.Subset(t, spec.Mounts, []runtime.Mount{
		{Source: dir + "/m", Target: "/models"}, {Source: dir + "/m/tokenizer", Target: "/tokenizer"},
		{Source: dir + "/other/table.hgn", Target: "/ngram/table.hgn"}, {Source: "/absent/dump", Target: "/dump/dump"},
	})
	assert.Zero(t, spec.Port)
	assert.Equal(t, gpuStopTimeout, spec.StopTimeout)
	assert.Equal(t, "HALOGEN_CTX", said.effective["server_only_knobs"])
	assert.Len(t, h.cfg.Knobs, 2, "the config's own knobs are left alone")
}

func TestNothingLoadsWithoutItsFiles(t *testing.T) {
	for name, test := range map[string]struct {
		path, remove, late string
		cause              evidence.Cause
	}{
		"tokenizer":    {path: "m/v2.hgn", remove: "m/tokenizer", cause: evidence.CauseBadInput},
		"draft head":   {path: "m/r.gguf", remove: "m/" + hgn.HeadName, cause: evidence.CauseBadInput},
		"late overlay": {path: "m/v2.hgn", remove: "other", late: "m/v2.overlay.hgn", cause: evidence.CauseFileChanged},
	} {
		dir := folder(t)
		require.NoError(t, os.RemoveAll(filepath.Join(dir, test.remove)))
		_, _, err := dryScore(t, configure(t, dir, "corpus: corpus.txt\ncheckpoints: {a: "+test.path+"}"), func() {
			if test.late != "" {
				write(t, dir, map[string]string{test.late: ""})
			}
		})
		assert.Equal(t, test.cause, problemOf(t, err).Cause, name)
	}
}

func TestW4bWithoutItsOverlayIsNoticed(t *testing.T) {
	dir := folder(t)
	h := configure(t, dir, "corpus: corpus.txt\ncheckpoints: {a: m/w4b.hgn}")
	_, said, _ := dryScore(t, h, func() {})
	assert.Empty(t, said.notices)
	require.NoError(t, os.Remove(filepath.Join(dir, "m/w4b.overlay.hgn")))
	_, said, _ = dryScore(t, h, func() {})
	assert.Len(t, said.notices, 1)
}

func TestATensorWrittenAsZerosIsFound(t *testing.T) {
	sound := standin.Weights{}.Bytes()
	zeroed := slices.Clone(sound)
	const checksumAt, payloadBytes = headerBytes + 152, 256
	clear(zeroed[len(zeroed)-payloadBytes:])
	clear(zeroed[checksumAt : checksumAt+4])
	balanced := slices.Clone(zeroed) // its checksum is zero too
	balanced[len(balanced)-1], balanced[len(balanced)-5] = 7, 7
	for content, want := range map[string]int{string(sound): 0, string(zeroed): 1, string(balanced): 0} {
		path := filepath.Join(t.TempDir(), "m.hgn")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		zeros, err := zeroTensors(path)
		require.NoError(t, err)
		assert.Len(t, zeros, want)
	}
}
