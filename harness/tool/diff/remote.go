package diff

import (
	"errors"
	"sync"
	"sync/atomic"

	"census/harness/source/hub"
)

// remoteFile reads a file on the Hub by Range request. It is safe for concurrent use, which a hub.Remote is not.
type remoteFile struct {
	open func() (*hub.Remote, error)
	size int64
	read atomic.Int64

	mu   sync.Mutex
	idle []*hub.Remote
}

func (r *remoteFile) ReadAt(p []byte, offset int64) (int, error) {
	remote, err := r.take()
	if err != nil {
		return 0, err
	}
	n, err := remote.ReadAt(p, offset)
	r.read.Add(int64(n))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = append(r.idle, remote)
	return n, err
}

func (r *remoteFile) take() (remote *hub.Remote, err error) {
	r.mu.Lock()
	if last := len(r.idle) - 1; last >= 0 {
		remote, r.idle = r.idle[last], r.idle[:last]
	}
	r.mu.Unlock()
	if remote == nil {
		return r.open()
	}
	return remote, nil
}

func (r *remoteFile) Close() (err error) {
	for _, remote := range r.idle {
		err = errors.Join(err, remote.Close())
	}
	return err
}
