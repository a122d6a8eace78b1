package podman

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/url"

	"census/harness/runtime"
)

// attach comes before the start, so that the first byte of output is caught.
func (c *Container) attach(ctx context.Context, spec runtime.Spec) error {
	// Older podman attaches only to a container that the runtime has set up.
	if err := c.api.call(ctx, request{method: http.MethodPost, path: "/containers/%s/init", name: c.name},
		nil); err != nil {
		return err
	}
	// An upgraded connection outlives ctx.
	stream, err := c.api.open(ctx, request{
		method: http.MethodPost, path: "/containers/%s/attach", name: c.name,
		query:  url.Values{"stream": {"true"}, "stdin": {"false"}, "stdout": {"true"}, "stderr": {"true"}},
		header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}},
	})
	if err != nil {
		return err
	}
	c.output, c.drained = stream, make(chan struct{})
	go func() {
		defer close(c.drained)
		c.outputErr = demultiplex(stream, cmp.Or(spec.Stdout, io.Discard), cmp.Or(spec.Stderr, io.Discard))
	}()
	return nil
}

// demultiplex copies frames: a stream number, three zeros, a big-endian length and that many bytes.
func demultiplex(stream io.Reader, stdout, stderr io.Writer) error {
	frames, buffer := bufio.NewReaderSize(stream, 64<<10), make([]byte, 32<<10)
	for {
		var header [8]byte
		if _, err := io.ReadFull(frames, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		to, length := stderr, int64(binary.BigEndian.Uint32(header[4:]))
		if header[0] == 1 {
			to = stdout
		}
		if copied, err := io.CopyBuffer(to, io.LimitReader(frames, length), buffer); err != nil {
			return err
		} else if copied < length {
			return io.ErrUnexpectedEOF
		}
	}
}
