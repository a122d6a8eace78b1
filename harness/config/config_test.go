package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"census/harness/evidence"
)

const minimal = "engine: e\nimage: i\ncheckpoints:\n  a: {path: a.gguf}\n"

func parse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse("/work dir/census.yaml", []byte(text))
	require.NoError(t, err)
	require.NoError(t, cfg.Err())
	return cfg
}

func problemsOf(text string) string {
	cfg, err := Parse("c.yaml", []byte(text))
	if err == nil {
		err = cfg.Err()
	}
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestDefaults(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	t.Setenv("XDG_CACHE_HOME", "/xdg")
	cfg := parse(t, minimal)
	assert.Equal(t, "a", cfg.Reference)
	assert.Equal(t, NoGPU, cfg.GPU)
	assert.Equal(t, Path("/work dir/results"), cfg.Results)
	assert.Equal(t, "census", filepath.Base(string(cfg.Cache)))
	assert.Equal(t, Duration(7*24*time.Hour), cfg.ReuseFor)
}

func TestKnobsKeepTheirSpelling(t *testing.T) {
	cfg := parse(t, minimal+"knobs: {A: 0, B: off, C: 1e3, D: 010, E: 1.50, F: '', G: True}\n")
	assert.Equal(t, Knobs{"A": "0", "B": "off", "C": "1e3", "D": "010", "E": "1.50", "F": "", "G": "True"}, cfg.Knobs)
}

func TestPaths(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	t.Setenv("MODELS", "/srv/m")
	cfg := parse(t, `
engine: e
image: i
reference: z
checkpoints:
  z: ~/z.gguf
  y: {path: "${MODELS}/a, b: é.gguf", n-gpu-layers: 20}
  x: {path: ../$x.gguf}
  w: {path: "hf://o/r/w.gguf"}
`)
	var paths []Path
	for _, checkpoint := range cfg.Checkpoints {
		paths = append(paths, checkpoint.Path)
	}
	assert.Equal(t, []Path{"/home/u/z.gguf", "/srv/m/a, b: é.gguf", "/$x.gguf", "hf://o/r/w.gguf"}, paths)
	assert.Equal(t, Knobs{"n-gpu-layers": "20"}, cfg.Checkpoints[1].Knobs)
}

func TestCorpusForms(t *testing.T) {
	hash := strings.Repeat("ab", 32)
	for text, want := range map[string]Corpora{
		"/t/wiki.txt":                           {{Name: "wiki", Path: "/t/wiki.txt"}},
		"[/t/a.txt, /t/b.jsonl]":                {{Name: "a", Path: "/t/a.txt"}, {Name: "b", Path: "/t/b.jsonl"}},
		"{prose: /t/a.txt, code: {path: /t/b}}": {{Name: "prose", Path: "/t/a.txt"}, {Name: "code", Path: "/t/b"}},
		"{path: 'https://h/w.txt', sha256: " + strings.ToUpper(hash) + "}": {
			{Name: "w", Path: "https://h/w.txt", SHA256: Digest(hash)},
		},
	} {
		assert.Equal(t, want, parse(t, minimal+"corpus: "+text).Corpora, text)
	}
}

func TestSavedAnyWay(t *testing.T) {
	text := minimal + "gpu: rocm\nknobs: {A: 1}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	want := parse(t, text)
	for _, saved := range []string{
		"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16, strings.Replace(text, "rocm", "ROCm", 1),
	} {
		assert.Equal(t, want, parse(t, saved))
	}
}

func TestAnchors(t *testing.T) {
	cfg := parse(t, `
x-common: &common {path: base.hgn, ngram_table: /n1.hgn}
engine: e
image: i
reference: a
checkpoints:
  a: *common
  b: {<<: *common, ngram_table: /n2.hgn}
`)
	assert.Equal(t, cfg.Checkpoints[0].Path, cfg.Checkpoints[1].Path)
	assert.Equal(t, []Path{"/n1.hgn", "/n2.hgn"}, []Path{cfg.Checkpoints[0].NgramTable, cfg.Checkpoints[1].NgramTable})
}

func TestSettings(t *testing.T) {
	cfg := parse(t, minimal+"stages:\n  s: {depths: [32k, 32_768, 1M], timeout: 1.5d}\n  empty:\n")
	settings := struct {
		Limits `yaml:",inline"`
		Depths []Count `yaml:"depths"`
		Kept   int     `yaml:"kept"`
	}{Kept: 3}
	assert.True(t, cfg.Settings("s", &settings))
	assert.Equal(t, []Count{32768, 32768, 1 << 20}, settings.Depths)
	assert.Equal(t, Duration(36*time.Hour), settings.Timeout)
	assert.Equal(t, 3, settings.Kept)
	assert.True(t, cfg.Settings("empty", &settings))
	assert.False(t, cfg.Settings("absent", &settings))
	assert.NoError(t, cfg.Err())
}

func TestIDIsTheSameThroughASymlink(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir, link))
	id := func(dir, name string) evidence.Digest {
		cfg, err := Parse(filepath.Join(dir, name), []byte(minimal))
		require.NoError(t, err)
		return cfg.ID()
	}
	assert.Equal(t, id(dir, "a.yaml"), id(link, "a.yaml"))
	assert.NotEqual(t, id(dir, "a.yaml"), id(dir, "b.yaml"))
}

