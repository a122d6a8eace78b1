// Package progress shows work as it goes: bars with an ETA on a terminal, plain lines in a pipe.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"census/harness/display"
)

// lineInterval spaces the progress lines of one piece of work, to keep a journal readable.
const lineInterval = 15 * time.Second

// Printer writes progress. It is safe for concurrent use.
type Printer struct {
	mu   sync.Mutex
	out  io.Writer
	bars *mpb.Progress // nil in a pipe
}

// New returns a printer for out. Close it before writing anything else there.
func New(out io.Writer) *Printer {
	p := &Printer{out: out}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.bars = mpb.New(mpb.WithOutput(out), mpb.WithWidth(24), mpb.WithRefreshRate(250*time.Millisecond))
	}
	return p
}

// Printf writes a line that stays.
func (p *Printer) Printf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	out := p.out
	if p.bars != nil {
		out = p.bars
	}
	_, _ = fmt.Fprintln(out, display.Lines(fmt.Sprintf(format, args...)))
}

// Close waits for the last frame. Every Bar must be done by then.
func (p *Printer) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bars != nil {
		// Lines appear only with a frame, and Wait draws one only for a bar that has yet to be taken away.
		if last, err := p.bars.Add(0, nil); err == nil {
			last.Abort(true)
		}
		p.bars.Wait()
		p.bars = nil
	}
}

// Bar follows one piece of work through its phases.
type Bar struct {
	printer *Printer
	title   string
	bar     *mpb.Bar

	mu          sync.Mutex
	phase       string
	done, total int64
	// The ETA extrapolates from the phase's first report, since loading may come before it.
	firstDone        int64
	firstAt, printed time.Time
}

// Start shows a piece of work until Done is called.
func (p *Printer) Start(title string) *Bar {
	b := &Bar{printer: p, title: display.Line(title), firstAt: time.Now(), printed: time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bars != nil {
		// Once the terminal is gone there is no bar, and the work goes on without one.
		b.bar, _ = p.bars.Add(0, mpb.BarStyle().Build(),
			mpb.PrependDecorators(decor.Name(b.title, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return b.status() })))
	}
	return b
}

// Update says that done of total steps are done. A total of 0 is unknown.
func (b *Bar) Update(phase string, done, total int64) {
	b.mu.Lock()
	if phase != b.phase || done < b.done || b.total == 0 && total > 0 {
		b.firstDone, b.firstAt = done, time.Now()
	}
	b.phase, b.done, b.total = phase, done, total
	due := time.Since(b.printed) >= lineInterval
	if due {
		b.printed = time.Now()
	}
	b.mu.Unlock()

	if b.bar != nil {
		b.bar.SetTotal(total, false)
		b.bar.SetCurrent(done)
	} else if due {
		b.printer.Printf("%s: %s", b.title, b.status())
	}
}

// Counter is a writer whose bytes are the steps of a phase.
func (b *Bar) Counter(phase string, total int64) io.Writer { return &counter{b, phase, 0, total} }

type counter struct {
	bar         *Bar
	phase       string
	done, total int64
}

func (c *counter) Write(data []byte) (int, error) {
	c.done += int64(len(data))
	c.bar.Update(c.phase, c.done, c.total)
	return len(data), nil
}

func (b *Bar) status() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed := time.Since(b.firstAt)
	if b.total <= 0 && elapsed < time.Second {
		return display.Line(b.phase)
	}
	if b.total <= 0 {
		return fmt.Sprintf("%s %s", display.Line(b.phase), elapsed.Round(time.Second))
	}
	status := fmt.Sprintf("%s %d%%", display.Line(b.phase), 100*b.done/b.total)
	if b.done > b.firstDone {
		left := time.Duration(float64(elapsed) * float64(b.total-b.done) / float64(b.done-b.firstDone))
		status += ", ETA " + left.Round(time.Second).String()
	}
	return status
}

// Done takes the bar away.
func (b *Bar) Done() {
	if b.bar != nil {
		b.bar.Abort(true)
	}
}
