package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"census/harness/config"
	"census/harness/display"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/report"
	"census/harness/report/comparison"
	"census/harness/source/hub"
	"census/stages"
)

func init() { commands = append(commands, newReportCommand) }

// pageSteps is how much of each checkpoint's history a page draws.
const pageSteps = 30

const formatPage, formatCard = "html", "card"

func newReportCommand() *cobra.Command {
	var options comparison.Options
	var card report.CardOptions
	var output, format string
	cmd := &cobra.Command{
		Use:   "report [RUN|DIR...]",
		Short: "Write the comparison as one HTML page, or as a model card",
		Long: `Write what compare shows as one HTML file that works offline, with charts, history and provenance.
It quotes the corpus only with --passages.

With --format card, write a README.md and its charts into a folder, for the Hub or GitHub.
A card holds no paths, host names or corpus text. It shows faults, and your gates only with --gates.`,
		Example: "  census report\n  census report --title \"Qwen3 8B quantisations\" -o qwen3.html\n" +
			"  census report --passages\n  census report --format card -o card",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkReportFlags(cmd, format, output); err != nil {
				return usageError(err)
			}
			if format == formatCard {
				options.Public, options.Spread, options.NoGates = true, true, !card.Gates
			} else {
				options.Detail, options.AllPairs = true, true
			}
			sources, err := locate(cmd, args)
			if err != nil {
				return err
			}
			var library comparison.Library
			c, err := library.Compare(sources, options)
			if err != nil {
				return usageError(err)
			}
			defer warnUnreadable(cmd, c.Unreadable)
			if format == formatCard {
				return writeCard(cmd, cmp.Or(output, "card"), c, card)
			}
			history := library.HistoryOf(c, sources, pageSteps)
			return writePage(cmd, cmp.Or(output, "report.html"), card.Title, c, history)
		},
	}
	selectionFlags(cmd, &options)
	flags := cmd.Flags()
	flags.StringVar(&format, "format", formatPage, "html or card")
	flags.StringVarP(&output, "output", "o", "",
		"write to `PATH`: a page's file (report.html, or - for standard output), or a card's folder (card)")
	flags.StringVar(&card.Title, "title", "", "the heading")
	flags.BoolVar(&card.Gates, "gates", false, "show your gates and their verdicts on the card")
	flags.StringVar(&card.Pack, "pack", "",
		"the file name or hf:// `ADDRESS` at which the card's readers find the pack")
	return cmd
}

func checkReportFlags(cmd *cobra.Command, format, output string) error {
	changed, pack := cmd.Flags().Changed, cmd.Flag("pack").Value.String()
	switch {
	case format == formatPage && (changed("gates") || changed("pack")):
		return errors.New("--gates and --pack are for a card; add --format card")
	case format == formatPage:
		return nil
	case format != formatCard:
		return fmt.Errorf("unknown format %q (%s)", format, config.Suggest(format, []string{formatPage, formatCard}))
	case changed("passages"):
		return errors.New("a card is published, so it never quotes the corpus; leave out --passages")
	case changed("against"):
		return errors.New("a card holds no paired tests; use `census compare --against NAME --format markdown`")
	case output == "-" || strings.EqualFold(filepath.Ext(output), ".md"):
		return errors.New("a card is several files, so -o takes a folder; " +
			"for text alone use `census compare --format markdown`")
	case hub.IsAddress(pack):
		_, err := hub.ParseAddress(pack)
		return err
	case pack != "" && (filepath.Base(pack) != pack || model.FormatOf(pack) != model.Pack):
		return errors.New("--pack is printed on the card; " +
			"give an hf:// address, or a name such as reference.census with no folder")
	}
	return nil
}

func writePage(cmd *cobra.Command, path, title string, c *comparison.Comparison, history *comparison.History) error {
	var page bytes.Buffer
	if err := report.Page(&page, title, c, history); err != nil {
		return err
	}
	for _, t := range c.Tables {
		if missing := report.MissingPassages(t); missing != "" {
			cmd.PrintErrln(display.Line(missing))
		}
	}
	if path == "-" {
		_, err := page.WriteTo(cmd.OutOrStdout())
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), store.Public); err != nil {
		return err
	}
	cmd.PrintErrln("wrote", display.Line(path))
	return nil
}

func writeCard(cmd *cobra.Command, dir string, c *comparison.Comparison, options report.CardOptions) error {
	options.CanPack = stages.Catalog.Mixes
	card, err := report.NewCard(c, options)
	if err != nil {
		return err
	}
	paths, err := card.Save(dir)
	if errors.Is(err, report.ErrForeignCard) {
		return usageError(err)
	} else if err != nil {
		return err
	}
	for _, path := range paths {
		cmd.PrintErrln("wrote", display.Line(path))
	}
	for _, advice := range card.Advice {
		cmd.PrintErrln(display.Line(advice))
	}
	return nil
}
