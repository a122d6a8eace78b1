package main

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/halogentest"
	"census/harness/dev/hubtest"
	"census/harness/dev/machinetest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
)

// standIns take the place of the manual's models and of the Hub.
type standIns struct {
	// toys are one toy model, by quantisation.
	toys map[string][]byte
	hub  *hubtest.Hub
}

func newStandIns(t *testing.T) standIns {
	t.Helper()
	h, toys := testhost.New(t), map[string][]byte{}
	source, err := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: toy.Options{Context: 1024}}).
		Write(h.Path("toy"))
	require.NoError(t, err)
	for _, name := range []string{"F16", "Q4_K_M", "Q4_0"} {
		h.Run(filepath.Join(testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama)), "llama-quantize"), source,
			name+".gguf", name, "1").Exits(0)
		toys[name], err = os.ReadFile(h.Path(name + ".gguf"))
		require.NoError(t, err)
	}
	wrongEnd := toy.Options{Context: 1024, Settings: map[string]any{"tokenizer.ggml.eos_token_id": uint32(',')}}
	broken, err := toy.NewBigram(corpus.Text, toy.BigramOptions{Options: wrongEnd}).Write(h.Path("broken"))
	require.NoError(t, err)
	toys["broken"], err = os.ReadFile(broken)
	require.NoError(t, err)
	hub := hubtest.New(t, map[string][]byte{"model.gguf": toys["F16"], "model-Q4_K_M.gguf": toys["Q4_K_M"]})
	hub.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		forDemo := strings.Contains(r.URL.Path, "SmolLM2")
		if forDemo { // which then measures its toy
			w.WriteHeader(http.StatusBadGateway)
		}
		return forDemo
	})
	return standIns{toys, hub}
}

// The scripts in each folder of testdata/script run on a machine of that kind, and each on its own.
var machines = map[string]func(testing.TB, standIns) *terminal{
	"bare": bareHost, "podman": podmanHost, "systemd": systemdHost, "halogen": halogenHost, "cluster": cluster,
}

// Beside testscript's own commands, a script has these:
//
//	census ARGS…         runs census on the machine
//	sh LINE              runs a line of shell there
//	provide FILE…        writes a stand-in for each model or text, going by its name
//	sample PAGE N FILE   saves the page's Nth config, fitted to the machine, and provides the files that it names
//	fit FILE             does the same to a config that is there already
func TestScripts(t *testing.T) {
	parts := newStandIns(t)
	of := func(ts *testscript.TestScript) *terminal { return ts.Value(terminalKey{}).(*terminal) }
	commands := map[string]func(*testscript.TestScript, bool, []string){
		"census": func(ts *testscript.TestScript, fails bool, args []string) {
			of(ts).run(ts, fails, append([]string{"census"}, args...))
		},
		"sh": func(ts *testscript.TestScript, fails bool, args []string) {
			of(ts).run(ts, fails, []string{"bash", "-o", "pipefail", "-c", args[0]})
		},
		"provide": func(ts *testscript.TestScript, _ bool, args []string) {
			for _, name := range args {
				of(ts).provide(ts.MkAbs(of(ts).expand(name)))
			}
		},
		"sample": func(ts *testscript.TestScript, _ bool, args []string) {
			blocks := readPage(of(ts).t, args[0]).blocks("yaml")
			number, err := strconv.Atoi(args[1])
			ts.Check(err)
			of(ts).save(ts.MkAbs(args[2]), blocks[number-1])
		},
		"fit": func(ts *testscript.TestScript, _ bool, args []string) {
			of(ts).save(ts.MkAbs(args[0]), ts.ReadFile(args[0]))
		},
	}
	for name, start := range machines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, testscript.Params{
				Dir: filepath.Join("testdata", "script", name), Cmds: commands,
				Setup: func(env *testscript.Env) error {
					machine := start(env.T().(testing.TB), parts)
					env.Cd, env.Values[terminalKey{}] = machine.Dir, machine
					return nil
				},
			})
		})
	}
}

func TestEveryCommandInTheManualIsInAScript(t *testing.T) {
	paths, err := filepath.Glob("testdata/script/*/*.txtar")
	require.NoError(t, err)
	var scripts strings.Builder
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		scripts.WriteString(strings.ReplaceAll(string(text), "''", "'"))
	}
	for _, p := range manual(t) {
		for _, match := range commandLine.FindAllStringSubmatch(strings.Join(p.blocks("sh"), ""), -1) {
			line, _, _ := strings.Cut(match[1], " #")
			assert.Regexp(t, `(?m)^(! |sh ')?`+regexp.QuoteMeta(strings.TrimSpace(line))+`'?$`,
				scripts.String(), p.name)
		}
	}
}

type terminalKey struct{}

// terminal is a machine that a script types at. It has no way to the real systemd.
type terminal struct {
	*testhost.Host
	standIns
	t     testing.TB
	image string
}

