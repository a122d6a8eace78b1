package python

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/kl"
	"census/harness/kl/dump"
)

// sequence is what the shim is asked to run. It sends the row at each offset, numbered from First.
type sequence struct {
	Tokens  []int32 `json:"tokens"`
	Offsets []int   `json:"offsets"`
	First   int     `json:"first"`
}

// sequenceOf leaves out the tokens after the last row that is wanted.
func sequenceOf(scored dump.Sequence, first int) sequence {
	s := sequence{First: first}
	for offset, wanted := range scored.Scored {
		if wanted {
			s.Tokens, s.Offsets = scored.Tokens[:offset], append(s.Offsets, offset-1)
		}
	}
	return s
}

// loadedModel is a model in a shim, with the goroutine that takes its rows.
type loadedModel struct {
	*shim
	engine *Engine
	// batch is the most tokens in one forward pass.
	batch int
	// received is closed, after failure is set, once no more rows will be taken.
	received chan struct{}
	failure  error

	mu sync.Mutex
	// awaited has the rows of the request under way that have not come yet, and take is given those that do.
	awaited map[int]bool
	take    func(frame) error
}

// defaultBatch fills a GPU. MLX holds the logits of a whole batch, and a CPU gains nothing from a larger one.
func (e *Engine) defaultBatch() int {
	if e.cfg.GPU == config.NoGPU || e.name == mlx {
		return 512
	}
	return 8192
}

// load loads the checkpoint for sequences of up to length tokens.
func (e *Engine) load(ctx context.Context, sh *shim, length int, otherBatch bool) (*loadedModel, error) {
	_, options := e.knobs(sh.Checkpoint)
	batch, _ := strconv.Atoi(options[e.batchKnob()]) // which is zero without the knob
	m := &loadedModel{shim: sh, engine: e, batch: cmp.Or(batch, e.defaultBatch()), received: make(chan struct{})}
	if otherBatch && e.name == transformers && m.batch < 2*length {
		m.batch = 2 * length // it never cuts a sequence, so a smaller batch would be the same one
	} else if otherBatch {
		m.batch = max(1, min(m.batch, length)/2)
	}
	delete(options, e.batchKnob())
	job := args{"device": e.device(), "batch": m.batch}
	if e.name == vllm {
		job["flags"] = scoringFlags(options, length, m.batch)
	} else {
		job["options"] = keywords(options)
	}
	if e.name == transformers {
		// Without an answer, transformers asks on its input.
		job["options"].(map[string]any)["trust_remote_code"] = e.trusts(sh.Checkpoint)
	}
	go m.receive()
	var effective evidence.Fields
	err := sh.call(ctx, "load",
		args{"engine": e.name, "package": packages[e.name], "path": sh.Path(checkpointDir), "job": job}, &effective)
	if err != nil {
		return m, err
	}
	for name, value := range effective.With(evidence.Fields{"batch_size": strconv.Itoa(m.batch)}) {
		sh.Effective(name, value)
	}
	return m, e.checkLoaded(effective)
}

// scoringFlags turn off what would keep a position from the hook: graphs replay without it, and a
// cache skips positions.
func scoringFlags(options config.Knobs, length, batch int) []string {
	for _, name := range serverOnly {
		delete(options, name)
	}
	// vLLM would fill the GPU with its cache, and does not count the rows of logits.
	options["gpu-memory-utilization"] = cmp.Or(options["gpu-memory-utilization"], "0.85")
	return append(options.Flags(), "--enforce-eager", "--no-enable-prefix-caching", "--skip-tokenizer-init",
		"--language-model-only", "--max-model-len", strconv.Itoa(length+1), "--"+knobVLLMBatch, strconv.Itoa(batch),
		"--max-num-seqs", strconv.Itoa(min(batch, maxLanes)))
}

func (e *Engine) checkLoaded(effective evidence.Fields) error {
	if missing := effective["missing_tensors"]; missing != "" {
		return evidence.Problemf(evidence.CauseBadCheckpoint, "it lacks tensors that %s would fill at random: %s",
			e.name, missing).
			Then("check that its config.json belongs to its weights, and that it was saved for this engine")
	}
	if devices := effective["devices"]; !slices.Contains(strings.Split(devices, ", "), e.device()) {
		return evidence.Problemf(evidence.CauseGPUUnused, "gpu is %s, but %s put the model on %s",
			e.cfg.GPU, e.name, devices).
			Then("install a build for this back end and run `census doctor`, or correct `gpu`")
	}
	return nil
}

// close ends the shim, and returns once no row is being reduced.
func (m *loadedModel) close() {
	m.shim.close()
	<-m.received
}

func (m *loadedModel) receive() {
	defer close(m.received)
	connection, err := m.listener.AcceptUnix()
	if err != nil {
		return // the shim has ended, and its request says why
	}
	channel, err := openRows(connection)
	if err != nil {
		m.failure = errors.Join(err, connection.Close())
		return
	}
	m.failure = channel.receive(func(f frame) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, row := range f.Rows {
			if !m.awaited[row] {
				return m.moved("it sent a row twice, or one that was not asked for")
			}
			delete(m.awaited, row)
		}
		if len(f.Rows) == 0 {
			return nil
		}
		return m.take(f)
	})
}

// run has the engine run some sequences together. It returns once take has had each of their rows exactly once.
// With own, it also returns the engine's own NLL of each token after the first, which is nil where it is not finite.
func (m *loadedModel) run(
	ctx context.Context,
	sequences []sequence,
	own bool,
	take func(frame) error,
) (nlls [][]*float32, _ error) {
	m.mu.Lock()
	m.awaited, m.take = map[int]bool{}, take
	for _, s := range sequences {
		for i := range s.Offsets {
			m.awaited[s.First+i] = true
		}
	}
	asked := len(m.awaited)
	m.mu.Unlock()
	if err := m.call(ctx, "score", args{"sequences": sequences, "own": own}, &nlls); err != nil {
		m.close()
		return nil, cmp.Or(m.failure, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if missing := len(m.awaited); missing > 0 {
		return nil, m.moved(fmt.Sprintf("it sent %d of %d rows", asked-missing, asked))
	}
	return nlls, nil
}

func (m *loadedModel) moved(how string) error {
	return evidence.Problemf(evidence.CauseUnsupported, "%s: %s", m.engine.movedMessage(), how).Then(nextVersion)
}

// maxLanes is the most sequences in one batch.
const maxLanes = 256

// score runs some sequences of a pass, as many at a time as fill a batch once they are padded.
func (m *loadedModel) score(ctx context.Context, pass *kl.Pass, numbers []int, progress func(rows int)) error {
	take := func(f frame) error {
		if f.Width != pass.Width() {
			return m.moved("its rows changed their length")
		}
		defer progress(len(f.Rows))
		return f.reduce(pass)
	}
	var sequences []sequence
	for _, n := range numbers {
		sequences = append(sequences, sequenceOf(pass.Index().Sequences[n], pass.First(n)))
	}
	slices.SortStableFunc(sequences, func(a, b sequence) int { return len(b.Tokens) - len(a.Tokens) })
	for len(sequences) > 0 && len(sequences[0].Tokens) > 0 {
		lanes := min(max(1, m.batch/len(sequences[0].Tokens)), maxLanes, len(sequences))
		if _, err := m.run(ctx, sequences[:lanes], false, take); err != nil {
			return err
		}
		sequences = sequences[lanes:]
	}
	return nil
}
