package inspect

import (
	"context"

	"golang.org/x/sync/errgroup"

	"census/harness/model"
	"census/harness/model/gguf"
)

// Headers is a model with the headers of its files. A .hgn file has none that census reads.
type Headers struct {
	// Path is local, or an hf:// address at a fixed commit.
	Path string
	// Name is that of source.Model.
	Name    string
	Bytes   int64
	Headers []*gguf.Header
	Err     error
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
			if model.FormatAt(one.Source) == model.HGN {
				one.Files = make([]File, 1)
				one.Files[0], read.Err = origin.stat(one.Source)
			} else {
				read.Headers, read.Err = one.readShards(ctx, origin)
			}
			read.Path, read.Name, read.Bytes = one.Source, one.storedAs, one.Bytes()
			return nil
		})
	}
	_ = group.Wait() // each model keeps its own error
	return Listing{models, report.Single, report.Notices}, context.Cause(ctx)
}
