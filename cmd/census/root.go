package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/display"
	"census/harness/run"
)

// Exit codes.
const (
	exitFailed = 1
	exitUsage  = 2
	exitError  = 3
)

// commands is filled by each command's own file, so a file left out of a build takes its command with it.
var commands []func() *cobra.Command

// exitStatus ends census with a code of its own. Any other error from a command is exitError.
type exitStatus struct {
	code int
	err  error // nil where the output has said it all
}

func (e exitStatus) Error() string { return fmt.Sprint(e.err) }
func (e exitStatus) Unwrap() error { return e.err }

func usageError(err error) error { return exitStatus{exitUsage, err} }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "census",
		Short: "Measure whether a checkpoint is as good as the one you trust",
		Example: "  census check model-F16.gguf model-Q4_K_M.gguf\n  census init ~/models/my-model\n" +
			"  census run all\n  census compare",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringP("config", "c", "census.yaml", "config `FILE`")
	for _, command := range commands {
		root.AddCommand(command())
	}
	return root
}

func configPath(cmd *cobra.Command) string { return cmd.Flag("config").Value.String() }

// lacksConfig reports whether the user named no config and has none by the default name. Some commands can do without.
func lacksConfig(cmd *cobra.Command) bool {
	_, err := os.Stat(configPath(cmd))
	return errors.Is(err, fs.ErrNotExist) && !cmd.Flag("config").Changed
}

// loadConfig reads the config without asking engines and stages what they make of it.
// Of its mistakes only one in `results` counts, since the default folder would be read instead.
func loadConfig(cmd *cobra.Command) (*config.Config, error) {
	cfg, err := config.Load(configPath(cmd))
	if err == nil {
		err = cfg.ErrAt("results")
	}
	if err != nil {
		return nil, usageError(err)
	}
	return cfg, nil
}

// execute is the whole program.
func execute(args []string, stdout, stderr io.Writer) int {
	ctx, release := untilSignal()
	defer release()
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }

	cmd, err := root.ExecuteContextC(ctx)
	status := exitStatus{exitError, err}
	switch {
	case errors.As(context.Cause(ctx), &status):
	case err == nil:
		return 0
	case !parsed && cmd == root && refuseModels(root, args) != nil:
		errors.As(refuseModels(root, args), &status)
	case !parsed:
		status = exitStatus{exitUsage, fmt.Errorf("%w\nsee `%s --help`", err, cmd.CommandPath())}
	case errors.As(err, new(config.Problems)):
		_, _ = fmt.Fprintln(stderr, display.Lines(err.Error()))
		return exitUsage
	case errors.As(err, new(run.UsageError)):
		status.code = exitUsage
	default:
		errors.As(err, &status)
	}
	if closed, ok := errors.AsType[*fs.PathError](status.err); ok && closed.Path == os.Stdout.Name() &&
		errors.Is(closed, syscall.EPIPE) {
		return status.code // as in `census history | head`
	}
	if status.err != nil {
		_, _ = fmt.Fprintln(stderr, "census:", display.Lines(status.err.Error()))
	}
	return status.code
}

// untilSignal keeps catching signals after the first, so that a second Ctrl-C cannot cut the clean-up short.
func untilSignal() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Nor can a reader that went away, such as a tee that got the same Ctrl-C: the write just fails.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		select {
		case received := <-signals:
			cancel(exitStatus{128 + int(received.(syscall.Signal)), errors.New("interrupted")})
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}