func TestEveryProblemAtOnce(t *testing.T) {
	assert.Equal(t, `c.yaml:3: gpu: unknown back end "rocn" (did you mean "rocm"?)
c.yaml:4: refrnce: unknown key "refrnce" (did you mean "reference"?)
c.yaml:6: checkpoints.a.sha256: cannot use "12": write the 64 hex digits that sha256sum prints
c.yaml:7: checkpoints.a: already set on line 6; keep one of the two
c.yaml:8: reuse_for: cannot use "7": write a length of time with its unit, such as 90s, 30m, 12h or 7d
c.yaml:10: gates.kl_mean: give a max or a min, as in {max: 0.15}
c.yaml:12: stop_units: write a list here, as in [a, b]`, problemsOf(`engine: e
image: i
gpu: rocn
refrnce: a
checkpoints:
  a: {path: a, sha256: 12}
  a: {path: b}
reuse_for: 7
gates:
  kl_mean: {}
  top1: {min: 90}
stop_units: serve.service
`))
}

func TestLimitsNameThemselves(t *testing.T) {
	assert.Contains(t, problemsOf("x-long: &a "+strings.Repeat("x", 500<<10)+"\nstop_units: [*a, *a]"),
		"1 MiB with its aliases expanded")
	assert.Contains(t, problemsOf("a: "+strings.Repeat("[", 20_000)), "nested 32 deep")
}

func TestRefusals(t *testing.T) {
	bomb := "a: &a [1,1,1,1,1,1,1,1,1,1]\n"
	for name := 'b'; name < 'm'; name++ {
		bomb += string(name) + ": &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+",", 10) + "]\n"
	}
	for text, want := range map[string]string{
		"":                                      "holds no settings",
		"engine: e\n\timage: i\n":               "c.yaml:2: found a tab",
		minimal + "---\nengine: f\n":            "c.yaml:5: a second YAML document",
		minimal + "results: ${NOT_SET_1}\n":     "the variable NOT_SET_1 is not set",
		minimal + "corpus: https://h/w.txt":     "a URL needs a hash",
		minimal + "corpus: [a/t.txt, t.txt]":    `two texts are called "t"`,
		minimal + "knobs: {A: [1]}\n":           "knobs.A: write one value",
		minimal + "knobs: {A: }\n":              "knobs.A: give it a value",
		minimal + "  b: {path: b}\n":            "reference: name the checkpoint that you trust, one of a, b",
		minimal + "gates: {ppl: {max: .nan}}":   "write a number",
		minimal + "results: s3://bucket":        "results: name a folder on this host",
		minimal + `results: ""`:                 "results: name a folder on this host",
		minimal + "drift: {tolerance: {ppl: }}": "give it a number",
		minimal + "  b: {path: b, n-gpu-layers: 1, knobs: {n-gpu-layers: 2}}": "keep one of the two",
		"engine: e\nimage:\u00a0i\ngpu: none":                                 "line 2 has a no-break space",
		"```yaml\nengine: e\n```":                                             "remove the ``` lines",
		"a: &a [*a]\n":                                                        "nested 32 deep",
		bomb:                                                                  "at most 100000 values",
		strings.Repeat("#", maxBytes+1):                                       "at most 1 MiB",
	} {
		assert.Contains(t, problemsOf(text), want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(minimal + "corpus: {a: b}\nknobs: &k {A: 1}\ngates: {<<: *k}\n")
	f.Fuzz(func(t *testing.T, text string) {
		for line := range strings.Lines(problemsOf(text)) {
			assert.Regexp(t, `^c\.yaml:\d+: `, line)
			break
		}
	})
}
