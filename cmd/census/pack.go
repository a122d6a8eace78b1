package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"census/harness/display"
	"census/harness/evidence"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/pack"
	"census/harness/report"
	"census/harness/run"
	"census/harness/stage"
	"census/stages"
)

func init() { commands = append(commands, newPackCommand) }

func newPackCommand() *cobra.Command {
	var output string
	var noRetrieval bool
	cmd := &cobra.Command{
		Use:   "pack -o FILE.census",
		Short: "Write the reference as one file that anyone can score against",
		Long: `Write the config's reference as one file. With that file as their reference, others get the same
numbers without its weights or the corpus. Stored results are reused, and the rest is measured.
A pack holds no paths, host names or secrets, but the scored text can be rebuilt from it.
Exit codes are those of run. A reference that fails is not packed.`,
		Example: "  census pack -o reference.census\n  census check reference.census model-Q4_K_M.gguf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if model.FormatOf(output) != model.Pack {
				return usageError(errors.New(
					"name the pack with -o, as in `census pack -o reference.census`; it must end in .census"))
			}
			return packReference(cmd, output, func(kind evidence.Stage) bool {
				return slices.Contains(pack.Stages, kind) &&
					(!noRetrieval || !slices.Contains(pack.RetrievalStages, kind))
			})
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the pack to `FILE`")
	cmd.Flags().BoolVar(&noRetrieval, "no-retrieval", false, "leave out the reference's retrieval")
	return cmd
}

func packReference(cmd *cobra.Command, output string, wanted func(evidence.Stage) bool) error {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return usageError(err)
	}
	reference, _ := cfg.Checkpoint(cfg.Reference)
	if model.FormatAt(string(reference.Path)) == model.Pack {
		return usageError(errors.New("the reference is a pack already; copy that file"))
	}
	if engine := cmp.Or(reference.Engine, cfg.Engine); !stages.Catalog.Mixes(engine) {
		return usageError(fmt.Errorf(
			"engine %s writes no dump that others can score against; use llama.cpp or a Python engine", engine))
	}
	// Retrieval is measured as it will be for those who have the pack, without the corpus.
	for i := range cfg.Corpora {
		cfg.Corpora[i].ScoreOnly = true
	}
	plan, err := run.NewPlan(cmd.Context(), cfg, stages.Catalog, run.Options{Only: []string{cfg.Reference}})
	if err != nil {
		return err
	}
	plan.Jobs = slices.DeleteFunc(plan.Jobs, func(job *stage.Job) bool { return !wanted(job.Stage) })
	record, err := runPlan(cmd, plan, tableIfUnsound)
	if err != nil {
		cmd.PrintErrln("census: nothing was packed")
		return err
	}
	folder := store.Results(cfg.Results)
	var results []*evidence.Result
	for _, entry := range record.Entries() {
		if entry.Checkpoint != cfg.Reference || !wanted(entry.Stage) || entry.Result == "" {
			continue
		}
		result, err := folder.Result(entry.Key, entry.Result)
		if err != nil {
			return err
		}
		if result.Status != evidence.OK {
			return exitStatus{
				exitFailed,
				fmt.Errorf("its %s failed, and others could not accept that; nothing was packed", entry.Stage),
			}
		}
		results = append(results, result)
	}
	err = store.WriteStream(output, store.Public, func(file io.Writer) error {
		return pack.Write(file, results, folder, store.Cache(cfg.Cache))
	})
	if err != nil {
		return err
	}
	_, bytes, err := pack.Open(cmd.Context(), output)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(),
		"Wrote %s (%s). The scored text can be rebuilt from it, so share it only if you may share that.\n",
		display.Line(output), display.Bytes(bytes))
	return err
}

// tableIfUnsound is silent about a sound reference, whose table has nothing to compare.
func tableIfUnsound(out io.Writer, folder store.Results, record *evidence.Run) error {
	if verdictStatus(record.Verdict, nil) == nil {
		return nil
	}
	return report.Run(out, folder, record)
}
