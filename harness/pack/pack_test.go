package pack_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/pack"
	"census/harness/report/comparison"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

var prose = corpus.Text[:3000]

// fixture is a pack of format 1, which every later release must open. Never write it again.
// Its reference is the bigram table of fixtureText, scored in windows of 32.
const (
	fixture     = "testdata/format-1.census"
	fixtureText = "A pack stands where a file would, and brings its corpus with it.."
)

// site is one person's machine, with llama.cpp and the checkpoints base, noisy and wrong.
type site struct {
	*testhost.Host
	t *testing.T
}

func newSite(t *testing.T, text string) site {
	s := site{testhost.New(t), t}
	for name, options := range map[string]toy.Options{
		"base": {}, "noisy": {Noise: 0.3}, "wrong": {Settings: map[string]any{"llama.rope.freq_base": float32(1)}},
	} {
		_, err := toy.NewBigram(text, toy.BigramOptions{Options: options}).Write(s.Path(name))
		require.NoError(t, err)
	}
	return s
}

func (s site) configure(reference, more string) {
	s.Write("census.yaml",
		fmt.Sprintf("engine: llama.cpp\nruntime: host\nprograms: %s\nreference: base\ngates: {kl_mean: {max: 1}}\n"+
			"checkpoints: {base: %q, noisy: noisy.gguf, wrong: wrong.gguf}\n%s\n",
			testhost.Tool(s.t, toolbox.Llama(toolbox.NewestLlama)), reference, more))
}

func (s site) rows() map[string]*comparison.Row {
	var compared comparison.Comparison
	require.NoError(s.t, json.Unmarshal([]byte(s.Census("compare", "--format", "json").Stdout), &compared))
	require.Len(s.t, compared.Tables, 1)
	rows := map[string]*comparison.Row{}
	for _, row := range compared.Tables[0].Rows {
		rows[row.Checkpoint] = row
	}
	return rows
}

func TestAPackGivesAnotherMachineTheSameTable(t *testing.T) {
	publisher := newSite(t, prose)
	publisher.Write("clients/corpus.txt", prose)
	const stages = "stages: {ppl: {seq: 64, windows: 20, score: all}, niah: {method: scored, depths: [2048], haystacks: 3}}"
	publisher.configure("base.gguf", "corpus: clients/corpus.txt\n"+stages+
		"\nknobs: {threads: 1, MY_TOKEN: hunter2, MY_SERVER: build-seven, MY_FOLDER: /srv/clients}")
	publisher.Census("run", "ref", "cand").Exits(1)
	assert.Contains(t, publisher.Census("pack", "-o", "base.census").Exits(0).Stdout,
		"The scored text can be rebuilt from it")
	packed, err := os.ReadFile(publisher.Path("base.census"))
	require.NoError(t, err)
	hostname, err := os.Hostname()
	require.NoError(t, err)
	for _, private := range []string{
		"clients", "hunter2", "build-seven", publisher.Dir, "/var/", `"` + hostname + `"`,
	} {
		assert.False(t, bytes.Contains(packed, []byte(private)), private)
	}
	theirs := publisher.rows()

	hubtest.New(t, map[string][]byte{"base.census": packed})
	for _, path := range []string{"renamed", "hf://" + hubtest.Repo + "/base.census"} {
		user := newSite(t, prose)
		require.NoError(t, os.Rename(user.Write("base.gguf", string(packed)), user.Path("renamed")))
		user.configure(path, "knobs: {threads: 1}")
		user.Census("doctor").Exits(0)
		assert.Contains(t, user.Census("run", "all").Exits(1).Stdout,
			"llama.rope.freq_base is 1, and the reference's is 1e+06")
		ours := user.rows()
		for _, metric := range []evidence.Metric{
			evidence.KLMean, evidence.KLP99, evidence.Top1, evidence.PPLRatio, evidence.Positions,
		} {
			assert.Equal(t, theirs["noisy"].Metrics[metric], ours["noisy"].Metrics[metric], metric)
		}
		assert.Greater(t, ours["noisy"].Metrics[evidence.KLMean], 0.01)
		assert.Equal(t, evidence.VerdictPass, ours["noisy"].Verdict)
		assert.Equal(t, evidence.VerdictFail, ours["wrong"].Verdict)
		assert.Equal(t, theirs["base"].Metrics[evidence.PPL], ours["base"].Metrics[evidence.PPL])
		assert.Equal(t, theirs["base"].Subject.Files, ours["base"].Subject.Files)
		assert.NotEmpty(t, ours["base"].Cases)
		assert.Greater(t, ours["noisy"].Metrics["niah.needle_kl"]+ours["noisy"].Metrics["needle_kl"], 0.0)
		assert.NotNil(t, ours["noisy"].Retrieval, "retrieval is paired with the pack's")
		for _, entry := range user.Census("run", "all", "--json").Record().Results {
			assert.True(t, entry.Reused, entry.JobName())
		}
	}
}

