package systemd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gofrs/flock"
)

const (
	// resumeLimit bounds Resume, which cannot be cancelled.
	resumeLimit = time.Minute
	// startPatience is how long Resume watches a start for failure. A model may load for far longer, without census.
	startPatience = 10 * time.Second
)

// Paused is a set of units that are kept stopped. A nil *Paused holds none.
type Paused struct {
	notes notes
	units []unitID
	holds []*flock.Flock
	// stopped are the units that were running.
	stopped []string
}

// Units names the units that were stopped, for messages.
func (p *Paused) Units() []string {
	if p == nil {
		return nil
	}
	return p.stopped
}

// Pause returns once none of the named units runs, and keeps any other census from starting them
// until Resume. Those that ran are noted on disk first. After an error they are as they were found.
func Pause(ctx context.Context, names []string) (*Paused, error) {
	if len(names) == 0 {
		return nil, nil
	}
	ms := managers{}
	defer ms.close()
	named, err := ms.find(ctx, names)
	if err != nil {
		return nil, err
	}
	p := new(Paused)
	if p.units, err = ms.withDependants(ctx, named); err != nil {
		return nil, err
	}
	if p.notes, err = findNotes(); err != nil {
		return nil, err
	}
	if err = p.notes.guarded(ctx, func() error { return p.note(ctx, ms) }); err == nil {
		err = stopAll(ctx, ms, named)
	}
	if err != nil {
		return nil, errors.Join(withPolkitRule(err, p.units), p.Resume(ctx))
	}
	return p, nil
}

func (p *Paused) note(ctx context.Context, ms managers) error {
	for _, u := range p.units {
		hold := p.notes.holdOn(u)
		if err := hold.RLock(); err != nil {
			return err
		}
		p.holds = append(p.holds, hold)
		status, err := ms[u.scope].status(ctx, u.name)
		if err != nil {
			return err
		}
		if running(status) {
			if err := p.notes.write(u); err != nil {
				return fmt.Errorf("%s is left running, since census cannot note that it stopped it: %w", u.name, err)
			}
			p.stopped = append(p.stopped, u.name)
		}
	}
	return nil
}

// stopAll also waits for a unit that someone else is stopping.
func stopAll(ctx context.Context, ms managers, units []unitID) error {
	for _, u := range units {
		m := ms[u.scope]
		status, err := m.status(ctx, u.name)
		if err != nil {
			return err
		}
		if !running(status) && status.JobType == "" && status.ActiveState != "deactivating" {
			continue
		}
		result, err := m.stop(ctx, u.name)
		if err != nil {
			return err
		}
		if result != jobDone {
			return fmt.Errorf("%s did not stop (%s); see `%s`",
				u.name, result, u.scope.command("systemctl", "status "+u.name))
		}
	}
	return nil
}

// Resume starts the noted units again, leaving any that another census still holds for that one to start.
// It works after ctx is cancelled, and a second call does nothing more. A unit that systemd could not be
// asked to start keeps its note.
func (p *Paused) Resume(ctx context.Context) error {
	if p == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resumeLimit)
	defer cancel()
	ms := managers{}
	defer ms.close()

	var errs []error
	for _, hold := range p.holds {
		errs = append(errs, hold.Unlock())
	}
	starts := map[unitID]job{}
	for _, u := range p.units {
		err := p.notes.guarded(ctx, func() (err error) {
			starts[u], err = p.startIfOwed(ctx, ms, u)
			return err
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("%s is still stopped; run `%s`: %w",
				u.name, u.scope.command("systemctl", "start "+u.name), err))
		}
	}

	watch, cancelWatch := context.WithTimeout(ctx, startPatience)
	defer cancelWatch()
	for _, u := range p.units {
		if starts[u] == nil {
			continue
		}
		// A start is cancelled when the next census stops the unit, having noted it afresh.
		if result, err := starts[u].wait(watch); err == nil && result != jobDone && result != "canceled" {
			errs = append(errs, fmt.Errorf("%s did not start again (%s); see `%s`",
				u.name, result, u.scope.command("journalctl", "-u "+u.name)))
		}
	}
	return errors.Join(errs...)
}

// startIfOwed returns no job where there was nothing to start.
func (p *Paused) startIfOwed(ctx context.Context, ms managers, u unitID) (job, error) {
	if owed, err := p.notes.owed(u); !owed || err != nil {
		return nil, err
	}
	m, err := ms.get(ctx, u.scope)
	if err != nil {
		return nil, err
	}
	status, err := m.status(ctx, u.name)
	if err != nil {
		return nil, err
	}
	// A unit that was removed or masked since is no longer wanted.
	if running(status) || status.LoadState == "not-found" || status.LoadState == "masked" {
		return nil, p.notes.erase(u)
	}
	starting, err := m.start(ctx, u.name)
	if err != nil {
		return nil, err
	}
	return starting, p.notes.erase(u)
}

// Abandoned lists the units that a census stopped and, being dead, will not start again.
// Remove its containers before calling Resume.
func Abandoned() ([]*Paused, error) {
	n, err := findNotes()
	if err != nil {
		return nil, nil //nolint:nilerr // without a home, Pause stops nothing
	}
	noted, err := n.list()
	if len(noted) == 0 {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), resumeLimit)
	defer cancel()
	var abandoned []*Paused
	err = n.guarded(ctx, func() error {
		for _, u := range noted {
			if owed, err := n.owed(u); err != nil {
				return err
			} else if owed {
				abandoned = append(abandoned, &Paused{notes: n, units: []unitID{u}, stopped: []string{u.name}})
			}
		}
		return nil
	})
	return abandoned, err
}
