package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model/gguf"
)

// load gives what llama.cpp makes of a header, or nil if it refuses one of the keys.
// The file has no tensors, so the load always ends just after that account.
func (t trials) load(ctx context.Context, settings gguf.Metadata) ([]string, error) {
	// llama-server may exit before its last lines are out, and is then run again.
	const attempts = 20
	for range attempts {
		one, err := t.newTrial(func(file io.Writer) error {
			_, err := file.Write(settings.Encode())
			return err
		})
		if err != nil {
			return nil, err
		}
		logEnded := false
		command := tool(&one.Session, serverProgram, nil, "--host", one.Path(socketName))
		command.OnStderr = func(line string) error {
			logEnded = logEnded || strings.Contains(line, "error loading model")
			return nil
		}
		command.OnStdout = command.OnStderr
		err = one.Run(ctx, command)
		exit, exited := errors.AsType[*engine.ExitError](err)
		switch {
		case err != nil && !refused(err):
			return nil, err
		case !exited || exit.Code != 1, logEnded && len(one.log.starting("arch ")) == 0: // any other exit is a failed assertion
			return nil, nil
		case logEnded:
			return one.log.starting(""), nil
		}
	}
	return nil, errNoTrial
}

// weighByLoading clears the keys that llama.cpp does not read for this architecture, and defaults that are written out.
func (t trials) weighByLoading(ctx context.Context, open []*gguf.Difference) error {
	for _, side := range []struct{ holder, other gguf.Metadata }{
		{t.reference, t.candidate}, {t.candidate, t.reference},
	} {
		var held, rest []*gguf.Difference
		for _, difference := range open {
			if side.holder[difference.Key].Exists() {
				held = append(held, difference)
			} else {
				rest = append(rest, difference)
			}
		}
		if err := t.weighHeld(ctx, side.holder, side.other, held); err != nil {
			return err
		}
		open = rest
	}
	return nil
}

// weighHeld weighs keys that holder has. llama.cpp refuses a key of the wrong type only if it reads it.
func (t trials) weighHeld(ctx context.Context, holder, other gguf.Metadata, held []*gguf.Difference) error {
	if len(held) == 0 {
		return nil
	}
	reads := func(differences ...*gguf.Difference) (bool, error) {
		spoiled := holder
		for _, difference := range differences {
			spoiled = spoiled.With(difference.Key, wrongType(holder[difference.Key]))
		}
		account, err := t.load(ctx, spoiled)
		return account == nil, err
	}
	// Most often none is read, as with a publisher's own keys, and one trial shows that.
	readsAny, err := reads(held...)
	if err != nil {
		return err
	}
	var asItIs []string
	if readsAny {
		asItIs, err = t.load(ctx, holder)
		if asItIs == nil {
			return cmp.Or(err, errNoTrial)
		}
	}
	for _, difference := range held {
		read := readsAny
		if read && len(held) > 1 {
			if read, err = reads(difference); err != nil {
				return err
			}
		}
		switch {
		case !read && difference.Severity == evidence.Breaking:
			difference.Severity, difference.Effect = evidence.Notable,
				"has no effect in this build of llama.cpp, which does not read it"
		case !read:
			difference.Severity = evidence.Harmless
		case other[difference.Key].Exists():
			difference.Severity, difference.Effect = evidence.Breaking, gguf.EffectArithmetic
		default:
			if err := t.weighAgainstDefault(ctx, holder, asItIs, difference); err != nil {
				return err
			}
		}
	}
	return nil
}

// weighAgainstDefault asks whether removing a key changes llama.cpp's account of the model.
// No change proves something only if another value does change it, since the account leaves some settings out.
func (t trials) weighAgainstDefault(
	ctx context.Context, holder gguf.Metadata, asItIs []string, difference *gguf.Difference,
) error {
	key := difference.Key
	difference.Severity, difference.Effect = evidence.Breaking, gguf.EffectArithmetic
	without, err := t.load(ctx, holder.With(key, gguf.Value{}))
	if err != nil || !slices.Equal(without, asItIs) {
		return err
	}
	isDefault := isQuietDefault(holder, key)
	if other := anotherValue(holder[key]); !isDefault && other.Exists() {
		changed, err := t.load(ctx, holder.With(key, other))
		if err != nil {
			return err
		}
		isDefault = changed != nil && !slices.Equal(changed, asItIs)
	}
	if isDefault {
		difference.Severity, difference.Effect = evidence.Harmless, "is llama.cpp's default"
	}
	return nil
}

func wrongType(value gguf.Value) gguf.Value {
	if value.Kind == gguf.Array {
		return gguf.ValueOf(make([]float64, value.Len()))
	}
	return gguf.ValueOf(float64(1))
}

// anotherValue is the zero Value for a text or a list, which have no other that is sure to be valid.
func anotherValue(value gguf.Value) gguf.Value {
	switch typed := value.Any().(type) {
	case bool:
		return gguf.ValueOf(!typed)
	case uint32:
		return gguf.ValueOf(typed + 1)
	case float32:
		return gguf.ValueOf(2*typed + 1)
	}
	return gguf.Value{}
}

// quietDefaults are the defaults other than zero of settings that llama.cpp's account may leave out, after its
// llama-hparams.h and src/models. A key is a setting, or an architecture and a setting.
var quietDefaults = map[string]float32{
	"attn_logit_softcapping": 50, "final_logit_softcapping": 30, "router_logit_softcapping": 30,
	"gemma3.final_logit_softcapping": 0, "grok.final_logit_softcapping": 0, "grok.attn_logit_softcapping": 30,
	"rope.scaling.yarn_ext_factor": -1, "rope.scaling.yarn_attn_factor": 1,
	"rope.scaling.yarn_beta_fast": 32, "rope.scaling.yarn_beta_slow": 1, "grok.rope.scaling.yarn_beta_fast": 8,
	"token_shift_count": 2, "full_attention_interval": 4, "minimax-01.full_attention_interval": 8,
	"expert_group_scale": 0.05, "attention.indexer.kpool_select_tail": 1, "mellum.expert_weights_norm": 1,
	"gemma2.attention.sliding_window_pattern": 2, "gemma3.attention.sliding_window_pattern": 6,
}

func isQuietDefault(settings gguf.Metadata, key string) bool {
	number, isNumber := settings[key].Float()
	if on, isSwitch := settings[key].Bool(); isSwitch {
		number, isNumber = map[bool]float64{true: 1}[on], true
	}
	standard, listed := quietDefaults[key]
	if !listed {
		standard = quietDefaults[strings.TrimPrefix(key, settings.Architecture()+".")]
	}
	return isNumber && float32(number) == standard
}
