package llamacpp

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"census/harness/engine"
)

var (
	// A sliding-window or hybrid model has one such line for each kind of cache.
	cacheLine  = regexp.MustCompile(`(?:llama_(?:kv_cache\w*|memory_recurrent):|KV self) size += +([\d.]+) MiB`)
	loadedLine = regexp.MustCompile(`: model loaded$|(?:server is )?listening on \w+://|all slots are idle`)
)

// serverLog follows llama-server's log until the model is loaded. What comes later may quote a prompt.
type serverLog struct {
	loadLog
	cacheBytes atomic.Int64
	loaded     chan struct{}
}

func newServerLog() *serverLog { return &serverLog{loaded: make(chan struct{})} }

func (l *serverLog) observe(line string) error {
	select {
	case <-l.loaded:
		return nil
	default:
	}
	if strings.Contains(line, "constructing llama_context") { // recent builds first make one on trial
		l.cacheBytes.Store(0)
	}
	if match := cacheLine.FindStringSubmatch(line); match != nil {
		mebibytes, _ := strconv.ParseFloat(match[1], 64)
		l.cacheBytes.Add(int64(mebibytes * (1 << 20)))
	}
	if loadedLine.MatchString(line) {
		close(l.loaded)
	}
	return l.loadLog.observe(line)
}

// await lets the log catch up with a server that already answers. A fork may never print the line.
func (l *serverLog) await(ctx context.Context, process *engine.Process) error {
	const longestLag = 10 * time.Second
	select {
	case <-l.loaded:
	case <-time.After(longestLag):
	case <-process.Done():
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
