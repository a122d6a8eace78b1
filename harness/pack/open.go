package pack

import (
	"context"
	"path/filepath"

	"census/harness/source"
)

// Open reads the manifest of a pack on this host or on the Hub.
func Open(ctx context.Context, path string) (_ *Manifest, bytes int64, _ error) {
	file, err := source.Open(ctx, path)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = file.Close() }()
	manifest, err := ReadManifest(filepath.Base(path), file, file.Size())
	return manifest, file.Size(), err
}
