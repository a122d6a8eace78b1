package python

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"census/harness/kl"
	"census/harness/kl/kernel"
)

const (
	// The shim fills one slot of the shared memory while census reduces another.
	slots, slotBytes = 2, 32 << 20
	// maxFrameBytes bounds the line that announces a frame.
	maxFrameBytes = 4 << 20
	// maxFrameRows is more than any step of an engine gives.
	maxFrameRows = 1 << 18
)

// frame announces the rows that lie in the next slot.
type frame struct {
	// Rows are census's own numbers for them.
	Rows  []int `json:"rows"`
	Width int   `json:"width"`
	// ValueBytes is 2 for bfloat16 and 4 for float32.
	ValueBytes int `json:"value_bytes"`

	data []byte
}

// parseFrame takes only a frame that fits its slot.
func parseFrame(line, slot []byte) (f frame, _ error) {
	err := json.Unmarshal(line, &f)
	shaped := f.Width > 0 && f.Width <= len(slot) && len(f.Rows) <= maxFrameRows &&
		(f.ValueBytes == 2 || f.ValueBytes == 4)
	if err != nil || !shaped || len(f.Rows)*f.Width*f.ValueBytes > len(slot) {
		return frame{}, badOutput("announced rows that do not fit the %d MiB of a frame", len(slot)>>20)
	}
	f.data = slot
	return f, nil
}

// logits gives the ith row. It lies in the shared memory if it is float32, and otherwise in the buffer.
func (f frame) logits(i int, buffer []float32) []float32 {
	row := f.data[i*f.Width*f.ValueBytes:][:f.Width*f.ValueBytes]
	if f.ValueBytes == 4 {
		return unsafe.Slice((*float32)(unsafe.Pointer(&row[0])), f.Width)
	}
	kernel.Widen(buffer[:f.Width], row)
	return buffer[:f.Width]
}

// reduce takes the rows' numbers for positions of a pass.
func (f frame) reduce(pass *kl.Pass) error {
	return pass.ReduceWidened(len(f.Rows), func(i int, buffer []float32) kl.Row {
		return kl.Row{Position: f.Rows[i], Logits: f.logits(i, buffer), Floor: kl.Impossible}
	})
}

// rowChannel is the connection over which rows are announced, with the memory that they lie in.
type rowChannel struct {
	connection *net.UnixConn
	lines      *bufio.Scanner
	memory     []byte
	frames     int
}

// openRows hands new shared memory to the process that has connected.
// The memory has no name, so nothing is left after a kill.
func openRows(connection *net.UnixConn) (*rowChannel, error) {
	file, err := sharedMemory(slots * slotBytes)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if _, _, err := connection.WriteMsgUnix([]byte{slots}, unix.UnixRights(int(file.Fd())), nil); err != nil {
		return nil, err
	}
	c := &rowChannel{connection: connection, lines: bufio.NewScanner(connection)}
	c.lines.Buffer(nil, maxFrameBytes)
	c.memory, err = unix.Mmap(int(file.Fd()), 0, slots*slotBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return c, err
}

// receive gives each frame to take, until the connection ends or take fails. It then hangs up, which ends the shim.
func (c *rowChannel) receive(take func(frame) error) error {
	defer func() { _ = errors.Join(c.connection.Close(), unix.Munmap(c.memory)) }()
	for ; c.lines.Scan(); c.frames++ {
		f, err := parseFrame(c.lines.Bytes(), c.memory[c.frames%slots*slotBytes:][:slotBytes])
		if err == nil {
			err = take(f)
		}
		if err != nil {
			return err
		}
		_, _ = c.connection.Write([]byte{0}) // a shim that has gone is noticed by its requests
	}
	if errors.Is(c.lines.Err(), bufio.ErrTooLong) {
		return badOutput("announced a frame in over %d MiB", maxFrameBytes>>20)
	}
	return nil
}
