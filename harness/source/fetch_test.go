package source

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/hubtest"
	"census/harness/evidence/store"
	"census/harness/source/hub"
)

// repository holds each file's name as its content.
func repository(names ...string) map[string][]byte {
	files := map[string][]byte{}
	for _, name := range names {
		files[name] = []byte(name)
	}
	return files
}

func filesBelow(t *testing.T, dir string) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func TestHubGlobIsPinnedAndFetchedOnce(t *testing.T) {
	const first, second = "Q8/m-Q8_0-00001-of-00002.gguf", "Q8/m-Q8_0-00002-of-00002.gguf"
	server := hubtest.New(t, repository("m-F16.gguf", "m-Q4_K_M.gguf", first, second, "mmproj-F16.gguf", "README.md"))
	const settings = "reference: ref\ncheckpoints: {ref: hf://acme/toy/m-F16.gguf, all: 'hf://acme/toy@main/**'}"
	cfg, notices := expand(t, t.TempDir(), "llama.cpp", settings)
	require.NoError(t, cfg.Err())
	assert.Empty(t, notices)
	require.Equal(t, []string{"ref", "Q8_0", "Q4_K_M"}, namesOf(cfg))
	_, cached := Cached(t.Context(), cfg, formatsOf[cfg.Engine], cfg.Checkpoints[1])
	assert.False(t, cached)
	assert.Zero(t, server.Reads.Load())

	server.Commit(repository("the branch has moved"))
	var done int64
	local, err := Fetch(t.Context(), cfg, formatsOf[cfg.Engine], cfg.Checkpoints[1], func(bytes, _ int64) {
		done = bytes
	})
	require.NoError(t, err)
	assert.EqualValues(t, len(first+second), done)
	assert.EqualValues(t, store.DigestOf([]byte(first)), local.HubSHA256[string(local.Path)])
	assert.Len(t, local.HubSHA256, 2)
	assert.Equal(t, []string{first, second}, filesBelow(t, strings.TrimSuffix(string(local.Path), first)))

	t.Setenv("HF_HUB_OFFLINE", "1")
	cfg, notices = expand(t, t.TempDir(), "llama.cpp", settings)
	require.Len(t, notices, 1)
	assert.Contains(t, notices[0], "from the cache, since HF_HUB_OFFLINE is set")
	again, cached := Cached(t.Context(), cfg, formatsOf[cfg.Engine], cfg.Checkpoints[1])
	assert.True(t, cached)
	local.CachedCommit = notices[0]
	assert.Equal(t, local, again)
}

func TestFetchBringsWhatTheEngineReads(t *testing.T) {
	const table, vision = "qwen38-flash-next-ngram.hgn", "qwen38-flash-next-vision.hgn"
	for _, test := range []struct {
		engine, checkpoint string
		want               []string
	}{
		{"halogen", "hf://acme/toy/a.hgn", []string{"a.hgn", "a.overlay.hgn", table, "tokenizer/tokenizer.json"}},
		{
			"halogen", "{path: hf://acme/toy/b.hgn, ngram_table: t, tokenizer: hf://acme/toy/awq}",
			[]string{"awq/config.json", "awq/m.safetensors", "b.hgn"},
		},
		{
			"halogen", "{path: hf://acme/toy/b.hgn, ngram_table: t, tokenizer: t, knobs: {X: /models/a.overlay.hgn}}",
			[]string{"a.overlay.hgn", "b.hgn"},
		},
		{
			"halogen", "{path: hf://acme/toy/b.hgn, ngram_table: t, tokenizer: t, knobs: {HALOGEN_VISION_TOWER: 1}}",
			[]string{"b.hgn", vision},
		},
		{
			"halogen", "{path: hf://acme/toy/b.hgn, ngram_table: t, tokenizer: t, knobs: {HALOGEN_VISION_TOWER: 0}}",
			[]string{"b.hgn"},
		},
		{"openai", "hf://acme/toy/awq", []string{"awq/config.json", "awq/m.safetensors"}},
		{
			"openai", "hf://acme/toy", []string{
				"a.hgn", "a.overlay.hgn", "awq/config.json", "awq/m.safetensors", "b.hgn", "m.gguf", table, vision,
				"tokenizer/tokenizer.json",
			},
		},
		{"llama.cpp", "hf://acme/toy", []string{"m.gguf"}},
	} {
		server := hubtest.New(t, repository("a.hgn", "b.hgn", "a.overlay.hgn", table, vision,
			"tokenizer/tokenizer.json", "m.gguf", "awq/config.json", "awq/m.safetensors"))
		cfg, _ := expand(t, t.TempDir(), test.engine, "checkpoints: {one: "+test.checkpoint+"}")
		require.NoError(t, cfg.Err())
		local, err := Fetch(t.Context(), cfg, formatsOf[cfg.Engine], cfg.Checkpoints[0], nil)
		require.NoError(t, err)
		assert.False(t, IsRemote(local))
		assert.True(t, exists(string(local.Path)))
		assert.Equal(t, test.want, filesBelow(t, fmt.Sprintf("%s/models--acme--toy/snapshots/%040d", server.Cache, 1)),
			test.checkpoint)
	}
}

