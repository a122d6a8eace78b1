package diff

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"census/harness/config"
	"census/harness/model"
	"census/harness/model/ggml"
	"census/harness/model/gguf"
	"census/harness/model/weights"
	"census/harness/source"
	"census/harness/source/hub"
	"census/harness/tool/inspect"
)

// checkpoint is one side of a comparison, with its files open.
type checkpoint struct {
	source  string
	bytes   int64
	tensors []weights.Tensor
	// metadata is a GGUF's. A safetensors checkpoint has parts instead, which are its files of settings.
	metadata gguf.Metadata
	parts    []model.File
	// quantisation is the method of quantised safetensors.
	quantisation string
	onHub        bool
}

func (c *checkpoint) isGGUF() bool { return c.metadata != nil }

// DamageError is a checkpoint whose files are not one whole model.
type DamageError struct{ error }

func (e DamageError) Unwrap() error { return e.error }

// opener opens checkpoints, and closes them all at the end.
type opener struct {
	library    func() (*ggml.Library, error)
	loaded     *ggml.Library
	libraryErr error

	files   []io.Closer
	remotes []*remoteFile
	notices []string
}

func (o *opener) close() (err error) {
	for _, file := range o.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (o *opener) open(ctx context.Context, target string) (*checkpoint, error) {
	if model.FormatOf(target) != model.GGUF {
		if found, err := o.openSafetensors(ctx, target); found != nil || err != nil {
			return found, err
		}
	}
	return o.openGGUF(ctx, target)
}

func (o *opener) openGGUF(ctx context.Context, target string) (*checkpoint, error) {
	listing, err := inspect.ReadHeaders(ctx, target)
	if err != nil {
		return nil, err
	}
	if len(listing.Models) != 1 {
		return nil, UsageError{
			fmt.Errorf("%s holds %d models; name one, which `census inspect` lists",
				hub.Redact(target), len(listing.Models)),
		}
	}
	found := listing.Models[0]
	switch {
	case found.Err != nil:
		return nil, found.Err
	case len(found.Headers) == 0:
		return nil, UsageError{fmt.Errorf("diff reads GGUF and safetensors, and %s is neither", found.Path)}
	case config.Path(found.Path).Remote() && !hub.IsAddress(found.Path):
		return nil, UsageError{
			fmt.Errorf("diff takes a local path or hf://owner/repo/file; download %s first", found.Path),
		}
	}
	if reasons := gguf.Incomplete(found.Headers); len(reasons) > 0 {
		return nil, DamageError{
			fmt.Errorf("%s: %s; download or copy it again", found.Path, strings.Join(reasons, "; ")),
		}
	}
	o.notices = append(o.notices, listing.Notices...)
	c := &checkpoint{source: target, bytes: found.Bytes, metadata: found.Headers[0].Metadata}
	o.loadLibrary()
	for i, shard := range gguf.Shards(found.Path) {
		file, err := o.openFile(ctx, shard)
		if err != nil {
			return nil, err
		}
		c.tensors = append(c.tensors, o.loaded.Tensors(found.Headers[i], file)...)
	}
	return c, nil
}

func (o *opener) loadLibrary() {
	if o.loaded == nil && o.libraryErr == nil {
		o.loaded, o.libraryErr = o.library()
	}
}

// openFile takes a local path, or an address at a fixed commit. A file that is in the Hub's cache counts as local.
func (o *opener) openFile(ctx context.Context, location string) (io.ReaderAt, error) {
	open := func() (source.File, error) { return source.Open(ctx, location) }
	file, err := open()
	if err != nil {
		return nil, err
	}
	if _, isRemote := file.Closer.(*hub.Remote); !isRemote {
		o.files = append(o.files, file)
		return file, nil
	}
	remote := &remoteFile{open: open, size: file.Size(), idle: []source.File{file}}
	o.files, o.remotes = append(o.files, remote), append(o.remotes, remote)
	return remote, nil
}
