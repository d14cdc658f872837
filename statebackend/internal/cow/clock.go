// Package cow is a hash table whose snapshots take constant time.
//
// A table is a directory of small open-addressed segments (extendible hashing). A snapshot is a
// copy of the Table value, and the writer copies a segment before its first change to it. So
// neither a snapshot nor growth ever touches more than one segment and the directory. Segments of
// pointer-free keys and values are invisible to the garbage collector's scan.
package cow

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// Clock tells a family of tables which of their memory a snapshot may still be reading. Memory is
// stamped with the epoch in which it was allocated, and is shared if that epoch is frozen.
type Clock struct {
	seed    maphash.Seed
	epoch   uint64
	changes uint64
	frozen  atomic.Uint64 // the newest epoch that a snapshot sees, or 0

	mu   sync.Mutex
	pins int
}

// NewClock returns a clock with no snapshots.
func NewClock() *Clock {
	return &Clock{seed: maphash.MakeSeed(), epoch: 1}
}

// Pin keeps present copies of the tables unchanged until Unpin. Only the writer may call it.
func (c *Clock) Pin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pins++
	c.frozen.Store(c.epoch)
	c.epoch++
	c.changes++
}

// Unpin ends a Pin. Any goroutine may call it.
func (c *Clock) Unpin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pins--; c.pins == 0 {
		c.frozen.Store(0)
	}
}

// Pinned reports whether a snapshot may be reading the tables.
func (c *Clock) Pinned() bool { return c.frozen.Load() != 0 }

// Changes rises whenever a pointer from Table.Modify may have become unfit to write through.
func (c *Clock) Changes() uint64 { return c.changes }

func (c *Clock) shared(epoch uint64) bool { return epoch <= c.frozen.Load() }

// occupied is set in every stored hash, between the bits that choose the segment and the slot.
const occupied = 1 << 20

func hash[K comparable](c *Clock, key K) uint64 {
	return maphash.Comparable(c.seed, key) | occupied
}
