package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/model/gguf"
)

// Every refusal must come within these.
const (
	memoryCap = 512 << 20
	deadline  = "3m"
)

// capped runs the real binary with its writable memory held to so many bytes, and returns its peak too.
// That is an upper bound: the kernel reports the largest of this process, census and the podman that census starts.
func capped(t *testing.T, h *testhost.Host, bytes int, args ...string) (output testhost.Output, peakBytes int64) {
	t.Helper()
	cmd := h.Command(testhost.Program(t, "timeout"), append([]string{
		"--kill-after=1m", deadline, testhost.Program(t, "prlimit"), fmt.Sprint("--data=", bytes), testhost.Census(t),
	}, args...)...)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=2") // each thread's stack counts towards the cap
	started := time.Now()
	output = h.Start(cmd)()
	peakBytes = cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	t.Logf("census %s: %.2f s, %d MiB", args[0], time.Since(started).Seconds(), peakBytes>>20)
	return output, peakBytes
}

// refusal is the end of a message that names a limit, and that limit as the manual's table has it.
type refusal struct{ message, documented string }

func (r refusal) require(t *testing.T, h *testhost.Host, code int, args ...string) {
	t.Helper()
	output, peakBytes := capped(t, h, memoryCap, args...)
	output.Exits(code)
	assert.Contains(t, strings.Join(strings.Fields(output.Stdout+output.Stderr), " "), r.message)
	assert.Less(t, peakBytes, int64(memoryCap)) // the kernel lets the one allocation that crosses the cap through
	table, err := os.ReadFile(filepath.Join(testhost.Root(), "docs", "limits.md"))
	require.NoError(t, err)
	assert.Contains(t, string(table), r.documented)
}

// endless serves start and then piece, again and again, until the client hangs up.
func endless(w http.ResponseWriter, start, piece string) {
	block := bytes.Repeat([]byte(piece), 1+(64<<10)/len(piece))
	for _, err := w.Write([]byte(start)); err == nil; {
		_, err = w.Write(block)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// withEndlessModel configures a stand-in OpenAI server that lists its model and then never ends a reply.
func withEndlessModel(t *testing.T, start, piece string) *testhost.Host {
	h := testhost.New(t)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/models" {
			_, _ = w.Write([]byte(`{"data": [{"id": "m"}]}`))
		} else {
			endless(w, start, piece)
		}
	})
	h.Write("census.yaml",
		"engine: openai\nurl: "+url+"\ncheckpoints: {m: {model: m}}\nstages: {niah: {depths: [512]}}")
	return h
}

func TestTheMemoryCapCanFail(t *testing.T) {
	const tooLittle = 192 << 20
	h := withEndlessModel(t, "", " ")
	output, _ := capped(t, h, tooLittle, "run", "niah", "--dry-run")
	output.Exits(0)
	output, _ = capped(t, h, tooLittle, "run", "niah")
	assert.Regexp(t, "fatal error: .*(out of|cannot allocate) memory|pthread_create failed", output.Stderr)
}

func TestLimitsOfAConfig(t *testing.T) {
	const start = "engine: llama.cpp\n"
	anchors := start + "x-0: &a0 [a, a, a, a, a, a, a, a, a]\n"
	for level := 1; level < 20; level++ {
		anchors += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", level, strings.Repeat(fmt.Sprintf("*a%d, ", level-1), 9))
	}
	nested := func(depth int) string {
		return start + "x-deep: " + strings.Repeat("[", depth) + strings.Repeat("]", depth)
	}
	size, depth := refusal{"1 MiB", "| 1 MiB |"}, refusal{"32 deep", "| 32 deep |"}
	for name, c := range map[string]struct {
		text string
		refusal
	}{
		"size":              {start + strings.Repeat("# comment\n", 1<<17), size},
		"nesting":           {nested(40), depth},
		"very deep nesting": {nested(500_000), depth},
		"anchor in itself":  {start + "x-loop: &a [*a]", depth},
		"many values":       {anchors, refusal{"100000 values", "| 100,000 |"}},
		"one long value, often": {
			start + "x-long: &a " + strings.Repeat("a", 500_000) + "\nserver: {command: [" + strings.Repeat("*a, ",
				90_000) + "]}", size,
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := testhost.New(t)
			h.Write("census.yaml", c.text)
			c.require(t, h, exitUsage, "run")
		})
	}
	t.Run("endless file", func(t *testing.T) { size.require(t, testhost.New(t), exitUsage, "run", "-c", "/dev/zero") })
}

