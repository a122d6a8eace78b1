package systemd

import "fmt"

// Killed is nil unless this process is a unit's ExecStopPost=, and a signal ended the unit's run before it
// could tell anyone. It answers once, so that no program started from here takes the news for its own.
func Killed() error {
	if code := takeVariable("EXIT_CODE"); code != "killed" && code != "dumped" {
		return nil
	}
	signal := takeVariable("EXIT_STATUS")
	if signal == "ABRT" {
		return nil // a crash, which the run's own watcher reports
	}
	return fmt.Errorf("the run was killed by SIG%s; finished results are kept, "+
		"and `journalctl -k` shows whether the host ran out of memory",
		signal)
}
