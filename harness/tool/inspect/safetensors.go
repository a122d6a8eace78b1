package inspect

import (
	"context"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"census/harness/evidence"
	"census/harness/model"
	"census/harness/model/safetensors"
	"census/harness/pack"
	"census/harness/source"
)

// readFolder fills in the model's files, and returns its config and their headers.
func (m *Model) readFolder(ctx context.Context, origin origin) (*safetensors.Model, error) {
	names, err := origin.names(m.Source)
	if err != nil {
		return nil, err
	}
	folder := new(safetensors.Model)
	config, err := readPart(ctx, m.Source+"/"+safetensors.ConfigFile)
	if err != nil {
		return nil, err
	}
	if folder.Config, err = safetensors.ParseConfig(config); err != nil {
		return nil, fmt.Errorf("%s: %w", m.Source, err)
	}
	if slices.Contains(names, safetensors.IndexFile) {
		if folder.Index, err = readPart(ctx, m.Source+"/"+safetensors.IndexFile); err != nil {
			return nil, err
		}
	}
	weights, _ := safetensors.Choose(names)
	loader := safetensors.ByIndex
	if folder.Config.Quantisation() == "mlx" {
		loader, folder.Index = safetensors.ByName, nil
	}
	weights, _ = loader(weights, folder.Index)
	folder.Shards, m.Files = make([]safetensors.Shard, len(weights)), make([]File, len(weights))
	var budget safetensors.HeaderBudget
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelModels)
	for i, name := range weights {
		group.Go(func() (err error) {
			path := m.Source + "/" + name
			if m.Files[i], err = origin.stat(path); err != nil {
				return err
			}
			file, err := source.Open(ctx, path)
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			folder.Shards[i].File = model.File{Name: name}
			if folder.Shards[i].Header, err = budget.Read(file, file.Size()); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
			return nil
		})
	}
	return folder, group.Wait()
}

func readPart(ctx context.Context, path string) ([]byte, error) {
	file, err := source.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return safetensors.ReadPart(path, file, file.Size())
}

func (m *Model) readSafetensors(ctx context.Context, origin origin) error {
	folder, err := m.readFolder(ctx, origin)
	if err != nil {
		return err
	}
	totals, byType := folder.Sum()
	m.Architecture = folder.Config.Architecture()
	m.Parameters = totals.Parameters
	m.BitsPerWeight = totals.BitsPerWeight()
	m.Damage = folder.Incomplete()
	m.Method = folder.Config.Quantisation()
	m.TrainedContext = folder.Config.ContextLength()
	for kind, sum := range byType {
		m.TensorTypes = append(m.TensorTypes, TensorType{kind, int64(sum.Tensors), sum.Parameters, sum.Bytes})
	}
	return nil
}

// readPack describes the reference that a pack stands for.
func (m *Model) readPack(ctx context.Context) (*pack.Manifest, error) {
	manifest, bytes, err := pack.Open(ctx, m.Source)
	if err != nil {
		return nil, err
	}
	m.Files = []File{{Name: path.Base(m.Source), Bytes: bytes}}
	if verified := manifest.Find(evidence.StageVerify, ""); verified != nil && verified.Model != nil {
		m.Architecture = verified.Model.Architecture
		m.Parameters = verified.Model.Parameters
		m.BitsPerWeight = verified.Model.BitsPerWeight
	}
	weights := manifest.Files()[0]
	m.Notes = append(m.Notes,
		fmt.Sprintf("this is a pack, which stands for %s with SHA-256 %s", weights.Name, weights.SHA256))
	for _, result := range manifest.Results {
		m.Measured = append(
			m.Measured,
			Measurement{
				"",
				result.Stage,
				result.Corpus,
				result.Status,
				result.Started,
				result.Metrics,
				result.Protocol,
			},
		)
	}
	return manifest, nil
}
