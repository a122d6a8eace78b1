package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	bus "github.com/godbus/dbus/v5"
)

// Scope names one of the two managers that a user can reach.
type Scope string

// The scopes.
const (
	User   Scope = "user"
	System Scope = "system"
)

// command spells a line of systemctl or journalctl for this scope.
func (s Scope) command(program, arguments string) string {
	if s == User {
		program += " --user"
	}
	return program + " " + arguments
}

// manager is a connection to one systemd.
type manager struct{ *dbus.Conn }

// connect returns a connection that ends with ctx.
func connect(ctx context.Context, scope Scope) (manager, error) {
	dial := dbus.NewSystemConnectionContext
	if scope == User {
		dial = dialUserManager
	}
	conn, err := dial(ctx)
	if err != nil {
		return manager{}, fmt.Errorf("cannot reach systemd's %s manager: %w", scope, err)
	}
	return manager{conn}, nil
}

// dialUserManager uses the manager's own socket, as systemctl does. Servers often have no
// session bus, and the library would launch an empty one.
func dialUserManager(ctx context.Context) (*dbus.Conn, error) {
	uid := strconv.Itoa(os.Geteuid())
	socket := filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+uid), "systemd", "private")
	return dbus.NewConnection(func() (*bus.Conn, error) {
		conn, err := bus.Dial("unix:path="+bus.EscapeBusAddressValue(socket), bus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		if err := conn.Auth([]bus.Auth{bus.AuthExternal(uid)}); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	})
}

// status also answers for a unit that does not exist, with the load state "not-found".
func (m manager) status(ctx context.Context, name string) (dbus.UnitStatus, error) {
	found, err := m.ListUnitsByNamesContext(ctx, []string{name})
	if err != nil {
		return dbus.UnitStatus{}, fmt.Errorf("ask systemd about %s: %w", name, err)
	}
	if len(found) == 0 { // systemd passes over a name that no unit could have
		return dbus.UnitStatus{Name: name, LoadState: "not-found", ActiveState: "inactive"}, nil
	}
	return found[0], nil
}

// job is a start or stop that systemd has queued. It yields systemd's word for how it ended.
type job chan string

const jobDone = "done"

func (m manager) start(ctx context.Context, name string) (job, error) {
	ended := make(job, 1)
	if _, err := m.StartUnitContext(ctx, name, "replace", ended); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return ended, nil
}

// stop stops a unit and waits for the outcome.
func (m manager) stop(ctx context.Context, name string) (string, error) {
	ended := make(job, 1)
	if _, err := m.StopUnitContext(ctx, name, "replace", ended); err != nil {
		return "", fmt.Errorf("stop %s: %w", name, err)
	}
	return ended.wait(ctx)
}

// run starts a unit and waits for the outcome.
func (m manager) run(ctx context.Context, name string) (string, error) {
	starting, err := m.start(ctx, name)
	if err != nil {
		return "", err
	}
	return starting.wait(ctx)
}

func (j job) wait(ctx context.Context) (string, error) {
	select {
	case result := <-j:
		return result, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

const polkitRule = `polkit.addRule(function(action, subject) {
  if (action.id == "org.freedesktop.systemd1.manage-units" && subject.user == %q &&
      %s.indexOf(action.lookup("unit")) >= 0 &&
      ["start", "stop"].indexOf(action.lookup("verb")) >= 0) return polkit.Result.YES;
});`

// withPolkitRule adds the way out where polkit said no. The rule covers every system unit given.
func withPolkitRule(err error, units []unitID) error {
	reply, _ := errors.AsType[bus.Error](err)
	if reply.Name != "org.freedesktop.DBus.Error.AccessDenied" &&
		reply.Name != "org.freedesktop.DBus.Error.InteractiveAuthorizationRequired" {
		return err
	}
	var names []string
	for _, u := range units {
		if u.scope == System {
			names = append(names, strconv.Quote(u.name))
		}
	}
	return fmt.Errorf("%w\nto allow it, save this as /etc/polkit-1/rules.d/50-census.rules:\n"+polkitRule,
		err, userName(), "["+strings.Join(names, ", ")+"]")
}

func userName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return strconv.Itoa(os.Getuid())
}
