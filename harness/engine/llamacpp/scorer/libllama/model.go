package libllama

import (
	"errors"
	"unsafe"
)

// Model is a loaded checkpoint. It lives until it is closed.
type Model struct {
	library        *Library
	pointer, vocab uintptr
	options        Options
	overrides      []override
}

// Load loads a checkpoint. Where it cannot, the library has logged why.
func (l *Library) Load(path string, gpuLayers int, options Options) (*Model, error) {
	d, err := l.defaults("llama_model_default_params")
	if err != nil {
		return nil, err
	}
	if err := d.forModel(gpuLayers); err != nil {
		return nil, err
	}
	overrides, err := l.keepOnCPU(d, options.OnCPU)
	if err != nil {
		return nil, err
	}
	if options.NoDevices {
		d.hideDevices()
	}
	pointer := l.loadModel(path, d.params())
	if pointer == 0 {
		return nil, ErrNotLoaded
	}
	return &Model{l, pointer, l.vocabulary(pointer), options, overrides}, nil
}

// Vocabulary is the length of a row of logits.
func (m *Model) Vocabulary() int { return int(m.library.tokenCount(m.vocab)) }

// BOS is the token that starts a text, if the vocabulary asks for one.
func (m *Model) BOS() (token int32, wanted bool) {
	return m.library.bos(m.vocab), m.library.addsBOS(m.vocab)
}

// Tokenize cuts a text as llama-perplexity does: with any BOS, and with special tokens read as plain text.
func (m *Model) Tokenize(text []byte) []int32 {
	// A negative count is the room needed. A token a byte, and a few added, is nearly always enough.
	for room := int32(len(text)) + 4; ; {
		tokens := make([]int32, room)
		count := m.library.tokenize(m.vocab, text, int32(len(text)), tokens, room, true, false)
		if count >= 0 {
			return tokens[:count]
		}
		room = -count
	}
}

// Shape sizes a context.
type Shape struct {
	// Lanes is how many sequences it holds at once, and Length the most tokens in each.
	Lanes, Length int
	// Batch is the most tokens in one Decode, which the library then runs as one physical batch.
	Batch int
}

// Context is a KV cache and the buffers of a forward pass.
type Context struct {
	model   *Model
	pointer uintptr
	// FullSlidingWindow is set where sliding-window layers keep a cache of the whole context.
	FullSlidingWindow bool
}

// NewContext makes a context. Where it cannot, the library has logged why.
func (m *Model) NewContext(shape Shape, threads int) (*Context, error) {
	d, err := m.library.defaults("llama_context_default_params")
	if err != nil {
		return nil, err
	}
	if err := d.forContext(shape); err != nil {
		return nil, err
	}
	trimmed := d.trimSlidingWindow()
	if err := d.setOptions(m.options); err != nil {
		return nil, err
	}
	pointer := m.library.newContext(m.pointer, d.params())
	if pointer == 0 {
		return nil, errors.New("failed to create a context")
	}
	m.library.setThreads(pointer, int32(threads), int32(threads))
	return &Context{m, pointer, !trimmed}, nil
}

// Clear forgets every sequence.
func (c *Context) Clear() { c.model.library.clearMemory(c.model.library.memory(c.pointer), true) }

// Decode runs a batch and returns a row of logits for each Output.
// The rows are the library's memory: the caller may change them, and the next Decode does.
func (c *Context) Decode(inputs []Input) ([][]float32, error) {
	library := c.model.library
	if err := library.run(c.pointer, inputs); err != nil {
		return nil, err
	}
	var rows [][]float32
	vocabulary := c.model.Vocabulary()
	for i, input := range inputs {
		if !input.Output {
			continue
		}
		row := library.logits(c.pointer, int32(i))
		if row == nil {
			return nil, errors.New("the model gives no logits")
		}
		rows = append(rows, unsafe.Slice(row, vocabulary))
	}
	return rows, nil
}
