package systemd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/coreos/go-systemd/v22/dbus"
)

// unitID is a unit under the name that its manager prefers.
type unitID struct {
	scope Scope
	name  string
}

// managers connects on first use.
type managers map[Scope]manager

func (ms managers) get(ctx context.Context, scope Scope) (manager, error) {
	if m, connected := ms[scope]; connected {
		return m, nil
	}
	m, err := connect(ctx, scope)
	if err == nil {
		ms[scope] = m
	}
	return m, err
}

func (ms managers) close() {
	for _, m := range ms {
		m.Close()
	}
}

// CheckUnits reports the names that Pause would not find. It changes nothing.
func CheckUnits(ctx context.Context, names []string) error {
	ms := managers{}
	defer ms.close()
	_, err := ms.find(ctx, names)
	return err
}

// find looks in both managers, since a unit of that name in either could be the one on the GPU.
func (ms managers) find(ctx context.Context, names []string) ([]unitID, error) {
	var units []unitID
	for _, name := range names {
		name = withType(name)
		known, unreachable := len(units), error(nil)
		for _, scope := range []Scope{User, System} {
			m, err := ms.get(ctx, scope)
			if err != nil {
				unreachable = errors.Join(unreachable, err)
				continue
			}
			status, err := m.status(ctx, name)
			if err != nil {
				return nil, err
			}
			if status.LoadState != "not-found" || running(status) {
				units = append(units, unitID{scope, status.Name})
			}
		}
		if len(units) == known {
			return nil, errors.Join(fmt.Errorf("stop_units: systemd knows no unit %q; "+
				"look for its name in `systemctl --user list-units` and `systemctl list-units`", name), unreachable)
		}
	}
	return units, nil
}

// withType reads a bare name as a service, as systemctl does.
func withType(name string) string {
	if slices.Contains([]string{".service", ".socket", ".target", ".timer", ".path", ".slice", ".scope"},
		path.Ext(name)) {
		return name
	}
	return name + ".service"
}

// running counts a unit that is on its way up, and not one on its way down.
func running(status dbus.UnitStatus) bool {
	switch status.JobType {
	case "start", "restart":
		return true
	case "stop":
		return false
	}
	return slices.Contains([]string{"active", "activating", "reloading", "refreshing"}, status.ActiveState)
}

// withDependants adds the units that systemd would stop along with these.
// Starting these again would not bring them back.
func (ms managers) withDependants(ctx context.Context, named []unitID) ([]unitID, error) {
	var all []unitID
	for queue := slices.Clone(named); len(queue) > 0; queue = queue[1:] {
		u := queue[0]
		if slices.Contains(all, u) {
			continue
		}
		all = append(all, u)
		properties, err := ms[u.scope].GetUnitPropertiesContext(ctx, u.name)
		if err != nil {
			return nil, fmt.Errorf("ask systemd about %s: %w", u.name, err)
		}
		if properties["Transient"] == true && slices.Contains(named, u) {
			return nil, fmt.Errorf("stop_units: %s is transient, so it could not be started again; give it a unit file",
				u.name)
		}
		for _, relation := range []string{"RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"} {
			names, _ := properties[relation].([]string)
			for _, name := range names {
				queue = append(queue, unitID{u.scope, name})
			}
		}
	}
	return all, nil
}
