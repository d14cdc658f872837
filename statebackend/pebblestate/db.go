package pebblestate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

const (
	// maxRecord keeps well below the 4 GiB at which Pebble panics.
	maxRecord = 1 << 30
	// recordOverhead is about what a memtable spends on a record besides its bytes.
	recordOverhead = 40
)

// db is an open Pebble store.
type db struct {
	pebble  *pebble.DB
	options *pebble.Options
	health  *health
	files   *storeFS
	memory  *share
	cache   *cache
	ahead   *ahead
	gaps    gaps
	initial func() // releases the tables that the store started on
	// stamp, if not nil, adds to each batch that a journal could not simply repeat. See durable.
	stamp func(*pebble.Batch)

	value        []byte
	iterators    map[*pebble.Iterator]struct{}
	charged      int64
	unpaced      int64 // bytes written since pace last looked
	maxSublevels int

	// life lets other goroutines use pebble, which panics once it is closed.
	life      sync.RWMutex
	closing   chan struct{}
	size      atomic.Int64
	memTables atomic.Int64
}

func (d *db) Cached() engine.KV { return d.cache }
func (d *db) Size() int64       { return d.size.Load() }

func (d *db) Charge(bytes int64) bool {
	d.charged += bytes
	d.memory.used.Add(bytes)
	return d.charged > d.memory.decodedBytes()
}

func (d *db) Get(key []byte) ([]byte, bool, error) {
	if err := d.health.err(); err != nil {
		return nil, false, err
	}
	if value, found, held := d.ahead.get(key, false); held {
		return value, found, nil
	}
	value, closer, err := d.pebble.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		d.ahead.learn(key, nil, false)
		return nil, false, nil
	} else if err != nil {
		return nil, false, d.health.check(err)
	}
	d.value = append(d.value[:0], value...)
	d.ahead.expect(len(value))
	d.ahead.learn(key, value, true)
	return d.value, true, closer.Close()
}

func (d *db) Set(key, value []byte) error {
	if err := d.makeRoom(1, len(key)+len(value)); err != nil {
		return err
	}
	d.ahead.learn(key, value, true)
	d.ahead.patch(key, value, true)
	d.gaps.fill(key)
	return d.health.check(d.pebble.Set(key, value, pebble.NoSync))
}

func (d *db) Append(key, suffix []byte) error {
	if err := d.makeRoom(1, len(key)+len(suffix)); err != nil {
		return err
	}
	d.ahead.extend(key, suffix)
	d.gaps.fill(key)
	batch := d.pebble.NewBatch()
	defer batch.Close()
	_ = batch.Merge(key, suffix, nil) // fails only on an indexed batch
	return d.commit(batch)
}

func (d *db) commit(batch *pebble.Batch) error {
	if d.stamp != nil {
		d.stamp(batch)
	}
	return d.health.check(batch.Commit(pebble.NoSync))
}

func (d *db) Delete(key []byte) error {
	if err := d.makeRoom(1, len(key)); err != nil {
		return err
	}
	d.ahead.learn(key, nil, false)
	d.ahead.patch(key, nil, false)
	return d.health.check(d.pebble.Delete(key, pebble.NoSync))
}

func (d *db) DeleteSpan(span engine.Span) error {
	if err := d.makeRoom(1, len(span.Lower)+len(span.Upper)); err != nil {
		return err
	}
	d.cache.forget(span)
	d.ahead.forget(span)
	return d.health.check(d.pebble.DeleteRange(span.Lower, span.Upper, pebble.NoSync))
}

func checkSize(bytes int) error {
	if bytes > maxRecord {
		return fmt.Errorf("a key and value of %s are over the limit of 1 GiB; use a map state", engine.Size(int64(bytes)))
	}
	return nil
}

// makeRoom comes before every write.
func (d *db) makeRoom(records, bytes int) error {
	if err := checkSize(bytes); err != nil {
		return err
	}
	if d.unpaced += int64(bytes + records*recordOverhead); d.unpaced < d.memory.memTable/4 {
		return d.health.err()
	}
	d.unpaced = 0
	return d.health.guard(context.Background(), d.pace)
}

// pace waits while flushes or compactions are behind.
func (d *db) pace() error {
	for wait := time.Millisecond; d.measure() && d.health.err() == nil; wait = min(2*wait, 16*time.Millisecond) {
		time.Sleep(wait)
	}
	return nil
}

