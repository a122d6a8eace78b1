// Package hubtest is a stand-in for the Hugging Face Hub on loopback. Like the real
// one it pages its listings, and sends large files from another origin by a signed URL.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// What the stand-in serves.
const (
	Repo      = "acme/toy"
	Signature = "s1gnature"
	pageSize  = 3
)

// Hub serves one repository.
type Hub struct {
	Site, Storage *httptest.Server
	// Cache is the folder that clients download to.
	Cache string
	// Sent counts bytes of file content, and Reads the requests for it.
	Sent, Reads atomic.Int64

	mu        sync.Mutex
	commits   map[string]map[string][]byte
	main      string
	intercept func(http.ResponseWriter, *http.Request) bool
}

// New serves files as the main branch, and points the HF_* variables at the stand-in and an empty cache.
func New(t testing.TB, files map[string][]byte) *Hub {
	h := &Hub{commits: map[string]map[string][]byte{}}
	h.Commit(files)
	site, storage := http.NewServeMux(), http.NewServeMux()
	site.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, http.StatusUnauthorized, "RepoNotFound")
	})
	for _, kind := range [][2]string{{"models/", ""}, {"datasets/", "datasets/"}} {
		site.HandleFunc("/api/"+kind[0]+Repo+"/revision/{revision}", h.at(serveRevision))
		site.HandleFunc("/api/"+kind[0]+Repo+"/tree/{revision}", h.at(serveTree))
		site.HandleFunc("/"+kind[1]+Repo+"/resolve/{revision}/{path...}", h.at(h.resolve))
	}
	storage.HandleFunc("/{revision}/{path...}", h.at(h.serveContent))
	h.Site, h.Storage = h.start(t, site), h.start(t, storage)

	home := t.TempDir()
	h.Cache = path.Join(home, "hub")
	for _, unset := range []string{
		"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE",
		"HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
	} {
		t.Setenv(unset, "")
	}
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", h.Site.URL)
	return h
}

// Commit moves the main branch to a commit that holds files, and returns its id.
func (h *Hub) Commit(files map[string][]byte) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.main = fmt.Sprintf("%040x", len(h.commits)+1)
	h.commits[h.main] = files
	return h.main
}

// Intercept shows every request to handler first, which returns whether it has answered.
func (h *Hub) Intercept(handler func(http.ResponseWriter, *http.Request) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = handler
}

// Refuse answers with one of the Hub's error codes.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func (h *Hub) start(t testing.TB, routes http.Handler) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		intercept := h.intercept
		h.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			routes.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

type handler func(w http.ResponseWriter, r *http.Request, commit string, files map[string][]byte)

func (h *Hub) at(serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		commit := r.PathValue("revision")
		if commit == "main" || commit == "refs/pr/1" {
			commit = h.main
		}
		files, known := h.commits[commit]
		h.mu.Unlock()
		if known {
			serve(w, r, commit, files)
		} else {
			Refuse(w, http.StatusNotFound, "RevisionNotFound")
		}
	}
}

func isLarge(name string) bool {
	return slices.Contains([]string{".gguf", ".hgn", ".safetensors"}, strings.ToLower(path.Ext(name)))
}

func serveRevision(w http.ResponseWriter, _ *http.Request, commit string, _ map[string][]byte) {
	_ = json.NewEncoder(w).Encode(map[string]string{"sha": commit})
}

func serveTree(w http.ResponseWriter, r *http.Request, _ string, files map[string][]byte) {
	names := slices.Sorted(maps.Keys(files))
	from, _ := strconv.Atoi(r.FormValue("cursor"))
	to := min(from+pageSize, len(names))
	if to < len(names) {
		w.Header().Set("Link",
			fmt.Sprintf(`<http://%s%s?recursive=true&cursor=%d>; rel="next"`, r.Host, r.URL.Path, to))
	}
	page := []map[string]any{{"type": "directory", "path": "empty"}}
	for _, name := range names[from:to] {
		content := files[name]
		blob := append(fmt.Appendf(nil, "blob %d\x00", len(content)), content...)
		entry := map[string]any{
			"type": "file", "path": name, "size": len(content), "oid": fmt.Sprintf("%x", sha1.Sum(blob)),
		}
		if isLarge(name) {
			entry["oid"] = strings.Repeat("f", 40)
			entry["lfs"] = map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256(content)), "size": len(content)}
		}
		page = append(page, entry)
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (h *Hub) resolve(w http.ResponseWriter, r *http.Request, commit string, files map[string][]byte) {
	name := r.PathValue("path")
	switch _, found := files[name]; {
	case !found:
		Refuse(w, http.StatusNotFound, "EntryNotFound")
	case isLarge(name):
		_, signed, _ := strings.Cut(r.URL.EscapedPath(), "/resolve")
		http.Redirect(w, r, h.Storage.URL+signed+"?Signature="+Signature, http.StatusFound)
	default:
		h.serveContent(w, r, commit, files)
	}
}

func (h *Hub) serveContent(w http.ResponseWriter, r *http.Request, _ string, files map[string][]byte) {
	h.Reads.Add(1)
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(counter{w, &h.Sent}, r, "", time.Time{}, bytes.NewReader(files[r.PathValue("path")]))
}

type counter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (c counter) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.ResponseWriter.Write(p)
}
