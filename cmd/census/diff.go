package main

import (
	"errors"

	"github.com/spf13/cobra"

	"census/harness/display/progress"
	"census/harness/engine/llamacpp"
	"census/harness/model/ggml"
	"census/harness/report"
	"census/harness/source/hub"
	"census/harness/tool/diff"
	"census/harness/tool/initconfig"
	"census/harness/tool/inspect"
)

func init() { commands = append(commands, newDiffCommand) }

func newDiffCommand() *cobra.Command {
	var programs string
	var detail, asJSON bool
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Show how two checkpoints differ, without running either",
		Long: `Show the settings that differ, each file's quantisation recipe, and each tensor's error beside
what its type should cost, with the unusual ones first. A is the checkpoint that you trust.

Both are GGUF, or both are unquantised safetensors. Local files are read in full, and those at
hf:// are sampled. Quantised GGUF tensors are decoded by the llama.cpp on your PATH.

Exit codes: 0 compared, whatever differs; 1 a file is cut short or malformed; 2 usage or no such file;
3 something could not be read.`,
		Example: "  census diff model-F16.gguf model-Q4_K_M.gguf\n" +
			"  census diff model-F16.gguf hf://owner/model-GGUF/model-Q4_K_M.gguf\n" +
			"  census diff base/ fine-tune/ --json",
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			library, err := findGGML(programs)
			if err != nil {
				return usageError(err)
			}
			printer := progress.New(cmd.ErrOrStderr())
			bar := printer.Start("diff")
			found, err := diff.Compare(cmd.Context(), args[0], args[1], diff.Options{
				Library: library, Progress: func(done, total int64) { bar.Update("comparing", done, total) },
			})
			bar.Done()
			printer.Close()
			switch {
			case inspect.IsDamage(err), errors.As(err, new(diff.DamageError)):
				return exitStatus{exitFailed, err}
			case errors.As(err, new(diff.UsageError)),
				errors.As(err, new(inspect.TargetError)),
				errors.Is(err, hub.ErrNotFound):
				return usageError(err)
			case err != nil:
				return err
			case asJSON:
				return report.JSON(cmd.OutOrStdout(), found)
			}
			return found.Print(cmd.OutOrStdout(), detail)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&programs, "programs", "",
		"`FOLDER` of the llama.cpp that decodes quantised tensors (default: the one on PATH)")
	flags.BoolVar(&detail, "detail", false, "list every tensor")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// findGGML refuses a folder that was named and has no llama.cpp. Having none on PATH only leaves some tensors out.
func findGGML(programs string) (load func() (*ggml.Library, error), err error) {
	folder, found := initconfig.FindLlama()
	if programs != "" {
		folder, err = initconfig.ProgramsAt(programs)
		found = err == nil
	}
	return func() (*ggml.Library, error) {
		if !found {
			return nil, errors.New("there is no llama.cpp on PATH to decode them; name one with --programs")
		}
		files, err := new(llamacpp.Engine).Programs([]string{folder})
		if err != nil {
			return nil, err
		}
		return ggml.Open(files)
	}, err
}
