package source

import (
	"context"
	"fmt"
	"io"
	"os"

	"census/harness/source/hub"
)

// File is a local file, or one on the Hub that is read by ranges.
type File struct {
	*io.SectionReader
	io.Closer
}

// Open opens a local path or an hf:// address without downloading it. It prefers the copy in the Hub's cache.
func Open(ctx context.Context, name string) (File, error) {
	if !hub.IsAddress(name) {
		return openLocal(name)
	}
	address, err := hub.ParseAddress(name)
	if err != nil {
		return File{}, err
	}
	client, err := hub.New()
	if err != nil {
		return File{}, err
	}
	if address.Commit != "" {
		if cached, err := openLocal(client.LocalPath(address)); err == nil {
			return cached, nil
		}
	}
	remote, err := client.Open(ctx, client.URL(address))
	if err != nil {
		return File{}, err
	}
	return File{io.NewSectionReader(remote, 0, remote.Size()), remote}, nil
}

// openLocal looks before it opens, since opening a FIFO would wait for a writer.
func openLocal(path string) (File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return File{}, err
	}
	if !info.Mode().IsRegular() {
		return File{}, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	return File{io.NewSectionReader(file, 0, info.Size()), file}, nil
}
