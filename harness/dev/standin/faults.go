package standin

import (
	"bytes"
	"os"
	"strings"
)

// Fault is a way to go wrong.
type Fault string

// Faults that end a job with the engine's own words for them.
const (
	OutOfMemory      Fault = "out-of-memory"
	HIPOutOfMemory   Fault = "hip-out-of-memory"
	RefusesToPin     Fault = "refuses-to-pin"
	NotRegistered    Fault = "not-registered"
	AccessFault      Fault = "access-fault"
	MemoryFault      Fault = "memory-fault"
	IllegalAccess    Fault = "illegal-access"
	SELinux          Fault = "selinux"
	OldFirmware      Fault = "old-firmware"
	SizingBug        Fault = "sizing-bug"
	BadMagic         Fault = "bad-magic"
	TruncatedFile    Fault = "truncated-file"
	NotADump         Fault = "not-a-dump"
	DumpDoesNotFit   Fault = "dump-does-not-fit"
	OtherPositions   Fault = "other-positions"
	OtherSeq         Fault = "other-seq"
	OtherVocabulary  Fault = "other-vocabulary"
	Killed           Fault = "killed"
	UnexplainedCrash Fault = "unexplained-crash"
)

// Faults that leave the exit code at 0.
const (
	// Warnings prints lines about locking and tuning, and is otherwise sound.
	Warnings  Fault = "warnings"
	NaN       Fault = "nan"
	NoObject  Fault = "no-object"
	CutObject Fault = "cut-object"
	// WrongTotal makes the object's mean NLL, or its count of hits, differ from the records.
	WrongTotal Fault = "wrong-total"
	// ShortFile drops the end of the dump or the per-position file.
	ShortFile  Fault = "short-file"
	SkipsACase Fault = "skips-a-case"
	IgnoresSeq Fault = "ignores-seq"
)

// Faults that print until the container is stopped.
const (
	EndlessLine   Fault = "endless-line"
	EndlessStdout Fault = "endless-stdout"
	EndlessLog    Fault = "endless-log"
)

// flood returns at once for any other fault.
func (f Fault) flood() (err error) {
	stream, piece := os.Stdout, "still working"+strings.Repeat(".", 1000)+"\n"
	switch f {
	case EndlessStdout:
	case EndlessLine:
		piece = "."
	case EndlessLog:
		stream = os.Stderr
	default:
		return nil
	}
	for block := bytes.Repeat([]byte(piece), (64<<10)/len(piece)); err == nil; {
		_, err = stream.Write(block)
	}
	return err
}

const aborted = 250 // the front end passes on the binary's SIGABRT

var failures = map[Fault]exit{
	OutOfMemory:    {1, "dmalloc: FAILED requesting 2.000 GiB after 10.000 GiB in 7 allocations (out of memory)"},
	HIPOutOfMemory: {1, "HIP /src/standin.h:1: out of memory"},
	RefusesToPin:   {1, "checkpoint: refusing to pin 62.0 GiB: 9.0 GiB would be left"},
	NotRegistered:  {1, "checkpoint: the GPU driver refused to register the weights"},
	AccessFault:    {aborted, "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x2."},
	MemoryFault:    {aborted, ":0:rocdevice.cpp   :1: 1 us:  Memory Fault Error [host: standin, GPU index: 0]"},
	IllegalAccess:  {1, "HIP /src/standin.hip:2: an illegal memory access was encountered"},
	SELinux: {
		aborted, "Memory critical error by agent node-0 (Agent handle: 0x1) on address 0x2. Reason: Memory in use.",
	},
	OldFirmware: {
		aborted, ":0:rocdevice.cpp   :1: 1 us:  Callback: Queue aborting with error : " +
			"HSA_STATUS_ERROR_INVALID_DISPATCH_PARAMETERS",
	},
	SizingBug:     {1, "flash_serve: internal sizing error in the per-forward arena"},
	BadMagic:      {1, "checkpoint: bad magic"},
	TruncatedFile: {1, "checkpoint: truncated file"},
	NotADump:      {1, "/dump/x: not a reference dump"},
	DumpDoesNotFit: {
		1, "/dump/x: the reference dump's header does not fit its file (K 128, vocab 1, 9 positions, 32 bytes)",
	},
	OtherPositions:  {1, "/dump/x: 9 positions, this corpus has 8"},
	OtherSeq:        {1, "/dump/x was scored in sequences of 512"},
	OtherVocabulary: {1, "/dump/x: vocab 9, the engine's is 8"},
	Killed:          {247, ""},
	UnexplainedCrash: {
		1, "  If startup ends in \"checkpoint: refusing to pin\" or \"HIP ... " +
			"out of memory\", lower HALOGEN_MAX_TOK\nTraceback (most recent call last):",
	},
}
