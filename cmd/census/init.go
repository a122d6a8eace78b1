package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"census/configs"
	"census/harness/display"
	"census/harness/machine"
	"census/harness/source/hub"
	"census/harness/tool/initconfig"
	"census/harness/tool/inspect"
)

func init() { commands = append(commands, newInitCommand) }

func newInitCommand() *cobra.Command {
	var request initconfig.Request
	cmd := &cobra.Command{
		Use:   "init [REFERENCE CANDIDATE... | FOLDER | hf://REPO]",
		Short: "Write a config, from some checkpoints or a preset",
		Long: `Write a config. It never replaces a file.

With GGUF files, .hgn files or folders of safetensors, the config runs as it is. The first file is the reference.
In a folder or a repository, the most precise file is. The image suits this host's GPU. Without podman, or with
--programs, the config uses this host's own llama.cpp. With no files, it is a preset to edit.

Presets: ` + strings.Join(configs.Names(), ", "),
		Example: "  census init ~/models/my-model\n" +
			"  census init ~/models/my-model --corpus ~/eval/wiki.test.raw\n" +
			"  census init --preset halogen -c nightly.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			request.File, request.Backend = configPath(cmd), machine.Backend()
			lines, err := writeConfig(cmd, request, args)
			if err != nil {
				return draftError(err)
			}
			for _, line := range lines {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), display.Line(line))
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Preset, "preset", "",
		"start from the preset `NAME` (default: the one for the files and this host's GPU)")
	choiceFlags(cmd, &request)
	_ = cmd.RegisterFlagCompletionFunc("preset",
		cobra.FixedCompletions(configs.Names(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// choiceFlags are shared with `census check`.
func choiceFlags(cmd *cobra.Command, request *initconfig.Request) {
	flags := cmd.Flags()
	flags.StringVar(&request.Corpus, "corpus", "", "score the text in `FILE` (default: a short sample)")
	flags.StringVar(&request.Image, "image", "", "measure in `IMAGE`, under podman")
	flags.StringVar(&request.Programs, "programs", "",
		"measure with the llama.cpp or the Python in `FOLDER`; put a colon between two")
	request.GPU = inspect.HostGPU
}

// draftError tells a Hub that cannot be reached from a mistake in the arguments.
func draftError(err error) error {
	if errors.Is(err, hub.ErrUnreachable) || errors.Is(err, hub.ErrRateLimited) {
		return err
	}
	return usageError(err)
}

// writeConfig returns what to tell the user.
func writeConfig(cmd *cobra.Command, request initconfig.Request, args []string) ([]string, error) {
	next := "census run all"
	if cmd.Flag("config").Changed {
		next += " -c " + display.Shell(request.File)
	}
	if len(args) == 0 {
		if request.Corpus != "" || request.Image != "" || request.Programs != "" {
			return nil, errors.New(
				"--corpus, --image and --programs go with files or a folder, as in `census init DIR --corpus FILE`")
		}
		name, err := initconfig.Preset(request)
		return []string{fmt.Sprintf("Wrote %s from the preset %s. Edit its paths, then: %s", request.File, name, next)},
			err
	}
	request.Targets = args
	lines, err := initconfig.Write(cmd.Context(), request)
	return append(lines, fmt.Sprintf("Wrote %s. Next: %s", request.File, next)), err
}
