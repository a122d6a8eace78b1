package main

import (
	"errors"

	"github.com/spf13/cobra"

	"census/harness/display/progress"
	"census/harness/evidence/store"
	"census/harness/machine/crash"
	"census/harness/machine/systemd"
	"census/harness/run"
	"census/stages"
)

func init() { commands = append(commands, newRecoverCommand) }

func newRecoverCommand() *cobra.Command {
	var crashed bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "End a killed run's containers or processes, and start the units that it stopped",
		Long: "Every run does this first, and a timer's unit does it last, so it is seldom needed by hand.\n" +
			"In that unit it also tells the textfile and on_finish of a run that was killed.",
		Example: "  census recover",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The serving unit must come back even if the config was broken meanwhile.
			var cache store.Cache
			cfg, configErr := loadConfig(cmd)
			if configErr == nil {
				cache = store.Cache(cfg.Cache)
			}
			printer := progress.New(cmd.ErrOrStderr())
			err := run.Recover(cmd.Context(), printer, stages.Catalog.NewRuntimes(cache), cache)
			printer.Close()
			ending := systemd.Killed()
			if crashed {
				ending = errCrashed
				cmd.PrintErrln("census:", errCrashed)
			}
			if ending != nil && configErr == nil {
				return errors.Join(err, run.AnnounceUnrecorded(cmd.Context(), cfg, errors.Join(ending, err)))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&crashed, "crashed", false, "report that the run crashed")
	_ = cmd.Flags().MarkHidden("crashed")
	return cmd
}

var errCrashed = errors.New("the run crashed; finished results are kept. Please report this as a bug, " +
	"with the trace that it printed")

// ownProgram is the path of census. It is empty in a test that calls execute, whose program is not census.
var ownProgram string

// recoverAfterCrash has `census recover` run if this process crashes before stop is called.
func recoverAfterCrash(cmd *cobra.Command, config string) (stop func()) {
	if ownProgram == "" {
		return func() {}
	}
	stop, err := crash.Watch(ownProgram, "recover", "--crashed", "--config", config)
	if err != nil {
		cmd.PrintErrln("census: after a crash, only the next run could clean up:", err)
		return func() {}
	}
	return stop
}
