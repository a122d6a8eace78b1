package main

import (
	"github.com/spf13/cobra"

	"census/harness"
	"census/harness/progress"
	"census/harness/store"
)

func init() { commands = append(commands, newRecoverCommand) }

func newRecoverCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "recover",
		Short:   "Remove a killed run's containers and start the units that it stopped",
		Long:    "Every run does this first, and a timer's unit does it last, so it is seldom needed by hand.",
		Example: "  census recover",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The serving unit must come back even if the config was broken meanwhile.
			var cache store.Cache
			if cfg, err := loadConfig(cmd); err == nil {
				cache = store.Cache(cfg.Cache)
			}
			printer := progress.New(cmd.ErrOrStderr())
			defer printer.Close()
			return harness.Recover(cmd.Context(), printer, cache)
		},
	}
}
