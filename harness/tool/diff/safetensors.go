package diff

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"census/harness/model"
	"census/harness/model/safetensors"
	"census/harness/model/weights"
	"census/harness/source/hub"
)

// folder is a folder on this host or on the Hub.
type folder struct {
	// sizes has its files by name.
	sizes map[string]int64
	// locate gives what opener.openFile takes, and fetch a path on this host.
	locate func(name string) string
	fetch  func(name string) (string, error)
}

var (
	shardName = regexp.MustCompile(`-\d+-of-\d+\.safetensors$`)
	// settingsName matches the files that settings are read from, and the index.
	settingsName = regexp.MustCompile(
		`^((generation_|tokenizer_)?config|tokenizer|special_tokens_map|.*\.index)\.json$|` +
			`^chat_template\.`,
	)
)

// openSafetensors gives nil for a target that is neither such a file nor a folder of them.
func (o *opener) openSafetensors(ctx context.Context, target string) (*checkpoint, error) {
	c := &checkpoint{source: target, onHub: hub.IsAddress(target)}
	dir, only := target, ""
	if model.FormatOf(target) == model.Safetensors {
		dir, only = path.Split(target)
	}
	found, err := o.list(ctx, dir)
	if err != nil {
		return nil, err
	}
	if _, exists := found.sizes[only]; only != "" && !exists {
		return nil, UsageError{fmt.Errorf("there is no file %s; correct the path", hub.Redact(target))}
	}
	shards, parts := safetensors.Choose(slices.Collect(maps.Keys(found.sizes)))
	if len(shards) == 0 {
		return nil, nil
	}
	for _, name := range parts {
		// A tokenizer can be more than all the weights that are sampled.
		if !settingsName.MatchString(name) || c.onHub && name == safetensors.TokenizerFile {
			continue
		}
		local, err := found.fetch(name)
		if err != nil {
			return nil, err
		}
		c.parts = append(c.parts, safetensors.PartFile(name, local))
	}
	whole := safetensors.Model{}
	if slices.Contains(parts, safetensors.ConfigFile) {
		if whole.Config, err = safetensors.ReadConfig(c.parts); err != nil {
			return nil, fmt.Errorf("%s: %w", target, err)
		}
		c.quantisation = whole.Config.Quantisation()
	}
	if only != "" && !shardName.MatchString(only) {
		shards = []string{only}
	} else if whole.Index, err = safetensors.Part(c.parts, safetensors.IndexFile); err != nil {
		return nil, err
	}
	shards, _ = safetensors.ByIndex(shards, whole.Index)
	var budget safetensors.HeaderBudget
	for _, name := range shards {
		header, err := o.addShard(ctx, c, &budget, found.locate(name), found.sizes[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", found.locate(name), err)
		}
		whole.Shards = append(whole.Shards, safetensors.Shard{File: model.File{Name: name}, Header: header})
	}
	if reasons := whole.Incomplete(); len(reasons) > 0 {
		return nil, DamageError{fmt.Errorf("%s: %s; download or copy it again", target, strings.Join(reasons, "; "))}
	}
	return c, nil
}

func (o *opener) addShard(
	ctx context.Context,
	c *checkpoint,
	budget *safetensors.HeaderBudget,
	location string,
	size int64,
) (*safetensors.Header, error) {
	file, err := o.openFile(ctx, location)
	if err != nil {
		return nil, err
	}
	header, err := budget.Read(io.NewSectionReader(file, 0, size), size)
	if err != nil {
		return nil, err
	}
	c.bytes += size
	for _, tensor := range header.Tensors {
		shape := slices.Clone(tensor.Shape)
		slices.Reverse(shape)
		c.tensors = append(c.tensors, weights.Tensor{
			Name: tensor.Name, Shape: shape, Type: weights.TypeNamed(tensor.DType),
			Data: io.NewSectionReader(file, header.DataOffset+tensor.Offset, tensor.Bytes),
		})
	}
	return header, nil
}

// list gives an empty folder for a local path that is none.
func (o *opener) list(ctx context.Context, dir string) (folder, error) {
	if hub.IsAddress(dir) {
		return o.listOnHub(ctx, dir)
	}
	found := folder{sizes: map[string]int64{}, locate: func(name string) string { return filepath.Join(dir, name) }}
	found.fetch = func(name string) (string, error) { return found.locate(name), nil }
	entries, _ := os.ReadDir(filepath.Clean(dir)) // the GGUF reader says what else it may be
	for _, entry := range entries {
		if info, err := os.Stat(found.locate(entry.Name())); err == nil && info.Mode().IsRegular() {
			found.sizes[entry.Name()] = info.Size()
		}
	}
	return found, nil
}

func (o *opener) listOnHub(ctx context.Context, dir string) (folder, error) {
	address, err := hub.ParseAddress(dir)
	if err != nil {
		return folder{}, UsageError{err}
	}
	client, err := hub.New()
	if err != nil {
		return folder{}, err
	}
	snapshot, err := client.List(ctx, address)
	if err != nil {
		return folder{}, err
	}
	if snapshot.Stale != nil {
		o.notices = append(o.notices, snapshot.StaleNotice())
	}
	found := folder{sizes: map[string]int64{}}
	for _, file := range snapshot.Files {
		if path.Dir(file.Path) == path.Clean(address.Path) {
			found.sizes[path.Base(file.Path)] = file.Size
		}
	}
	found.locate = func(name string) string { return snapshot.At(path.Join(address.Path, name)).String() }
	found.fetch = func(name string) (string, error) {
		files, err := snapshot.Find(path.Join(address.Path, name))
		if err != nil {
			return "", err
		}
		top, err := client.Download(ctx, snapshot, files, nil)
		return filepath.Join(top, address.Path, name), err
	}
	return found, nil
}
