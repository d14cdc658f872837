package pebblestate

import (
	"cmp"
	"context"
	"io"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

// tuned returns the options that Options.Tune may change, as it has left them.
func (options Options) tuned(memTable int64) *pebble.Options {
	o := &pebble.Options{
		FormatMajorVersion: pebble.FormatTableFormatV6,
		// Each checkpoint flushes, and a compaction makes the next one store the rewritten tables.
		// This lets eight flushes gather first.
		L0CompactionThreshold: 16,
		// Those flushes are merged with the whole of the first level, so it must not dwarf them.
		LBaseMaxBytes: min(16*memTable, 64<<20),
		// Every checkpoint stores the whole manifest.
		MaxManifestFileSize: 256 << 10,
	}
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	if options.Tune != nil {
		options.Tune(o)
	}
	return o
}

func open(options Options, memory *share, files *storeFS, readOnly bool) (*db, error) {
	f := files.home
	initial, err := f.List()
	if err != nil {
		return nil, err
	}
	d := &db{
		health: newHealth(options.Logger.With("dir", f.path)), memory: memory, files: files,
		iterators: map[*pebble.Iterator]struct{}{}, closing: make(chan struct{}),
	}
	d.cache, d.gaps, d.ahead = newCache(d), newGaps(), newAhead(d)
	// Held before Pebble starts, because it may compact them at once.
	d.initial = d.files.hold(slices.DeleteFunc(initial, func(name string) bool { return !isTable(name) }))

	o := options.tuned(memory.memTable)
	// Left to its default, a listener ends the process at a bad checksum.
	users := *cmp.Or(o.EventListener, &pebble.EventListener{})
	if users.DataCorruption == nil {
		users.DataCorruption = func(pebble.DataCorruptionInfo) {}
	}
	o.FS, o.Logger, o.LoggerAndTracer, o.EventListener = d.files, d.health, nil, new(pebble.TeeEventListener(users, *d.health.listener()))
	o.Comparer, o.Merger = pebble.DefaultComparer, &pebble.Merger{Name: pebble.DefaultMerger.Name, Merge: newConcatenation}
	o.Cache, o.MemTableSize = memory.blocks, uint64(memory.memTable)
	o.DisableWAL, o.ReadOnly = true, readOnly
	o.Experimental.ValueSeparationPolicy = nil // only tables can be checked before they are uploaded
	// Pebble's own stalls would outlast a failure. See db.pace.
	o.MemTableStopWritesThreshold, o.L0StopWritesThreshold = math.MaxInt32, math.MaxInt32
	d.maxSublevels = max(24, 2*o.L0CompactionThreshold)
	d.options = o.Clone()
	d.options.EnsureDefaults()
	err = d.health.guard(context.Background(), func() (err error) {
		d.life.Lock()
		defer d.life.Unlock()
		d.pebble, err = pebble.Open(f.path, o)
		return err
	})
	if err != nil {
		_ = d.Close(false)
		return nil, err
	}
	d.measure()
	go d.watch()
	return d, nil
}

// concatenation merges as Pebble's default does, so stock Pebble can read the store, but in linear
// time: the default copies the whole value for each older operand.
type concatenation struct {
	older []byte // reversed
	newer []byte
}

func newConcatenation(_, value []byte) (pebble.ValueMerger, error) {
	return &concatenation{newer: slices.Clone(value)}, nil
}

func (c *concatenation) MergeNewer(value []byte) error {
	c.newer = append(c.newer, value...)
	return nil
}

func (c *concatenation) MergeOlder(value []byte) error {
	c.older = append(c.older, value...)
	slices.Reverse(c.older[len(c.older)-len(value):])
	return nil
}

func (c *concatenation) Finish(bool) ([]byte, io.Closer, error) {
	if len(c.older) == 0 {
		return c.newer, nil, nil
	}
	slices.Reverse(c.older)
	return append(c.older, c.newer...), nil, nil
}
