package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"census/harness/config"
)

// Limits on a listing. The Hub pages at 1000 entries and advises under 100,000 files a repository.
const (
	maxPages        = 200
	maxPageBytes    = 16 << 20
	maxListingBytes = 64 << 20
)

// Snapshot is a repository at one commit.
type Snapshot struct {
	// Address is pinned, and has no path.
	Address Address
	// Files are sorted by path.
	Files []File
	// Stale is why the Hub could not say where the revision points now, in which case the cache did.
	Stale error
	// fromLinks is set where Files are only those that have been downloaded.
	fromLinks bool
}

// File is a file in a repository. Its JSON is that of huggingface_hub's cached listings.
type File struct {
	Path string `json:"-"`
	Size int64  `json:"size"`
	// GitID is the git blob id: of the content, or of a large file's pointer.
	GitID string `json:"blob_id"`
	// SHA256 is given for large files only.
	SHA256  string `json:"lfs_sha256,omitempty"`
	LFSSize int64  `json:"lfs_size,omitempty"`
	XetHash string `json:"xet_hash,omitempty"`
}

// At is the pinned address of a path.
func (s *Snapshot) At(path string) Address {
	address := s.Address
	address.Path = path
	return address
}

// StaleNotice tells the user that the revision was taken from the cache.
func (s *Snapshot) StaleNotice() string {
	why := s.Stale.Error()
	if errors.Is(s.Stale, errOffline) {
		why = "HF_HUB_OFFLINE is set"
	}
	return fmt.Sprintf("using commit %.12s of %s from the cache, since %s", s.Address.Commit, s.Address.Repo, why)
}

// Find looks files up by path.
func (s *Snapshot) Find(paths ...string) ([]File, error) {
	files := make([]File, len(paths))
	for i, path := range paths {
		at, found := slices.BinarySearchFunc(s.Files, path, func(f File, path string) int {
			return strings.Compare(f.Path, path)
		})
		switch {
		case found:
			files[i] = s.Files[at]
		case s.fromLinks:
			return nil, fmt.Errorf("%s: %w", s.At(path), s.Stale)
		default:
			return nil, fmt.Errorf("%w: %s has no file %q (%s)", ErrNotFound, s.Address.Repo, path,
				config.Suggest(path, s.Paths()))
		}
	}
	return files, nil
}

// Paths lists every file's path.
func (s *Snapshot) Paths() []string {
	paths := make([]string, len(s.Files))
	for i, file := range s.Files {
		paths[i] = file.Path
	}
	return paths
}

