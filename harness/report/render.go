package report

import (
	"embed"
	"html/template"
	"io"

	"census/harness/display"
	"census/harness/evidence"
)

var (
	//go:embed page.html chart.html
	templates embed.FS
	// chartStyle holds the colours too, since a chart in a file of its own needs them.
	//
	//go:embed chart.css
	chartStyle string
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string
)

func render(w io.Writer, name string, data any) error {
	parsed, err := template.New("").Funcs(template.FuncMap{
		"line": display.Line, "lines": display.Lines, "choices": choices,
		"kl": func(value float64) string { return Number(evidence.KLMean, value) },
	}).ParseFS(templates, "*.html")
	if err != nil {
		return err
	}
	return parsed.ExecuteTemplate(w, name, data)
}
