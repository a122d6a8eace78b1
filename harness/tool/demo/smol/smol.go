// Package smol supplies the demo's real model, SmolLM2-135M-Instruct (Hugging Face, Apache-2.0).
// It converts the publisher's safetensors, so that every host measures the same bytes.
package smol

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"census/harness/evidence/store"
	"census/harness/source/hub"
)

// Name is the model's name.
const Name = "SmolLM2-135M-Instruct"

// The converter knows this one commit's geometry and tokenizer, and nothing else.
const (
	repo   = "HuggingFaceTB/" + Name
	commit = "12fd25f77366fa6b3b4b768ec3050bf629380bac"

	configFile    = "config.json"
	tokenizerFile = "tokenizer.json"
	templateFile  = "tokenizer_config.json"
	weightsFile   = "model.safetensors"

	convertedBytes = 272e6 // a little over
)

// Fetch returns the path of the model as an F16 GGUF in dir. Unless it is there, the
// safetensors are downloaded to the Hub's cache and converted, by one process at a time.
func Fetch(ctx context.Context, dir string, progress hub.Progress) (string, error) {
	path := filepath.Join(dir, Name+"-F16.gguf")
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", fmt.Errorf("wait for %s: %w", lock.Path(), err)
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	source, err := Folder(ctx, progress)
	if err != nil {
		return "", err
	}
	converted := bytes.NewBuffer(make([]byte, 0, convertedBytes))
	if err := convert(source, converted); err != nil {
		return "", fmt.Errorf("convert %s: %w", source, err)
	}
	return path, store.WriteFile(path, converted.Bytes(), store.Public)
}

// Folder returns the publisher's safetensors in the Hub's cache, and downloads them unless they are there.
func Folder(ctx context.Context, progress hub.Progress) (string, error) {
	client, err := hub.New()
	if err != nil {
		return "", err
	}
	snapshot, err := client.List(ctx, hub.Address{Repo: repo, Revision: commit})
	if err != nil {
		return "", err
	}
	files, err := snapshot.Find(configFile, tokenizerFile, templateFile, weightsFile)
	if err != nil {
		return "", err
	}
	return client.Download(ctx, snapshot, files, progress)
}
