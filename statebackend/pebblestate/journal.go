package pebblestate

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// syncEvery bounds how much a crash loses, together with the time that a sync takes.
const syncEvery = 500 * time.Millisecond

// journal is a file of writes in the order in which they were made. A goroutine of its own stores
// them, so a write costs only a copy into memory.
//
// The file is chunks: a length in 4 bytes, a checksum in 8, and records. An empty chunk follows each
// sync. A bad chunk with one of those after it is therefore damage, and any other is where a crash cut
// the file off.
type journal struct {
	files *storeFS
	wake  chan struct{}
	stop  chan struct{}

	mu      sync.Mutex
	pending []byte // records that the file lacks

	writing  sync.Mutex // guards the rest, and comes before mu
	file     vfs.File   // nil once it is closed
	spare    []byte
	size     int64
	unsynced bool
}

const (
	chunkHeader = 12
	// wakeAt is how many bytes are worth a write to the file.
	wakeAt = 128 << 10
)

// A record is an operation in one byte, and then a key and a value, each after its length.
type operation byte

const (
	opSet operation = iota
	opDelete
	opAppend
	opCachedSet
	opCachedDelete
	opDeleteSpan // the key and value are the span's ends
)

// A journal is named as one of Pebble's markers. Pebble leaves those of other names alone, and
// spreadfs mirrors and moves them with the store's home, which it does for no foreign file.
const (
	journalPrefix = "marker.journal."
	journalFormat = journalPrefix + "%06d.writes"
)

func journalName(generation uint64) string { return fmt.Sprintf(journalFormat, generation) }

func createJournal(files *storeFS, generation uint64, failed func(error)) (*journal, error) {
	file, err := files.Create(files.home.pathOf(journalName(generation)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	dir, err := files.OpenDir(files.home.path)
	if err == nil {
		err = errors.Join(file.Sync(), dir.Sync(), dir.Close())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	j := &journal{files: files, file: file, wake: make(chan struct{}, 1), stop: make(chan struct{})}
	go func() {
		for ticks := time.Tick(syncEvery); ; {
			select {
			case <-j.wake:
				failed(j.store(false))
			case <-ticks:
				failed(j.store(true))
			case <-j.stop:
				return
			}
		}
	}()
	return j, nil
}

// add returns how many bytes wait to be stored.
func (j *journal) add(op operation, key, value []byte) int {
	j.mu.Lock()
	before := len(j.pending)
	j.pending = archive.AppendField(archive.AppendField(append(j.pending, byte(op)), key), value)
	waiting := len(j.pending)
	j.mu.Unlock()
	if before < wakeAt && waiting >= wakeAt {
		select {
		case j.wake <- struct{}{}:
		default:
		}
	}
	return waiting
}

// store writes what is pending, and makes it durable if sync is set.
func (j *journal) store(sync bool) (err error) {
	j.writing.Lock()
	defer j.writing.Unlock()
	if j.file == nil {
		return nil
	} else if j.files.fenced.Load() {
		return fs.ErrClosed
	}
	j.mu.Lock()
	records := j.pending
	j.pending = j.spare[:0]
	j.mu.Unlock()
	if j.spare = records; cap(records) > 2*maxPending {
		j.spare = nil // it held one huge value
	}
	if len(records) > 0 {
		err, j.unsynced = j.writeChunkLocked(records), true
	}
	if err == nil && sync && j.unsynced {
		if err, j.unsynced = j.file.SyncData(), false; err == nil {
			err = j.writeChunkLocked(nil)
		}
	}
	return err
}

func (j *journal) writeChunkLocked(records []byte) error {
	_, err := j.file.Write(headerOf(j.size, records))
	if err == nil && len(records) > 0 {
		_, err = j.file.Write(records)
	}
	j.size += int64(chunkHeader + len(records))
	return err
}

// headerOf binds a chunk to its place, so that no user's value can pass for one.
func headerOf(offset int64, records []byte) []byte {
	sum := xxhash.NewWithSeed(uint64(offset))
	_, _ = sum.Write(records)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, uint32(len(records))), sum.Sum64())
}

// close drops what is pending.
func (j *journal) close() error {
	close(j.stop)
	j.writing.Lock()
	defer j.writing.Unlock()
	file := j.file
	j.file = nil
	return file.Close()
}

// readJournal yields the records up to where the file ends or was cut off.
func readJournal(home folder, generation uint64, yield func(op operation, key, value []byte) error) error {
	name := journalName(generation)
	file, err := home.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	var chunk bytes.Buffer
	for offset := int64(0); ; offset += int64(chunk.Len()) {
		chunk.Reset()
		if _, err = io.CopyN(&chunk, file, chunkHeader); err == nil {
			_, err = io.CopyN(&chunk, file, int64(binary.BigEndian.Uint32(chunk.Bytes())))
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if data := chunk.Bytes(); err != nil || !bytes.Equal(data[:chunkHeader], headerOf(offset, data[chunkHeader:])) {
			if synced, err := hasSyncMark(io.MultiReader(&chunk, file), offset); !synced {
				return err
			}
			return fmt.Errorf("%s is damaged at byte %d", home.pathOf(name), offset)
		}
		for rest := chunk.Bytes()[chunkHeader:]; len(rest) > 0; {
			op := operation(rest[0])
			key, after, keyErr := archive.CutField(rest[1:])
			value, after, valueErr := archive.CutField(after)
			if err := cmp.Or(keyErr, valueErr); err != nil {
				return err
			}
			if err := yield(op, key, value); err != nil {
				return err
			}
			rest = after
		}
	}
}

// hasSyncMark looks for an empty chunk in what follows an offset.
func hasSyncMark(r io.Reader, offset int64) (bool, error) {
	for in := bufio.NewReader(r); ; offset++ {
		header, err := in.Peek(chunkHeader)
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		if binary.BigEndian.Uint32(header) == 0 && bytes.Equal(header, headerOf(offset, nil)) {
			return true, nil
		}
		_, _ = in.Discard(1) // it has been peeked at
	}
}
