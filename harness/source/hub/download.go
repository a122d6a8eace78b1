package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"census/harness/evidence/store"
)

const (
	parallelFiles = 4
	lockInterval  = 100 * time.Millisecond
)

// Progress is told the bytes done of total, where a total of 0 is unknown. It may be nil, and calls never overlap.
type Progress func(done, total int64)

// Download puts files in the cache, unless they are there, and returns the snapshot's folder.
// It reports no progress where there is nothing to fetch.
func (c *Client) Download(ctx context.Context, snapshot *Snapshot, files []File, progress Progress) (string, error) {
	var mu sync.Mutex
	var done, total int64
	for _, file := range files {
		if !c.Has(snapshot, file) {
			total += file.Size
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, file := range files {
		var counted int64
		count := func(fileDone, _ int64) {
			mu.Lock()
			defer mu.Unlock()
			done, counted = done+fileDone-counted, fileDone
			if progress != nil {
				progress(done, total)
			}
		}
		group.Go(func() error {
			if err := c.downloadFile(ctx, snapshot.At(file.Path), file, count); err != nil {
				return fmt.Errorf("download %s from %s: %w", file.Path, snapshot.Address.Repo, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	c.remember(snapshot)
	return c.LocalPath(snapshot.Address), nil
}

func (c *Client) downloadFile(ctx context.Context, address Address, file File, progress Progress) error {
	if hasSize(c.LocalPath(address), file.Size) {
		return nil
	}
	if file.blobName() == "" { // asking for the file brings the Hub's reason, if it has one
		return c.get(ctx, request{url: c.URL(address), byteRange: "0-0", read: func(*http.Response) error {
			return errors.New("the listing gives no hash to check it by; check HF_ENDPOINT")
		}})
	}
	blob := transfer{
		url: c.URL(address), size: file.Size, limit: file.Size, sum: file.blobName(), mode: 0o666,
		path: c.inRepo(address, "blobs", file.blobName()),
		lock: filepath.Join(c.cache, ".locks", folderName(address), file.blobName()+".lock"),
	}
	if err := c.transfer(ctx, blob, progress); err != nil {
		return err
	}
	return link(blob.path, c.LocalPath(address))
}

// Save downloads a URL of at most limit bytes to a private file, unless that is there.
func (c *Client) Save(ctx context.Context, url, sha256, path string, limit int64, progress Progress) error {
	if progress == nil {
		progress = func(_, _ int64) {}
	}
	return c.transfer(ctx, transfer{
		url: url, size: unknown, limit: limit, sum: sha256, mode: store.Private, path: path, lock: path + ".lock",
	}, progress)
}

// transfer is one file on its way to disk.
type transfer struct {
	url, path, lock string
	size, limit     int64
	// sum is a SHA-256 or a git blob id.
	sum  string
	mode fs.FileMode
}

func (t transfer) done() bool {
	info, err := os.Stat(t.path)
	return err == nil && (t.size == unknown || info.Size() == t.size)
}

func (t transfer) newHash() hash.Hash {
	if !sha1Pattern.MatchString(t.sum) {
		return sha256.New()
	}
	gitBlob := sha1.New()
	gitBlob.Write(fmt.Appendf(nil, "blob %d\x00", t.size))
	return gitBlob
}

// transfer gives the file its name only once it is whole, checked and synced.
func (c *Client) transfer(ctx context.Context, t transfer, progress Progress) error {
	if t.done() {
		return nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(t.path), 0o777),
		os.MkdirAll(filepath.Dir(t.lock), 0o777)); err != nil {
		return err
	}
	lock := flock.New(t.lock, flock.SetPermissions(t.mode))
	if _, err := lock.TryLockContext(ctx, lockInterval); err != nil {
		return fmt.Errorf("wait for %s: %w", t.lock, err)
	}
	defer func() { _ = lock.Unlock() }()
	if t.done() {
		return nil
	}

	partial := t.path + ".incomplete"
	if info, err := os.Stat(partial); err == nil && info.Size() > 0 {
		// A bad hash or length after resuming may be the fault of the old part, so it gets a fresh start.
		if err := c.complete(ctx, t, partial, progress); !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrTooLong) {
			return err
		}
	}
	return c.complete(ctx, t, partial, progress)
}

// complete adds what partial lacks and renames it. It removes a file that cannot become the right one.
func (c *Client) complete(ctx context.Context, t transfer, partial string, progress Progress) error {
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, t.mode)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	remote := &Remote{ctx: ctx, client: c, url: t.url, size: t.size}
	defer func() { _ = remote.Close() }()

	sum, buffer := t.newHash(), make([]byte, 1<<20)
	var done int64
	for resuming := true; ; {
		var n int
		if resuming {
			n, err = file.Read(buffer)
			resuming = !errors.Is(err, io.EOF)
		}
		if !resuming {
			n, err = remote.read(buffer, done, unknown)
			if errors.Is(err, io.EOF) {
				break
			} else if err == nil {
				_, err = file.Write(buffer[:n])
			}
		}
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
		sum.Write(buffer[:n])
		done += int64(n)
		if done > t.limit || remote.size > t.limit {
			return errors.Join(fmt.Errorf("%w: it is longer than %d bytes; check the address", ErrTooLong, t.limit),
				os.Remove(partial))
		}
		progress(done, max(remote.size, 0))
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != t.sum {
		return errors.Join(fmt.Errorf("%w: %s, not %s; it was not kept, so check the address and try again",
			ErrCorrupt, got, t.sum), os.Remove(partial))
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(partial, t.path)
}
