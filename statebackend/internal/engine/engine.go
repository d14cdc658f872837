// Package engine is the seam between package statebackend and an engine that keeps serialized state
// in files. It lets a program that uses only the heap link no such engine.
package engine

import (
	"context"
	"io"

	"github.com/allocd/allocd/client"
)

// Params says where an engine works, and within how much memory.
type Params struct {
	Dir    string
	Lease  *client.Handle // may be nil
	Budget *Budget        // may be nil
	// Checkpointed says that the state comes from checkpoints, so working files are disposable.
	Checkpointed bool
}

// Workspace is a directory that one store has locked. At most one DB is open in it.
type Workspace interface {
	// Format names the engine, and the form of its native checkpoints.
	Format() string
	// Local holds copies of recent checkpoints.
	Local() Local
	// Resume opens the working files as they are.
	Resume(ctx context.Context) (DB, error)
	// Start replaces the working files with the native checkpoint in a local folder, or with
	// nothing if folder is "".
	Start(ctx context.Context, folder string) (DB, error)
	// Read yields the records with lower <= key < upper, for each of the spans, from the native
	// checkpoint in a local folder.
	Read(ctx context.Context, folder string, spans []Span, yield func(key, value []byte) error) error
	Close() error
}

// Span is the keys from Lower up to, but without, Upper.
type Span struct{ Lower, Upper []byte }

// Local is a set of flat folders on the store's own disks.
type Local interface {
	Folders() ([]string, error)
	Files(folder string) ([]string, error)
	Open(folder, file string) (io.ReadCloser, error)
	// Create and Link make the folder if need be.
	Create(folder, file string) (io.WriteCloser, error)
	Link(fromFolder, toFolder, file string) error
	Remove(folder string) error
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

// DB is an open store. Only Size is safe for concurrent use.
type DB interface {
	KV
	// Append adds to a value without reading it.
	Append(key, suffix []byte) error
	// Cached is the same map behind a write-back cache. A key that is written through it must be
	// read through it, unless a stale answer will do.
	Cached() KV
	// Snapshot fixes the present records, for another goroutine to read.
	Snapshot() (Snapshot, error)
	// Checkpoint links the present records into a new local folder.
	Checkpoint(ctx context.Context, folder string) error
	// Immutable reports whether a checkpoint's file keeps its content for as long as its name.
	Immutable(file string) bool
	Size() int64
	// Close first writes out what is only in memory, if save is set.
	Close(save bool) error
}

// Snapshot is a set of records that no longer changes.
type Snapshot struct {
	Each    func(yield func(key, value []byte) error) error
	Release func()
}
