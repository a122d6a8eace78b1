package schema

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"census/configs"
	"census/harness/config"
	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/stages"
)

var update = flag.Bool("update", false, "rewrite docs/schema")

const published = "../../../docs/schema"

func TestPublishedSchemasAreCurrent(t *testing.T) {
	files, err := Files("../../..", stages.Catalog)
	require.NoError(t, err)
	for name, content := range files {
		path := filepath.Join(published, name)
		if *update {
			require.NoError(t, os.WriteFile(path, content, 0o644))
		}
		committed, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(content, committed),
			"docs/schema/%s is out of date; run go test ./harness/dev/schema -update", name)
	}
}

func compiled(t *testing.T, name string) *validator.Schema {
	t.Helper()
	schema, err := validator.NewCompiler().Compile(filepath.Join(published, name))
	require.NoError(t, err)
	return schema
}

func validYAML(t *testing.T, schema *validator.Schema, text []byte) error {
	t.Helper()
	var value any
	require.NoError(t, yaml.Unmarshal(text, &value))
	return schema.Validate(value)
}

func TestPresetsFitTheSchema(t *testing.T) {
	schema := compiled(t, "config.json")
	require.NotEmpty(t, configs.Names())
	for _, name := range configs.Names() {
		text, err := configs.Preset(name)
		require.NoError(t, err)
		assert.NoError(t, validYAML(t, schema, text), name)
	}
}

func TestSchemaAndConfigAgree(t *testing.T) {
	t.Setenv("N", "512")
	t.Setenv("GPU", "none")
	schema, hash := compiled(t, "config.json"), strings.Repeat("aB", 32)
	for settings, valid := range map[string]bool{
		"corpus: [a.txt, {path: b.txt}]":                      true,
		"corpus: {prose: a.txt, code: {path: b.txt}}":         true,
		"corpus: {path: a.txt, sha256: sha256:" + hash + "}":  true,
		"stages: {ppl: {seq: 32k, windows: 1_024}, probe: }":  true,
		"stages: {ppl: {seq: '${N}', noise_floor: yes}}":      true,
		"stages: {niah: {depths: [4k, 512], timeout: 1h30m}}": true,
		"knobs: {batch-size: 512}\nreuse_for: 0":              true,
		"gates: {ref.ppl: {max: 50}, top1: {min: '0.9'}}":     true,
		"on_finish: mail me\nreuse_for: 1.5d":                 true,
		"on_finish: [mail, me]\nx-anchors: {a: 1}":            true,
		"gpu: ${GPU}\ndrift: {tolerance: {ppl: 0.01}}":        true,
		"gpu: opencl":                         false,
		"corpse: a.txt":                       false,
		"corpus: {path: a.txt, sha256: [a]}":  false,
		"stages: {ppl: {sequence: 512}}":      false,
		"stages: {ppl: {seq: long}}":          false,
		"stages: {ppl: {score: most}}":        false,
		"stages: {pll: {}}":                   false,
		"gates: {kl: {max: 1}}":               false,
		"gates: {top1: {min: 90%}}":           false,
		"drift: {tolerance: {perplexity: 1}}": false,
		"reuse_for: 30":                       false,
		"stop_units: a.service":               false,
	} {
		text := "engine: llama.cpp\nimage: localhost/llama\nreference: a\ncheckpoints: {a: a.gguf, b: {path: b.gguf}}\n" + settings
		if !strings.HasPrefix(settings, "corpus") {
			text += "\ncorpus: a.txt"
		}
		cfg, err := config.Parse("census.yaml", []byte(text))
		require.NoError(t, err)
		byConfig, bySchema := stages.Catalog.Check(cfg), validYAML(t, schema, []byte(text))
		assert.Equal(t, valid, byConfig == nil, "%s: %v", settings, byConfig)
		assert.Equal(t, valid, bySchema == nil, "%s: %v", settings, bySchema)
	}
}

// assertEvidenceFits also shows that the schemas can fail, by spoiling each file.
func assertEvidenceFits(t *testing.T, folder string) {
	t.Helper()
	for name, pattern := range map[string]string{
		"run.json": "runs/*.json", "result.json": "measurements/*/*-??????.json",
	} {
		schema := compiled(t, name)
		paths, err := filepath.Glob(filepath.Join(folder, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			for spoil, valid := range map[string]bool{
				`"status": "`: true, `"status": "not `: false, `"state": "`: false,
			} {
				value, err := validator.UnmarshalJSON(
					strings.NewReader(strings.Replace(string(content), `"status": "`, spoil, 1)))
				require.NoError(t, err)
				err = schema.Validate(value)
				assert.Equal(t, valid, err == nil, "%s: %v", path, err)
			}
		}
	}
}

func TestStoredEvidenceFitsTheSchemas(t *testing.T) {
	assertEvidenceFits(t, "../../../results/example")
}

func TestEvidenceOfARunFitsTheSchemas(t *testing.T) {
	c := halogentest.New(t, testhost.Podman(t))
	c.Configure("gates: {kl_mean: {max: 0.001}}")
	c.Census("run").Exits(1)
	c.Behave(halogentest.Reference, standin.Behaviour{Fault: standin.OutOfMemory})
	c.Census("run", "ref", "cand", "--fresh")
	assertEvidenceFits(t, c.Path("results"))
}