func TestAPackOfFormatOneStillScores(t *testing.T) {
	user := newSite(t, fixtureText)
	path, err := filepath.Abs(fixture)
	require.NoError(t, err)
	user.configure(path, "knobs: {threads: 1}")
	user.Census("run", "cand", "--only", "noisy").Exits(0)
	base := toy.NewBigram(fixtureText, toy.BigramOptions{})
	noisy := toy.NewBigram(fixtureText, toy.BigramOptions{Options: toy.Options{Noise: 0.3}})
	pairs, rows := base.Pairs(fixtureText, 32, 16), user.rows()
	assert.InEpsilon(t, base.KL(noisy, pairs), rows["noisy"].Metrics[evidence.KLMean], 0.05)
	assert.InEpsilon(t, base.Perplexity(pairs), rows["base"].Metrics[evidence.PPL], 1e-4)
}

func TestEachStageRunsAloneAgainstAPack(t *testing.T) {
	path, err := filepath.Abs(fixture)
	require.NoError(t, err)
	for _, stage := range []string{"verify", "settings", "ref", "cand", "speed"} {
		user := newSite(t, fixtureText)
		user.configure(path, "knobs: {threads: 1}\nstages: {speed: {depths: [0], tokens: 16, repeats: 1}}")
		output := user.Census("run", stage, "--only", "base", "--only", "noisy", "--json")
		require.NotEmpty(t, output.Stdout, output.Stderr)
		for _, entry := range output.Record().Results {
			assert.Equal(t, evidence.OK, entry.Status, "%s, in run %s", entry.JobName(), stage)
		}
	}
}

func TestWhatAPackCannotDoIsAMistakeInTheConfig(t *testing.T) {
	user := newSite(t, fixtureText)
	packed, err := os.ReadFile(fixture)
	require.NoError(t, err)
	user.Write("base.census", string(packed))
	user.Write("other.txt", prose)
	user.Write("same.txt", "\ufeff"+fixtureText)
	for more, want := range map[string]string{
		"stages: {ppl: {seq: 64}}": "stages.ppl.seq: the pack was measured with 32, not 64",
		"stages: {explain: {}}":    "a pack has none",
		"corpus: other.txt":        "the pack was made on another text",
	} {
		user.configure("base.census", more)
		assert.Contains(t, user.Census("run").Exits(2).Stderr, want)
	}
	user.configure("base.census", "corpus: same.txt")
	user.Census("run", "ref").Exits(0)
	assert.Contains(t, user.Census("pack", "-o", "again.census").Exits(2).Stderr, "a pack already")

	packed[bytes.Index(packed, []byte("census dump"))+5000] ^= 1
	user.Write("base.census", string(packed))
	assert.Contains(t, user.Census("run", "cand", "--only", "noisy").Exits(3).Stdout, "the pack base.census is damaged")
}