func TestHubMistakes(t *testing.T) {
	hubtest.New(t, repository("a.gguf", "b.gguf"))
	for checkpoint, want := range map[string]string{
		"hf://acme/toy/a.ggu":     `did you mean "a.gguf"?`,
		"hf://acme/toy":           "holds 2 models; name one",
		"'hf://acme/toy/z*'":      "no model (.gguf) matches hf://acme/toy/z*",
		"hf://acme/toy@v9/a.gguf": "no such revision",
		"hf://acme/other/a.gguf":  "no such repository",
		"{path: hf://acme/toy/a.gguf, sha256: " + strings.Repeat("a", 64) + "}": "the Hub's file has SHA-256",
	} {
		cfg, _ := expand(t, t.TempDir(), "llama.cpp", "reference: ref\ncheckpoints: {ref: r.gguf, one: "+checkpoint+"}")
		assert.ErrorContains(t, cfg.Err(), want)
	}
}

func TestAnAbsentHubStopsOnlyWhatNeedsIt(t *testing.T) {
	hubtest.New(t, nil)
	t.Setenv("HF_HUB_OFFLINE", "1")
	cfg, _ := expand(t, t.TempDir(), "llama.cpp", "checkpoints: {one: hf://acme/toy/a.gguf}")
	require.NoError(t, cfg.Err())
	_, err := Fetch(t.Context(), cfg, formatsOf[cfg.Engine], cfg.Checkpoints[0], nil)
	require.ErrorIs(t, err, hub.ErrUnreachable)
	_, err = Expand(t.Context(), parse(t, t.TempDir(), "llama.cpp", "checkpoints: {all: 'hf://acme/toy/*'}"),
		forAll(formatsOf["llama.cpp"]))
	require.ErrorIs(t, err, hub.ErrUnreachable)
}

func TestFetchCorpus(t *testing.T) {
	var prose, archive bytes.Buffer
	for i := range 100_000 {
		fmt.Fprintln(&prose, i*i)
	}
	zipper := zip.NewWriter(&archive)
	member, err := zipper.Create("wiki/test.raw")
	require.NoError(t, err)
	_, err = member.Write(prose.Bytes())
	require.NoError(t, err)
	require.NoError(t, zipper.Close())
	server := hubtest.New(t, map[string][]byte{"chat.jsonl": prose.Bytes(), "all.zip": archive.Bytes()})
	site, sum := server.Site.URL+"/acme/toy/resolve/main/", config.Digest(store.DigestOf(prose.Bytes()))

	for _, url := range []string{
		site + "chat.jsonl", "hf://datasets/acme/toy/chat.jsonl", site + "all.zip?download=true#wiki/test.raw",
	} {
		cfg := &config.Config{Cache: config.Path(t.TempDir() + "/cache")}
		text := config.Corpus{Path: config.Path(url), SHA256: sum}
		_, err := FetchCorpus(t.Context(), cfg,
			config.Corpus{Path: text.Path, SHA256: config.Digest(strings.Repeat("a", 64))}, nil)
		require.ErrorIs(t, err, hub.ErrCorrupt)
		assert.ErrorContains(t, err, string(sum))
		_, cached := CachedCorpus(cfg, text)
		assert.False(t, cached)

		for _, damage := range []bool{true, false} {
			server.Reads.Store(0)
			local, err := FetchCorpus(t.Context(), cfg, text, nil)
			require.NoError(t, err)
			assert.LessOrEqual(t, server.Reads.Load(), int64(6))
			assert.Equal(t, text.Chat(), local.Chat())
			content, err := os.ReadFile(string(local.Path))
			require.NoError(t, err)
			assert.True(t, bytes.Equal(prose.Bytes(), content))
			if damage {
				require.NoError(t, os.WriteFile(string(local.Path), []byte("edited"), 0))
			}
		}
		server.Reads.Store(0)
		local, err := FetchCorpus(t.Context(), cfg, text, nil)
		require.NoError(t, err)
		assert.Zero(t, server.Reads.Load())
		for _, private := range []string{string(local.Path), filepath.Dir(filepath.Dir(string(local.Path)))} {
			info, err := os.Stat(private)
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o077)
		}
	}

	cfg := &config.Config{Cache: config.Path(t.TempDir())}
	_, err = FetchCorpus(t.Context(), cfg,
		config.Corpus{Path: config.Path(site + "all.zip#wiki/test.txt"), SHA256: sum}, nil)
	assert.ErrorContains(t, err, `did you mean "wiki/test.raw"?`)
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusForbidden)
		return true
	})
	_, err = FetchCorpus(t.Context(), cfg, config.Corpus{Path: config.Path(site + "a.txt?key=secret"), SHA256: sum},
		nil)
	require.ErrorIs(t, err, hub.ErrDenied)
	assert.NotContains(t, err.Error(), "secret")
}
