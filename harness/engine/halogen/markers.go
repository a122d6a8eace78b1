package halogen

import (
	"sync"

	"census/harness/engine"
	"census/harness/evidence"
	"census/harness/model/hgn"
)

const (
	nextNewerImage = "use halogen-flash-server 0.13.0 or later"
	nextFreeMemory = "stop the service that holds the GPU (see `stop_units`), then run `census doctor`"
	nextVerify     = "run `census run verify`, and download the file again"
	nextNewDump    = "run `census run ref --fresh`"

	// A healthy start quotes two failures in an indented line of advice, so a marker
	// that is not at the start of its line must be in a line that is not indented.
	unindented = `^(\S.*)?`
)

// markers has causes before their consequences: a GPU fault is followed by all kinds of HIP errors.
var markers = sync.OnceValue(func() []engine.Marker {
	return []engine.Marker{
		engine.NewMarker(`^Memory critical error by agent`, evidence.CausePermission,
			"the GPU runtime could not map /dev/kfd, which is how an SELinux denial shows",
			"run `sudo setsebool -P container_use_devices on`"),
		engine.NewMarker(unindented+`INVALID_DISPATCH_PARAMETERS`, evidence.CauseGPUFault,
			"the GPU refused a kernel launch, as old firmware does", "update linux-firmware and reboot"),
		engine.NewMarker(unindented+`(Memory access fault by GPU|Memory Fault Error|an illegal memory access)`,
			evidence.CauseGPUFault,
			"the GPU faulted", "run `census doctor` to see whether GPU memory was stranded, then try again"),
		engine.NewMarker(`^(dmalloc: FAILED requesting|HIP \S+:\d+: out of memory)`, evidence.CauseOutOfMemory,
			"GPU memory ran out", nextFreeMemory),
		engine.NewMarker(`^checkpoint: refusing to pin`, evidence.CauseOutOfMemory,
			"loading the weights would leave under 16 GiB of RAM", nextFreeMemory),
		engine.NewMarker(`^checkpoint: the GPU driver refused to register`, evidence.CauseGPUFault,
			"the GPU driver refused to register the weights",
			"run `census doctor`; the kernel needs CONFIG_HSA_AMD_SVM"),
		engine.NewMarker(`^HIP \S+:\d+: no ROCm-capable device`, evidence.CauseGPUUnused,
			"the engine found no GPU", "set `gpu: rocm`, then run `census doctor`"),
		engine.NewMarker(unindented+`internal sizing error`, evidence.CauseOther,
			"the engine hit a sizing bug of its own", "try a newer image, and send the stored log to its vendor"),
		engine.NewMarker(`^checkpoint: bad magic`, evidence.CauseBadCheckpoint,
			"the engine met a file that is not a checkpoint", nextVerify),
		engine.NewMarker(`^checkpoint: truncated file`, evidence.CauseBadCheckpoint, "the engine met a truncated file",
			nextVerify),
		engine.NewMarker(unindented+`(not a reference dump|header does not fit its file)`, evidence.CauseBadInput,
			"the engine refused the reference dump as damaged", nextNewDump),
		engine.NewMarker(unindented+`was scored in sequences of`, evidence.CauseBadInput,
			"the reference dump was made with another `seq`", nextNewDump),
		engine.NewMarker(unindented+`(\d+ positions, this corpus has \d+|vocab \d+, the engine's is \d+)`,
			evidence.CauseBadInput,
			"this checkpoint's tokens are not the reference's, so KL cannot be measured",
			"give both the same `tokenizer`"),
		engine.NewMarker(unindented+`(the n-gram table .*is not in|does not carry the model's lookup table)`,
			evidence.CauseBadInput,
			"the engine found no n-gram table",
			"download "+hgn.TableName+" beside the checkpoint, or name it in the checkpoint's `ngram_table`"),
		engine.NewMarker(`^(ppl: .* tokenizes to \d+ ids; need|niah: the filler is \d+ ids)`, evidence.CauseBadInput,
			"the corpus is too short", "give one of at least 256 tokens"),
		engine.NewMarker(`^halogen \w+: .* is not there`, evidence.CausePermission,
			"the container cannot see the checkpoint", "check that you may read the file and its folder"),
		engine.NewMarker(`^usage: entrypoint\.sh`, evidence.CauseUnsupported, "this image lacks the checkpoint tools",
			nextNewerImage),
	}
})