// ggufStart encodes the start of a header. A string gets its length.
func ggufStart(t *testing.T, tensors, keys uint64, fields ...any) string {
	var start bytes.Buffer
	for _, field := range append([]any{[]byte("GGUF"), uint32(3), tensors, keys}, fields...) {
		if text, isText := field.(string); isText {
			field = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
		}
		require.NoError(t, binary.Write(&start, binary.LittleEndian, field))
	}
	return start.String()
}

func TestAHeaderWithinTheLimitsIsReadWithinTheCap(t *testing.T) {
	const arrays, items = 10_000, 4096
	array := []any{gguf.Uint8, uint64(items), make([]byte, items)}
	var flat []any
	nested := []any{"k", gguf.Array, gguf.Array, uint64(items)}
	for i := range arrays {
		flat = append(append(flat, fmt.Sprint("k", i), gguf.Array), array...)
	}
	for range items {
		nested = append(nested, gguf.Uint8, uint64(arrays), make([]byte, arrays))
	}
	for name, header := range map[string]string{
		"flat": ggufStart(t, 0, arrays, flat...), "nested": ggufStart(t, 0, 1, nested...),
	} {
		h := testhost.New(t)
		output, _ := capped(t, h, memoryCap, "inspect", "--json", h.Write("m.gguf", header))
		assert.Contains(t, output.Exits(0).Stdout, `"verdict": "incomplete"`, name)
	}
}

func TestLimitsOfAGGUFHeader(t *testing.T) {
	const fileBytes, huge = 64 << 30, uint64(1 << 32) // the file is sparse, and long enough for what it declares
	length := refusal{"longer than 128 MiB", "| 128 MiB |"}
	oneArray := []any{gguf.Array, uint64(1)}
	deep := []any{"k", gguf.Array}
	for range 10_000 {
		deep = append(deep, oneArray...)
	}
	for name, c := range map[string]struct {
		start string
		refusal
	}{
		"tensors":    {ggufStart(t, 1<<62, 0), refusal{"262144", "| 262,144 |"}},
		"keys":       {ggufStart(t, 0, 1<<62), refusal{"65536", "| 65,536 |"}},
		"name":       {ggufStart(t, 0, 1, uint64(100<<20)), refusal{"longer than 65535 bytes", "| 65,535 bytes |"}},
		"string":     {ggufStart(t, 0, 1, "k", gguf.String, huge), length},
		"vocabulary": {ggufStart(t, 0, 1, "k", gguf.Array, gguf.String, huge), length},
		// Only reading it all shows that this one is too long.
		"last value": {
			ggufStart(t, 0, 1, "k", gguf.Array, gguf.String, uint64(gguf.MaxHeaderBytes/8-16),
				strings.Repeat("a", 1000)), length,
		},
		"nesting": {ggufStart(t, 0, 1, deep...), refusal{"more than 8 deep", "| 8 deep |"}},
		"weights": {
			ggufStart(t, 1, 0, "t", uint32(2), huge, huge), refusal{"past 70368744177664 weights", "| 2⁴⁶ |"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := testhost.New(t)
			path := h.Write("m.gguf", c.start)
			require.NoError(t, os.Truncate(path, fileBytes))
			c.require(t, h, exitFailed, "inspect", path)
			url := serve(t, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) })
			c.require(t, h, exitFailed, "inspect", url+"/m.gguf")
		})
	}
	t.Run("verify", func(t *testing.T) {
		h := testhost.New(t)
		h.Write("m.gguf", ggufStart(t, 1<<62, 0))
		h.Write("census.yaml", "engine: llama.cpp\nimage: unused\ncheckpoints: {m: m.gguf}")
		refusal{"262144", "| 262,144 |"}.require(t, h, exitFailed, "run", "verify")
	})
}

