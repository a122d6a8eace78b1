package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/display"
	"census/harness/display/progress"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/report"
	"census/harness/run"
	"census/stages"
)

func init() { commands = append(commands, newRunCommand) }

func newRunCommand() *cobra.Command {
	var options run.Options
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use:   "run [" + strings.Join(stages.Catalog.Selectors(), "|") + "]...",
		Short: "Measure the config's checkpoints",
		Long: `Measure the config's checkpoints, store the evidence and print a table.

  all       verify, settings, ref, cand and niah, plus probe, speed and api where the config lists them (default)
  verify    check each checkpoint's files, without a GPU
  settings  compare each candidate's tokenizer, template and hyperparameters with the reference's
  ref       the reference's perplexity, and the dump that candidates are scored against
  cand      each candidate's perplexity, KL and top-1 agreement
  explain   which tensors or settings a candidate's KL comes from; where listed, all explains each failed KL gate
  niah      retrieval at depth; niah-cur is the reference alone, niah-new the candidates
  replies   whether replies end; it runs with scored retrieval, and on halogen is part of all
  probe     load time, and which context lengths work
  speed     prefill and decode tokens per second at each depth, load time and peak memory
  api       checks of the served OpenAI routes

A result is reused while its files and settings are unchanged.
Exit codes: 0 nothing failed, 1 something failed, 2 usage or config, 3 something could not be measured.`,
		Example:   "  census run all\n  census run cand --only q4 --quick\n  census run --dry-run",
		ValidArgs: stages.Catalog.Selectors(),
		RunE: func(cmd *cobra.Command, words []string) error {
			if err := refuseModels(cmd, words); err != nil {
				return err
			}
			options.Selectors = words
			if dryRun {
				return printPreview(cmd, options, asJSON)
			}
			return runCensus(cmd, configPath(cmd), options, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&options.Only, "only", nil, "measure only the checkpoint `NAME`; may be repeated")
	flags.StringArrayVar(&options.Corpora, "corpus", nil, "score only the corpus `NAME`; may be repeated")
	flags.BoolVar(&options.Fresh, "fresh", false, "measure again instead of reusing results")
	flags.BoolVar(&options.Quick, "quick", false, "stop a candidate's pass once its gates are decided")
	flags.BoolVar(&dryRun, "dry-run", false, "print the plan and each job's command line, and run nothing")
	flags.BoolVar(&asJSON, "json", false, "print the run's record instead of a table")
	return cmd
}

func loadPlan(cmd *cobra.Command, path string, options run.Options) (*run.Plan, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return nil, usageError(err)
	}
	return run.NewPlan(cmd.Context(), cfg, stages.Catalog, options)
}

func runCensus(cmd *cobra.Command, path string, options run.Options, asJSON bool) error {
	stop := recoverAfterCrash(cmd, path)
	err := planAndRun(cmd, path, options, asJSON)
	stop()
	return err
}

func planAndRun(cmd *cobra.Command, path string, options run.Options, asJSON bool) error {
	cfg, err := config.Load(path)
	if err != nil {
		return usageError(err)
	}
	plan, err := run.NewPlan(cmd.Context(), cfg, stages.Catalog, options)
	if mistypedOption := errors.As(err, new(run.UsageError)) && cfg.Err() == nil; mistypedOption {
		return err
	} else if err != nil {
		return errors.Join(err, run.AnnounceUnrecorded(cmd.Context(), cfg, err))
	}

	_, err = runPlan(cmd, plan, tableOrJSON(asJSON))
	return err
}

// recordPrinter prints the outcome of a run.
type recordPrinter func(io.Writer, store.Results, *evidence.Run) error

func tableOrJSON(asJSON bool) recordPrinter {
	if asJSON {
		return func(out io.Writer, _ store.Results, record *evidence.Run) error { return report.JSON(out, record) }
	}
	return report.Run
}

// runPlan prints the outcome, and gives the exit code as its error.
func runPlan(cmd *cobra.Command, plan *run.Plan, show recordPrinter) (*evidence.Run, error) {
	cfg, printer := plan.Config, progress.New(cmd.ErrOrStderr())
	record, runErr := plan.Run(cmd.Context(), printer)
	printer.Close()

	printErr := show(cmd.OutOrStdout(), store.Results(cfg.Results), record)
	return record, verdictStatus(record.Verdict,
		errors.Join(runErr, printErr, run.Announce(cmd.Context(), cfg, record)))
}

// verdictStatus lets a failed checkpoint decide the exit code over anything else that went wrong.
func verdictStatus(verdict evidence.Verdict, err error) error {
	switch {
	case verdict == evidence.VerdictFail:
		return exitStatus{exitFailed, err}
	case verdict == evidence.VerdictError || err != nil:
		return exitStatus{exitError, err}
	}
	return nil
}

func printPreview(cmd *cobra.Command, options run.Options, asJSON bool) error {
	plan, err := loadPlan(cmd, configPath(cmd), options)
	if err != nil {
		return err
	}
	preview := plan.DryRun(cmd.Context())
	if asJSON {
		return report.JSON(cmd.OutOrStdout(), preview)
	}
	// All but the commands are comments, so that a line can be pasted into a shell with its heading.
	var text strings.Builder
	for _, job := range preview.Jobs {
		fmt.Fprintf(&text, "# %s\n", display.Line(fmt.Sprintf("%s: %s (%s)", job.Title, job.Action, job.Reason)))
		if job.Command != "" {
			fmt.Fprintln(&text, display.Line(job.Command))
		}
	}
	for _, note := range append(preview.Notices, preview.Estimate) {
		if note != "" {
			fmt.Fprintf(&text, "# %s\n", display.Line(note))
		}
	}
	_, err = io.WriteString(cmd.OutOrStdout(), text.String())
	return err
}
