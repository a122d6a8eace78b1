package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence"
	"census/harness/machine"
	"census/harness/model"
	"census/harness/run"
	"census/harness/source/hub"
	"census/harness/source/ollama"
	"census/harness/stage"
	"census/harness/tool/initconfig"
	"census/stages"
)

func init() { commands = append(commands, newCheckCommand) }

func newCheckCommand() *cobra.Command {
	request := initconfig.Request{RunsNow: true}
	var options run.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check REFERENCE CANDIDATE... | FOLDER | hf://REPO",
		Short: "Compare checkpoints with the one you trust, with no config",
		Long: `Measure checkpoints and print the table, as init and run would, without writing a config.

The first file is the reference. In a folder or a repository, the most precise file is.
A checkpoint is a GGUF file or a folder of safetensors, and the reference may also be a pack.
census uses the llama.cpp or the Python on your PATH, or else an image under podman.
Results are kept in the cache, so a second call measures only what has changed.
Exit codes are those of run.`,
		Example: "  census check model-F16.gguf model-Q4_K_M.gguf\n" +
			"  census check ~/models/my-model --corpus wiki.test.raw\n" +
			"  census check ollama://llama3.2:1b-instruct-fp16 ollama://llama3.2:1b\n" +
			"  census check hf://owner/model-GGUF --programs ~/llama.cpp/build/bin --stages ref,cand",
		RunE: func(cmd *cobra.Command, targets []string) error {
			if len(targets) == 0 {
				return usageError(
					errors.New(
						"name the checkpoint that you trust and then the others, " +
							"as in `census check F16.gguf Q4_K_M.gguf`"))
			}
			if cmd.Flag("config").Changed {
				return usageError(errors.New("check takes no config; run one with `census run -c FILE`"))
			}
			request.Targets, request.Backend = targets, machine.Backend()
			return check(cmd, request, options, asJSON)
		},
	}
	flags := cmd.Flags()
	choiceFlags(cmd, &request)
	flags.StringSliceVar(&options.Selectors, "stages", nil, "run only these `STAGES`, such as ref,cand (default all)")
	flags.BoolVar(&options.Quick, "quick", false, "stop a candidate's pass once its gates are decided")
	flags.BoolVar(&asJSON, "json", false, "print the run's record instead of a table")
	return cmd
}

func check(cmd *cobra.Command, request initconfig.Request, options run.Options, asJSON bool) error {
	cfg, draft, err := initconfig.InCache(cmd.Context(), request)
	if err != nil {
		return draftError(err)
	}
	lines := draft.Summary()
	if len(options.Selectors) == 0 {
		var why string
		if options.Selectors, why = draft.StagesToCheck(); why != "" {
			lines = append(lines, "note        retrieval is left out, since "+why)
		}
	}
	if stage.Overlap(options.Selectors, []string{"cand", "explain"}) {
		options.Selectors = append(options.Selectors, "ref") // which is reused if it is stored
	}
	plan, err := run.NewPlan(cmd.Context(), cfg, stages.Catalog, options)
	if problems, found := errors.AsType[config.Problems](err); found {
		return usageError(errors.New(problems.WithoutPlaces())) // the user has no file to look them up in
	} else if err != nil {
		return err
	}
	for _, line := range append(lines, "time        "+expectedTime(cmd.Context(), plan, draft), "") {
		cmd.PrintErrln(display.Line(line))
	}
	stop := recoverAfterCrash(cmd, cfg.File)
	record, err := runPlan(cmd, plan, tableOrJSON(asJSON))
	stop()
	results := display.Line(display.Shell(string(cfg.Results)))
	cmd.PrintErrf("\nEvery figure: census compare --detail %s\n", results)
	if slices.ContainsFunc(record.Results, func(entry evidence.Entry) bool { return entry.Drift != nil }) {
		cmd.PrintErrf("To accept the drift: rm -r %s/baselines\n", results)
	}
	unexplained := func(entry evidence.Entry) bool { return entry.Explainable && entry.FailsKLGate() }
	if slices.ContainsFunc(record.Results, unexplained) && !slices.Contains(options.Selectors, "explain") {
		cmd.PrintErrf("To explain a failed KL gate: %s --stages cand,explain\n",
			display.Line(commandLineFor("check", request, draft)))
	}
	cmd.PrintErrf("To keep this as a config, for `census run`, gates and `accept`: %s\n",
		display.Line(commandLineFor("init", request, draft)))
	return err
}

func expectedTime(ctx context.Context, plan *run.Plan, draft *initconfig.Draft) string {
	toMeasure := map[evidence.Stage]bool{}
	preview := plan.DryRun(ctx)
	for _, job := range preview.Jobs {
		toMeasure[job.Stage] = toMeasure[job.Stage] || job.Action == "measure"
	}
	scoring, retrieval := toMeasure[evidence.StageRef] || toMeasure[evidence.StageCand], toMeasure[evidence.StageNiah]
	switch guess := draft.Guess(scoring, retrieval, toMeasure[evidence.StageSpeed]); {
	case !scoring && !retrieval && !toMeasure[evidence.StageSpeed]:
		return "little; no model has to be scored"
	case preview.Estimate != "":
		return preview.Estimate
	case guess == 0:
		return "unknown until one checkpoint has been measured"
	case guess < time.Minute:
		return "under a minute, as a guess from the models' sizes"
	default:
		return fmt.Sprintf("roughly %.0f min, as a guess from the models' sizes", guess.Minutes())
	}
}

// commandLineFor gives init or check the choices that check has just run with.
func commandLineFor(command string, request initconfig.Request, draft *initconfig.Draft) string {
	words := []string{"census", command}
	for _, target := range request.Targets {
		if strings.HasPrefix(target, "-") {
			target = "./" + target
		}
		words = append(words, target)
	}
	if request.Corpus != "" {
		words = append(words, "--corpus", request.Corpus)
	}
	if folders := draft.ProgramFolders(); folders != "" {
		words = append(words, "--programs", folders)
	} else if request.Image != "" {
		words = append(words, "--image", request.Image)
	}
	return display.Shell(words...)
}

// refuseModels points whoever gives a command model files to the one that takes them.
func refuseModels(cmd *cobra.Command, args []string) error {
	namesModel := func(arg string) bool {
		format := model.FormatAt(arg)
		return format == model.GGUF || format == model.HGN || hub.IsAddress(arg) || ollama.IsAddress(arg)
	}
	if !slices.ContainsFunc(args, namesModel) {
		return nil
	}
	return usageError(fmt.Errorf("%s takes no model files; to measure and compare these, run: %s",
		cmd.Name(), display.Shell(append([]string{"census", "check"}, args...)...)))
}