func TestAReferenceThatFailsIsNotPacked(t *testing.T) {
	publisher := newSite(t, prose)
	publisher.Write("corpus.txt", prose)
	_, err := toy.NewRandom(toy.Shape{}, toy.Options{}).Write(publisher.Path("base"))
	require.NoError(t, err)
	publisher.configure("base.gguf", "corpus: corpus.txt\nknobs: {threads: 1}")
	assert.Contains(t, publisher.Census("pack", "-o", "base.census", "--no-retrieval").Exits(1).Stderr,
		"nothing was packed")
	assert.NoFileExists(t, publisher.Path("base.census"))
}

// readWhole reads all that a census would of a pack.
func readWhole(packed []byte) error {
	size := int64(len(packed))
	manifest, err := pack.ReadManifest("it.census", bytes.NewReader(packed), size)
	if err != nil {
		return err
	}
	for _, result := range manifest.Results {
		err = cmp.Or(err, manifest.Extract("it.census", bytes.NewReader(packed), size, result,
			func(_ evidence.Digest, member io.Reader) error {
				_, err := io.Copy(io.Discard, member)
				return err
			}))
	}
	return err
}

// split gives a pack's manifest, and the bytes of its other members.
func split(t testing.TB) (manifest, rest []byte) {
	packed, err := os.ReadFile(fixture)
	require.NoError(t, err)
	archive := tar.NewReader(bytes.NewReader(packed))
	_, err = archive.Next()
	require.NoError(t, err)
	manifest, err = io.ReadAll(archive)
	require.NoError(t, err)
	return manifest, packed[512+(len(manifest)+511)/512*512:]
}

// join gives a manifest its right digest, so that the checks behind that one are reached.
func join(t testing.TB, manifest, rest []byte) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	require.NoError(t,
		archive.WriteHeader(&tar.Header{
			Name: model.PackStart + string(store.DigestOf(manifest)) + ".json", Size: int64(len(manifest)),
		}))
	_, err := archive.Write(manifest)
	require.NoError(t, errors.Join(err, archive.Flush()))
	return append(packed.Bytes(), rest...)
}

func TestADamagedOrNewerPackIsRefusedByName(t *testing.T) {
	manifest, rest := split(t)
	whole := join(t, manifest, rest)
	require.NoError(t, readWhole(whole))
	edited := func(old, with string) []byte {
		return join(t, bytes.Replace(manifest, []byte(old), []byte(with), 1), rest)
	}
	for want, packed := range map[string][]byte{
		"is of format 2, and this census reads up to 1": edited(`"format": 1`, `"format": 2`),
		"is damaged: it lists an artifact":              edited("positions.bin", "../../escape"),
		"is damaged: it holds a result that no pack":    edited(`"stage": "verify"`, `"stage": "speed"`),
		"is damaged: its manifest is not the one":       bytes.Replace(whole, []byte(`"ppl": `), []byte(`"ppl":1`), 1),
		"is damaged: it is cut short":                   whole[:len(whole)/2],
		"is damaged: it does not start as a pack":       []byte("GGUF"),
	} {
		assert.ErrorContains(t, readWhole(packed), "the pack it.census "+want)
	}
	for length := 0; length < len(whole)-1536; length += 211 { // what follows is padding
		require.ErrorIs(t, readWhole(whole[:length]), pack.ErrDamaged, length)
	}
}

func FuzzRead(f *testing.F) {
	manifest, rest := split(f)
	f.Add(manifest, []byte{}, true)
	f.Add(manifest, join(f, manifest, rest)[:1024], false)
	f.Fuzz(func(t *testing.T, manifest, start []byte, sealed bool) {
		packed := slices.Concat(start, rest)
		if sealed {
			packed = join(t, manifest, packed)
		}
		if err := readWhole(packed); err != nil {
			require.ErrorContains(t, err, "the pack it.census is")
		}
	})
}
