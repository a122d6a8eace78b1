package dump

import (
	"encoding/binary"
	"errors"
	"math"

	"census/harness/kl/kernel"
)

const (
	// HeadSize is how many of the likeliest tokens a record keeps, and SampleSize how many draws from the rest.
	HeadSize, SampleSize = 96, 64

	fixedBytes, entryBytes = 14, 7
	// RecordBytes is the same at any vocabulary.
	RecordBytes = fixedBytes + (HeadSize+SampleSize)*entryBytes
)

// Record is the reference's prediction at one position. Logits are as the model gave them,
// so a candidate that gives the same ones differs by exactly nothing.
type Record struct {
	// Head is the likeliest tokens, largest first. It is short where the others are impossible.
	Head []kernel.Entry
	// Tail is the log-sum-exp of all other logits, and Samples are drawn from those by probability,
	// one from each equal slice of their mass. Without a tail it is -Inf, and there are none.
	Tail    float64
	Samples []kernel.Entry
	// NLL is of the true token.
	NLL float32
}

// Write stores the record of the nth scored position.
func (f *File) Write(n int, record *Record) error {
	var buffer [RecordBytes]byte
	data := binary.LittleEndian.AppendUint64(buffer[:0], math.Float64bits(record.Tail))
	data = binary.LittleEndian.AppendUint32(data, math.Float32bits(record.NLL))
	data = append(data, byte(len(record.Head)), byte(len(record.Samples)))
	for _, entries := range [][]kernel.Entry{record.Head, record.Samples} {
		for _, entry := range entries {
			data = append(data, byte(entry.Token), byte(entry.Token>>8), byte(entry.Token>>16))
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(entry.Logit))
		}
	}
	_, err := f.file.WriteAt(buffer[:], f.records+int64(n)*RecordBytes)
	return err
}

// Read fills in the record of the nth scored position, in the storage that it has.
func (f *File) Read(n int, record *Record) error {
	var buffer [RecordBytes]byte
	if _, err := f.file.ReadAt(buffer[:], f.records+int64(n)*RecordBytes); err != nil {
		return err
	}
	head, samples := int(buffer[12]), int(buffer[13])
	if head == 0 || head > HeadSize || samples != 0 && samples != SampleSize {
		return damaged(errors.New("a position has no record"))
	}
	record.Tail = math.Float64frombits(binary.LittleEndian.Uint64(buffer[:]))
	record.NLL = math.Float32frombits(binary.LittleEndian.Uint32(buffer[8:]))
	entries := record.Head[:0]
	for i := range head + samples {
		data := buffer[fixedBytes+i*entryBytes:]
		token := int32(data[0]) | int32(data[1])<<8 | int32(data[2])<<16
		if int(token) >= f.Vocabulary {
			return damaged(errors.New("a record holds a token that cannot be"))
		}
		entries = append(entries,
			kernel.Entry{Token: token, Logit: math.Float32frombits(binary.LittleEndian.Uint32(data[3:]))})
	}
	record.Head, record.Samples = entries[:head], entries[head:]
	return nil
}
