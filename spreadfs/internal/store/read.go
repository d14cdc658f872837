package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// errRotten passes for Pebble's own error, so that Pebble reports it as it would have.
var errRotten = fmt.Errorf("its bytes are not those that were written: %w", pebble.ErrCorruption)

// isDamage says whether an error is the fault of one file, and not of its disk.
func isDamage(err error) bool {
	return errors.Is(err, errRotten) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF)
}

// reads is what a store's readers share.
type reads struct {
	disks     *disk.Set
	catalogue *catalogue
	// mirror says that all reads are checked. With one copy, lookups are left to Pebble's own check,
	// but other reads are not: a checkpoint copies whole files, and would take their damage along.
	mirror  bool
	idle    chan *race
	buffers sync.Pool // of *[]byte

	hedges, failovers, damaged atomic.Uint64
}

// reject acts on a failed read of a copy: it marks the copy for rebuilding, and blames the disk if
// that is at fault. A table that is being moved or removed may fail with nothing wrong.
func (s *reads) reject(t *table, c *replica, err error) {
	switch {
	case c.retired.Load() || t.removed.Load() || disk.IsShortage(err):
	case !isDamage(err):
		if _ = c.disk.Blame(err); len(t.replicas()) > 1 {
			s.catalogue.markBad(t, c)
		}
	case s.catalogue.markBad(t, c):
		s.damaged.Add(1)
		s.disks.Warn("a copy of a table is damaged", err, "disk", c.disk.ID)
	}
}

// reader is an open table. It is tied to no copy: each read chooses.
type reader struct {
	inert
	reads    *reads
	table    *table
	random   bool
	position int64
	closed   atomic.Bool
	last     atomic.Pointer[replica] // where a sequential reader has read ahead
	chunks   atomic.Int64            // that it has got into
}

func (s *reads) open(t *table, random bool) *reader {
	t.readers.Add(1)
	return &reader{reads: s, table: t, random: random}
}

func (r *reader) Close() error {
	if r.closed.Swap(true) {
		return pathError("close", r.table.name, fs.ErrClosed)
	}
	if r.table.readers.Add(-1) == 0 {
		for _, c := range r.table.replicas() {
			c.shut()
		}
	}
	return nil
}

func (r *reader) Stat() (vfs.FileInfo, error) { return r.table.info(), nil }

