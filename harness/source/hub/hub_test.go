package hub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/hubtest"
)

const weightsName = "Q4/modèle #1.gguf"

var (
	weights = func() []byte {
		content := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(content)
		return content
	}()
	weightsSum = fmt.Sprintf("%x", sha256.Sum256(weights))
	repoFiles  = map[string][]byte{weightsName: weights, "config.json": []byte("{}"), "empty": {}, "a": {1}, "b": {2}}
	toy        = Address{Repo: hubtest.Repo}
)

func newClient(t *testing.T) *Client {
	client, err := New()
	require.NoError(t, err)
	client.retries.Backoff = time.Millisecond
	return client
}

func download(ctx context.Context, client *Client, progress Progress, paths ...string) (string, error) {
	snapshot, err := client.List(ctx, toy)
	if err != nil {
		return "", err
	}
	files, err := snapshot.Find(paths...)
	if err != nil {
		return "", err
	}
	return client.Download(ctx, snapshot, files, progress)
}

func requireWeights(t *testing.T, client *Client) string {
	t.Helper()
	dir, err := download(t.Context(), client, nil, weightsName)
	require.NoError(t, err)
	content, err := os.ReadFile(filepath.Join(dir, weightsName))
	require.NoError(t, err)
	require.True(t, bytes.Equal(weights, content))
	return dir
}

func blobPath(server *hubtest.Hub) string {
	return filepath.Join(server.Cache, "models--acme--toy", "blobs", weightsSum)
}

func onStorage(server *hubtest.Hub, handler http.HandlerFunc) {
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("Signature") == "" {
			return false
		}
		handler(w, r)
		return true
	})
}

func TestParseAddress(t *testing.T) {
	commit := strings.Repeat("a", 40)
	for text, want := range map[string]Address{
		"hf://o/r":                      {Repo: "o/r"},
		"HF://o/r/":                     {Repo: "o/r"},
		"hf://o/r.1@v2/Q4/a b@c.gguf":   {Repo: "o/r.1", Revision: "v2", Path: "Q4/a b@c.gguf"},
		"hf://o/r@refs/pr/3/*.gguf":     {Repo: "o/r", Revision: "refs/pr/3", Path: "*.gguf"},
		"hf://o/r@fix%2Frope/a":         {Repo: "o/r", Revision: "fix/rope", Path: "a"},
		"hf://o/r@main:" + commit:       {Repo: "o/r", Revision: "main", Commit: commit},
		"hf://datasets/o/r/wiki/te.txt": {Repo: "datasets/o/r", Path: "wiki/te.txt"},
	} {
		got, err := ParseAddress(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{
		"hf://o", "hf://../r", "hf://o/r@", "hf://o/r/../x", "hf://o/r@..%2Fx", "hf://o/r@%zz", "s3://o/r",
	} {
		_, err := ParseAddress(text)
		assert.ErrorContains(t, err, "write hf://owner/repo", text)
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("hf://o/r@refs/pr/3/a/*.gguf")
	f.Add("hf://datasets/o/r@a%3Ab:" + strings.Repeat("a", 40))
	f.Fuzz(func(t *testing.T, text string) {
		address, err := ParseAddress(text)
		if err != nil {
			return
		}
		again, err := ParseAddress(address.String())
		require.NoError(t, err)
		assert.Equal(t, address.Path, again.Path)
		assert.Equal(t, address.revision(), again.revision())
		assert.True(t, filepath.IsLocal(filepath.Join(address.revision(), address.Path)))
	})
}

func TestDownloadFillsTheUsualLayoutOnce(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	client := newClient(t)
	var done, total int64
	dir, err := download(t.Context(), client, func(d, of int64) {
		done, total = d, of
	}, weightsName, "config.json", "empty")
	require.NoError(t, err)
	assert.EqualValues(t, len(weights)+2, done)
	assert.Equal(t, done, total)

	ref, err := os.ReadFile(filepath.Join(server.Cache, "models--acme--toy/refs/main"))
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(server.Cache, "models--acme--toy/snapshots", string(ref)), dir)
	target, err := os.Readlink(filepath.Join(dir, weightsName))
	require.NoError(t, err)
	assert.Equal(t, "../../../blobs/"+weightsSum, target)

	server.Sent.Store(0)
	moved := server.Commit(map[string][]byte{weightsName: weights})
	assert.Equal(t, moved, filepath.Base(requireWeights(t, client)))
	assert.Zero(t, server.Sent.Load(), "a new commit of the same file fetches nothing")
}

func TestListFollowsPagesAndWritesNothing(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	snapshot, err := newClient(t).List(t.Context(), Address{Repo: hubtest.Repo, Revision: "refs/pr/1"})
	require.NoError(t, err)
	assert.Equal(t, []string{weightsName, "a", "b", "config.json", "empty"}, snapshot.Paths())
	assert.Equal(t, weightsSum, snapshot.Files[0].SHA256)
	assert.NoDirExists(t, server.Cache)
	_, err = snapshot.Find("config.jsn")
	assert.ErrorContains(t, err, `did you mean "config.json"?`)
}

func TestBadListings(t *testing.T) {
	for want, page := range map[string]string{
		"impossible file":    `[{"type":"file","path":"../x"}]`,
		"not the Hub's JSON": `<html>`,
		"gives no hash":      `[{"type":"file","path":"a","size":1,"lfs":{"oid":"****"}}]`,
		"runs past 200":      `[]`,
	} {
		hubtest.New(t, repoFiles).Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, "/tree/") {
				return false
			}
			if page == "[]" {
				w.Header().Set("Link", `<?again=1>; rel="next"`)
			}
			_, _ = io.WriteString(w, page)
			return true
		})
		_, err := download(t.Context(), newClient(t), nil, "a")
		assert.ErrorContains(t, err, want)
	}
}

