package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence/store"
	"census/harness/report"
	"census/harness/report/comparison"
	"census/harness/tool/inspect"
)

func init() { commands = append(commands, newCompareCommand) }

func newCompareCommand() *cobra.Command {
	var options comparison.Options
	var format, fit string
	cmd := &cobra.Command{
		Use:   "compare [RUN|DIR...]",
		Short: "Show how far each checkpoint is from the reference",
		Long: "Show the latest results, or those of the named runs and results folders, one row per checkpoint.\n" +
			"It reads evidence only. Results under different protocols get separate tables.",
		Example: "  census compare\n" +
			"  census compare --against Q4_K_M\n" +
			"  census compare --detail --only Q4_K_M\n" +
			"  census compare --vary image\n" +
			"  census compare --fit 24GiB\n" +
			"  census compare results other-host/results --format markdown",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseModels(cmd, args); err != nil {
				return err
			}
			out, detail := cmd.OutOrStdout(), options.Detail || options.Passages
			var write func(*comparison.Comparison) error
			switch format {
			case "table":
				options.Passages = detail // the terminal is no export
				write = func(c *comparison.Comparison) error { return report.Terminal(out, c, detail) }
			case "markdown":
				options.Spread = true
				write = func(c *comparison.Comparison) error { return report.Markdown(out, c, detail) }
			case "csv":
				write = func(c *comparison.Comparison) error { return report.CSV(out, c) }
			case "json":
				write = func(c *comparison.Comparison) error { return report.JSON(out, c) }
			default:
				return usageError(fmt.Errorf("unknown format %q (%s)",
					format, config.Suggest(format, []string{"table", "markdown", "csv", "json"})))
			}
			if cmd.Flag("fit").Changed {
				var err error
				if write, err = fitWriter(out, fit, format); err != nil {
					return usageError(err)
				}
			}
			options.Detail = detail
			sources, err := locate(cmd, args)
			if err != nil {
				return err
			}
			c, err := new(comparison.Library).Compare(sources, options)
			if err != nil {
				return usageError(err)
			}
			defer warnUnreadable(cmd, c.Unreadable)
			return write(c)
		},
	}
	selectionFlags(cmd, &options)
	cmd.Flags().StringVar(&format, "format", "table", "table, markdown, csv or json")
	cmd.Flags().BoolVar(&options.Detail, "detail", false,
		"add every metric, KL by position, the worst passages, the retrieval grid and all checks")
	cmd.Flags().StringVar(&fit, "fit", "",
		"name the closest candidate that passed and fits in this much `MEMORY`, such as 24GiB")
	return cmd
}

// fitWriter prints the answer in place of the table, or as JSON within it.
func fitWriter(out io.Writer, amount, format string) (func(*comparison.Comparison) error, error) {
	memory, err := inspect.ParseVRAM(amount)
	if err != nil {
		return nil, fmt.Errorf("--fit %s: write an amount with its unit, such as 24GiB or 7800MiB", amount)
	}
	if format == "csv" {
		return nil, errors.New("--fit answers in a sentence, which has no CSV; use --format json")
	}
	return func(c *comparison.Comparison) error {
		c.FitInto(memory.Bytes)
		if format == "json" {
			return report.JSON(out, c)
		}
		return report.Fit(out, c, format == "markdown")
	}, nil
}

// selectionFlags are shared with `census report`.
func selectionFlags(cmd *cobra.Command, options *comparison.Options) {
	flags := cmd.Flags()
	flags.StringArrayVar(&options.Only, "only", nil, "show this checkpoint `NAME` and the reference; may be repeated")
	flags.StringSliceVar(&options.Vary, "vary", nil,
		"compare results that differ in this protocol `FIELD`, such as image or a knob; may be repeated")
	flags.StringVar(&options.Against, "against", "",
		"test every other row against this checkpoint `NAME`, token by token")
	flags.BoolVar(&options.Passages, "passages", false, "let the export quote the corpus and the model's answers")
}

// locate reads arguments as runs and folders. A folder needs no config, so a broken one does not stand in its way.
func locate(cmd *cobra.Command, args []string) ([]comparison.Source, error) {
	home, homeErr := resultsFolder(cmd)
	if len(args) == 0 {
		return []comparison.Source{{Folder: home}}, homeErr
	}
	sources := make([]comparison.Source, len(args))
	for i, arg := range args {
		if _, err := os.Stat(arg); err != nil && homeErr != nil {
			return nil, homeErr
		}
		var err error
		if sources[i], err = comparison.Locate(home, arg); err != nil {
			return nil, usageError(err)
		}
	}
	return sources, nil
}

// resultsFolder is the config's, or ./results where there is no config. Mistakes in other settings do not matter here.
func resultsFolder(cmd *cobra.Command) (store.Results, error) {
	if lacksConfig(cmd) {
		return "results", nil
	}
	cfg, err := loadConfig(cmd)
	if err != nil {
		return "", err
	}
	return store.Results(cfg.Results), nil
}

func warnUnreadable(cmd *cobra.Command, unreadable []string) {
	for _, message := range unreadable {
		cmd.PrintErrln("census: left out:", display.Line(message))
	}
}