// Prefetch is a hint, but blocks while a disk's request queue is full. So where another copy could
// serve the read that follows, nobody waits for it, and a disk gets one at a time.
func (r *reader) Prefetch(offset, length int64) error {
	c, other := r.choose(r.table.replicas())
	d := c.borrow(r.random)
	if d == nil {
		return nil
	}
	if other == nil {
		defer d.release()
		return d.file.Prefetch(offset, length)
	}
	if !c.sound() || c.disk.Prefetching.Swap(true) {
		d.release()
		return nil
	}
	go func() {
		defer c.disk.Prefetching.Store(false)
		defer d.release()
		_ = d.file.Prefetch(offset, length) // the read will tell
	}()
	return nil
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.ReadAt(p, r.position)
	r.position += int64(n)
	if n > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (r *reader) ReadAt(p []byte, offset int64) (int, error) {
	if r.closed.Load() {
		return 0, pathError("read", r.table.name, fs.ErrClosed)
	}
	if offset >= r.table.size {
		return 0, io.EOF
	}
	n := int(min(int64(len(p)), r.table.size-offset))
	if !r.random {
		r.table.scannedUntil.Store(int64(r.reads.disks.Now() + tuning.GaugeMemory))
	}
	if err := r.read(p[:n], offset); err != nil {
		return 0, err
	} else if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// read fills p with sound bytes or fails.
func (r *reader) read(p []byte, offset int64) error {
	for t := r.table; ; {
		copies := t.copies.Load()
		if r.readCached((*copies)[0], len(*copies), p, offset) {
			return nil
		}
		first, second := r.choose(*copies)
		if first != (*copies)[0] && r.readCached(first, len(*copies), p, offset) {
			return nil
		}
		var err error
		if second == nil {
			err = r.readCopy(first, p, offset)
		} else if err = r.race(first, second, p, offset); err == nil && len(p) > 0 && t.sums.Load() == nil && !isBlock(p) {
			r.compareCopies(p, offset)
		}
		switch {
		case err == nil:
			return nil
		case t.copies.Load() != copies: // the table has just moved
		case errors.Is(err, errRotten) && second != nil && int64(len(p)) > span-offset%span:
			// The copies may be damaged in different spans.
			n := span - offset%span
			return cmp.Or(r.read(p[:n], offset), r.read(p[n:], offset+n))
		case errors.Is(err, errRotten) && !t.judged.Swap(true) && r.reads.judge(t, atOnce): // the checksums were at fault
		default:
			if second == nil {
				r.reads.reject(t, first, err)
			}
			return err
		}
	}
}

// compareCopies puts right a read of a table that has no checksums yet, by making it on each copy
// that answers promptly.
func (r *reader) compareCopies(p []byte, offset int64) {
	ctx, cancel := context.WithTimeout(context.Background(), tuning.ScanPatience)
	defer cancel()
	found, length, agree := map[*replica][]byte{}, len(p), true
	for _, c := range filter(r.table.replicas(), func(c *replica) bool { return c.sound() && c.disk.Overdue.Load() == 0 }) {
		data, late := deadline.Call(ctx, func() ([]byte, error) {
			if data := make([]byte, length); r.readCopy(c, data, offset) == nil {
				return data, nil
			}
			return nil, nil
		}, func([]byte) { c.disk.Overdue.Add(-1) })
		if late != nil {
			c.disk.Overdue.Add(1)
			break
		} else if data != nil {
			found[c], agree = data, agree && bytes.Equal(data, p)
		}
	}
	if agree {
		return
	}
	if blocks := filter(slices.Collect(maps.Values(found)), isBlock); len(blocks) > 0 {
		for c, data := range found {
			if !isBlock(data) {
				r.reads.reject(r.table, c, rotten(c.disk, r.table.name))
			}
		}
	} else if !r.table.judged.Swap(true) || r.table.sums.Load() == nil && len(p) < span {
		r.reads.judge(r.table, atOnce) // another reader may be at it too, but this one needs the answer
	}
	for c, data := range found {
		if !c.bad.Load() {
			copy(p, data)
		}
	}
}

// choose returns the copy that should answer sooner, and the next best if there is one.
func (r *reader) choose(copies []*replica) (first, second *replica) {
	if len(copies) == 1 {
		return copies[0], nil
	}
	now := r.reads.disks.Now()
	var firstCost, secondCost time.Duration
	var top float64
	for _, c := range copies {
		top = max(top, c.disk.Advice().Weight)
	}
	for i, c := range copies {
		cost := c.disk.Delay(now) + c.disk.Queue()
		// A slow disk that is idle answers as soon as a fast one with a queue, but one more read jams it.
		if weight := c.disk.Advice().Weight; weight > 0 {
			cost = time.Duration(float64(cost) * min(top/weight, tuning.MostHandicap))
		}
		if c == r.last.Load() {
			cost = 0
		} else if i > 0 {
			cost += cost/4 + tuning.SwitchMargin
		}
		if !c.sound() {
			cost += time.Hour
		}
		if c.disk.Overdue.Load() > 0 && c != r.last.Load() {
			cost += time.Minute
		}
		if first == nil || cost < firstCost {
			first, firstCost, second, secondCost = c, cost, first, firstCost
		} else if second == nil || cost < secondCost {
			second, secondCost = c, cost
		}
	}
	return first, second
}

// readCached serves a random read from the page cache. Such a read cannot stall and puts no load on
// the disk, so it is neither guarded nor counted.
func (r *reader) readCached(c *replica, copies int, p []byte, offset int64) bool {
	if !r.random || len(p) == 0 {
		return false
	}
	d := c.borrow(true)
	if d == nil {
		return false
	}
	defer d.release()
	if !d.direct.Load() || copies > 1 && !d.residence.Has(d.fd, r.table.size, offset, int64(len(p)), r.reads.disks.Now()) {
		return false
	}
	n, supported := disk.ReadCached(d.fd, p, offset)
	if !supported {
		d.direct.Store(false)
	}
	if n < len(p) {
		d.residence.Missed()
		return false
	}
	return !r.reads.mirror || isBlock(p)
}

// readCopy reads from one copy, and checks the bytes if the table has checksums.
func (r *reader) readCopy(c *replica, p []byte, offset int64) error {
	sums := r.table.sums.Load()
	if err := r.readRaw(c, p, offset, r.random); err != nil || sums == nil || len(p) == 0 || r.random && !r.reads.mirror || isBlock(p) {
		return err
	}
	start, end := sums.widen(offset, len(p))
	whole := p
	if end-start > int64(len(p)) {
		buffer := r.reads.buffers.Get().(*[]byte)
		defer r.reads.buffers.Put(buffer)
		*buffer = slices.Grow((*buffer)[:0], int(end-start))
		whole = (*buffer)[:end-start]
		if err := r.readRaw(c, whole, start, false); err != nil {
			return err
		}
		copy(p, whole[offset-start:])
	}
	if !sums.match(whole, start) {
		return rotten(c.disk, r.table.name)
	}
	return nil
}

// readRaw reads from one copy, and measures the read.
func (r *reader) readRaw(c *replica, p []byte, offset int64, isLookup bool) error {
	d, err := c.open(r.table, r.random)
	if err != nil {
		return err
	}
	defer d.release()
	if len(p) == 0 {
		return nil
	}
	start := r.reads.disks.Now()
	c.disk.Reading.Add(1)
	n, err := d.file.ReadAt(p, offset)
	c.disk.Reading.Add(-1)
	end := r.reads.disks.Now()
	if chunks := (offset+int64(n))/tuning.ChunkSize + 1; isLookup || r.chunks.Swap(chunks) != chunks {
		c.disk.Reads.Add(1)
	}
	c.disk.ReadTime.Add(int64(end - start))
	c.disk.ReadBytes.Add(uint64(n))
	c.disk.Observe(end, end-start)
	if isLookup {
		r.table.lookups.Add(1)
		c.disk.Lookups.Add(1)
		c.disk.LookupTime.Add(int64(end - start))
	}
	if n == len(p) {
		return nil
	}
	// After a disk returns, descriptors from before may be dead for good.
	c.shut()
	if err == nil || errors.Is(err, io.EOF) {
		err = pathError("read", c.disk.Join(r.table.name), io.ErrUnexpectedEOF)
	}
	return err
}
