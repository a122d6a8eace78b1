package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"census/harness/dev/testhost"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/pack"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// withFolder configures transformers for a small folder called m. The programs are a Python that has it, or a stand-in.
func withFolder(t *testing.T, programs string) *testhost.Host {
	h := testhost.New(t)
	require.NoError(t, toy.NewRandom(toy.Shape{}, toy.Options{}).WriteFolder(h.Path("m")))
	h.Write("corpus.txt", corpus.Text[:1000])
	h.Write("census.yaml", "engine: transformers\nruntime: host\nprograms: "+programs+
		"\ncorpus: corpus.txt\nreference: m\ncheckpoints: {m: m}\nstages: {ppl: {seq: 32}}")
	return h
}

// emptyObjects is a JSON array that takes many times its length in memory.
func emptyObjects(count int) string { return "[" + strings.Repeat("{},", count) + "{}]" }

func TestLimitsOfASafetensorsFolder(t *testing.T) {
	// sparse writes a file that is long enough for whatever its start declares.
	sparse := func(h *testhost.Host, name, start string) {
		require.NoError(t, os.Truncate(h.Write("m/"+name, start), 80<<20))
	}
	header := func(length int, text string) string {
		return string(binary.LittleEndian.AppendUint64(nil, uint64(length))) + text
	}
	// The kernel counts this process's peak memory as its children's too, so long files are written in pieces.
	long := func(h *testhost.Host, name, start, piece string, count int, end string) {
		file, err := os.Create(h.Path("m/" + name))
		require.NoError(t, err)
		text := bufio.NewWriter(file)
		_, _ = text.WriteString(start) // Flush has any error
		for range count {
			_, _ = text.WriteString(piece)
		}
		_, _ = text.WriteString(end)
		require.NoError(t, errors.Join(text.Flush(), file.Close()))
	}
	values := refusal{"limit of 1000000 values", "| 1,000,000"}
	for name, c := range map[string]struct {
		damage func(h *testhost.Host)
		refusal
	}{
		"header": {
			func(h *testhost.Host) { sparse(h, "model.safetensors", header(33<<20, "{")) },
			refusal{"limit of 32 MiB", "header | 32 MiB |"},
		},
		"dimensions": {
			func(h *testhost.Host) {
				const text = `{"t": {"dtype": "U8", "shape": [1,1,1,1,1,1,1,1,1], "data_offsets": [0, 1]}}`
				h.Write("m/model.safetensors", header(len(text), text)+"x")
			},
			refusal{"more than 8 dimensions", "tensor | 8 |"},
		},
		"long config": {
			func(h *testhost.Host) { sparse(h, "config.json", "{") }, refusal{"limit of 64 MiB", "file | 64 MiB |"},
		},
		"config of many values": {
			func(h *testhost.Host) { long(h, "config.json", `{"a": [`, "{},", 20e6, "{}]}") }, values,
		},
		"index of many values": {
			func(h *testhost.Host) {
				long(h, "model.safetensors.index.json", `{"weight_map": [`, "{},", 20e6, "{}]}")
				require.NoError(t, os.Rename(h.Path("m/model.safetensors"), h.Path("m/part.safetensors")))
			},
			values,
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := withFolder(t, testhost.Tool(t, testhost.Python))
			c.damage(h)
			c.require(t, h, exitFailed, "inspect", "m")
			c.require(t, h, exitFailed, "diff", "m", "m")
			c.require(t, h, exitFailed, "run", "verify")
		})
	}
	t.Run("headers together", func(t *testing.T) {
		h := withFolder(t, testhost.Tool(t, testhost.Python))
		require.NoError(t, os.Remove(h.Path("m/model.safetensors")))
		for i := range 3 {
			long(h, fmt.Sprintf("part%d.safetensors", i), header(30<<20, "{"), " ", 30<<20-2, "}")
		}
		want := refusal{"together are past census's limit of 64 MiB", "together | 64 MiB |"}
		want.require(t, h, exitFailed, "inspect", "m")
		want.require(t, h, exitFailed, "diff", "m", "m")
		want.require(t, h, exitUsage, "run", "verify")
	})
	t.Run("tokenizer of many values", func(t *testing.T) {
		h := withFolder(t, testhost.Tool(t, testhost.Python))
		long(h, "tokenizer.json", `{"added_tokens": [`, "{},", 20e6, "{}]}")
		refusal{"limit of 4000000 values", "4,000,000"}.require(t, h, exitFailed, "run", "ref")
	})
}

// standInShim connects as the shim does, and answers as little as leads to a frame. It then runs a test's statement.
const standInShim = `
import json, os, socket, sys, time
def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["CENSUS_SOCKET"])
    return connection
def endless(connection):
    while True:
        connection.sendall(b"1" * 65536)
control = connect()
for line in control.makefile("rb"):
    request = json.loads(line)
    if request["do"] == "load":
        rows = connect()
    elif request["do"] == "score":
        %s
        time.sleep(1)
        sys.exit(1)
    answers = {"open_tokenizer": {}, "cut": [97] * 100, "load": {"devices": "cpu"}}
    control.sendall(json.dumps(answers.get(request["do"])).encode() + b"\n")
`

