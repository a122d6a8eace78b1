package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"census/harness/config"
	"census/harness/evidence/store"
	"census/harness/model"
	"census/harness/model/gguf"
	"census/harness/source"
	"census/harness/source/hub"
	"census/harness/source/ollama"
)

const parallelShards = 4

var formats = []model.Format{model.GGUF, model.HGN, model.Safetensors}

// TargetError is a target that is misspelt or names nothing.
type TargetError struct{ error }

func (e TargetError) Unwrap() error { return e.error }

// origin is where a target's files lie. It takes them by a Model's Source, or that of another shard.
type origin interface {
	// stat says what is known of a file without reading it.
	stat(source string) (File, error)
	header(ctx context.Context, source string) (*gguf.Header, error)
	// names lists what a folder holds.
	names(folder string) ([]string, error)
}

// locate lists a target's models.
func locate(ctx context.Context, target string, cache store.Cache) (*Report, origin, error) {
	if !config.Path(target).Remote() || ollama.IsAddress(target) {
		found, err := matchLocal(target)
		if err != nil {
			return nil, nil, TargetError{err}
		}
		return newReport(target, found, !found.Glob), disk{cache}, nil
	}
	client, err := hub.New()
	if err != nil {
		return nil, nil, err
	}
	target = client.AddressOfPage(target)
	if hub.IsAddress(target) {
		return locateOnHub(ctx, client, target)
	}
	link, err := url.Parse(target)
	if err != nil || link.Scheme != "http" && link.Scheme != "https" {
		return nil, nil, TargetError{
			fmt.Errorf("cannot read %s; name a file, an http(s) URL or hf://owner/repo", hub.Redact(target)),
		}
	}
	shown := url.URL{Scheme: link.Scheme, Host: link.Host, Path: link.Path, RawPath: link.RawPath}
	found := source.Match{Models: []source.Model{{Path: shown.String()}}}
	return newReport(shown.String(), found, true), web{client, link}, nil
}

func matchLocal(target string) (source.Match, error) {
	if info, err := os.Stat(target); err == nil && info.IsDir() {
		return source.MatchFolder(target, formats)
	}
	found, err := source.MatchLocal(target, formats)
	if err != nil || found.Glob {
		return found, err
	}
	if _, err := os.Stat(found.Models[0].Path); err != nil {
		return found, fmt.Errorf("%w; name a file, a folder, a URL, hf://owner/repo or ollama://NAME", err)
	}
	return found, nil
}

func locateOnHub(ctx context.Context, client *hub.Client, target string) (*Report, origin, error) {
	address, err := hub.ParseAddress(target)
	if err != nil {
		return nil, nil, TargetError{err}
	}
	snapshot, err := client.List(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	found, err := source.MatchHub(snapshot, address.Path, formats)
	if err != nil {
		return nil, nil, TargetError{err}
	}
	_, notAFile := snapshot.Find(address.Path)
	report := newReport(target, found, notAFile == nil)
	report.Commit = snapshot.Address.Commit
	if snapshot.Stale != nil {
		report.Notices = append(report.Notices, snapshot.StaleNotice())
	}
	return report, repository{client, snapshot}, nil
}

func newReport(target string, found source.Match, single bool) *Report {
	report := &Report{Source: target, Notices: found.Notices}
	report.Single = single || len(found.Models) == 1 && found.Models[0].IsTarget
	for i, name := range source.Names(found.Models, "", "") {
		report.Models = append(report.Models, &Model{Name: name, Source: found.Models[i].Path, found: found.Models[i]})
	}
	return report
}

// readShards fills in the model's files, and returns their headers in order.
func (m *Model) readShards(ctx context.Context, origin origin) ([]*gguf.Header, error) {
	shards := gguf.Shards(m.Source)
	headers, files := make([]*gguf.Header, len(shards)), make([]File, len(shards))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelShards)
	for i, shard := range shards {
		group.Go(func() (err error) {
			if files[i], err = origin.stat(shard); err == nil {
				headers[i], err = origin.header(ctx, shard)
			}
			switch absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, hub.ErrNotFound); {
			case absent && len(shards) > 1:
				return fmt.Errorf("%w: there is no %s; a split model needs all %d", errMissingShard, path.Base(shard),
					len(shards))
			case err == nil:
				files[i].Bytes = headers[i].FileBytes
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	m.Files = files
	return headers, nil
}

type disk struct{ cache store.Cache }

func (d disk) stat(source string) (File, error) {
	info, err := os.Stat(source)
	if err != nil {
		return File{}, err
	}
	file := File{Name: filepath.Base(source), Bytes: info.Size()}
	if hashed, known := d.cache.KnownHash(source); known {
		file.SHA256 = string(hashed.SHA256)
	}
	return file, nil
}

func (disk) header(_ context.Context, source string) (*gguf.Header, error) {
	return gguf.ReadFile(source)
}

func (disk) names(folder string) (names []string, _ error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

type repository struct {
	client   *hub.Client
	snapshot *hub.Snapshot
}

func (r repository) pathOf(source string) string {
	return strings.TrimPrefix(strings.TrimPrefix(source, r.snapshot.Address.String()), "/")
}

func (r repository) names(folder string) ([]string, error) {
	return source.NamesIn(r.snapshot, r.pathOf(folder)), nil
}

func (r repository) stat(source string) (File, error) {
	files, err := r.snapshot.Find(r.pathOf(source))
	if err != nil {
		return File{}, err
	}
	return File{path.Base(source), files[0].Size, files[0].SHA256}, nil
}

func (r repository) header(ctx context.Context, source string) (*gguf.Header, error) {
	address := r.snapshot.At(r.pathOf(source))
	if header, err := gguf.ReadFile(r.client.LocalPath(address)); err == nil && header.End() <= header.FileBytes {
		return header, nil
	}
	return readRemote(ctx, r.client, r.client.URL(address), address.Path)
}

// web keeps the password and query of a URL, which sources leave out.
type web struct {
	client *hub.Client
	link   *url.URL
}

func (web) names(string) ([]string, error) { return nil, errors.ErrUnsupported }

func (web) stat(source string) (File, error) {
	name, err := url.PathUnescape(path.Base(source))
	return File{Name: name}, err
}

func (w web) header(ctx context.Context, source string) (*gguf.Header, error) {
	link, err := url.Parse(source)
	if err != nil {
		return nil, err
	}
	link.User, link.RawQuery = w.link.User, w.link.RawQuery
	return readRemote(ctx, w.client, link.String(), source)
}

func readRemote(ctx context.Context, client *hub.Client, link, name string) (header *gguf.Header, err error) {
	remote, err := client.Open(ctx, link)
	if err == nil {
		header, err = gguf.Read(io.NewSectionReader(remote, 0, remote.Size()), remote.Size())
		err = cmp.Or(err, remote.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return header, nil
}
