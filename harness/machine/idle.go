package machine

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// AwaitIdle gives the processors a second to fall idle, and reports whether they did. It is true where that cannot be
// seen. Idle is under half a core in use, or under a tenth of the cores of a larger machine.
func (r Root) AwaitIdle(ctx context.Context) bool {
	const looks, look = 4, 250 * time.Millisecond
	for range looks {
		busyBefore, totalBefore, cores := r.processorTime()
		if cores == 0 {
			return true
		}
		select {
		case <-ctx.Done():
			return true
		case <-time.After(look):
		}
		busy, total, _ := r.processorTime()
		if busy-busyBefore <= (total-totalBefore)*max(0.5/float64(cores), 0.1) {
			return true
		}
	}
	return false
}

// processorTime is in clock ticks since the host started, over all cores.
func (r Root) processorTime() (busy, total float64, cores int) {
	// The columns are user, nice, system, idle, iowait, irq, softirq and steal. Later ones count the same time again.
	const idle, waiting, columns = 3, 4, 8
	for line := range strings.Lines(r.Read("proc/stat")) {
		fields := strings.Fields(line)
		if len(fields) <= columns || fields[0] == "cpu" || !strings.HasPrefix(fields[0], "cpu") {
			continue
		}
		cores++
		for i, field := range fields[1 : columns+1] {
			ticks, _ := strconv.ParseFloat(field, 64)
			total += ticks
			if i != idle && i != waiting {
				busy += ticks
			}
		}
	}
	return busy, total, cores
}
