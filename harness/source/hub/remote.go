package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

const (
	// firstRange is what Open reads to learn a file's size. It is twice the shortest GGUF header.
	firstRange = 48
	unknown    = -1
)

// Remote is a file on a web server. It asks for no byte that it was not asked for, and
// picks up where a connection broke. It is not safe for concurrent use.
type Remote struct {
	ctx    context.Context
	client *Client
	url    string
	size   int64
	head   []byte
	// expected is how far reading is known to go.
	expected int64

	// body is the response being read, whose next byte is the file's at offset.
	body        io.ReadCloser
	offset, end int64
}

// Open reads the first few bytes of a URL.
func (c *Client) Open(ctx context.Context, url string) (*Remote, error) {
	remote := &Remote{ctx: ctx, client: c, url: url, size: unknown}
	head := make([]byte, firstRange)
	n, err := remote.ReadAt(head, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case remote.size == unknown:
		err = errors.New("the server does not say how long the file is; download it and give its local path")
	default:
		remote.head = head[:n]
		return remote, nil
	}
	return nil, errors.Join(err, remote.Close())
}

// Size is the file's length.
func (r *Remote) Size() int64 { return r.size }

// Expect says that reading will go on in order up to end, so that many small reads take one request.
func (r *Remote) Expect(end int64) { r.expected = end }

// ReadAt takes one request. A server that ignores Range is read on from where the last call stopped.
func (r *Remote) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < int64(len(r.head)) {
		n = copy(p, r.head[offset:])
	}
	for n < len(p) && err == nil {
		var more int
		more, err = r.read(p[n:], offset+int64(n), max(offset+int64(len(p)), r.expected))
		n += more
	}
	return n, err
}

// Close drops the response being read.
func (r *Remote) Close() error {
	if r.body == nil {
		return nil
	}
	body := r.body
	r.body = nil
	return body.Close()
}

// read returns some bytes at offset or an error. If it needs a request, that runs up to end, which may be unknown.
func (r *Remote) read(p []byte, offset, end int64) (n int, err error) {
	if r.size != unknown && offset >= r.size {
		return 0, io.EOF
	}
	if r.body != nil && r.offset == offset && r.offset != r.end {
		n, err = r.readBody(p)
		// A body that breaks off has already given some bytes, so asking for the rest cannot go on for ever.
		if !errors.Is(err, ErrUnreachable) {
			return n, err
		}
	}
	return r.readAnew(p, offset, end)
}

// readAnew makes a request. Reading its first bytes is part of the attempt, so a body that gives none is retried.
func (r *Remote) readAnew(p []byte, offset, end int64) (n int, err error) {
	_ = r.Close()
	ask := request{url: r.url, byteRange: strconv.FormatInt(offset, 10) + "-"}
	if limit := offset + r.client.maxRange; cmp.Or(max(end, 0), r.size) > limit {
		end = limit
	}
	if end != unknown {
		ask.byteRange += strconv.FormatInt(end-1, 10)
	}
	ask.read = func(response *http.Response) (err error) {
		r.body = response.Body
		if err := r.accept(response, offset); err != nil {
			_ = r.Close()
			return err
		}
		n, err = r.readBody(p)
		return err
	}
	err = r.client.get(r.ctx, ask)
	if errors.Is(err, errPastEnd) && r.size == unknown {
		r.size = offset
		return 0, io.EOF
	}
	return n, err
}

// readBody returns some bytes of the current response, or an error. After an error there is no current response.
func (r *Remote) readBody(p []byte) (int, error) {
	n, err := io.ReadAtLeast(r.body, p, 1)
	r.offset += int64(n)
	if err == nil {
		return n, nil
	}
	_ = r.Close()
	if !errors.Is(err, io.EOF) {
		return 0, err
	}
	if r.size != unknown && r.offset < r.size {
		return 0, fmt.Errorf("%w: it stopped at byte %d of %d; try again", ErrUnreachable, r.offset, r.size)
	}
	r.size = r.offset
	return 0, io.EOF
}

// accept checks that a response holds the bytes at offset, of the same file as before.
func (r *Remote) accept(response *http.Response, offset int64) error {
	first, last, size := int64(0), response.ContentLength-1, response.ContentLength
	if response.StatusCode == http.StatusPartialContent {
		given := response.Header.Get("Content-Range")
		_, err := fmt.Sscanf(given, "bytes %d-%d/%d", &first, &last, &size)
		if err != nil || first != offset || last < first || size <= last {
			return fmt.Errorf(
				"asked for the bytes from %d, the server sent the range %q; download the file another way",
				offset, given)
		}
	}
	if size != unknown {
		if r.size != unknown && size != r.size {
			return fmt.Errorf(
				"the server's file has %d bytes where %d were expected; it may have been replaced, so try again",
				size, r.size)
		}
		r.size = size
	}
	r.offset, r.end = offset, last+1
	_, err := io.CopyN(io.Discard, r.body, offset-first)
	return err
}
