package python

import (
	"maps"
	goruntime "runtime"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/runtime"
)

// The names under which a process finds its files.
const (
	checkpointDir = "models/checkpoint"
	workDir       = "run/census"
)

// offline keeps every library from the network, and from reporting its use.
var offline = map[string]string{
	"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1",
	"VLLM_HOST_IP": "127.0.0.1", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1",
}

// newCommand runs Python with a folder of this host as its workDir. Knobs are only for a job that loads the model.
func (e *Engine) newCommand(s *engine.Session, dir string, loads bool, args ...string) engine.Command {
	spec := runtime.Spec{
		Entrypoint: []string{interpreter}, Args: args, Env: maps.Clone(offline),
		Mounts: []runtime.Mount{{Source: dir, Target: s.Path(workDir), Writable: true}},
	}
	if loads {
		variables, _ := e.knobs(s.Checkpoint)
		maps.Copy(spec.Env, variables)
		for _, file := range s.Files {
			spec.Mounts = append(spec.Mounts,
				runtime.Mount{Source: file.Path, Target: s.Path(checkpointDir, file.Name)})
		}
		spec.Loopback = e.name == vllm
	}
	if spec.Loopback && goruntime.GOOS == "linux" {
		spec.Env["GLOO_SOCKET_IFNAME"] = "lo" // or PyTorch listens on the address of the host's name
	}
	return engine.Command{Spec: spec, Markers: e.markers()}
}

// markers go from cause to symptom.
func (e *Engine) markers() []engine.Marker {
	return []engine.Marker{
		engine.NewMarker(
			`(?i)out of memory|OutOfMemory|MemoryError|can't allocate memory|available KV cache memory\W+\(|Free memory on device`,
			evidence.CauseOutOfMemory,
			e.name+" ran out of memory",
			"lower the knob "+e.batchKnob()+" or the context, or free the GPU with stop_units",
		),
		engine.NewMarker(
			`not compiled with CUDA|Found no NVIDIA driver|No (CUDA|HIP) GPUs are available|Cannot set gpu device|Failed to infer device type`,
			evidence.CauseGPUUnused,
			e.name+" found no device that it was built for",
			"install a build for this GPU and run `census doctor`, or write `gpu: none` with a build for the CPU",
		),
		engine.NewMarker(
			`(CUDA|HIP) error|Memory access fault by GPU|HSA_STATUS_ERROR`,
			evidence.CauseGPUFault,
			"the GPU reported a fault",
			"look in `journalctl -k`, and check that this build supports this GPU",
		),
		engine.NewMarker(`trust_remote_code=True.? (to|if)`, evidence.CauseUnsupported, messageOwnCode, nextOwnCode),
		engine.NewMarker(`^(ModuleNotFoundError: No module named '\w+'|ImportError: .*(requires|pip install))`,
			evidence.CauseUnsupported, "this Python lacks a package that "+e.name+" or the checkpoint needs",
			"the last lines name it; install it with pip, or name another environment or image"),
		engine.NewMarker(
			`error: (unrecognized arguments|argument )|got an unexpected keyword argument`,
			evidence.CauseBadInput,
			"this version of "+e.name+" refused one of its options",
			"check the knobs against its manual",
		),
		engine.NewMarker(
			`does not recognize this architecture|are not supported for now|Model type \S+ not supported|Unknown quantization`,
			evidence.CauseUnsupported,
			"this version of "+e.name+" does not know the checkpoint's architecture or quantisation",
			"use a newer one, or another engine",
		),
		engine.NewMarker(
			`SafetensorError|not initialized from checkpoint|Missing \d+ parameters|parameters not in model|ignore_mismatched_sizes`,
			evidence.CauseBadCheckpoint,
			e.name+" could not load the checkpoint",
			"run `census run verify`; if it passes, the weights are for another engine or another config.json",
		),
		engine.NewMarker(`InternalsMoved|^(ImportError: cannot import name|ModuleNotFoundError)`,
			evidence.CauseUnsupported, e.movedMessage(), nextVersion),
	}
}

const (
	nextVersion    = "use a version that docs/python.md lists as tested, or another engine"
	messageOwnCode = "the checkpoint can be loaded only by running its own code"
	nextOwnCode    = "read its .py files, and if you trust them set the knob `trust-remote-code: true`"
)

func (e *Engine) movedMessage() string {
	return "census cannot take rows of logits from this version of " + e.name + ", or from this architecture"
}