func TestInterruptedDownloadResumes(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	client := newClient(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := download(ctx, client, func(done, _ int64) {
		if done > 1<<20 {
			cancel()
		}
	}, weightsName)
	require.ErrorIs(t, err, context.Canceled)
	assert.NoFileExists(t, blobPath(server))
	partial, err := os.Stat(blobPath(server) + ".incomplete")
	require.NoError(t, err)

	var asked atomic.Value
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		asked.Store(r.Header.Get("Range"))
		return false
	})
	requireWeights(t, client)
	assert.Equal(t, fmt.Sprintf("bytes=%d-", partial.Size()), asked.Load())
}

func TestDamagedCacheIsMended(t *testing.T) {
	for name, content := range map[string][]byte{
		".incomplete": []byte("not how the file starts"),
		"":            weights[:100],
	} {
		server := hubtest.New(t, repoFiles)
		require.NoError(t, os.MkdirAll(filepath.Dir(blobPath(server)), 0o755))
		require.NoError(t, os.WriteFile(blobPath(server)+name, content, 0o644))
		requireWeights(t, newClient(t))
	}
}

func TestWrongContentIsNotKept(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/resolve/") {
			return false
		}
		_, _ = w.Write(make([]byte, len(repoFiles[r.URL.Path[len("/acme/toy/resolve/")+41:]])))
		return true
	})
	for _, name := range []string{weightsName, "config.json"} {
		_, err := download(t.Context(), newClient(t), nil, name)
		require.ErrorIs(t, err, ErrCorrupt)
	}
	blobs, err := os.ReadDir(filepath.Dir(blobPath(server)))
	require.NoError(t, err)
	assert.Empty(t, blobs)
}

// awkwardServers each deliver the weights in the end.
func awkwardServers() map[string]http.HandlerFunc {
	partly := func(w http.ResponseWriter, r *http.Request, promised int) {
		var from int
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
		to := min(from+promised, len(weights))
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, len(weights)))
		w.Header().Set("Content-Length", fmt.Sprint(to-from))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(weights[from:min(from+300_000, to)])
	}
	var calls atomic.Int64
	return map[string]http.HandlerFunc{
		"short ranges":       func(w http.ResponseWriter, r *http.Request) { partly(w, r, 300_000) },
		"broken connections": func(w http.ResponseWriter, r *http.Request) { partly(w, r, len(weights)) },
		"ignores Range": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
			_, _ = w.Write(weights)
		},
		"busy at times": func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1)%3 != 0 {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			partly(w, r, 300_000)
		},
	}
}

