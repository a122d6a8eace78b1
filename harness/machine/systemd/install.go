package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"census/harness/evidence/store"
)

// checkLimit bounds the doctor's run inside a unit.
const checkLimit = 5 * time.Minute

// Install writes the units, replacing this config's earlier ones, and starts the timer. A run under way goes on.
func (u *Units) Install(ctx context.Context) error {
	m, err := u.connectToChange(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	// Left with its last run, a timer that moves from 03:00 to 09:00 would take today's for missed, and fire at once.
	if err := stopAll(ctx, managers{u.Scope: m}, []unitID{{u.Scope, u.timerUnit()}}); err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(u.stampFile()),
		store.WriteFile(u.path(u.envFile()), []byte(u.env.privateFile()), store.Private),
		store.WriteFile(u.path(u.Service()), []byte(u.serviceText()), store.Public),
		store.WriteFile(u.path(u.timerUnit()), []byte(u.timerText()), store.Public))
	if err != nil {
		return err
	}
	// Given paths, systemd also links units that lie outside its search path, as when only the
	// shell sets XDG_CONFIG_HOME.
	if _, _, err := m.EnableUnitFilesContext(ctx, []string{u.path(u.Service()), u.path(u.timerUnit())}, false,
		true); err != nil {
		return fmt.Errorf("enable %s: %w", u.timerUnit(), err)
	}
	if err := m.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reload systemd: %w", err)
	}
	result, err := m.run(ctx, u.timerUnit())
	if err == nil && result != jobDone {
		return fmt.Errorf("%s did not start (%s); see `%s`",
			u.timerUnit(), result, u.Scope.command("systemctl", "status "+u.timerUnit()))
	}
	return err
}

func (t Timer) connectToChange(ctx context.Context) (manager, error) {
	if t.Scope == System && os.Geteuid() != 0 {
		return manager{}, errors.New(
			"only root can change system units; use sudo, or leave out --system for a timer of your own")
	}
	m, err := connect(ctx, t.Scope)
	if err != nil && t.Scope == User {
		err = fmt.Errorf("%w; log in as this user and not through su or sudo, or run `%s`", err, lingerCommand())
	}
	return m, err
}

// Check runs `census doctor` in a unit, where groups and limits are the manager's and not the shell's.
// Call it after Install.
func (u *Units) Check(ctx context.Context) (findings string, healthy bool, err error) {
	// The connection must outlast ctx, to take the unit away again.
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkLimit+time.Minute)
	defer cancel()
	m, err := connect(lasting, u.Scope)
	if err != nil {
		return "", false, err
	}
	defer m.Close()

	name, output := u.checkUnit(), u.path(u.checkUnit()+".out")
	defer func() {
		_, _ = m.stop(lasting, name)
		err = errors.Join(err, u.uninstall(lasting, m, []string{name}, output))
	}()
	err = errors.Join(store.WriteFile(output, nil, store.Private),
		store.WriteFile(u.path(name), []byte(u.checkText(output)), store.Public))
	if err != nil {
		return "", false, err
	}
	if _, err := m.LinkUnitFilesContext(ctx, []string{u.path(name)}, false, true); err != nil {
		return "", false, fmt.Errorf("link %s: %w", name, err)
	}
	ctx, cancelCheck := context.WithTimeout(ctx, checkLimit)
	defer cancelCheck()
	result, err := m.run(ctx, name)
	if err != nil {
		return "", false, fmt.Errorf("run census doctor in a unit: %w", err)
	}
	said, err := os.ReadFile(output)
	if len(said) == 0 && result != jobDone {
		said = fmt.Appendf(nil, "systemd could not run %s; see `%s`",
			u.program, u.Scope.command("journalctl", "-u "+name))
	}
	return strings.TrimSpace(string(said)), result == jobDone, err
}

// Remove stops the timer and takes its files away. A run under way is stopped first, as by a signal.
func (t Timer) Remove(ctx context.Context) error {
	m, err := t.connectToChange(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := t.requireInstalled(ctx, m); err != nil {
		return err
	}
	if err := stopAll(ctx, managers{t.Scope: m},
		[]unitID{{t.Scope, t.timerUnit()}, {t.Scope, t.Service()}}); err != nil {
		return err
	}
	return t.uninstall(ctx, m, []string{t.timerUnit(), t.Service()}, t.path(t.envFile()), t.stampFile())
}

// stampFile is where systemd keeps a timer's last run.
func (t Timer) stampFile() string {
	dir := "/var/lib"
	if t.Scope == User {
		dir = cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(os.Getenv("HOME"), ".local", "share"))
	}
	return filepath.Join(dir, "systemd", "timers", "stamp-"+t.timerUnit())
}

func (t Timer) uninstall(ctx context.Context, m manager, units []string, files ...string) error {
	_, err := m.DisableUnitFilesContext(ctx, units, false)
	for _, name := range units {
		_ = m.ResetFailedUnitContext(ctx, name) // an error means that it is not loaded, and so not failed
		files = append(files, t.path(name))
	}
	for _, file := range files {
		if failure := os.Remove(file); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, m.ReloadContext(ctx))
}

// LingerWarning is empty unless the timer would stop when its user logs out.
func (t Timer) LingerWarning() string {
	if _, err := os.Stat(filepath.Join("/var/lib/systemd/linger", userName())); err == nil || t.Scope == System {
		return ""
	}
	return fmt.Sprintf("lingering is off, so the timer fires only while you are logged in; run `%s`", lingerCommand())
}

func lingerCommand() string { return "sudo loginctl enable-linger " + userName() }
