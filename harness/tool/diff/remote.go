package diff

import (
	"errors"
	"sync"
	"sync/atomic"

	"census/harness/source"
)

// remoteFile reads a file on the Hub by Range request. It is safe for concurrent use, which a hub.Remote is not.
type remoteFile struct {
	open func() (source.File, error)
	size int64
	read atomic.Int64

	mu   sync.Mutex
	idle []source.File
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

func (r *remoteFile) take() (source.File, error) {
	r.mu.Lock()
	if last := len(r.idle) - 1; last >= 0 {
		defer r.mu.Unlock()
		remote := r.idle[last]
		r.idle = r.idle[:last]
		return remote, nil
	}
	r.mu.Unlock()
	return r.open()
}

func (r *remoteFile) Close() (err error) {
	for _, remote := range r.idle {
		err = errors.Join(err, remote.Close())
	}
	return err
}
