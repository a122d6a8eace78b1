package inspect

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"strings"

	"census/configs"
	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/engine/halogen"
	"census/harness/run"
	"census/stages"
)

// InImage returns an Options.Halogen that runs halogen's own `inspect`. The image is the one
// named, or else that of a config for halogen, or else the preset's.
func InImage(
	image string, cfg *config.Config, stderr io.Writer,
) func(context.Context, string) (*halogen.Inspection, error) {
	return func(ctx context.Context, path string) (inspection *halogen.Inspection, err error) {
		preset, err := configs.Load(halogen.Definition.Name)
		if err != nil {
			return nil, err
		}
		if strings.EqualFold(cfg.Engine, halogen.Definition.Name) {
			preset.Image, preset.Cache = cfg.Image, cfg.Cache
		}
		preset.Image = cmp.Or(image, preset.Image)
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		printer := progress.New(stderr)
		defer printer.Close()
		checkpoint := config.Checkpoint{Name: filepath.Base(path), Path: config.Path(path)}
		err = run.WithSession(ctx, preset, stages.Catalog, printer, checkpoint,
			func(session *engine.Session) (err error) {
				inspection, err = halogen.Inspect(ctx, session)
				return err
			})
		return inspection, err
	}
}
