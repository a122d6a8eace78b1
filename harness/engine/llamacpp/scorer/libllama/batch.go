package libllama

import (
	"errors"
	"fmt"
	"runtime"
)

// Input is one token of a batch.
type Input struct {
	Token, Position, Lane int32
	// Output asks for the logits that follow it.
	Output bool
}

// batch is llama_batch, whose layout has stood since 2024.
type batch struct {
	count      int32
	_          int32
	tokens     *int32
	_          *float32 // embeddings
	positions  *int32
	laneCounts *int32
	lanes      **int32
	outputs    *bool
}

// runner runs one batch in a context.
type runner func(context uintptr, inputs []Input) error

// bindRunner takes llama_decode for as long as a build has it. The newest deprecate it for llama_process.
func (l *Library) bindRunner() (runner, error) {
	var decode decoder
	if l.bindAll(binding{"llama_decode", &decode}) == nil {
		return decode.run, nil
	}
	var p processor
	return p.run, l.bindAll(binding{"llama_process", &p.process}, binding{"llama_batch_ext_init", &p.newBatch},
		binding{"llama_batch_ext_free", &p.free}, binding{"llama_batch_ext_add_token", &p.add}, binding{
			"llama_batch_ext_set_pos", &p.setPosition,
		}, binding{"llama_batch_ext_set_output_logits", &p.setOutput})
}

type decoder func(context uintptr, b batch) int32

func (decode decoder) run(context uintptr, inputs []Input) error {
	n := len(inputs)
	tokens, positions, laneCounts := make([]int32, n), make([]int32, n), make([]int32, n)
	lanes, outputs := make([]*int32, n), make([]bool, n)
	for i, input := range inputs {
		tokens[i], positions[i], outputs[i] = input.Token, input.Position, input.Output
		laneCounts[i], lanes[i] = 1, &inputs[i].Lane
	}
	b := batch{
		count:      int32(n),
		tokens:     &tokens[0],
		positions:  &positions[0],
		laneCounts: &laneCounts[0],
		lanes:      &lanes[0],
		outputs:    &outputs[0],
	}
	code := decode(context, b)
	runtime.KeepAlive(b)
	if code != 0 {
		return fmt.Errorf("llama_decode failed with code %d", code)
	}
	return nil
}

// processor has llama_process, and the functions that fill its opaque batch.
type processor struct {
	newBatch    func(context uintptr) uintptr
	free        func(batch uintptr)
	add         func(batch uintptr, lane, token int32) int32
	setPosition func(batch uintptr, index int32, position *int32) bool
	setOutput   func(batch uintptr, index int32, wanted bool) bool
	process     func(context uintptr, kind int32, batch uintptr) int32
}

func (p *processor) run(context uintptr, inputs []Input) error {
	const decodeType = 1
	b := p.newBatch(context)
	if b == 0 {
		return errors.New("llama_batch_ext_init failed")
	}
	defer p.free(b)
	// A model with multimodal rope has up to four positions for each entry.
	positions := make([]int32, 4)
	for _, input := range inputs {
		positions[0], positions[1], positions[2] = input.Position, input.Position, input.Position
		index := p.add(b, input.Lane, input.Token)
		if index < 0 || !p.setPosition(b, index, &positions[0]) || !p.setOutput(b, index, input.Output) {
			return fmt.Errorf("libllama refused the token at position %d of a batch", input.Position)
		}
	}
	if code := p.process(context, decodeType, b); code != 0 {
		return fmt.Errorf("llama_process failed with code %d", code)
	}
	return nil
}
