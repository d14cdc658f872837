package cow

import (
	"slices"
	"unsafe"
)

// Table maps keys to values. The zero value is empty. All calls on a table take the same Clock.
// A copy made while that clock is pinned is a snapshot, which another goroutine may read with Each.
type Table[K comparable, V any] struct {
	dir   []*segment[K, V] // indexed by the leading depth bits of a hash
	epoch uint64
	len   int
	depth uint8
}

// EntrySize estimates the bytes of table that an entry takes: segments are about half full.
func EntrySize[K comparable, V any]() int64 {
	return 2 * int64(unsafe.Sizeof(slot[K, V]{}))
}

// Len returns the number of entries.
func (t *Table[K, V]) Len() int { return t.len }

// Find returns the key's value for reading, or nil.
func (t *Table[K, V]) Find(c *Clock, key K) *V {
	if t.len == 0 {
		return nil
	}
	h := hash(c, key)
	s := t.segment(h)
	i := s.find(h, key)
	if i < 0 {
		return nil
	}
	if value := s.patched(i); value != nil {
		return value
	}
	return &s.slots[i].value
}

// Modify returns the key's value for writing, or nil. See Clock.Changes for how long it is good.
func (t *Table[K, V]) Modify(c *Clock, key K) *V {
	if t.len == 0 {
		return nil
	}
	h := hash(c, key)
	s := t.segment(h)
	i := s.find(h, key)
	if i < 0 {
		return nil
	}
	if c.shared(s.slotsEpoch) || len(s.patches) > 0 {
		return t.modifyShared(c, h, i)
	}
	return &s.slots[i].value
}

func (t *Table[K, V]) modifyShared(c *Clock, hash uint64, index int) *V {
	s := t.own(c, hash)
	if c.shared(s.slotsEpoch) {
		if value := s.patched(index); value != nil {
			return value
		}
		if n := len(s.patches); n < len(s.slots)/slotsPerPatch {
			s.patches = append(s.patches, patch[V]{index, s.slots[index].value})
			return &s.patches[n].value
		}
	}
	s.settle(c)
	return &s.slots[index].value
}

// Insert adds a key that the table does not have.
func (t *Table[K, V]) Insert(c *Clock, key K, value V) {
	if t.dir == nil {
		t.dir, t.epoch = []*segment[K, V]{newSegment[K, V](c, minSlots, 0)}, c.epoch
	}
	h := hash(c, key)
	s := t.own(c, h)
	s.settle(c)
	for s.full() {
		if len(s.slots) < maxSlots {
			s.resize(2 * len(s.slots))
		} else {
			t.split(c, h)
			s = t.segment(h)
		}
	}
	s.add(&slot[K, V]{h, key, value})
	t.len++
}

// Delete removes a key, if it is there.
func (t *Table[K, V]) Delete(c *Clock, key K) {
	if t.len == 0 {
		return
	}
	h := hash(c, key)
	if i := t.segment(h).find(h, key); i >= 0 {
		s := t.own(c, h)
		s.settle(c)
		s.remove(i)
		if t.len--; t.len == 0 {
			*t = Table[K, V]{}
		}
	}
}

// Each yields every entry, and reports whether yield let it finish.
func (t *Table[K, V]) Each(yield func(K, V) bool) bool {
	for i := 0; i < len(t.dir); i += t.span(t.dir[i]) {
		if !t.dir[i].each(yield) {
			return false
		}
	}
	return true
}

// Step yields the entries of one segment and returns the cursor of the next. A walk starts and
// ends at 0, and sees every entry that stays in the table throughout. Changes go between steps.
func (t *Table[K, V]) Step(cursor uint64, yield func(K, V) bool) uint64 {
	if t.len == 0 {
		return 0
	}
	s := t.segment(cursor)
	s.each(yield)
	return (cursor | (^uint64(0) >> s.depth)) + 1
}

// View returns a snapshot for the writer's own goroutine. It pins nothing, so the other tables of
// the clock pay nothing for it.
func (t *Table[K, V]) View() Table[K, V] {
	view := *t
	view.dir = slices.Clone(t.dir)
	for _, s := range view.dir {
		s.epoch, s.slotsEpoch = 0, 0 // which always counts as shared
	}
	return view
}

func (t *Table[K, V]) segment(hash uint64) *segment[K, V] { return t.dir[hash>>(64-t.depth)] }

// span is the number of directory entries that point to s.
func (t *Table[K, V]) span(s *segment[K, V]) int { return 1 << (t.depth - s.depth) }

// own returns the hash's segment, copied first if a snapshot can see it. Its slots may stay shared.
func (t *Table[K, V]) own(c *Clock, hash uint64) *segment[K, V] {
	c.changes++
	s := t.segment(hash)
	if c.shared(s.epoch) {
		s = &segment[K, V]{slots: s.slots, slotsEpoch: s.slotsEpoch, patches: slices.Clone(s.patches), epoch: c.epoch, used: s.used, depth: s.depth}
		t.install(c, hash, s)
	}
	return s
}

func (t *Table[K, V]) install(c *Clock, hash uint64, s *segment[K, V]) {
	if c.shared(t.epoch) {
		t.dir, t.epoch = slices.Clone(t.dir), c.epoch
	}
	span := t.span(s)
	first := int(hash>>(64-t.depth)) &^ (span - 1)
	for i := range span {
		t.dir[first+i] = s
	}
}

// split replaces the hash's segment with two, which differ in one more leading bit.
func (t *Table[K, V]) split(c *Clock, hash uint64) {
	old := t.segment(hash)
	if old.depth == t.depth {
		dir := make([]*segment[K, V], 2*len(t.dir))
		for i := range dir {
			dir[i] = t.dir[i/2]
		}
		t.dir, t.epoch, t.depth = dir, c.epoch, t.depth+1
	}
	bit := uint64(1) << (63 - old.depth)
	for _, side := range [...]uint64{0, bit} {
		half := newSegment[K, V](c, maxSlots, old.depth+1)
		for i := range old.slots {
			if e := &old.slots[i]; e.hash != 0 && e.hash&bit == side {
				half.add(e)
			}
		}
		t.install(c, hash&^bit|side, half)
	}
}
