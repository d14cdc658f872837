// Package engine is the seam between package statebackend and an engine that keeps serialized state
// in files. It lets a program that uses only the heap link no such engine.
package engine

import (
	"bytes"
	"context"
	"io"

	"github.com/allocd/allocd/client"
)

// Params says where an engine works, and within how much memory.
type Params struct {
	Dir    string
	Lease  *client.Handle // may be nil
	Budget *Budget        // may be nil
	Slots  int
	Role   Role
}

// Role is what the engine's files are to the store.
type Role int

const (
	// OnlyCopy is state without checkpoints. The engine keeps it across a crash, and never deletes it.
	OnlyCopy Role = iota
	// WorkingCopy comes from checkpoints, so the files are disposable.
	WorkingCopy
	// Visitor is a working copy in a folder of its own, which ends with the store. Another store may be
	// using the directory.
	Visitor
)

// The engine's folders in a store's directory. A restore deletes working files, so the only copy of
// state lies under another name.
const (
	KeptFolder    = "pebble"
	WorkingFolder = "pebble-working"
	ScratchFolder = "pebble-rescale"
)

// Workspace is a directory that one store has locked. At most one DB is open in it.
type Workspace interface {
	// Format names the engine, and the form of its native checkpoints.
	Format() string
	// Working holds the DB's files. They may be changed only while no DB is open.
	Working() Folder
	// Start opens the working files, or an empty DB if there are none.
	Start(ctx context.Context) (DB, error)
	// Scratch holds another slot's native checkpoint while ReadScratch yields the records that it
	// has within the spans.
	Scratch() Folder
	ReadScratch(ctx context.Context, spans []Span, yield func(key, value []byte) error) error
	// Close gives up the directory. A DB that is still open, because its disk hangs, can change no file
	// from then on.
	Close() error
}

// Span is the keys from Lower up to, but without, Upper.
type Span struct{ Lower, Upper []byte }

// Has reports whether a key is within the span.
func (s Span) Has(key []byte) bool {
	return bytes.Compare(s.Lower, key) <= 0 && bytes.Compare(key, s.Upper) < 0
}

// IsEmpty reports whether no key is.
func (s Span) IsEmpty() bool { return bytes.Compare(s.Lower, s.Upper) >= 0 }

// PrefixEnd returns the first key after all that have a prefix, or nil if there is none.
func PrefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(prefix[:i:i], prefix[i]+1)
		}
	}
	return nil
}

// Folder is the engine's files in one directory.
type Folder interface {
	List() ([]string, error)
	Open(name string) (io.ReadCloser, error)
	// Write replaces whatever has that name.
	Write(name string, content io.Reader) error
	Remove(name string) error
}

// Capture is a native checkpoint. Its methods are safe for concurrent use.
type Capture interface {
	Names() []string
	// Check makes sure that the engine would start on these files, and Open that a file matches its
	// own checksums. So local damage fails a checkpoint, and does not get into it.
	Check() error
	Open(name string) (io.ReadCloser, error)
	// Immutable reports whether a file keeps its content for as long as its name.
	Immutable(name string) bool
	// Release lets the files go. Until then they stay among the working files, even after Close,
	// where a restart finds them.
	Release()
}

// KV is an ordered map of bytes. It keeps no slice that it is given, and a slice that it hands out
// is good until the next call.
type KV interface {
	Get(key []byte) (value []byte, ok bool, err error)
	Set(key, value []byte) error
	Delete(key []byte) error
	// Scan yields, as they were when it began, the records with a prefix whose keys are not before
	// from, which may be nil. Yield may write.
	Scan(prefix, from []byte, yield func(key, value []byte) bool) error
}

// DB is an open store. Only Size and ReleaseInitial are safe for concurrent use.
type DB interface {
	KV
	// Append adds to a value without reading it.
	Append(key, suffix []byte) error
	// Range is Scan for the records with a prefix within some spans, which it takes in turn. Many deleted
	// records slow it only the first time.
	Range(prefix []byte, spans []Span, descending bool, yield func(key, value []byte) bool) error
	// DeleteSpan removes every record within a span, from the cache as well. It is for rare use.
	DeleteSpan(Span) error
	// Charge counts bytes of values that the caller holds decoded, or gives them back if negative. It
	// reports whether they are now over their part of the budget.
	Charge(bytes int64) (full bool)
	// Cached is the same map behind a write-back cache. A key that is written through it must be
	// read through it, unless a stale answer will do.
	Cached() KV
	// Prefetch announces a key. It is read in the background, and held until the announcement is
	// released, or has lapsed. That changes the result of no call.
	Prefetch(key []byte)
	// PrefetchFamily announces a Range. The prefix's records must be written only by the DB's own Set and Delete.
	PrefetchFamily(prefix []byte)
	// Announced counts the announcements, and so is the number of the next.
	Announced() uint64
	// Release ends the announcements with numbers from one up to, but without, another.
	Release(from, to uint64)
	// Snapshot fixes the present records, for another goroutine to read.
	Snapshot() (Snapshot, error)
	// Capture fixes the present records as files.
	Capture(ctx context.Context) (Capture, error)
	Size() int64
	// ReleaseInitial lets go of the files that the DB started on, which it keeps as a Capture would.
	// It must be called at most once, from any goroutine.
	ReleaseInitial()
	// Close first writes out what is only in memory, if save is set.
	Close(save bool) error
}

// Snapshot is a set of records that no longer changes.
type Snapshot struct {
	Each    func(yield func(key, value []byte) error) error
	Release func()
}