func TestLimitsOfTheShim(t *testing.T) {
	for fault, want := range map[string]refusal{
		`endless(rows)`:    {"announced a frame in over 4 MiB", "announced in 4 MiB |"},
		`endless(control)`: {"answered score with over 16 MiB", "| 16 MiB, plus"},
		`rows.sendall(b'{"rows": [0], "width": 9000000, "value_bytes": 4}\n')`: {"do not fit the 32 MiB", "| 32 MiB,"},
	} {
		t.Run(want.message, func(t *testing.T) {
			programs := testhost.New(t)
			shim := programs.Write("bin/shim.py", fmt.Sprintf(standInShim, fault))
			python := filepath.Join(testhost.Tool(t, testhost.Python), "python3")
			script := fmt.Sprintf("#!/bin/sh\ncase $1 in *census_shim.py) exec %q %q;; esac\nexec %[1]q \"$@\"\n",
				python, shim)
			require.NoError(t, os.Chmod(programs.Write("bin/python3", script), 0o755))
			want.require(t, withFolder(t, programs.Path("bin")), exitError, "run", "ref")
		})
	}
}

// storedPack gives the members of the pack of format 1, the manifest apart.
func storedPack(t *testing.T) (manifest pack.Manifest, members map[string][]byte) {
	packed, err := os.ReadFile(filepath.Join(testhost.Root(), "harness/pack/testdata/format-1.census"))
	require.NoError(t, err)
	members = map[string][]byte{}
	archive := tar.NewReader(bytes.NewReader(packed))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		content, err := io.ReadAll(archive)
		require.NoError(t, err)
		if strings.HasPrefix(header.Name, model.PackStart) {
			require.NoError(t, json.Unmarshal(content, &manifest))
		} else {
			members[header.Name] = content
		}
	}
	return manifest, members
}

// withPack configures a candidate against a pack, whose manifest gets its right digest.
func withPack(t *testing.T, manifest []byte, members map[string][]byte) *testhost.Host {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	add := func(name string, content []byte) {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		_, err := archive.Write(content)
		require.NoError(t, err)
	}
	add(model.PackStart+string(store.DigestOf(manifest))+".json", manifest)
	for name, content := range members {
		add(name, content)
	}
	require.NoError(t, archive.Close())
	h := testhost.New(t)
	h.Write("base.census", packed.String())
	_, err := toy.NewBigram("some text", toy.BigramOptions{}).Write(h.Path("other"))
	require.NoError(t, err)
	h.Write("census.yaml",
		"engine: llama.cpp\nruntime: host\nreference: base\ncheckpoints: {base: base.census, other: other.gguf}"+
			"\nprograms: "+testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)))
	return h
}

func TestLimitsOfAPack(t *testing.T) {
	// withSettings replaces the artifact that holds the reference's settings.
	withSettings := func(t *testing.T, content []byte, declared int64) *testhost.Host {
		manifest, members := storedPack(t)
		digest := store.DigestOf(content)
		members[string(digest)] = content
		artifact := &manifest.Find(evidence.StageSettings, "").Artifacts[0]
		artifact.SHA256, artifact.Bytes = digest, declared
		text, err := json.Marshal(manifest)
		require.NoError(t, err)
		return withPack(t, text, members)
	}
	for manifest, want := range map[string]refusal{
		strings.Repeat(" ", 17<<20):                           {"limit of 16 MiB", "| 16 MiB,"},
		`{"format": 1, "results": ` + emptyObjects(5e6) + "}": {"limit of 256 results", "256 results"},
		`{"format": 1, "results": [{"cases": ` + emptyObjects(5e6) + "}]}": {
			"limit of 1000000 values", "1,000,000 values",
		},
	} {
		t.Run(want.message, func(t *testing.T) {
			h := withPack(t, []byte(manifest), nil)
			want.require(t, h, exitUsage, "run")
			want.require(t, h, exitFailed, "inspect", "base.census")
		})
	}
	t.Run("artifact", func(t *testing.T) {
		refusal{"settings.gz is past the limit of 256 MiB", "positions | 256 MiB |"}.
			require(t, withSettings(t, nil, 257<<20), exitUsage, "run")
	})
	t.Run("settings that unpack to a GiB", func(t *testing.T) {
		var member bytes.Buffer
		packer := gzip.NewWriter(&member)
		_, err := packer.Write(make([]byte, 1<<20))
		require.NoError(t, err)
		require.NoError(t, packer.Close())
		content := bytes.Repeat(member.Bytes(), 1<<10)
		refusal{"more than the limit of 128 MiB", "unpacked | 128 MiB |"}.
			require(t, withSettings(t, content, int64(len(content))), exitError, "run", "settings")
	})
}
