package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"census/harness/display"
	"census/harness/evidence/judge"
	"census/harness/evidence/store"
)

func init() { commands = append(commands, newAcceptCommand) }

func newAcceptCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "accept [CHECKPOINT]...",
		Short: "Accept drifted numbers as the new baseline",
		Long: `Make the latest results that drifted the baseline that later runs are compared with.
With no names, it does so for every checkpoint of the config. Earlier results are kept.`,
		Example: "  census history f16\n  census accept f16",
		RunE: func(cmd *cobra.Command, names []string) error {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			accepted, err := judge.Accept(store.Results(cfg.Results), cfg.ID(), names)
			if errors.Is(err, judge.ErrUnknownCheckpoint) {
				return usageError(err)
			}
			for _, entry := range accepted {
				for _, move := range entry.Drift.Moves {
					_, _ = fmt.Fprintf(cmd.OutOrStdout(), "%s %s: %s is now held to %.6g instead of %.6g\n",
						entry.Stage, display.Line(entry.Checkpoint), move.Metric, move.To, move.From)
				}
			}
			if err == nil && len(accepted) == 0 {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "Nothing to accept: none of those results has drifted.")
			}
			return err
		},
	}
}
