package source

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/hgn"
	"census/harness/model/safetensors"
)

const (
	// settle is how long a file must have lain still before it is believed.
	// Only a run that starts within this time of a write waits for it.
	settle = time.Second
	// patience is how long a short file may lie still and yet be taken for a download.
	// After that it is simply truncated, and gets a row so that verify can say so.
	patience = 5 * time.Minute
)

// beingWritten says of each model whether a program is still at work on any of its files.
func beingWritten(ctx context.Context, models []Model) ([]bool, error) {
	files := make([][]Model, len(models))
	var wait time.Duration
	for i, model := range models {
		files[i] = localFiles(model)
		if age(files[i]) < settle {
			wait = max(wait, settle-age(files[i]))
		}
	}
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}

	unfinished := make([]bool, len(models))
	for i, shards := range files {
		recent, open := age(shards) < patience, slices.ContainsFunc(shards, isOpenForWriting)
		unfinished[i] = recent && (open || slices.ContainsFunc(shards, hasChanged)) ||
			(recent || open) && slices.ContainsFunc(shards, isShort)
	}
	return unfinished, nil
}

// localFiles has no info for a model on the Hub, so such a model is never recent.
func localFiles(model Model) []Model {
	files := []Model{model}
	if model.Safetensors {
		within, _ := safetensors.Files(model.Path) // the run reports a folder that cannot be listed
		for _, file := range within {
			files = append(files, localModel(file.Path))
		}
	}
	for _, shard := range gguf.Shards(model.Path)[1:] {
		files = append(files, localModel(shard))
	}
	return files
}

// age is how far the latest write is from now, on either side: a file server's clock may run ahead.
func age(files []Model) time.Duration {
	least := patience
	for _, file := range files {
		if file.info != nil {
			least = min(least, time.Since(file.info.ModTime()).Abs())
		}
	}
	return least
}

func hasChanged(file Model) bool {
	now := localModel(file.Path).info
	return now == nil || file.info == nil || now.Size() != file.info.Size() || !now.ModTime().Equal(file.info.ModTime())
}

// isShort reports whether a file lacks something that more writing would give it.
func isShort(file Model) bool {
	if file.info == nil || !file.info.Mode().IsRegular() {
		return file.info == nil
	}
	const leastBytes = 40 // no model is shorter
	switch start := model.ReadStart(file.Path); {
	case file.info.Size() < leastBytes, bytes.HasPrefix(start, make([]byte, 4)): // llama-quantize writes the header last
		return true
	case bytes.HasPrefix(start, []byte(hgn.Magic)):
		return hgn.DeclaredBytes(start) > uint64(file.info.Size())
	}
	header, err := gguf.ReadFile(file.Path)
	return errors.Is(err, gguf.ErrTruncated) || err == nil && header.End() > header.FileBytes
}
