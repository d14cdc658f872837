// Package checkpoint holds the places where checkpoints are kept. Each is a [Store] of named
// objects; package statebackend decides what goes in them.
//
//	checkpoint.NewMemory(checkpoint.Limits{})                         // in this process
//	checkpoint.NewRemote(checkpoint.RemoteConfig{Addr: "coord:7421"}) // in a coordinator's memory
//	checkpoint.NewDir("/mnt/checkpoints")                             // a local or shared directory
//
// A coordinator is "allocd checkpoint serve", or any server that embeds [NewCoordinator]. Buckets
// are in package s3store, so that only their users link an S3 client.
//
// Every store is safe for concurrent use.
package checkpoint

import (
	"context"
	"io"
	"strings"
)

// Store keeps named objects.
//
// A name is up to 900 bytes of slash-separated segments. A segment is 1 to 255 characters of
// [A-Za-z0-9._-], and is not "." or "..". Any other name gets an error that matches [fs.ErrInvalid].
// A name must not also be the folder of another object, as "a" is of "a/b".
//
// The objects of one checkpoint lie under a folder named "chk-<id>". Files that checkpoints share
// lie elsewhere.
type Store interface {
	// Put streams r into an object, replacing any of that name. Readers see the whole of the old
	// object or the whole of the new. When Put returns nil the object is as durable as the store
	// is; if r fails, nothing changes.
	Put(ctx context.Context, name string, r io.Reader) error

	// Get opens an object. The error for a missing one matches [fs.ErrNotExist].
	Get(ctx context.Context, name string) (io.ReadCloser, error)

	// List returns the objects whose names start with prefix, sorted by name. The prefix is plain
	// text: "chk-1" also matches "chk-10/a".
	List(ctx context.Context, prefix string) ([]Object, error)

	// Delete removes an object. A missing one is no error.
	Delete(ctx context.Context, name string) error
}

// Object is an entry of a listing.
type Object struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

func byName(a, b Object) int { return strings.Compare(a.Name, b.Name) }
