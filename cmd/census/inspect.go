package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence/store"
	"census/harness/machine"
	"census/harness/report"
	"census/harness/source/hub"
	"census/harness/tool/inspect"
)

func init() { commands = append(commands, newInspectCommand) }

type inspectFlags struct {
	context, vram, image string
	theta                float64
	predict, asJSON      bool
}

func newInspectCommand() *cobra.Command {
	var given inspectFlags
	cmd := &cobra.Command{
		Use:   "inspect FILE|DIR|URL|hf://OWNER/REPO[@REVISION][/FILE]",
		Short: "Show what a checkpoint holds, and whether it should fit",
		Long: `Show what a checkpoint holds, and whether it should fit. It reads only the header, so it
downloads a few megabytes at most. A repository, a folder or a glob gives one row per model.

--predict adds a guess at whether it works at that context, by the heuristic of TAF Agent
(Carles Marín). The guess is often wrong, and never sets the exit code. --json always has it.

Exit codes: 0 read, 1 a file is damaged, 2 usage or no such file, 3 something could not be read.`,
		Example: "  census inspect model-Q4_K_M.gguf --ctx 32k\n" +
			"  census inspect hf://owner/model-GGUF --ctx 32k --vram 24GiB\n" +
			"  census inspect model.hgn --json",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := given.options(cmd)
			if err != nil {
				return usageError(err)
			}
			found, err := inspect.Inspect(cmd.Context(), args[0], options)
			switch {
			case inspect.IsDamage(err):
				return exitStatus{exitFailed, err}
			case errors.As(err, new(inspect.TargetError)), errors.Is(err, hub.ErrNotFound):
				return usageError(err)
			case err != nil:
				return err
			}
			return given.print(cmd, found)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&given.context, "ctx", "0",
		"context length `N` to ask about, such as 32768 or 32k; 0 is the model's own")
	flags.StringVar(&given.vram, "vram", "", "GPU memory `SIZE` to fit into, such as 24GiB (default: this host's)")
	flags.BoolVar(&given.predict, "predict", false, "show a prediction, from the header alone, of whether it works")
	flags.Float64Var(&given.theta, "theta", 0, "RoPE `BASE` to predict with, not the header's; implies --predict")
	flags.StringVar(&given.image, "image", "",
		"halogen `IMAGE` that reads a .hgn file (default: the config's, or the preset's)")
	flags.BoolVar(&given.asJSON, "json", false, "print JSON")
	return cmd
}

func (f inspectFlags) options(cmd *cobra.Command) (options inspect.Options, err error) {
	var context config.Count
	if err := context.UnmarshalText([]byte(f.context)); err != nil {
		return options, fmt.Errorf("--ctx %s: %w", f.context, err)
	}
	if cmd.Flag("theta").Changed && !(f.theta > 0 && f.theta <= math.MaxFloat32) {
		return options, fmt.Errorf("--theta %v: write a positive number, such as 10000", f.theta)
	}
	// Without a config, evidence and hashes lie where an empty one would put them.
	cfg, err := config.Parse(configPath(cmd), []byte("{}"))
	if !lacksConfig(cmd) {
		cfg, err = loadConfig(cmd)
	}
	if err != nil {
		return options, err
	}
	options = inspect.Options{
		Context: int64(context), Theta: f.theta, Results: store.Results(cfg.Results), Cache: store.Cache(cfg.Cache),
		Halogen: inspect.InImage(f.image, cfg, cmd.ErrOrStderr()),
	}
	if f.vram == "" {
		options.GPU = inspect.HostGPU(machine.Backend())
	} else {
		options.GPU, err = inspect.ParseVRAM(f.vram)
	}
	return options, err
}

func (f inspectFlags) print(cmd *cobra.Command, found *inspect.Report) (err error) {
	switch {
	case !f.asJSON:
		err = found.Print(cmd.OutOrStdout(), f.predict || cmd.Flag("theta").Changed)
	case found.Single:
		for _, notice := range found.Notices {
			cmd.PrintErrln("census:", display.Line(notice))
		}
		err = report.JSON(cmd.OutOrStdout(), found.Models[0])
	default:
		err = report.JSON(cmd.OutOrStdout(), found)
	}
	switch {
	case found.Damaged():
		return exitStatus{exitFailed, err}
	case found.Unread():
		return exitStatus{exitError, err}
	}
	return err
}