// measure updates the sizes, and reports whether writes should wait.
func (d *db) measure() (behind bool) {
	_ = d.whileOpen(func() error {
		m := d.pebble.Metrics()
		d.size.Store(m.Total().TablesSize)
		memTables := int64(m.MemTable.Size + m.MemTable.ZombieSize)
		d.memory.used.Add(memTables - d.memTables.Swap(memTables))
		// Pebble flushes once the full memtables amount to half of one of full size.
		behind = m.MemTable.Count > 2 && int64(m.MemTable.Size) > 2*d.memory.memTable
		// Tables that each overlap only the one before make many sublevels, but cost no reads, and Pebble leaves them.
		behind = behind || int(m.Levels[0].Sublevels) >= d.maxSublevels && m.Compact.NumInProgress > 0
		return nil
	})
	return behind
}

func (d *db) watch() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			d.measure()
		case <-d.closing:
			return
		}
	}
}

func (d *db) whileOpen(call func() error) error {
	d.life.RLock()
	defer d.life.RUnlock()
	select {
	case <-d.closing:
		return pebble.ErrClosed
	default:
		return call()
	}
}

func (d *db) Scan(prefix, from []byte, yield func(key, value []byte) bool) error {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	return d.scan(&pebble.IterOptions{LowerBound: from, UpperBound: engine.PrefixEnd(prefix)}, yield)
}

func (d *db) scan(bounds *pebble.IterOptions, yield func(key, value []byte) bool) error {
	return d.iterate(bounds, func(it *pebble.Iterator) error { return walk(it, yield) })
}

func (d *db) iterate(bounds *pebble.IterOptions, use func(*pebble.Iterator) error) (err error) {
	if err := d.health.err(); err != nil {
		return err
	}
	it, err := d.pebble.NewIter(bounds)
	if err != nil {
		return d.health.check(err)
	}
	// Close takes the iterator over if use closes the store.
	d.iterators[it] = struct{}{}
	defer func() {
		if _, open := d.iterators[it]; open {
			delete(d.iterators, it)
			err = d.health.check(cmp.Or(err, it.Close()))
		}
	}()
	return use(it)
}

func walk(it *pebble.Iterator, yield func(key, value []byte) bool) error {
	for it.First(); it.Valid(); it.Next() {
		value, err := it.ValueAndErr()
		if err != nil || !yield(it.Key(), value) {
			return err
		}
	}
	return it.Error()
}

func (d *db) Snapshot() (engine.Snapshot, error) {
	if err := d.cache.writeBack(); err != nil {
		return engine.Snapshot{}, err
	}
	it, err := d.pebble.NewIter(nil)
	if err != nil {
		return engine.Snapshot{}, d.health.check(err)
	}
	return engine.Snapshot{
		Each: func(yield func(key, value []byte) error) (err error) {
			walkErr := walk(it, func(key, value []byte) bool {
				err = yield(key, value)
				return err == nil
			})
			return cmp.Or(err, d.health.check(walkErr))
		},
		Release: func() { _ = it.Close() }, // Each has reported its error
	}, nil
}

// flush puts every write into a table. Without a log, Pebble's checkpoint and Close drop the rest.
func (d *db) flush(ctx context.Context) error {
	if err := d.cache.writeBack(); err != nil {
		return err
	}
	return d.health.guard(ctx, func() error {
		var flushed <-chan struct{}
		err := d.whileOpen(func() (err error) {
			flushed, err = d.pebble.AsyncFlush()
			return err
		})
		if err != nil {
			return err
		}
		select {
		case <-flushed:
			d.measure()
			return nil
		case <-d.closing:
			return pebble.ErrClosed
		}
	})
}

// Close saves nothing: checkpoints have done that, or else durable.Close. It waits as long as the disk
// does, so the caller sets the deadline.
func (d *db) Close(bool) error {
	for it := range d.iterators {
		_ = it.Close() // nobody is reading it any more
	}
	clear(d.iterators)
	d.Release(0, d.Announced())
	d.cache.free()
	close(d.closing)
	// Whatever of Pebble still runs must not touch the files of the directory's next user.
	defer d.files.fence()
	closePebble := func() error {
		d.life.Lock()
		defer d.life.Unlock()
		d.memory.used.Add(-d.memTables.Swap(0))
		if d.pebble == nil {
			return nil
		}
		return d.pebble.Close()
	}
	_, err := deadline.Call(d.health.running, func() (any, error) { return nil, closePebble() }, nil)
	if d.health.err() != nil { // it only repeats the failure
		return nil
	}
	return err
}
