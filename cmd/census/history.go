package main

import (
	"os"

	"github.com/spf13/cobra"

	"census/harness/report"
	"census/harness/report/comparison"
)

func init() { commands = append(commands, newHistoryCommand) }

func newHistoryCommand() *cobra.Command {
	var last uint16
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "history [CHECKPOINT|DIR...]",
		Short: "Show checkpoints over time, and what changed at each step",
		Long: "Show each measurement of every checkpoint, or of those named, with what changed since the one before:\n" +
			"file, image, knobs, kernel, driver or firmware. " +
			"A DIR is a results folder to read in place of the config's.",
		Example: "  census history\n  census history Q4_K_M --last 0\n  census history other-host/results --json",
		RunE: func(cmd *cobra.Command, args []string) error {
			var folders, names []string
			for _, arg := range args {
				if _, err := os.Stat(arg + "/measurements"); err == nil {
					folders = append(folders, arg)
				} else {
					names = append(names, arg)
				}
			}
			sources, err := locate(cmd, folders)
			if err != nil {
				return err
			}
			history, err := new(comparison.Library).History(sources, names, int(last))
			if err != nil {
				return usageError(err)
			}
			defer warnUnreadable(cmd, history.Unreadable)
			if asJSON {
				return report.JSON(cmd.OutOrStdout(), history)
			}
			return report.History(cmd.OutOrStdout(), history)
		},
	}
	cmd.Flags().Uint16Var(&last, "last", 20, "show the last `N` steps of each checkpoint; 0 shows all")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