func TestAwkwardServers(t *testing.T) {
	for name, handler := range awkwardServers() {
		t.Run(name, func(t *testing.T) {
			onStorage(hubtest.New(t, repoFiles), handler)
			client := newClient(t)
			requireWeights(t, client)

			remote, err := client.Open(t.Context(), client.URL(Address{Repo: hubtest.Repo, Path: weightsName}))
			require.NoError(t, err)
			defer func() { _ = remote.Close() }()
			assert.EqualValues(t, len(weights), remote.Size())
			for _, offset := range []int{10, 2 << 20, 5000} {
				got := make([]byte, 700_000)
				_, err := remote.ReadAt(got, int64(offset))
				require.NoError(t, err)
				assert.True(t, bytes.Equal(weights[offset:][:len(got)], got))
			}
			n, err := remote.ReadAt(make([]byte, 10), remote.Size()-4)
			assert.Equal(t, 4, n)
			assert.Equal(t, io.EOF, err)
		})
	}
}

func TestFailuresAreToldApart(t *testing.T) {
	refuse := func(status int, header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(header[0], header[1])
			w.WriteHeader(status)
		}
	}
	for _, test := range []struct {
		handler http.HandlerFunc
		kind    error
		says    string
	}{
		{refuse(401, "X-Error-Code", "GatedRepo"), ErrGated, "ask for access"},
		{refuse(401, "X-Error-Code", "RepoNotFound"), ErrNotFound, "no such repository"},
		{refuse(404, "X-Error-Code", "RevisionNotFound"), ErrNotFound, "no such revision"},
		{refuse(404, "X-Error-Code", "EntryNotFound"), ErrNotFound, "no such file"},
		{
			refuse(401, "X-Error-Message", "Invalid credentials in Authorization header"), ErrDenied,
			"does not accept the token",
		},
		{refuse(403, "X-Error-Message", "Access to this resource is disabled."), ErrDenied, "is disabled"},
		{refuse(429, "RateLimit", `"api";r=0;t=570`), ErrRateLimited, "in 9m30s"},
		{refuse(502, "Server", "proxy"), ErrUnreachable, "502"},
		{func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
		}, ErrUnreachable, "said nothing for 20ms"},
	} {
		hubtest.New(t, repoFiles).Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			test.handler(w, r)
			return true
		})
		client := newClient(t)
		if strings.HasPrefix(test.says, "said nothing") {
			client.patience = 20 * time.Millisecond
		}
		_, err := client.List(t.Context(), toy)
		require.ErrorIs(t, err, test.kind)
		assert.ErrorContains(t, err, test.says)
	}
}

func TestErrorsHoldNoSignedURL(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"cannot be reached": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"403":               func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		"Location": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/%zz?"+r.URL.RawQuery)
			w.WriteHeader(http.StatusFound)
		},
		"sent the range": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Range", "bytes 5-9/10")
			w.WriteHeader(http.StatusPartialContent)
		},
		"has 5 bytes": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "login") },
	} {
		onStorage(hubtest.New(t, repoFiles), handler)
		_, err := download(t.Context(), newClient(t), nil, weightsName)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), hubtest.Signature)
	}
	assert.Equal(t, "get https://host/a.gguf failed", Redact("get https://me:pw@host/a.gguf?sig=1&b=2 failed"))
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("\ufeffhf_secret\r\n"), 0o600))
	var seen sync.Map
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		seen.Store("http://"+r.Host+" "+r.Header.Get("Authorization"), true)
		switch {
		case r.URL.Path == "/elsewhere":
			_, _ = io.WriteString(w, "[]")
			return true
		case r.FormValue("cursor") != "":
			w.Header().Set("Link", "<"+server.Storage.URL+`/elsewhere>; rel="next"`)
		}
		return false
	})
	requireWeights(t, newClient(t))
	var requests []any
	seen.Range(func(request, _ any) bool { requests = append(requests, request); return true })
	assert.ElementsMatch(t, []any{server.Site.URL + " Bearer hf_secret", server.Storage.URL + " "}, requests)

	for other, same := range map[string]bool{
		"https://HUB.test:443/a": true, "http://hub.test": false, "https://cdn.hub.test": false,
	} {
		parsed, err := url.Parse(other)
		require.NoError(t, err)
		assert.Equal(t, same, origin(parsed) == origin(&url.URL{Scheme: "https", Host: "hub.test"}), other)
	}
}

