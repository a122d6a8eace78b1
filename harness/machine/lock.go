package machine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"census/harness/config"
	"census/harness/display"
)

// claim is what the holder of a lock writes in it.
type claim struct {
	Holder string
	PID    int
	Since  time.Time
}

func (c claim) String() string {
	if c.PID == 0 {
		return "another census"
	}
	return fmt.Sprintf("%s (pid %d, for %s)", display.Line(c.Holder), c.PID, time.Since(c.Since).Round(time.Second))
}

// LockGPU locks GPUs of this machine.
func LockGPU(
	ctx context.Context, backend config.GPU, device *int, holder string, waiting func(holder string),
) (unlock func(), err error) {
	return This.LockGPU(ctx, backend, device, holder, waiting)
}

// LockGPU waits until no other census, of any user or config, has the GPUs that a job on the device
// sees. waiting is told of each holder once. The kernel drops the locks of a process that dies.
// Without a GPU there is a lock only for a device index. Lock several devices in rising order.
func (r Root) LockGPU(
	ctx context.Context, backend config.GPU, device *int, holder string, waiting func(holder string),
) (unlock func(), err error) {
	var files []*os.File
	unlock = func() {
		for _, file := range files {
			_ = file.Close()
		}
	}
	for _, path := range r.lockPaths(backend, device) {
		file, err := openLock(path)
		if err == nil {
			files = append(files, file)
			err = acquire(ctx, file, holder, waiting)
		}
		if err != nil {
			unlock()
			return nil, fmt.Errorf("lock the GPU: %w", err)
		}
	}
	return unlock, nil
}

// LockHolder names another census that has one of the GPUs, or is empty.
func (r Root) LockHolder(backend config.GPU, device *int) string {
	for _, path := range r.lockPaths(backend, device) {
		file, err := os.OpenFile(path, os.O_RDONLY|lockFlags, 0)
		if err != nil {
			continue
		}
		taken, holder := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil, readClaim(file)
		_ = file.Close()
		if taken && holder.PID != os.Getpid() {
			return holder.String()
		}
	}
	return ""
}

// lockPaths go by bus address, since back ends count the same GPUs differently.
func (r Root) lockPaths(backend config.GPU, device *int) []string {
	var names []string
	gpus, _ := r.Select(backend, device)
	for _, gpu := range gpus {
		names = append(names, gpu.Address)
	}
	if names == nil && backend != config.NoGPU && backend != "" {
		names = []string{"unlisted"}
	} else if names == nil && device != nil {
		names = []string{fmt.Sprint(*device)}
	}
	slices.Sort(names)
	for i, name := range names {
		// No other folder is writable by every user on every distribution.
		names[i] = filepath.Join(cmp.Or(os.Getenv("CENSUS_LOCK_DIR"), "/tmp"), "census-gpu-"+name+".lock")
	}
	return names
}

// The folder is everyone's, so a lock is never a link to follow or a pipe to wait on.
const lockFlags = syscall.O_NOFOLLOW | syscall.O_NONBLOCK

// openLock creates only what is missing: in a sticky folder the kernel refuses O_CREAT on another user's file.
func openLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL|lockFlags, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(path, os.O_RDWR|lockFlags, 0)
	} else if err != nil {
		return nil, err
	}
	return file, file.Chmod(0o666) // whatever the umask
}

func acquire(ctx context.Context, file *os.File, holder string, waiting func(holder string)) error {
	for told := -1; ; {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			break
		} else if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollEvery): // by when a new holder has written its claim
		}
		if other := readClaim(file); other.PID != told && waiting != nil {
			told = other.PID
			waiting(other.String())
		}
	}
	// The lock holds without the claim, as on a full disk.
	if file.Truncate(0) == nil {
		_ = json.NewEncoder(file).Encode(claim{holder, os.Getpid(), time.Now()})
	}
	return nil
}

func readClaim(file *os.File) (holder claim) {
	_ = json.NewDecoder(io.NewSectionReader(file, 0, 8<<10)).Decode(&holder) // an unreadable claim has no name
	return holder
}
