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
	"census/harness/machine/slurm"
	"census/harness/report"
	"census/harness/run"
	"census/stages"
)

func init() { commands = append(commands, newSubmitCommand, newSlurmJobCommand, newSlurmGatherCommand) }

func newSubmitCommand() *cobra.Command {
	var choice run.Options
	var options slurm.Options
	var dryRun, wait, asJSON bool
	cmd := &cobra.Command{
		Use:   "submit [" + strings.Join(stages.Catalog.Selectors(), "|") + "]...",
		Short: "Hand a census to Slurm",
		Long: `Hand the plan of "census run" to Slurm, as jobs with dependencies and GPU requests.

The checkpoints, corpus, results, cache and this binary must be on a file system that
all nodes share. Each job reuses what it can, so submitting again does only what is missing.
With --wait, the table and exit code are those of "census run".`,
		Example: "  census submit --partition gpu --time 2:00:00 --wait\n" +
			"  census submit cand --gres gpu:a100:1 --sbatch=--mem=64G --dry-run",
		ValidArgs: stages.Catalog.Selectors(),
		RunE: func(cmd *cobra.Command, words []string) error {
			if asJSON && (!wait || dryRun) {
				return usageError(
					errors.New("--json prints the finished census's record; use it with --wait and without --dry-run"))
			}
			choice.Selectors = words
			plan, err := loadPlan(cmd, configPath(cmd), choice)
			if err != nil {
				return err
			}
			submission, err := slurm.New(plan, options)
			if err != nil {
				return err
			}
			if dryRun {
				_, err := io.WriteString(cmd.OutOrStdout(), submission.Lines())
				return err
			}
			if err := submission.Submit(cmd.Context()); err != nil {
				return err
			}
			printer := progress.New(cmd.ErrOrStderr())
			printer.Printf("submitted %d jobs; their logs go to %s", len(submission.All()), submission.Dir)
			if wait {
				err = submission.Wait(cmd.Context(), printer)
			}
			printer.Close()
			if err != nil {
				return err
			}
			if wait {
				return conclude(cmd, submission, plan.Config, asJSON)
			}
			for _, job := range submission.All() {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\t%s\n", job.ID, display.Line(job.Title))
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&choice.Only, "only", nil, "submit only the checkpoint `NAME`; may be repeated")
	flags.StringArrayVar(&choice.Corpora, "corpus", nil, "submit only the corpus `NAME`; may be repeated")
	flags.BoolVar(&choice.Fresh, "fresh", false, "have the jobs measure again instead of reusing results")
	flags.BoolVar(&choice.Quick, "quick", false, "let each candidate's job end once its gates are decided")
	flags.StringVarP(&options.Partition, "partition", "p", "", "Slurm partition `NAME`")
	flags.StringVarP(&options.Time, "time", "t", "", "time `LIMIT` of each job, as sbatch takes it")
	flags.StringVarP(&options.Account, "account", "A", "", "Slurm account `NAME`")
	flags.StringVar(&options.Gres, "gres", "",
		"what a job that loads a model asks for, as `gpu:TYPE:1` (default gpu:1; nothing with gpu: none)")
	flags.StringArrayVar(&options.Sbatch, "sbatch", nil, "a further sbatch `OPTION` for every job; may be repeated")
	flags.BoolVar(&dryRun, "dry-run", false, "print the sbatch lines, and submit nothing")
	flags.BoolVar(&wait, "wait", false, "wait for the jobs, then print the table")
	flags.BoolVar(&asJSON, "json", false, "with --wait, print the record instead of a table")
	return cmd
}

func conclude(cmd *cobra.Command, submission *slurm.Submission, cfg *config.Config, asJSON bool) error {
	record, err := submission.Conclude(cmd.Context(), cfg)
	if asJSON {
		return verdictStatus(record.Verdict, errors.Join(err, report.JSON(cmd.OutOrStdout(), record)))
	}
	return verdictStatus(record.Verdict,
		errors.Join(err, report.Run(cmd.OutOrStdout(), store.Results(cfg.Results), record)))
}

func newSlurmJobCommand() *cobra.Command {
	var choice run.Options
	var feeds string
	cmd := &cobra.Command{
		Use:     slurm.JobCommand + " SUBMISSION STAGE...",
		Short:   "Run one job of a submission; Slurm calls this",
		Example: "  census " + slurm.JobCommand + " ~/.cache/census/slurm/ID cand --only q4",
		Hidden:  true,
		Args:    cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			submission, cfg, err := slurm.Open(args[0])
			if err != nil {
				return err
			}
			choice.Selectors = args[1:]
			printer := progress.New(cmd.ErrOrStderr())
			record, err := submission.RunJob(cmd.Context(), cfg, stages.Catalog, choice, printer)
			printer.Close()
			if record == nil || slurm.Measured(record, evidence.Stage(feeds)) {
				return err
			}
			return verdictStatus(record.Verdict, err)
		},
	}
	cmd.Flags().StringArrayVar(&choice.Only, "only", nil, "the job's checkpoint")
	cmd.Flags().StringArrayVar(&choice.Corpora, "corpus", nil, "the job's corpus")
	cmd.Flags().StringVar(&feeds, "feeds", "",
		"exit 0 if `STAGE` was measured, whatever its gates say, so that the jobs that need it start")
	return cmd
}

func newSlurmGatherCommand() *cobra.Command {
	return &cobra.Command{
		Use:     slurm.GatherCommand + " SUBMISSION",
		Short:   "Store and print the record of a whole submission; Slurm calls this",
		Example: "  census " + slurm.GatherCommand + " ~/.cache/census/slurm/ID",
		Hidden:  true,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			submission, cfg, err := slurm.Open(args[0])
			if err != nil {
				return err
			}
			return conclude(cmd, submission, cfg, false)
		},
	}
}