func TestAQueryDoesNotFollowARedirect(t *testing.T) {
	server := hubtest.New(t, nil)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/signed" {
			http.Redirect(w, r, server.Storage.URL+"/file", http.StatusFound)
		} else {
			assert.NotContains(t, r.Referer(), "secret")
			_, _ = io.WriteString(w, "text")
		}
		return true
	})
	remote, err := newClient(t).Open(t.Context(), server.Site.URL+"/signed?key=secret")
	require.NoError(t, err)
	assert.EqualValues(t, len("text"), remote.Size())
	require.NoError(t, remote.Close())
}

func TestTokenPrecedence(t *testing.T) {
	hubtest.New(t, nil)
	for _, step := range [][3]string{
		{"HUGGING_FACE_HUB_TOKEN", "old", "old"}, {"HF_TOKEN", "new\n", "new"}, {
			"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", "",
		},
	} {
		t.Setenv(step[0], step[1])
		assert.Equal(t, step[2], newClient(t).transport.(bearer).token)
	}
}

func TestCacheServesWithoutTheHub(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	dir := requireWeights(t, newClient(t))

	t.Setenv("HF_HUB_OFFLINE", "1")
	server.Intercept(func(http.ResponseWriter, *http.Request) bool {
		t.Error("a request was made offline")
		return true
	})
	assert.Equal(t, dir, requireWeights(t, newClient(t)))
	_, err := download(t.Context(), newClient(t), nil, "config.json")
	assert.ErrorContains(t, err, "HF_HUB_OFFLINE is set")

	// Another client may leave links without a listing, and the Hub may simply be down.
	t.Setenv("HF_HUB_OFFLINE", "")
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	require.NoError(t, os.RemoveAll(filepath.Join(server.Cache, "models--acme--toy/trees")))
	snapshot, err := newClient(t).List(t.Context(), toy)
	require.NoError(t, err)
	require.ErrorIs(t, snapshot.Stale, ErrUnreachable)
	assert.Equal(t, []File{{Path: weightsName, Size: int64(len(weights)), SHA256: weightsSum}}, snapshot.Files)
	assert.Equal(t, dir, requireWeights(t, newClient(t)))
}

func TestASilentHubDoesNotHoldUpTheCache(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	client := newClient(t)
	dir := requireWeights(t, client)
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	client.patience, client.patienceWithCache = time.Hour, 20*time.Millisecond
	assert.Equal(t, dir, requireWeights(t, client))
}

func TestDownloadsTakeTurns(t *testing.T) {
	server := hubtest.New(t, repoFiles)
	client := newClient(t)
	lock := flock.New(filepath.Join(server.Cache, ".locks/models--acme--toy", weightsSum+".lock"))
	require.NoError(t, os.MkdirAll(filepath.Dir(lock.Path()), 0o755))
	require.NoError(t, lock.Lock())
	var downloads sync.WaitGroup
	for range 3 {
		downloads.Go(func() {
			_, err := download(t.Context(), client, nil, weightsName)
			assert.NoError(t, err)
		})
	}
	time.Sleep(3 * lockInterval)
	assert.Zero(t, server.Sent.Load())
	require.NoError(t, lock.Unlock())
	downloads.Wait()
	assert.EqualValues(t, len(weights), server.Sent.Load())
}

func TestSaveAStreamOfUnknownLength(t *testing.T) {
	server := hubtest.New(t, nil)
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool { _, _ = w.Write(weights); return true })
	client, path := newClient(t), filepath.Join(t.TempDir(), "text")
	require.ErrorContains(t, client.Save(t.Context(), server.Storage.URL, weightsSum, path, 1000, nil),
		"longer than 1000 bytes")
	require.NoError(t, os.WriteFile(path+".incomplete", weights[:999], 0o600))
	require.NoError(t, client.Save(t.Context(), server.Storage.URL, weightsSum, path, 1<<30, nil))
	assert.True(t, hasSize(path, int64(len(weights))))
}
