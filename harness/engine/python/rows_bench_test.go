package python

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"census/harness/kl"
	"census/harness/kl/dump"
	"census/harness/model"
)

// BenchmarkRows times census's side of the channel, with a shim whose rows of bfloat16 are ready at once.
func BenchmarkRows(b *testing.B) {
	const width, rows = 151_936, 200 * (slotBytes / (2 * 151_936))
	request := kl.Request{Dump: filepath.Join(b.TempDir(), "dump")}
	vocabulary := model.NewVocabulary(model.Safetensors, strings.Repeat("0", 64), false, func() []string { return nil })
	sequences := []dump.Sequence{
		{Tokens: make([]int32, rows+1), Scored: append([]bool{false}, slices.Repeat([]bool{true}, rows)...)},
	}
	for _, role := range []string{"reference", "candidate"} {
		request.Reference = role == "reference"
		b.Run(role, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				pass, err := kl.Open(request, vocabulary)
				require.NoError(b, err)
				require.NoError(b,
					pass.Begin(width, func() ([]dump.Sequence, int, error) { return sequences, rows, nil }))
				channel, shim := filledChannel(b)
				go announce(shim, rows, width)
				b.StartTimer()
				require.NoError(b, channel.receive(func(f frame) error { return f.reduce(pass) }))
				pass.Close()
			}
			b.ReportMetric(float64(rows*b.N)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}

func filledChannel(b *testing.B) (*rowChannel, *os.File) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(b, err)
	ours := os.NewFile(uintptr(pair[0]), "census")
	connection, err := net.FileConn(ours)
	require.NoError(b, errors.Join(err, ours.Close()))
	channel, err := openRows(connection.(*net.UnixConn))
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	for i := 0; i < len(channel.memory); i += 2 {
		binary.LittleEndian.PutUint16(channel.memory[i:], uint16(math.Float32bits(float32(3*random.NormFloat64()))>>16))
	}
	return channel, os.NewFile(uintptr(pair[1]), "shim")
}

// announce keeps as many frames under way as the shim does. The first byte that it reads came with the memory.
func announce(shim *os.File, rows, width int) {
	defer func() { _ = shim.Close() }()
	sent := 0
	for numbers := range slices.Chunk(kl.Spread(rows, 0), slotBytes/(2*width)) {
		if sent++; sent >= slots {
			_, _ = shim.Read([]byte{0})
		}
		_ = json.NewEncoder(shim).Encode(frame{Rows: numbers, Width: width, ValueBytes: 2})
	}
	_, _ = io.ReadFull(shim, make([]byte, slots))
}
