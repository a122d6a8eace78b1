package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"census/harness/config"
	"census/harness/display"
	"census/harness/display/progress"
	"census/harness/evidence/store"
	"census/harness/tool/demo/corpus"
	"census/harness/tool/demo/toolbox"
	"census/harness/tool/initconfig"
)

// officialImage is llama.cpp's own, for the CPU.
const officialImage = "ghcr.io/ggml-org/llama.cpp:full"

// Prepare fills dir and returns the path of its config. From then on, this process uses the podman that it found.
func Prepare(ctx context.Context, dir string, stderr io.Writer) (string, error) {
	path := filepath.Join(dir, "census.yaml")
	edited, err := wasEdited(path)
	if err != nil {
		return "", err
	}
	cfg, err := config.Parse(path, []byte("engine: llama.cpp"))
	if err != nil {
		return "", err
	}
	if err := findLlama(ctx, cfg, stderr); err != nil {
		return "", err
	}
	printer := progress.New(stderr)
	defer printer.Close()
	model, err := makeModel(ctx, cfg, printer)
	if err != nil {
		return "", err
	}
	// Like the config, the corpus may have been changed by somebody trying things out.
	if text := filepath.Join(dir, corpusFile); !exists(text) {
		if err := store.WriteFile(text, []byte(corpus.Text), store.Public); err != nil {
			return "", err
		}
	}
	if edited {
		printer.Printf("%s has been edited, and is used as it is; remove it to start again", path)
		return path, nil
	}
	text, err := configText(cfg, model)
	if err != nil {
		return "", err
	}
	return path, store.WriteFile(path, text, store.Public)
}

// findLlama gives the config an image, and settles which podman is used. Where none works, llama.cpp runs on the host.
func findLlama(ctx context.Context, cfg *config.Config, log io.Writer) error {
	box, err := toolbox.Open(log)
	if err != nil {
		return err
	}
	podman, err := box.Podman(ctx)
	if fetched := podman.Policy != ""; err == nil && fetched {
		err = podman.Try(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return useHost(ctx, cfg, box, err)
	}
	if err := cmp.Or(err, podman.Setenv()); err != nil {
		return err
	}
	cfg.Image, err = box.LlamaImage(ctx, podman, toolbox.NewestLlama)
	if errors.Is(err, toolbox.ErrNoMicromamba) {
		cfg.Image, err = officialImage, nil
	}
	return err
}

func useHost(ctx context.Context, cfg *config.Config, box toolbox.Box, noPodman error) error {
	folder, found := initconfig.FindLlama()
	if !found {
		prefix, err := box.Install(ctx, toolbox.Llama(toolbox.NewestLlama))
		if err != nil {
			return fmt.Errorf("%w\n%w\n%w", noPodman, err, initconfig.ErrNoEngine)
		}
		folder = filepath.Join(prefix, "bin")
	}
	_, _ = fmt.Fprintf(box.Log, "podman cannot run here, so the demo runs the llama.cpp in %s\n", display.Line(folder))
	cfg.Runtime, cfg.Programs = config.Host, config.Path(folder)
	return nil
}