func TestLimitsOfEngineOutput(t *testing.T) {
	for fault, want := range map[standin.Fault]refusal{
		standin.EndlessLine:   {"a line of over 16 MiB", "line | 16 MiB |"},
		standin.EndlessStdout: {"`ppl` printed over 16 MiB", "tool | 16 MiB |"},
		standin.EndlessLog:    {"printed over 512 MiB", "| 512 MiB |"},
	} {
		t.Run(string(fault), func(t *testing.T) {
			c := halogentest.New(t, testhost.Podman(t))
			c.Behave(halogentest.Reference, standin.Behaviour{Fault: fault})
			want.require(t, c.Host, exitError, "run", "ref")
			assert.Empty(t, c.Containers())
		})
	}
}

func TestLimitsOfAServersReply(t *testing.T) {
	want := refusal{"is over 64 MiB", "| 64 MiB |"}
	t.Run("JSON", func(t *testing.T) {
		want.require(t, withEndlessModel(t, `{"choices": [{"text": "`, "a"), exitError, "run", "niah")
	})
	t.Run("stream", func(t *testing.T) {
		want.require(t, withEndlessModel(t, "", `data: {"choices": [{"text": "a"}]}`+"\n\n"), exitError, "run", "niah")
	})
}

func TestLimitsOfTheHub(t *testing.T) {
	entry := func(name string) string { return `{"type": "file", "size": 1, "path": "` + name + `"}` }
	pages := func(page string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Link", "<"+r.URL.Path+`>; rel="next"`)
			_, _ = w.Write([]byte(page))
		}
	}
	long := entry(strings.Repeat("a", 200))
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		refusal
	}{
		"endless page": {func(w http.ResponseWriter, _ *http.Request) {
			endless(w, "[", long+",")
		}, refusal{"over 16 MiB", "API | 16 MiB |"}},
		"endless pages": {pages("[" + entry("a") + "]"), refusal{"past 200 pages", "| 200 pages"}},
		"long pages": {
			pages("[" + strings.Repeat(long+",", 20_000) + long + "]"), refusal{"or 64 MiB", "and 64 MiB |"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := testhost.New(t)
			h.Env = append(h.Env, "HF_ENDPOINT="+serve(t, c.handler), "HF_HOME="+h.Dir, "HF_HUB_CACHE=",
				"HF_HUB_OFFLINE=", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1")
			c.require(t, h, exitError, "inspect", "hf://acme/toy@"+strings.Repeat("0", 40))
		})
	}
}

func TestLimitsOfACorpus(t *testing.T) {
	want := refusal{"the limit of 256 MiB", "| 256 MiB |"}
	t.Run("file", func(t *testing.T) {
		h := withEndlessModel(t, "", " ")
		require.NoError(t, os.Truncate(h.Write("corpus.txt", ""), 64<<30))
		addSetting(t, h, "corpus: corpus.txt")
		want.require(t, h, exitUsage, "run", "niah")
	})
	t.Run("endless URL", func(t *testing.T) {
		h := withEndlessModel(t, "", " ")
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) { endless(w, "", "word ") })
		addSetting(t, h, "corpus: {path: "+url+"/a.txt, sha256: "+strings.Repeat("a", 64)+"}")
		want.require(t, h, exitError, "run", "niah")
	})
}

func addSetting(t *testing.T, h *testhost.Host, setting string) {
	text, err := os.ReadFile(h.Path("census.yaml"))
	require.NoError(t, err)
	h.Write("census.yaml", string(text)+"\n"+setting)
}
