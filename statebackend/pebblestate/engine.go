// Package pebblestate is the statebackend engine for state that outgrows memory. It keeps the state
// in a Pebble store on local disks, and takes incremental checkpoints.
//
//	store, err := statebackend.Open(ctx, statebackend.Config{
//		Engine: pebblestate.New(pebblestate.Options{}),
//		Dir:    "state", // or Lease: handle
//	})
//
// With a lease of placement spread or mirror, the store's files lie on all of the lease's disks.
//
// With checkpoints there is no write-ahead log: they make the state durable. A store without them
// keeps a journal, and after a crash opens as it was at some moment within about the last second.
package pebblestate

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/spreadfs"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Options tune the engine. The zero value suits most jobs.
type Options struct {
	// FS does the IO. It must be vfs.Default, which is the default, or a wrapper of it.
	FS vfs.FS
	// Logger is told of disk errors. The default is slog.Default().
	Logger *slog.Logger
	// AllowStale opens a mirror that has no checkpoints although a disk that is away may hold a newer
	// state; see spreadfs.Options. One that has checkpoints is restored instead.
	AllowStale bool
	// Tune may change how Pebble lays out and compacts its tables, and listen to its events. A
	// MemTableSize counts as far as the budget has room. The engine sets what else concerns memory,
	// files, logging and the order of keys afterwards.
	Tune func(*pebble.Options)
	// TuneSpread may change how a store on a lease uses its disks, such as its MoveRate.
	TuneSpread func(*spreadfs.Options)
	// Watch is given the file system of each store on a lease, for its statistics, as by package
	// spreadmetrics. What it returns, if not nil, is called when that store closes.
	Watch func(*spreadfs.FS) (stop func())
}

// New returns the engine, which any number of stores may use.
func New(options Options) statebackend.Engine {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.FS == nil {
		options.FS = vfs.Default
	}
	return pebbleEngine{options}
}

type pebbleEngine struct{ options Options }

func (e pebbleEngine) Attach(ctx context.Context, params engine.Params) (engine.Workspace, error) {
	return deadline.Call(ctx,
		func() (engine.Workspace, error) { return attach(ctx, e.options, params) },
		func(w engine.Workspace) { _ = w.Close() })
}
