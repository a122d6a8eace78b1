package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"census/harness/display"
	"census/harness/run"
	"census/harness/tool/demo"
)

func init() { commands = append(commands, newDemoCommand) }

func newDemoCommand() *cobra.Command {
	var dir string
	var options run.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a small real census on the CPU",
		Long: `Fetch SmolLM2-135M-Instruct (270 MB), quantise it twice, and compare the three
checkpoints on the CPU. The config, corpus and results go in a folder of their own.

Where micromamba is installed it supplies llama.cpp, and podman if none works.
Otherwise the demo uses your podman and llama.cpp's official image.
Where podman cannot run, llama.cpp runs on the host.
If Hugging Face cannot be reached, it says so and measures a toy model.`,
		Example: "  census demo\n  census demo --dir /tmp/try-census --fresh",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("config").Changed {
				return usageError(
					errors.New("the demo writes its own config; say where with --dir, or run yours with `census run`"))
			}
			path, err := demo.Prepare(cmd.Context(), dir, cmd.ErrOrStderr())
			if errors.Is(err, demo.ErrForeignConfig) {
				return usageError(err)
			} else if err != nil {
				return err
			}
			if err := runCensus(cmd, path, options, false); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.ErrOrStderr(), demoHint, display.Line(display.Shell(path)))
			return err
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "census-demo", "`FOLDER` for the config, the corpus and the results")
	cmd.Flags().BoolVar(&options.Fresh, "fresh", false, "measure again instead of reusing results")
	return cmd
}

const demoHint = `
That census is described in %[1]s. Next:
  census compare -c %[1]s --detail   # every figure, with its interval
  census report -c %[1]s             # the same as a web page
  census check REFERENCE.gguf CANDIDATE.gguf   # your own models
`
