// Package standin is a STAND-IN for the halogen image, which runs only on AMD Strix Halo.
// It keeps halogen's command line, file formats, exit codes and wording, around a toy
// model that reads words. Its output is synthetic and says nothing about the real engine.
// It shares no code with the package that it tests.
package standin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Modes is what the image's label lists.
const Modes = "all,inspect,verify,ppl,niah"

// BehaviourSuffix follows a checkpoint's path to name the JSON file of its Behaviour.
const BehaviourSuffix = ".standin.json"

// Behaviour is what a host would do to a checkpoint. census does not hash it, so changing it changes no key.
type Behaviour struct {
	// Modes limits the rest to these modes. Empty means ppl, niah and all.
	Modes []string
	// Takes is the length of a job, during which it reports progress unless it is Silent.
	Takes  time.Duration
	Silent bool
	Fault  Fault
	// Drift is noise on top of the checkpoint's own, as from another driver.
	Drift float64
	// IgnoreTerm makes it deaf to SIGTERM, as the real tools probably are.
	IgnoreTerm bool
}

// job is one run of the entrypoint.
type job struct {
	Behaviour
	mode, file string
	args       []string
}

// exit is an end with a code and last words for stderr.
type exit struct {
	code int
	text string
}

func (e exit) Error() string { return e.text }

func exitf(code int, format string, args ...any) error {
	return exit{code, fmt.Sprintf(format, args...)}
}

func logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Main is the entrypoint. It returns the exit code.
func Main(args []string) int {
	err := run(args)
	if err == nil {
		return 0
	}
	logf("%v", err)
	end := exit{code: 1}
	errors.As(err, &end)
	return end.code
}

func run(args []string) error {
	j := job{mode: "all", file: os.Getenv("HALOGEN_CHECKPOINT")}
	if len(args) > 0 {
		j.mode, j.args = args[0], args[1:]
	}
	if len(j.args) > 0 && !strings.HasPrefix(j.args[0], "-") {
		j.file, j.args = j.args[0], j.args[1:]
	}
	mode := map[string]func() error{
		"all": j.serve, "inspect": j.inspect, "verify": j.verify, "ppl": j.ppl, "niah": j.niah,
	}[j.mode]
	if mode == nil {
		return exitf(2, "usage: entrypoint.sh [%s [FILE] ...]", strings.ReplaceAll(Modes, ",", "|"))
	}
	logf("halogen: halogen-flash-server 0.0.0-standin, mode %s", j.mode)
	if !exists(j.file) {
		return exitf(1, "halogen %s: %s is not there (mount the models volume)", j.mode, j.file)
	}
	if err := j.readBehaviour(); err != nil {
		return err
	}
	if j.IgnoreTerm {
		signal.Ignore(syscall.SIGTERM)
	}
	if failure, fails := failures[j.Fault]; fails {
		j.work(1, func(int) {})
		return failure
	}
	if err := j.Fault.flood(); err != nil {
		return err
	}
	return mode()
}

func (j *job) readBehaviour() error {
	data, err := os.ReadFile(j.file + BehaviourSuffix)
	if err != nil {
		return nil //nolint:nilerr // no file, no misbehaviour
	}
	err = json.Unmarshal(data, &j.Behaviour)
	if len(j.Modes) == 0 {
		j.Modes = []string{"ppl", "niah", "all"}
	}
	if !slices.Contains(j.Modes, j.mode) {
		j.Behaviour = Behaviour{}
	}
	return err
}

// work spreads the job's length over some steps.
func (j *job) work(steps int, report func(step int)) {
	started := time.Now()
	for step := 1; step <= steps; step++ {
		time.Sleep(time.Until(started.Add(j.Takes * time.Duration(step) / time.Duration(steps))))
		if !j.Silent {
			report(step)
		}
	}
}

// load finds the checkpoint's other files by halogen's rules. Each of them adds its noise.
func (j *job) load() (*model, error) {
	dir := filepath.Dir(j.file)
	m := &model{}
	weights, err := m.add(j.file)
	if err != nil {
		return nil, err
	}
	var others []string
	switch table := os.Getenv("HALOGEN_NGRAM_TABLE"); {
	case weights.gguf:
		head := cmp.Or(os.Getenv("HALOGEN_MTP_HEAD"), filepath.Join(dir, HeadName))
		if !exists(head) {
			return nil, exitf(1, "halogen: no draft head at %s", head)
		}
		fmt.Println("halogen: draft head", head) // on stdout, as the real one
	case table != "" || !weights.OwnTable:
		table = cmp.Or(table, filepath.Join(dir, TableName))
		if !exists(table) {
			return nil, exitf(1, "halogen: %s does not carry the model's lookup table, and %s is not beside it.",
				j.file, TableName)
		}
		logf("n-gram table: 0.0 GiB from %s", table)
		others = append(others, table)
	}
	if overlay := cmp.Or(os.Getenv("HALOGEN_CK_OVERLAY"),
		strings.TrimSuffix(j.file, ".hgn")+".overlay.hgn"); exists(overlay) {
		logf("overlay: %s", overlay)
		others = append(others, overlay)
	} else {
		logf("overlay: none: the bare checkpoint runs")
	}
	for _, file := range others {
		if _, err := m.add(file); err != nil {
			return nil, err
		}
	}
	if m.tokenizer, err = os.ReadFile(filepath.Join(cmp.Or(os.Getenv("HALOGEN_TOKENIZER"), "/tokenizer"),
		"tokenizer.json")); err != nil {
		return nil, exitf(1, "halogen: no tokenizer.json: %v", err)
	}
	gpus, _ := filepath.Glob("/dev/dri/render*")
	if index, err := strconv.Atoi(os.Getenv("ROCR_VISIBLE_DEVICES")); err == nil {
		gpus = gpus[index : index+1]
	}
	logf("%s: engine stand-in, which sees the GPUs %v", j.mode, gpus)
	m.noises = append(m.noises, noise{seed: 1, size: j.Drift})
	logf(`  If startup ends in "checkpoint: refusing to pin" or "HIP ... out of memory", lower HALOGEN_MAX_TOK`)
	if j.Fault == Warnings {
		logf("checkpoint: mlock failed (Cannot allocate memory)\n" +
			"hipBLASLt tuning file /tmp/flash-tune.plan: TUNED ELSEWHERE")
	}
	logf("startup [   0.0 s] preparing weights, layer 0 of 48\nstartup [   0.0 s] model ready")
	return m, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// print writes the one line of JSON that a tool mode ends with.
func (j *job) print(object map[string]any) error {
	object["unknown_to_census"] = map[string]any{"nested": []any{1, nil}}
	line, err := json.Marshal(object)
	switch j.Fault {
	case NoObject:
		line = []byte("PPL 3.8522, and no JSON")
	case CutObject:
		line = line[:len(line)/2]
	}
	fmt.Printf("halogen: a notice that strayed onto stdout\n%s\n", line)
	return err
}
