package gguf

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"census/harness/evidence"
	"census/harness/model"
)

// VerifierName is part of a result's protocol. Its number is raised whenever a check could end otherwise for some file.
const VerifierName = "gguf/1"

// Verifier checks GGUF files. The zero value is ready, and safe for concurrent use.
type Verifier struct {
	// ReadForeign, if set, reads the header of another format whose tensors have ggml's layouts.
	// Such files go to VerifyData.
	ReadForeign func(path string) (*Header, error)
	// scans holds a finished *scan by path, until Verify takes it.
	scans sync.Map
}

// scan is one file on its way through the verifier.
type scan struct {
	path        string
	readForeign func(path string) (*Header, error)
	// There is either a header and its weights, or an error.
	header  *Header
	weights *WeightScan
	err     error

	keep func(*scan)
}

// Scan returns a sink for a whole file that is being read anyway.
// Once the sink is closed, Verify does not read that file.
func (v *Verifier) Scan(path string) io.WriteCloser {
	return &scan{path: path, readForeign: v.ReadForeign, keep: func(done *scan) { v.scans.Store(path, done) }}
}

// start reads the header by itself, a few megabytes, so that the weights can be checked where they lie in each write.
func (s *scan) start() {
	if s.header != nil || s.err != nil {
		return
	}
	read := ReadFile
	if s.readForeign != nil {
		read = s.readForeign
	}
	if s.header, s.err = read(s.path); s.err == nil {
		s.weights = NewWeightScan(s.header)
		s.weights.PackedIntegers = s.readForeign != nil
	}
}

// Write never fails, since a bad file needs its hash too.
func (s *scan) Write(data []byte) (int, error) {
	s.start()
	if s.err != nil {
		return len(data), nil
	}
	return s.weights.Write(data)
}

func (s *scan) Close() error {
	s.start()
	s.keep(s)
	return nil
}

// read is for a file whose hash was known, so that nothing else has read it.
func (s *scan) read(ctx context.Context, advance func(bytes int64)) error {
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for buffer := make([]byte, 1<<20); ctx.Err() == nil; {
		n, err := file.Read(buffer)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		_, _ = s.Write(buffer[:n])
		advance(int64(n))
	}
	return context.Cause(ctx)
}

// Verify returns a bad checkpoint as failed checks. The error is for a check that could not be made.
func (v *Verifier) Verify(
	ctx context.Context, files []model.File, progress model.Progress,
) (model.Verification, error) {
	scans, err := v.scanAll(ctx, files, progress)
	if err != nil {
		return model.Verification{}, err
	}
	return checkScans(scans), nil
}

// VerifyData makes the checks that hold for any format: of the headers, the lengths and the weights.
// whole reports whether every header could be read.
func (v *Verifier) VerifyData(
	ctx context.Context, files []model.File, progress model.Progress,
) (_ model.Verification, whole bool, _ error) {
	scans, err := v.scanAll(ctx, files, progress)
	if err != nil {
		return model.Verification{}, false, err
	}
	s := gather(scans)
	s.count = len(scans)
	zeros := s.zeros()
	return model.Verification{Zeros: zeros, Checks: []evidence.Check{
		s.checkReadable().Check("header"), s.checkLengths().Check("length"), s.checkWeights().Check("finite weights"),
		model.Check(zeros),
	}}, s.whole(), nil
}

// scanAll gives a finished scan for each role.
func (v *Verifier) scanAll(ctx context.Context, files []model.File, progress model.Progress) (map[string]*scan, error) {
	scans := map[string]*scan{}
	var unread []*scan
	var total int64
	for _, file := range files {
		kept, scanned := v.scans.LoadAndDelete(file.Path)
		if !scanned {
			kept = &scan{path: file.Path, readForeign: v.ReadForeign}
		}
		one := kept.(*scan)
		one.start()
		if one.err != nil && !errors.As(one.err, new(*FormatError)) {
			return nil, one.err
		}
		scans[file.Role] = one
		if !scanned && one.err == nil {
			unread, total = append(unread, one), total+one.header.FileBytes
		}
	}

	var done atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, one := range unread {
		group.Go(func() error {
			return one.read(ctx, func(bytes int64) { progress("reading", done.Add(bytes), total) })
		})
	}
	return scans, group.Wait()
}
