package safetensors

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/gguf"
)

// VerifierName is part of a result's protocol.
// Its number is raised whenever a check could end otherwise for some folder.
const VerifierName = "safetensors/1"

// Verifier checks folders. It is safe for concurrent use.
type Verifier struct{ data gguf.Verifier }

// NewVerifier shares the GGUF verifier's scan of the weights.
func NewVerifier() *Verifier { return &Verifier{gguf.Verifier{ReadForeign: readLayouts}} }

// readLayouts describes a file in ggml's terms. A type that ggml lacks is scanned as bare bytes.
func readLayouts(path string) (*gguf.Header, error) {
	header, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	converted := &gguf.Header{
		Alignment:  1,
		Bytes:      header.DataOffset,
		DataOffset: header.DataOffset,
		FileBytes:  header.FileBytes,
	}
	for _, tensor := range header.Tensors {
		layout, known := tensor.Layout()
		if !known {
			layout = gguf.I8
		}
		shape := slices.Clone(tensor.Shape)
		slices.Reverse(shape)
		if tensor.Bytes > 0 {
			converted.Tensors = append(converted.Tensors,
				gguf.Tensor{Name: tensor.Name, Shape: shape, Type: layout, Offset: tensor.Offset, Bytes: tensor.Bytes})
		}
	}
	return converted, nil
}

// Scan returns a sink for a whole file that is being read anyway.
// Once the sink is closed, Verify does not read that file.
func (v *Verifier) Scan(file model.File) io.WriteCloser {
	if len(model.Shards([]model.File{file})) == 0 {
		return discard{io.Discard}
	}
	return v.data.Scan(file.Path)
}

type discard struct{ io.Writer }

func (discard) Close() error { return nil }

// Verify returns a bad checkpoint as failed checks. The error is for a check that could not be made.
func (v *Verifier) Verify(
	ctx context.Context,
	files []model.File,
	progress model.Progress,
) (model.Verification, error) {
	verification, whole, err := v.data.VerifyData(ctx, model.Shards(files), progress)
	if err != nil {
		return model.Verification{}, err
	}
	if !whole {
		return model.WithoutPasses(verification.Checks), nil
	}
	folder, err := Open(files)
	if problem, known := errors.AsType[*evidence.Problem](err); known {
		failure := evidence.Check{Name: "config and tokenizer", Outcome: evidence.Fail, Detail: problem.Message}
		return model.WithoutPasses(append(verification.Checks, failure)), nil
	} else if err != nil {
		return model.Verification{}, err
	}
	verification.Checks = append(verification.Checks, folder.checkShards().Check("shards"),
		folder.checkTables().Check("tensor table"), checkParts(files).Check("config and tokenizer"))
	totals, byType := folder.Sum()
	recipe := &evidence.Recipe{Name: folder.Config.Quantisation(), Bytes: map[string]int64{}}
	for kind, sum := range byType {
		recipe.Bytes[kind] = sum.Bytes
	}
	verification.Model = &evidence.Model{
		Architecture:  folder.Config.Architecture(),
		Parameters:    totals.Parameters,
		BitsPerWeight: totals.BitsPerWeight(),
		Recipe:        recipe,
	}
	return verification, nil
}

// checkParts does not miss a tokenizer, since weights are sound without one.
func checkParts(files []model.File) model.Findings {
	f := model.Findings{}
	for _, section := range sections {
		content, err := Part(files, section+".json")
		if err != nil {
			f.Add(evidence.Fail, "%v", err)
		} else if content != nil && !json.Valid(content) && !json.Valid(quoteNonFinite(content)) {
			f.Add(evidence.Fail, "%s.json is not JSON in UTF-8 without a byte-order mark", section)
		}
	}
	return f
}
