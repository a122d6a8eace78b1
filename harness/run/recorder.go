package run

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/evidence"
)

// maxLogBytes bounds a stored log. Its start and its end are kept.
const maxLogBytes = 32 << 20

// recorder gathers what a session's jobs say. A server outlives a job, so one
// recorder serves the whole session and hands over a page for each job.
type recorder struct {
	mu sync.Mutex
	page
	bar *progress.Bar
	// alive is told of every sign of life.
	alive   func()
	running map[*evidence.Container]bool
}

// page is what one job said.
type page struct {
	log         []byte
	effective   evidence.Fields
	phases      map[string]float64
	notices     []string
	attachments []attachment
	containers  []evidence.Container
}

type attachment struct {
	name    string
	content []byte
	private bool
}

func newRecorder() *recorder {
	return &recorder{
		page:    page{effective: evidence.Fields{}, phases: map[string]float64{}},
		alive:   func() {},
		running: map[*evidence.Container]bool{},
	}
}

func (r *recorder) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *recorder) Write(data []byte) (int, error) {
	r.locked(func() {
		r.alive()
		r.log = append(r.log, data...)
		if len(r.log) > maxLogBytes {
			const kept = maxLogBytes / 4
			r.log = slices.Concat(r.log[:kept], []byte("\n[census left out the middle of this log]\n"),
				r.log[len(r.log)-kept:])
		}
	})
	return len(data), nil
}

func (r *recorder) Progress(phase string, done, total int64) {
	r.locked(func() {
		r.alive()
		if r.bar != nil {
			r.bar.Update(phase, done, total)
		}
	})
}

func (r *recorder) Effective(name, value string) { r.locked(func() { r.effective[name] = value }) }

func (r *recorder) Phase(name string, took time.Duration) {
	r.locked(func() { r.phases[name] += took.Seconds() })
}

func (r *recorder) Noticef(format string, args ...any) {
	r.locked(func() {
		if notice := fmt.Sprintf(format, args...); !slices.Contains(r.notices, notice) {
			r.notices = append(r.notices, notice)
		}
	})
}

func (r *recorder) Attach(name string, content []byte, private bool) {
	r.locked(func() { r.attachments = append(r.attachments, attachment{name, content, private}) })
}

func (r *recorder) lastLines() (excerpt string) {
	const mostBytes = 16 << 10
	r.locked(func() {
		excerpt = engine.Excerpt(strings.Split(strings.TrimSpace(string(r.log[max(0, len(r.log)-mostBytes):])), "\n"))
	})
	return excerpt
}

// started notes a container, and returns what to call when it is gone.
func (r *recorder) started(container evidence.Container) (gone func()) {
	r.locked(func() { r.containers, r.running[&container] = append(r.containers, container), true })
	return func() { r.locked(func() { delete(r.running, &container) }) }
}

// turnPage ends a job's page. The next one starts with the containers that are still running.
func (r *recorder) turnPage() (finished page) {
	r.locked(func() {
		finished, r.page, r.bar, r.alive = r.page, newRecorder().page, nil, func() {}
		for container := range r.running {
			r.containers = append(r.containers, *container)
		}
	})
	if len(finished.log) > 0 {
		finished.attachments = append(finished.attachments, attachment{evidence.ArtifactLog, finished.log, true})
	}
	return finished
}
