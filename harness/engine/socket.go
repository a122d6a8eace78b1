package engine

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"os"
	"path/filepath"
)

// WithShortPath reaches a socket through a short link to its folder, since a socket's path holds only about 100 bytes.
func WithShortPath[T any](socket string, use func(path string) (T, error)) (T, error) {
	link := "/tmp/census-dial-" + rand.Text()
	if err := os.Symlink(filepath.Dir(socket), link); err != nil {
		return *new(T), err
	}
	defer func() { _ = os.Remove(link) }()
	return use(filepath.Join(link, filepath.Base(socket)))
}

// SocketClient reaches a server that listens on a unix socket.
func SocketClient(socket string) *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return WithShortPath(socket, func(path string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		})
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}