func newTerminal(t testing.TB, h *testhost.Host, parts standIns, image string) *terminal {
	t.Helper()
	h.Env = append(h.Env, "PATH="+filepath.Dir(testhost.Census(t))+":"+h.Getenv("PATH"), "CHECKOUT="+testhost.Root(),
		"IMAGE="+image, "WEBHOOK="+parts.hub.Site.URL, "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+h.Path("no-systemd")) // until it boots one
	return &terminal{h, parts, t, image}
}

// bareHost has llama.cpp on its PATH, and no podman.
func bareHost(t testing.TB, parts standIns) *terminal {
	t.Helper()
	h := testhost.New(t)
	h.Env = append(h.Env, "PATH="+testhost.Tool(t, toolbox.Llama(toolbox.NewestLlama))+":"+h.Path("..", "bin"))
	require.NoError(t, os.Mkdir(h.Path("..", "bin"), 0o755))
	for _, name := range []string{"bash", "env", "head", "ls", "tail"} {
		require.NoError(t, os.Symlink(testhost.Program(t, name), h.Path("..", "bin", name)))
	}
	return newTerminal(t, h, parts, "")
}

// podmanHost has real podman and llama.cpp.
func podmanHost(t testing.TB, parts standIns) *terminal {
	t.Helper()
	testhost.Program(t, "jq")
	h := testhost.Podman(t)
	return newTerminal(t, h, parts, h.LlamaImage(toolbox.NewestLlama))
}

// systemdHost also has real systemd, with a serving unit, and no way out to the network.
func systemdHost(t testing.TB, parts standIns) *terminal {
	t.Helper()
	r := podmanHost(t, parts)
	// Builds use the caches and settings of whoever runs the tests, and leave nothing in the checkout but an empty bin.
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOENV"} {
		value, err := exec.Command("go", "env", name).Output()
		require.NoError(t, err)
		r.Env = append(r.Env, name+"="+strings.TrimSpace(string(value)))
	}
	r.Env = append(r.Env, "GOBIN="+r.Path("go"), "GOPROXY=off")
	r.Boot()
	r.Run("sh", "-ec", `mkdir -p "$CHECKOUT/bin"; mount -t tmpfs tmpfs "$CHECKOUT/bin"`).Exits(0)
	r.AddUnit("llama-server.service", "[Service]\nExecStart=sleep infinity\n")
	r.Systemctl("start", "llama-server.service")
	r.letIn(parts.hub.Site)
	r.letIn(parts.hub.Storage)
	return r
}

// letIn makes one of the test's servers answer at its own address in the machine's network.
func (r *terminal) letIn(server *httptest.Server) {
	address := server.Listener.Addr().String()
	socket := filepath.Join(r.Getenv("HOME"), address)
	listener, err := net.Listen("unix", socket)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	go func() { _ = server.Config.Serve(listener) }()
	r.Run("systemd-run", "--socket-property=ListenStream="+address, "/lib/systemd/systemd-socket-proxyd",
		socket).Exits(0)
}

// halogenHost has the stand-in halogen image. It can publish that server's port, which a booted machine cannot.
func halogenHost(t testing.TB, parts standIns) *terminal {
	t.Helper()
	h := testhost.Networked(t)
	return newTerminal(t, h, parts, halogentest.Image(t, h))
}

// cluster is a login node of real Slurm, with a census of the stand-in halogen image.
func cluster(t testing.TB, parts standIns) *terminal {
	t.Helper()
	h, _ := testhost.ROCm(t, machinetest.StrixHalo, machinetest.StrixHalo)
	halogentest.New(t, h).Configure("gpu: rocm")
	h.JoinSlurm()
	return newTerminal(t, h, parts, "")
}

// expand puts the stand-ins in place of the manual's addresses.
func (r *terminal) expand(word string) string {
	return strings.NewReplacer(
		"~/", r.Getenv("HOME")+"/", "owner/model-GGUF", hubtest.Repo,
		"https://example.org/", r.hub.Site.URL+"/"+hubtest.Repo+"/resolve/main/",
	).Replace(word)
}

// run expects a command to succeed, or else to exit with 1 as a census that fails does.
func (r *terminal) run(ts *testscript.TestScript, fails bool, words []string) {
	for i, word := range words {
		words[i] = r.expand(word)
	}
	out := r.Run("env", append([]string{"--chdir=" + ts.MkAbs(".")}, words...)...)
	_, _ = io.WriteString(ts.Stdout(), out.Stdout)
	_, _ = io.WriteString(ts.Stderr(), out.Stderr)
	if fails && out.Code != exitFailed || !fails && out.Code != 0 {
		ts.Fatalf("exit code %d", out.Code)
	}
}

// save fits a config to this machine, as a reader would, and provides the files that it names.
func (r *terminal) save(path, text string) {
	cfg, err := config.Parse(path, []byte(r.expand(text)))
	require.NoError(r.t, err)
	for setting, value := range map[string]string{"image": r.image, "gpu": "none", "textfile": "census.prom"} {
		text = regexp.MustCompile(`(?m)^`+setting+`: .*`).ReplaceAllString(text, setting+": "+value)
	}
	if len(cfg.Stages) == 0 {
		text += "stages: {niah: {depths: [512]}}\n" // the default is beyond a toy's context
	}
	require.NoError(r.t, os.WriteFile(path, []byte(text), 0o644))
	for _, checkpoint := range cfg.Checkpoints {
		r.provide(string(checkpoint.Path))
	}
	for _, text := range cfg.Corpora {
		r.provide(string(text.Path))
	}
}

var quantisation = regexp.MustCompile(`Q4_K_M|Q4_0|broken`)

// provide writes a stand-in for a file that is not there, going by its name.
func (r *terminal) provide(path string) {
	if matches, _ := filepath.Glob(path); matches != nil {
		return
	}
	require.True(r.t, strings.HasPrefix(path, r.Getenv("HOME")+"/"), "%s is outside the machine's home", path)
	content := []byte(corpus.Text[:10_000])
	switch filepath.Ext(path) {
	case ".gguf":
		content = r.toys[cmp.Or(quantisation.FindString(path), "F16")]
	case ".hgn":
		content = standin.Weights{OwnTable: true}.Bytes()
		r.provide(filepath.Join(filepath.Dir(path), "tokenizer", "tokenizer.json"))
	}
	require.NoError(r.t, store.WriteFile(path, content, store.Public))
}
