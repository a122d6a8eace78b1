package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"census/harness"
	"census/harness/doctor"
	"census/harness/host"
	"census/harness/report"
)

func init() { commands = append(commands, newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this host can run the census",
		Long: `Check podman, the GPU and its devices, the image, the files and the disk, and start a trial container.
Each finding comes with the command that fixes it. Without a config, only the host is checked.

Exit codes: 0 a census should run, perhaps with warnings; 2 the config is wrong; 3 a check failed.`,
		Example: "  census doctor\n  census doctor -c nightly.yaml --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, configErr := examine(cmd)
			var printErr error
			if asJSON {
				printErr = report.JSON(cmd.OutOrStdout(), findings)
			} else {
				printErr = findings.Print(cmd.OutOrStdout())
			}
			if err := cmp.Or(configErr, printErr); err != nil || findings.Err() == nil {
				return err
			}
			return exitStatus{exitError, nil}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

// examine still checks the host where the config is wrong, and returns that as its error.
func examine(cmd *cobra.Command) (doctor.Findings, error) {
	plan, err := loadPlan(cmd, configPath(cmd), harness.Options{})
	if err == nil {
		return plan.Doctor(cmd.Context()), nil
	}
	if lacksConfig(cmd) {
		err = nil
	}
	return harness.Doctor(cmd.Context(), host.Backend()), err
}