// List pins an address's revision and lists the whole repository there. Where the Hub
// cannot be asked and the retries are used up, it answers from the cache if it can, and sets Stale.
func (c *Client) List(ctx context.Context, address Address) (*Snapshot, error) {
	address.Path = ""
	if sha1Pattern.MatchString(address.Revision) {
		address.Commit = address.Revision
	}
	snapshot, err := c.listOnline(ctx, address)
	if errors.Is(err, ErrUnreachable) || errors.Is(err, ErrRateLimited) {
		if cached := c.listCached(address, err); cached != nil {
			return cached, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return snapshot, nil
}

// listings spares a run one request a checkpoint. A commit's files never change.
var listings sync.Map

func (c *Client) listOnline(ctx context.Context, address Address) (snapshot *Snapshot, err error) {
	api := fmt.Sprintf("%s/api/%s", c.endpoint, address.typedRepo())
	if address.Commit == "" {
		if address.Commit, err = c.pin(ctx, api, address); err != nil {
			return nil, err
		}
	}
	first := api + "/tree/" + address.Commit + "?recursive=true"
	key := [2]string{c.cache, first}
	if files, known := listings.Load(key); known {
		return &Snapshot{Address: address, Files: files.([]File)}, nil
	}
	files := c.readTree(address)
	if files == nil {
		if files, err = c.tree(ctx, first); err != nil {
			return nil, err
		}
	}
	listings.Store(key, files)
	return &Snapshot{Address: address, Files: files}, nil
}

// pin waits less where the cache can answer instead, as on a node whose firewall drops the request.
func (c *Client) pin(ctx context.Context, api string, address Address) (string, error) {
	ask := request{url: api + "/revision/" + url.PathEscape(address.revision())}
	if c.cachedCommit(address) != "" {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		late := fmt.Errorf("%w within %s", ErrUnreachable, c.patienceWithCache)
		deadline := time.AfterFunc(c.patienceWithCache, func() { cancel(late) })
		defer deadline.Stop()
		// A Hub that asks for a pause is there, and may know of a newer commit than the cache does.
		ask.onWait = func(wait time.Duration) { deadline.Reset(wait + c.patienceWithCache) }
	}
	var revision struct{ SHA string }
	if _, _, err := c.getJSON(ctx, ask, &revision); err != nil {
		return "", err
	}
	if !sha1Pattern.MatchString(revision.SHA) {
		return "", errors.New("the answer names no commit; check HF_ENDPOINT")
	}
	return revision.SHA, nil
}

type treeEntry struct {
	Type, Path, OID, XetHash string
	Size                     int64
	LFS                      struct {
		OID  string
		Size int64
	}
}

func (c *Client) tree(ctx context.Context, next string) (files []File, err error) {
	for pages, total := 0, 0; pages < maxPages && total < maxListingBytes; pages++ {
		var page []treeEntry
		var bytes int
		if next, bytes, err = c.getJSON(ctx, request{url: next}, &page); err != nil {
			return nil, err
		}
		total += bytes
		for _, entry := range page {
			if entry.Type == "file" {
				files = append(files,
					File{entry.Path, entry.Size, entry.OID, entry.LFS.OID, entry.LFS.Size, entry.XetHash})
			}
		}
		if next == "" {
			return checked(files)
		}
	}
	return nil, fmt.Errorf(
		"the listing runs past %d pages or %d MiB; download the file yourself and give its local path",
		maxPages, maxListingBytes>>20)
}

// checked sorts a listing, and refuses names that would lead out of the cache.
func checked(files []File) ([]File, error) {
	for i, file := range files {
		if !isLocal(file.Path) || file.Size < 0 {
			return nil, fmt.Errorf("the listing holds the impossible file %q; check HF_ENDPOINT", file.Path)
		}
		if !sha256Pattern.MatchString(file.SHA256) && (file.SHA256 != "" || !sha1Pattern.MatchString(file.GitID)) {
			files[i].SHA256, files[i].GitID = "", "" // such a file can be named but not downloaded
		}
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files, nil
}

var nextPattern = regexp.MustCompile(`<([^>]*)>[^,<]*;\s*rel="?next\b`)

// getJSON also returns the URL of the next page, if there is one, and the length of this one.
func (c *Client) getJSON(ctx context.Context, ask request, into any) (next string, bytes int, err error) {
	ask.read = func(response *http.Response) error {
		defer func() { _ = response.Body.Close() }()
		content, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes+1))
		if err != nil {
			return err
		}
		bytes = len(content)
		if bytes > maxPageBytes {
			return fmt.Errorf("the answer is over %d MiB; check HF_ENDPOINT and any proxy", maxPageBytes>>20)
		}
		if err := json.Unmarshal(content, into); err != nil {
			return fmt.Errorf("the answer is not the Hub's JSON (%w); check HF_ENDPOINT and any proxy", err)
		}
		if link := nextPattern.FindStringSubmatch(strings.Join(response.Header.Values("Link"), ",")); link != nil {
			page, err := response.Request.URL.Parse(link[1])
			if err != nil {
				return errors.New("the link to the listing's next page is no URL; check HF_ENDPOINT")
			}
			next = page.String()
		}
		return nil
	}
	err = c.get(ctx, ask)
	return next, bytes, err
}
