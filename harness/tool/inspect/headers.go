package inspect

import (
	"context"

	"golang.org/x/sync/errgroup"

	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/model/safetensors"
	"census/harness/pack"
)

// Headers is a model with the headers of its files. A .hgn file has none that census reads.
type Headers struct {
	// Path is local, or an hf:// address at a fixed commit.
	Path string
	// Name is that of source.Model.
	Name   string
	Bytes  int64
	Format model.Format
	// A model has Headers, a Folder or a Pack, by its format. IsTarget marks a folder that was itself asked for.
	Headers  []*gguf.Header
	Folder   *safetensors.Model
	Pack     *pack.Manifest
	IsTarget bool
	Err      error
}

// Listing is the models that a target names or holds.
type Listing struct {
	Models []Headers
	// Single is set where the target names one file.
	Single  bool
	Notices []string
}

// ReadHeaders takes a target as Inspect does.
func ReadHeaders(ctx context.Context, target string) (Listing, error) {
	report, origin, err := locate(ctx, target, "")
	if err != nil {
		return Listing{}, err
	}
	models := make([]Headers, len(report.Models))
	var group errgroup.Group
	group.SetLimit(parallelModels)
	for i, one := range report.Models {
		group.Go(func() error {
			read := &models[i]
			read.Format, read.IsTarget = one.format(), one.found.IsTarget
			switch read.Format {
			case model.HGN:
				one.Files = make([]File, 1)
				one.Files[0], read.Err = origin.stat(one.Source)
			case model.Pack:
				read.Pack, read.Err = one.readPack(ctx)
			case model.Safetensors:
				read.Folder, read.Err = one.readFolder(ctx, origin)
			default:
				read.Headers, read.Err = one.readShards(ctx, origin)
			}
			read.Path, read.Name, read.Bytes = one.Source, one.found.Name, one.Bytes()
			return nil
		})
	}
	_ = group.Wait() // each model keeps its own error
	return Listing{models, report.Single, report.Notices}, context.Cause(ctx)
}
