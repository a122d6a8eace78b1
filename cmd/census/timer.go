package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/machine/systemd"
	"census/harness/report"
	"census/harness/run"
)

func init() { commands = append(commands, newTimerCommand) }

func newTimerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "timer",
		Short:   "Run a config every night under systemd",
		Long:    "Each config has a timer of its own. Root gets system units, and anyone else user units.",
		Example: "  census timer install --on 03:00\n  census timer status\n  census timer remove",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().Bool("system", false, "system units, which run as root")
	cmd.PersistentFlags().Bool("user", false, "user units")
	cmd.AddCommand(newTimerInstallCommand(), newTimerStatusCommand(), newTimerRemoveCommand())
	return cmd
}

func timerOf(cmd *cobra.Command) (systemd.Timer, error) {
	system, _ := cmd.Flags().GetBool("system")
	user, _ := cmd.Flags().GetBool("user")
	switch {
	case system && user:
		return systemd.Timer{}, usageError(errors.New("give --system or --user, not both"))
	case system, !user && os.Geteuid() == 0:
		return systemd.TimerFor(systemd.System, configPath(cmd))
	}
	return systemd.TimerFor(systemd.User, configPath(cmd))
}

func newTimerInstallCommand() *cobra.Command {
	var calendar string
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "install [STAGE]...",
		Short: "Install and start the config's timer, and check the host from inside a unit",
		Long: "The timer runs `census run` with the given stages, in this shell's PATH, podman settings and\n" +
			"the variables that the config names. Install again after changing any of those.",
		Example: "  census timer install\n  census timer install --on 'Sat 02:30' ref cand\n" +
			"  census timer install --system --print",
		RunE: func(cmd *cobra.Command, words []string) error {
			timer, err := timerOf(cmd)
			if err != nil {
				return err
			}
			if _, err := loadPlan(cmd, configPath(cmd), run.Options{Selectors: words}); err != nil {
				return err
			}
			units, err := timer.Units(cmd.Context(), calendar, words)
			if err != nil {
				return usageError(err)
			}
			if printOnly {
				return units.Print(cmd.OutOrStdout())
			}
			if err := units.Install(cmd.Context()); err != nil {
				return err
			}
			return errors.Join(showTimer(cmd, timer), checkInUnit(cmd, units))
		},
	}
	cmd.Flags().StringVar(&calendar, "on", "03:00", "when to run, as a `CALENDAR` of systemd.time(7)")
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the units and install nothing")
	return cmd
}

func checkInUnit(cmd *cobra.Command, units *systemd.Units) error {
	findings, healthy, err := units.Check(cmd.Context())
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "\nThe host, as seen from inside a unit:\n%s\n", display.Lines(findings))
	if !healthy {
		return exitStatus{
			exitFailed,
			errors.New(
				"the timer is installed, but its runs will fail until this is mended; install it again to check"),
		}
	}
	return err
}

func newTimerStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the next run, the last verdict and why it failed",
		Example: "  census timer status",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			timer, err := timerOf(cmd)
			if err != nil {
				return err
			}
			return showTimer(cmd, timer)
		},
	}
}

func showTimer(cmd *cobra.Command, timer systemd.Timer) error {
	status, err := timer.Status(cmd.Context())
	if err != nil {
		return err
	}
	cfg, err := loadConfig(cmd)
	if err != nil {
		return err
	}
	last, err := systemd.LastRun(store.Results(cfg.Results), cfg.ID())
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if err := status.Write(out, last); err != nil {
		return err
	}
	switch {
	case status.LeftNoRecord(last): // most often the config no longer plans, as when a model's disk is not mounted
		_, err = loadPlan(cmd, configPath(cmd), run.Options{Selectors: status.Stages})
	case last != nil && (last.Verdict == evidence.VerdictFail || last.Verdict == evidence.VerdictError):
		_, _ = fmt.Fprintln(out)
		err = report.Reasons(out, store.Results(cfg.Results), last)
	}
	return err
}

func newTimerRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove",
		Short:   "Remove the config's timer, ending a run that is under way",
		Example: "  census timer remove",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			timer, err := timerOf(cmd)
			if err != nil {
				return err
			}
			if err := timer.Remove(cmd.Context()); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "removed %s.timer\n", timer.Name)
			return err
		},
	}
}
