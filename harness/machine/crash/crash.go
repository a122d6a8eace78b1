// Package crash has a second process clean up after a census that the Go runtime ends, as it does
// after a panic in any goroutine or a fatal error. No deferred call can be relied on then.
package crash

import (
	"errors"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"
)

// script gets a copy of the crash report, whose end shows that the process is gone. An orderly end sends nothing.
const script = `if read -r _; then while read -r _; do :; done; exec "$@"; fi`

// Watch runs the command if this process crashes before stop is called. Do not defer stop, or a panic calls it.
// A crash then ends the process with SIGABRT, since Go's own exit code 2 is census's for a mistake in the config.
func Watch(command ...string) (stop func(), err error) {
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	watcher := exec.Command("/bin/sh", append([]string{"-c", script, "sh"}, command...)...)
	watcher.Stdin, watcher.Stderr = read, os.Stderr
	// In its own group it is spared the terminal's signals.
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	err = watcher.Start()
	if err == nil {
		err = debug.SetCrashOutput(write, debug.CrashOptions{}) // which keeps a copy of its own
	}
	if err := errors.Join(err, read.Close(), write.Close()); err != nil {
		return nil, err
	}
	debug.SetTraceback("crash")
	return func() {
		_ = debug.SetCrashOutput(nil, debug.CrashOptions{}) // closing the copy cannot fail
		_ = watcher.Wait()
	}, nil
}
