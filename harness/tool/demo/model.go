package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"census/harness/config"
	"census/harness/display/progress"
	"census/harness/engine"
	"census/harness/engine/llamacpp"
	"census/harness/evidence/store"
	"census/harness/run"
	"census/harness/source/hub"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/smol"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/demo/toy"
	"census/stages"
)

// seq is the length of a scored window.
const seq = 512

// model is what the demo measures.
type model struct {
	// About says what the model is, in lines short enough for a comment.
	About []string
	// Checkpoints have the reference first.
	Checkpoints []config.Checkpoint

	// family starts each checkpoint's name, and stem each file's path.
	family, stem string
}

func (m *model) add(fileType string) string {
	path := m.stem + "-" + fileType + ".gguf"
	m.Checkpoints = append(m.Checkpoints,
		config.Checkpoint{Name: m.family + "-" + strings.ToLower(fileType), Path: config.Path(path)})
	return path
}

// makeModel puts the checkpoints in the cache, unless they are there.
func makeModel(ctx context.Context, cfg *config.Config, printer *progress.Printer) (m model, err error) {
	dir, err := store.Cache(cfg.Cache).Dir("demo")
	if err != nil {
		return m, err
	}
	err = toolbox.Box{Dir: dir}.Locked(ctx, "models", func() error {
		m, err = realModel(ctx, dir, printer)
		if errors.Is(err, hub.ErrUnreachable) || errors.Is(err, hub.ErrRateLimited) || errors.Is(err, hub.ErrDenied) {
			printer.Printf("Hugging Face cannot be reached, so the demo uses a toy model: %v", err)
			m, err = toyModel(dir)
		}
		if err != nil {
			return err
		}
		printer.Printf("%s", strings.Join(m.About, "\n"))
		for _, fileType := range []string{"Q8_0", "Q4_K_M"} {
			if err := quantise(ctx, cfg, printer, m.Checkpoints[0], fileType, m.add(fileType)); err != nil {
				return fmt.Errorf("quantise to %s: %w", fileType, err)
			}
		}
		return nil
	})
	return m, err
}

func realModel(ctx context.Context, dir string, printer *progress.Printer) (model, error) {
	bar := printer.Start(smol.Name)
	defer bar.Done()
	path, err := smol.Fetch(ctx, dir, func(done, total int64) { bar.Update("downloading", done, total) })
	m := model{
		About: []string{
			"The model is " + smol.Name + " (Hugging Face, Apache-2.0) in F16, against two quantisations of it.",
		},
		family: "smollm2", stem: strings.TrimSuffix(path, "-F16.gguf"),
	}
	m.add("F16")
	return m, err
}

func toyModel(dir string) (model, error) {
	bigram := toy.NewBigram(corpus.Text, toy.BigramOptions{})
	m := model{
		About: []string{
			"The model is a TOY: a table of letter pairs, fitted to the corpus. It can retrieve nothing.",
			fmt.Sprintf("Its perplexity, worked out from the table, is %.4f.",
				bigram.Perplexity(bigram.Pairs(corpus.Text, seq, seq/2))),
		},
		family: "toy", stem: filepath.Join(dir, "toy-"+store.DigestOf([]byte(corpus.Text)).Short()),
	}
	path := m.add("F32")
	if exists(path) {
		return m, nil
	}
	_, err := bigram.Write(strings.TrimSuffix(path, ".gguf"))
	return m, err
}

func quantise(
	ctx context.Context, cfg *config.Config, printer *progress.Printer, source config.Checkpoint, fileType, path string,
) error {
	if exists(path) {
		return nil
	}
	printer.Printf("quantising to %s", fileType)
	return run.WithSession(ctx, cfg, stages.Catalog, printer, source, func(s *engine.Session) error {
		made, err := llamacpp.Quantise(ctx, s, fileType)
		if exit, ok := errors.AsType[*engine.ExitError](err); ok {
			return fmt.Errorf("%s\n%s", exit.Problem.Message, exit.Problem.Excerpt) // no log is stored to point to
		} else if err != nil {
			return err
		}
		content, err := os.ReadFile(made)
		if err != nil {
			return err
		}
		return store.WriteFile(path, content, store.Public)
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
