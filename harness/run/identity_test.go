package run

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/redact"
	"census/harness/stage"
)

func TestEveryKnobButASecretIsInTheProtocol(t *testing.T) {
	changes := func(before, after config.Knobs) int {
		return len(knobFields(before, nil).Changes(knobFields(after, nil)))
	}
	assert.Equal(t, "--key [redacted]",
		knobFields(config.Knobs{"EXTRA_ARGS": "--key sk-1"}, redact.Secrets{"sk-1"})["knobs.EXTRA_ARGS"])
	assert.Equal(t, 1, changes(nil, config.Knobs{"no-mmap": ""}))
	for name, want := range map[string]int{
		"experts-per-token": 1, "EOS_TOKEN": 1, "MAX_TOKENS": 1, "HF_TOKEN": 0, "api-key": 0,
	} {
		assert.Equal(t, want, changes(config.Knobs{name: "4"}, config.Knobs{name: "8"}), name)
	}
}

func TestKeyThatHoldsAnotherIsRedactedWhole(t *testing.T) {
	cfg := &config.Config{Server: config.Server{APIKey: "sk-1"}, Knobs: config.Knobs{"HF_TOKEN": "sk-1-longer"}}
	assert.Equal(t, "[redacted] [redacted]", cfg.SecretsFor(config.Checkpoint{}).Text("sk-1 sk-1-longer"))
}

func TestInputThatUsedNoGPULeavesEveryDeviceOpen(t *testing.T) {
	d := devices{files: new(device), gpus: []*device{{Facts: machine.Facts{GPUModel: "gfx1151"}}}}
	input := &job{Job: &stage.Job{Needs: stage.NeedsFiles}, device: d.files, result: new(evidence.Result)}
	assert.Equal(t, d.gpus, d.choicesFor(&job{Job: &stage.Job{Needs: stage.NeedsGPU}, input: input}))
}
