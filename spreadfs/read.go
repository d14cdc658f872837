package spreadfs

import (
	"errors"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// reader is an open table. It is tied to no copy: each read chooses.
type reader struct {
	inert
	fs       *FS
	table    *table
	random   bool
	position int64
	closed   atomic.Bool
	last     atomic.Pointer[replica] // where a sequential reader has read ahead
}

func (s *FS) openReader(t *table, random bool) (vfs.File, error) {
	t.readers.Add(1)
	r := &reader{fs: s, table: t, random: random}
	// An empty read opens a copy, so that the handle outlives the name.
	if _, err := r.read(nil, 0); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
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

func (r *reader) Prefetch(offset, length int64) error {
	c, other := r.choose(r.table.replicas())
	if other != nil && !c.sound() {
		return nil
	}
	d := c.borrow(r.random)
	if d == nil {
		return nil
	}
	defer d.release()
	return d.file.Prefetch(offset, length)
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
	n, err := r.read(p[:min(int64(len(p)), r.table.size-offset)], offset)
	if !r.random {
		r.table.doomedUntil.Store(int64(r.fs.now() + gaugeMemory))
	}
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// read fills p or fails.
func (r *reader) read(p []byte, offset int64) (int, error) {
	for {
		copies := r.table.copies.Load()
		first, second := r.choose(*copies)
		if r.readCached(first, p, offset) {
			return len(p), nil
		}
		var err error
		if second == nil {
			err = r.readCopy(first, p, offset)
		} else {
			err = r.race(first, second, p, offset)
		}
		if err == nil {
			return len(p), nil
		}
		if r.table.copies.Load() == copies { // otherwise the table has just moved
			if second == nil && !r.table.removed.Load() {
				r.fs.blame(first.dir, err)
			}
			return 0, err
		}
	}
}

// choose returns the copy that should answer sooner, and the next best if there is one.
func (r *reader) choose(copies []*replica) (first, second *replica) {
	if len(copies) == 1 {
		return copies[0], nil
	}
	now := r.fs.now()
	var firstCost, secondCost time.Duration
	for i, c := range copies {
		cost := c.dir.delay(now)
		if c == r.last.Load() {
			cost = 0
		} else if i > 0 {
			// Keeping to one copy while the disks are alike keeps the other out of the page cache.
			cost += cost/2 + switchMargin
		}
		if !c.sound() {
			cost += time.Hour
		}
		if c.dir.overdue.Load() > 0 && c != r.last.Load() {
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

const switchMargin = 200 * time.Microsecond

// readCached serves a random read from the page cache. Such a read cannot stall and puts no load on
// the disk, so it is neither guarded nor counted.
func (r *reader) readCached(c *replica, p []byte, offset int64) bool {
	if !r.random || len(p) == 0 {
		return false
	}
	d := c.borrow(true)
	if d == nil {
		return false
	}
	defer d.release()
	if !d.direct.Load() {
		return false
	}
	n, supported := readNoWait(d.fd, p, offset)
	if !supported {
		d.direct.Store(false)
	}
	return n == len(p)
}

// readCopy reads from one copy, and measures the read.
func (r *reader) readCopy(c *replica, p []byte, offset int64) error {
	d, err := r.fs.openReplica(r.table, c, r.random)
	if err != nil {
		return err
	}
	defer d.release()
	if len(p) == 0 {
		return nil
	}
	start := r.fs.now()
	n, err := d.file.ReadAt(p, offset)
	end := r.fs.now()
	c.dir.reads.Add(1)
	c.dir.readBytes.Add(uint64(n))
	c.dir.observe(end, end-start)
	if r.random {
		r.table.lookups.Add(1)
		c.dir.lookups.Add(1)
		c.dir.lookupTime.Add(int64(end - start))
	}
	if n == len(p) {
		return nil
	}
	// After a disk returns, descriptors from before may be dead for good.
	c.shut()
	if err == nil || errors.Is(err, io.EOF) {
		err = pathError("read", c.dir.join(r.table.name), io.ErrUnexpectedEOF)
	}
	return err
}
