package run

import (
	"cmp"

	"census/harness/config"
	"census/harness/evidence"
	"census/harness/redact"
	"census/harness/stage"
)

// identify returns a result that has only its identity: everything that decides
// whether two measurements ask the same question. Names and paths stay out of the key.
func (r *resolver) identify(j *job, on *device) *evidence.Result {
	cfg, name := r.Config, j.Name()
	subject := evidence.Subject{Files: r.filesOf(j).identity, Overrides: evidence.Fields{}}
	secrets := cfg.SecretsFor(j.Checkpoint)
	protocol := j.Protocol.Map(secrets.Text)
	result := &evidence.Result{
		Schema: evidence.Version, Stage: name.Stage, Checkpoint: name.Checkpoint, Corpus: name.Corpus,
		Host: evidence.Host{Name: on.Name},
	}

	if j.Packed != nil {
		subject = evidence.Subject{Files: j.Packed.Subject.Files, Overrides: j.Packed.Subject.Overrides.With(nil)}
		for _, pack := range r.filesOf(j).identity {
			subject.Overrides[evidence.FieldPack] = string(pack.SHA256)
		}
	}
	if j.Checkpoint.Model != "" {
		subject.Overrides["model"] = j.Checkpoint.Model
	}
	if j.Second != nil {
		for _, file := range r.inputs.checkpoints[j.Second.Name].identity {
			protocol["second."+file.Role] = string(file.SHA256)
		}
	}
	if j.Corpus != nil {
		protocol[evidence.FieldCorpus] = string(r.inputs.corpora[name.Corpus].digest)
		if j.Corpus.Chat() {
			protocol[evidence.FieldCorpusFormat] = "chat"
		}
	}
	if input := j.inputResult(); dumpOf(input) != "" {
		protocol[evidence.FieldDump] = string(dumpOf(input))
	} else if input != nil {
		protocol[evidence.FieldInput] = string(input.Key)
	}
	if j.Needs >= stage.NeedsImage {
		protocol[evidence.FieldEngine] = j.Target.Name
		if j.Checkpoint.HasOwnTarget() {
			subject.Overrides[evidence.FieldEngine] = j.Target.Name
		}
	}
	if j.PerHost {
		protocol[evidence.FieldHost] = on.Name
	}
	if j.Target.IsRemote() {
		protocol["url"] = j.Target.URL
	}
	if j.StartsProcess() {
		own, field := r.images.of(j.Job), evidence.FieldImage
		if own.IsNative() {
			field = evidence.FieldPrograms
		} else {
			result.Provenance.Image = imageName(j.Job)
		}
		protocol[field] = r.images.ofTarget(j.Job).Digest
		if j.Checkpoint.Build() != "" {
			subject.Overrides[field] = own.Digest
		}
	}
	if j.UsesGPU() {
		protocol[evidence.FieldBackend] = string(cfg.GPU)
		if on.GPUModel != "" {
			protocol[evidence.FieldGPUModel] = on.GPUModel
		}
		protocol = protocol.With(knobFields(j.Target.Config.Knobs, secrets))
		subject.Overrides = subject.Overrides.With(knobFields(j.Checkpoint.Knobs, secrets))
		result.Host.State = on.State.With(r.images.of(j.Job).State)
	}

	result.Key = evidence.KeyOf(name.Stage, subject, protocol)
	// A home folder in a knob is part of the key, but is not written down.
	subject.Overrides = subject.Overrides.Map(redact.Home)
	result.Subject, result.Protocol = subject, protocol.Map(redact.Home)
	return result
}

func dumpOf(result *evidence.Result) evidence.Digest {
	if result == nil || result.Scoring == nil {
		return ""
	}
	return result.Scoring.Dump
}

// knobFields leaves secrets out: they move no number, and a new key must not measure again.
func knobFields(knobs config.Knobs, secrets redact.Secrets) evidence.Fields {
	fields := evidence.Fields{}
	for name, value := range knobs {
		// An empty field would compare as an absent one.
		fields[evidence.KnobPrefix+name] = cmp.Or(secrets.Text(redact.Value(name, value)), `""`)
	}
	return fields
}
