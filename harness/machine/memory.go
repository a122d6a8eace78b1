package machine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence"
)

const (
	// A desktop's own use moves by about slack, and stays under strandedFrom.
	slack        = 1 << 30
	strandedFrom = 2 << 30
	// returnLimit is several times what a driver takes to free a large model.
	returnLimit = 30 * time.Second
	pollEvery   = 100 * time.Millisecond
)

// used is VRAM and, on AMD, GTT: the system memory that the GPU has mapped.
func (r Root) used(gpu GPU) (bytes int64, ok bool) {
	if gpu.Vendor != NVIDIA {
		return r.number(gpu.dir, "mem_info_vram_used") + r.number(gpu.dir, "mem_info_gtt_used"), gpu.Vendor == AMD
	}
	rows, err := querySMI(gpu, "gpu", "memory.used")
	if err != nil || strings.HasPrefix(rows[0][0], "[") { // a GB10, whose memory is the system's, says [N/A]
		return 0, false
	}
	return mebibytes(rows[0][0]), true
}

// Used is the GPUs' memory in use now. It is not ok unless every one of them tells.
func (r Root) Used(gpus []GPU) (bytes int64, ok bool) {
	for _, gpu := range gpus {
		used, ok := r.used(gpu)
		if !ok {
			return 0, false
		}
		bytes += used
	}
	return bytes, len(gpus) > 0
}

// Stranded is the GTT that is in use while no process holds the GPU, where that is more than a desktop's.
func (r Root) Stranded(gpus []GPU) (bytes int64) {
	for _, gpu := range gpus {
		if gtt := r.number(gpu.dir, "mem_info_gtt_used"); gpu.Vendor == AMD && gtt >= strandedFrom &&
			len(r.Holders([]GPU{gpu})) == 0 {
			bytes += gtt
		}
	}
	return bytes
}

// StrandedProblem names memory that no process holds.
func StrandedProblem(bytes int64) *evidence.Problem {
	return evidence.Problemf(evidence.CauseGPUFault,
		"%s of GPU memory is stranded: in use, with no process holding the GPU", display.Bytes(bytes)).
		Then("only a reboot is known to free it: `sudo systemctl reboot`")
}

// AwaitRelease waits on this machine.
func AwaitRelease(ctx context.Context) error { return This.AwaitRelease(ctx) }

// AwaitRelease is for when no Watch has a baseline, as after stopping a unit or removing a killed census's
// containers. It waits until memory has stopped falling and none is stranded, on every GPU, for
// half a minute at most or until ctx's deadline.
func (r Root) AwaitRelease(ctx context.Context) error {
	gpus := metered(r.GPUs(config.Vulkan))
	if len(gpus) == 0 {
		return nil
	}
	_, err := awaitZero(ctx, func() int64 {
		before, _ := r.Used(gpus)
		time.Sleep(2 * pollEvery)
		after, _ := r.Used(gpus)
		return max(0, before-after) + r.Stranded(gpus)
	})
	if stranded := r.Stranded(gpus); err == nil && stranded > 0 {
		return StrandedProblem(stranded)
	}
	return err
}

// metered keeps the GPUs that tell their memory use.
func metered(gpus []GPU) []GPU {
	return slices.DeleteFunc(gpus, func(gpu GPU) bool { return gpu.Vendor != AMD && gpu.Vendor != NVIDIA })
}

// awaitZero returns the last reading once it is zero or time is up. The error is for a cancelled ctx.
func awaitZero(ctx context.Context, read func() int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, returnLimit)
	defer cancel()
	for {
		left := read()
		if left == 0 || errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return left, nil
		} else if ctx.Err() != nil {
			return left, context.Cause(ctx)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollEvery):
		}
	}
}

// Watch samples GPU memory. Where that cannot be read, it does nothing and its peak is 0.
type Watch struct {
	root     Root
	gpus     []GPU
	baseline int64
	stop     context.CancelFunc

	mu   sync.Mutex
	peak int64
}

// WatchMemory starts to watch this machine.
func WatchMemory(backend config.GPU, device *int) *Watch { return This.WatchMemory(backend, device) }

// WatchMemory takes the memory in use now as its baseline.
func (r Root) WatchMemory(backend config.GPU, device *int) *Watch {
	gpus, _ := r.Select(backend, device)
	gpus = metered(gpus)
	baseline, ok := r.Used(gpus)
	if !ok {
		return &Watch{root: r, stop: func() {}}
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &Watch{root: r, gpus: gpus, baseline: baseline, stop: stop}
	every := pollEvery
	if slices.ContainsFunc(gpus, func(gpu GPU) bool { return gpu.Vendor == NVIDIA }) {
		every = time.Second // each sample starts nvidia-smi
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(every):
				w.Now()
			}
		}
	}()
	return w
}

// Now takes a sample and returns the bytes in use above the baseline.
func (w *Watch) Now() int64 {
	used, _ := w.root.Used(w.gpus)
	above := max(0, used-w.baseline)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.peak = max(w.peak, above)
	return above
}

// Peak is the most bytes seen in use above the baseline.
func (w *Watch) Peak() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.peak
}

// Stop ends the sampling. The other methods still work.
func (w *Watch) Stop() { w.stop() }

// AwaitReturn waits, as long as AwaitRelease does, for memory to fall back to the baseline.
func (w *Watch) AwaitReturn(ctx context.Context) error {
	left, err := awaitZero(ctx, func() int64 {
		if above := w.Now(); above > slack {
			return above
		}
		return 0
	})
	if err != nil || left == 0 {
		return err
	}
	if holders := w.root.Holders(w.gpus); len(holders) > 0 {
		return evidence.Problemf(evidence.CauseOther,
			"%s more GPU memory is in use than before the stage, and %s holds the GPU",
			display.Bytes(left), holders[0]).
			Then("end that process, or name its unit in stop_units")
	}
	return StrandedProblem(left)
}
