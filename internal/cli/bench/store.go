package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/spreadfs"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

// store is one slot's state: a count for each key, padded to the value size. One goroutine at a time
// uses it, apart from the counters, which Pebble's goroutines raise.
type store struct {
	slot   int
	config Config
	lease  *client.Handle
	state  *statebackend.Store // nil until open, as are counts and fs
	counts *statebackend.Value[uint64, []byte]
	fs     *spreadfs.FS

	keys  []uint32 // an event names its key by an index into these
	want  []uint32 // the count that each key must have
	value []byte   // valueOf's buffer: the key, the count, then random bytes that never change

	flushes, compactions, compacting atomic.Int64
}

// slotKeys returns so many keys for each slot, in the order in which its store keeps them.
func slotKeys(slots, count int) [][]uint32 {
	groups, found := make([][]uint32, statebackend.KeyGroups), make([]int, slots)
	for key, missing := uint32(0), slots*count; missing > 0; key++ {
		group, _ := statebackend.SlotOf(statebackend.Uint64(), uint64(key), statebackend.KeyGroups) // a number always encodes
		if slot := group * slots / statebackend.KeyGroups; found[slot] < count {
			groups[group], found[slot], missing = append(groups[group], key), found[slot]+1, missing-1
		}
	}
	keys := make([][]uint32, slots)
	for group := range groups {
		slot := group * slots / statebackend.KeyGroups
		keys[slot] = append(keys[slot], groups[group]...)
	}
	return keys
}

// open opens an empty store on the slot's lease. A nil base is the ordinary file system.
func (s *store) open(ctx context.Context, base vfs.FS, checkpoints checkpoint.Store, budget *statebackend.Budget) (err error) {
	if s.config.TableSize > 0 {
		// Half of this is the block cache, which the memtables leave room for filters, indexes and little else.
		budget = statebackend.NewBudget(max(10*s.config.TableSize, 2<<20))
	}
	s.state, err = statebackend.Open(ctx, statebackend.Config{
		Lease: s.lease, Slots: s.config.Slots, Budget: budget, Checkpoints: checkpoints, Keep: 1,
		Engine: pebblestate.New(pebblestate.Options{
			FS: base, Logger: slog.New(slog.DiscardHandler), Tune: s.tune,
			TuneSpread: func(o *spreadfs.Options) { o.Even = s.config.Placement == Even },
			Watch:      func(fs *spreadfs.FS) func() { s.fs = fs; return nil },
		}),
	})
	if err == nil {
		s.counts, err = statebackend.NewValue(s.state, "counts", statebackend.Uint64(), statebackend.Bytes())
	}
	return err
}

// tune scales a large store down: the levels are as many and the cache is as small beside the
// data, so that nearly every event reads one block and there are compactions within seconds.
func (s *store) tune(o *pebble.Options) {
	count := func(counter *atomic.Int64, err error) {
		if err == nil {
			counter.Add(1)
		}
	}
	o.EventListener = &pebble.EventListener{
		FlushEnd:        func(info pebble.FlushInfo) { count(&s.flushes, info.Err) },
		CompactionBegin: func(pebble.CompactionInfo) { s.compacting.Add(1) },
		CompactionEnd: func(info pebble.CompactionInfo) {
			count(&s.compactions, info.Err)
			s.compacting.Add(-1)
		},
	}
	// The values are all but alike, and would shrink to nothing.
	o.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	table := s.config.TableSize
	if table == 0 {
		return
	}
	o.MemTableSize, o.LBaseMaxBytes, o.L0CompactionThreshold = uint64(table), 4*table, 4
	o.CompactionConcurrencyRange = func() (int, int) { return 1, 4 }
	// Pebble adds a compaction for each GiB of backlog, which a small store would never reach.
	o.Experimental.CompactionDebtConcurrency, o.Experimental.L0CompactionConcurrency = uint64(8*table), 4
	for level := range o.TargetFileSizes {
		o.TargetFileSizes[level] = table
	}
}

func (s *store) valueOf(index int) []byte {
	binary.BigEndian.PutUint32(s.value, s.keys[index])
	binary.BigEndian.PutUint32(s.value[4:], s.want[index])
	return s.value
}

// fill writes every key, and leaves the store as it would be in mid-life: the bulk in the lowest
// levels, some tables above it, and a memtable that is part full, a different part in each slot.
func (s *store) fill(ctx context.Context) error {
	s.want, s.value = make([]uint32, len(s.keys)), make([]byte, s.config.ValueSize)
	random := rand.NewChaCha8([32]byte{byte(s.slot)})
	_, _ = random.Read(s.value) // never fails

	const entryOverhead = 48 // roughly, in a memtable
	perMemtable := int(s.config.tableSize() / (s.config.ValueSize + entryOverhead))
	again := rand.New(random)
	for i := range len(s.keys) + 3*perMemtable + perMemtable*s.slot/s.config.Slots {
		if i >= len(s.keys) {
			i = again.IntN(len(s.keys))
		}
		if err := errors.Join(s.count(i, false), context.Cause(ctx)); err != nil {
			return err
		}
	}
	// The fill outruns the compactions, and their backlog is no part of the job.
	for ended := int64(-1); s.compacting.Load() > 0 || ended != s.compactions.Load(); {
		ended = s.compactions.Load()
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) announce(e event) {
	if e.read {
		s.counts.Prefetch(uint64(s.keys[e.key]))
	}
}

// count handles one event.
func (s *store) count(index int, read bool) error {
	key := uint64(s.keys[index])
	if read {
		value, _, err := s.counts.Get(key)
		if err != nil {
			return fmt.Errorf("read key %d: %w", key, err)
		}
		if err := s.check(index, value); err != nil {
			return err
		}
	}
	s.want[index]++
	return s.counts.Set(key, s.valueOf(index))
}

func (s *store) check(index int, value []byte) error {
	if !bytes.Equal(value, s.valueOf(index)) {
		return fmt.Errorf("key %d does not hold the count %d that was written: it begins %x", s.keys[index], s.want[index], value[:min(8, len(value))])
	}
	return nil
}

// verify reads the whole store back.
func (s *store) verify(ctx context.Context) error {
	byKey := make([]int32, len(s.keys))
	for i := range byKey {
		byKey[i] = int32(i)
	}
	slices.SortFunc(byKey, func(a, b int32) int { return int(s.keys[a]) - int(s.keys[b]) })
	seen := 0
	for entry, err := range s.counts.All() {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		at, known := slices.BinarySearchFunc(byKey, entry.Key, func(i int32, key uint64) int { return int(s.keys[i]) - int(key) })
		if !known {
			return fmt.Errorf("it holds the key %d, which was never written", entry.Key)
		}
		if err := s.check(int(byKey[at]), entry.Value); err != nil {
			return err
		}
		seen++
	}
	if seen != len(s.keys) {
		return fmt.Errorf("it holds %d keys of the %d that were written", seen, len(s.keys))
	}
	return nil
}

func (s *store) close(ctx context.Context) (err error) {
	if s.state != nil {
		err = s.state.Close()
	}
	return errors.Join(err, s.lease.Release(ctx))
}
