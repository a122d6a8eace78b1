package main

import (
	"errors"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/run"
	"census/harness/tool/gc"
	"census/stages"
)

func init() { commands = append(commands, newGCCommand) }

func newGCCommand() *cobra.Command {
	var policy gc.Policy
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Prune old reference dumps and engine logs",
		Long: `Prune reference dumps and engine logs by age or size, and what killed runs left behind.
With no limit given, it prunes what is older than 30 days. It never removes evidence,
a dump that the config still needs, or one that a running census is using.`,
		Example: "  census gc --dry-run\n  census gc --older-than 14d --max-size 50GiB",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			needed, err := run.NeededDumps(cmd.Context(), cfg, stages.Catalog)
			if err != nil {
				return err
			}
			report, err := gc.Prune(cfg, needed, policy)
			if report == nil {
				return err
			}
			return errors.Join(report.Write(cmd.OutOrStdout()), err)
		},
	}
	flags := cmd.Flags()
	flags.Func("older-than", "prune what is older than `AGE`, such as 14d", func(text string) error {
		var age config.Duration
		err := age.UnmarshalText([]byte(text))
		policy.OlderThan = new(time.Duration(age))
		return err
	})
	flags.Func("max-size", "prune the oldest until dumps and logs fit in `SIZE`, such as 50GiB",
		func(text string) error {
			bytes, err := humanize.ParseBytes(text)
			if err != nil || bytes > math.MaxInt64 {
				return errors.New("write a size such as 500MB or 50GiB")
			}
			policy.MaxBytes = new(int64(bytes))
			return nil
		})
	flags.BoolVar(&policy.AllDumps, "all-dumps", false, "also prune the dumps of other configs that share the cache")
	flags.BoolVar(&policy.DryRun, "dry-run", false, "list what would go, and remove nothing")
	return cmd
}
