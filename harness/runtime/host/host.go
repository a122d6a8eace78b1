package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"census/harness/evidence/store"
	"census/harness/runtime"
)

// Runtime is the host runtime.
type Runtime struct {
	// cache remembers the hashes of programs and libraries.
	cache store.Cache
}

// New makes a runtime that keeps hashes in the cache.
func New(cache store.Cache) *Runtime { return &Runtime{cache: cache} }

// Connect implements runtime.Runtime. There is nothing to connect to.
func (*Runtime) Connect(context.Context) error { return nil }

// Pull implements runtime.Runtime. Identify never asks for it.
func (*Runtime) Pull(context.Context, string, func(done, total int64)) error {
	return errors.ErrUnsupported
}

// Version implements runtime.Runtime.
func (*Runtime) Version() string { return "" }

// Describe implements runtime.Runtime.
func (*Runtime) Describe(context.Context) (runtime.Info, error) {
	return runtime.Info{BlocksWrites: canConfine()}, nil
}

// linkPrefix starts the name of each link to a root. It is in /tmp whatever TMPDIR says,
// because a server's socket lies below it, and a socket's path holds only about 100 bytes.
const linkPrefix = "/tmp/census-host-"

// Root is a short link to a folder in the scratch folder, which holds a link for each mount.
func (*Runtime) Root(scratch string) string {
	return linkPrefix + store.DigestOf([]byte(scratch)).Short()
}

// Close removes the links that were left where a census was killed together with its watchdogs.
// It keeps to those that lead into its own cache, since another's may lead to a folder that only that census can see.
func (r *Runtime) Close() {
	links, _ := filepath.Glob(linkPrefix + "*") // the pattern is valid
	for _, link := range links {
		target, _ := os.Readlink(link) // one that has gone meanwhile leads nowhere
		if !strings.HasPrefix(target, string(r.cache)+"/") {
			continue
		}
		if _, err := os.Stat(link); errors.Is(err, os.ErrNotExist) && !isInUse(link) {
			_ = os.Remove(link) // another user's is not ours to remove
		}
	}
}

// isInUse is for a census in a container that shares /tmp, whose links may lead to folders that only it can see.
func isInUse(link string) bool {
	return slices.ContainsFunc(allPIDs(), func(pid int) bool { return variableOf(pid, rootVariable) == link })
}
