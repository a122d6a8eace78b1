package scorer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"census/harness/config"
	"census/harness/engine/llamacpp/scorer/libllama"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
	"census/harness/kl/kernel"
)

// Main does a job inside a llama.cpp image. Events go to log, which should be the stream
// that libllama writes to, so that the two stay in order.
func Main(ctx context.Context, jobJSON string, log io.Writer) error {
	var job Job
	if err := json.Unmarshal([]byte(jobJSON), &job); err != nil {
		return err
	}
	runtime.LockOSThread() // GPU contexts and OpenMP's workers belong to a thread
	defer runtime.UnlockOSThread()
	do := scoreCorpus
	if job.Explain != nil {
		do = explainCandidate
	}
	err := do(ctx, job, events{log})
	if problem, known := errors.AsType[*evidence.Problem](err); known {
		events{log}.send(Event{Problem: problem})
	}
	return err
}

func scoreCorpus(ctx context.Context, job Job, events events) error {
	score, err := run(ctx, job, events)
	if err != nil {
		return err
	}
	return writeScore(job.Output, score)
}

func run(ctx context.Context, job Job, events events) (kl.Score, error) {
	started := time.Now()
	p, err := job.open()
	if err != nil {
		return kl.Score{}, err
	}
	defer p.Close()
	d, err := job.load(p, events)
	if err != nil {
		return kl.Score{}, err
	}
	events.send(Event{Phase: PhaseLoad, Took: time.Since(started)})

	started = time.Now()
	done, total := int64(0), int64(kl.CountTokens(p.Index().Sequences))
	d.progress = func(tokens int) {
		done += int64(tokens)
		events.send(Event{Done: done, Total: total})
	}
	d.progress(0)
	score, err := p.Run(func(sequences []int) error { return d.score(ctx, sequences) })
	if err != nil {
		return kl.Score{}, err
	}
	events.send(Event{Phase: PhaseScore, Took: time.Since(started)})
	return score, nil
}

func (j Job) load(p *kl.Pass, events events) (*decoder, error) {
	library, err := libllama.Open(j.Programs)
	if err != nil {
		return nil, err
	}
	effective := evidence.Fields{
		"library": filepath.Base(library.Path), "system": strings.Trim(library.SystemInfo(), "| "),
		"kernels": kernel.Name(),
	}
	if ggml := library.GGML(); ggml != "" {
		effective["ggml"] = ggml
	}
	if j.GPU != config.NoGPU {
		effective["devices"] = devicesOf(library.Devices(), j.GPU)
		if effective["devices"] == "" {
			return nil, NoDevice(j.GPU)
		}
	}
	model, err := library.Load(j.Model, j.GPULayers, j.Options)
	if err != nil {
		return nil, err
	}
	if err := p.Begin(model.Vocabulary(), func() ([]dump.Sequence, int, error) { return j.cut(model) }); err != nil {
		return nil, err
	}
	if err := p.CheckCutting(func(text string) ([]int32, error) {
		return model.Tokenize([]byte(text)), nil
	}); err != nil {
		return nil, err
	}
	d := &decoder{pass: p, shape: j.shape(p.Index().Sequences), overlap: j.Overlap}
	threads := cmp.Or(j.Threads, physicalCores())
	if d.context, err = model.NewContext(d.shape, threads); err != nil {
		return nil, err
	}
	events.send(Event{Effective: effective.With(evidence.Fields{
		"threads": strconv.Itoa(threads), "sequences_a_batch": strconv.Itoa(d.shape.Lanes),
		"swa_full": strconv.FormatBool(d.context.FullSlidingWindow),
	})})
	return d, nil
}

func devicesOf(devices []libllama.Device, gpu config.GPU) string {
	var names []string
	for _, device := range devices {
		if device.GPU && IsDeviceOf(gpu, device.Name) {
			names = append(names, device.Name+" ("+device.Description+")")
		}
	}
	return strings.Join(names, ", ")
}

// IsDeviceOf goes by llama.cpp's name for a device, such as ROCm0. Recent builds call Metal's MTL0.
func IsDeviceOf(backend config.GPU, name string) bool {
	return strings.HasPrefix(strings.ToLower(name), string(backend)) ||
		backend == config.Metal && strings.HasPrefix(name, "MTL")
}

// NoDevice is the problem of a GPU that was asked for and is not there.
func NoDevice(gpu config.GPU) error {
	return evidence.Problemf(evidence.CauseGPUUnused,
		"gpu is %s, but llama.cpp found no such device and would run on the CPU", gpu).
		Then("use a llama.cpp that is built for %s and run `census doctor`, or write `gpu: none`", gpu)
}

// cut turns the corpus into sequences.
func (j Job) cut(model *libllama.Model) (sequences []dump.Sequence, corpusTokens int, err error) {
	text, err := os.ReadFile(j.Corpus)
	if err != nil {
		return nil, 0, err
	}
	if j.Chat {
		err = json.Unmarshal(text, &sequences)
		return sequences, kl.CountTokens(sequences), err
	}
	bos, wanted := model.BOS()
	return j.CutText(model.Tokenize(bytes.TrimSuffix(text, []byte("\n"))), bos, wanted)
}
