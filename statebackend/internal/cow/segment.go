package cow

import "slices"

const (
	minSlots = 2
	// maxSlots bounds the copy that the first write after a snapshot pays for.
	maxSlots = 512
	// slotsPerPatch sets how many values of a shared segment may change before it is copied.
	slotsPerPatch = 16
)

type slot[K comparable, V any] struct {
	hash  uint64 // 0 if the slot is free
	key   K
	value V
}

// segment is a linearly probed table that always has a free slot.
//
// While a snapshot shares the slots, new values for a few of them wait in patches. Otherwise the
// first moments after a snapshot would copy nearly the whole table, one segment for each write.
type segment[K comparable, V any] struct {
	slots      []slot[K, V]
	slotsEpoch uint64
	patches    []patch[V]
	epoch      uint64 // of the rest, and never below slotsEpoch
	used       int32
	depth      uint8 // how many leading hash bits its keys have in common
}

type patch[V any] struct {
	index int
	value V
}

func newSegment[K comparable, V any](c *Clock, slots int, depth uint8) *segment[K, V] {
	return &segment[K, V]{slots: make([]slot[K, V], slots), slotsEpoch: c.epoch, epoch: c.epoch, depth: depth}
}

// patched returns the patch of a slot, or nil.
func (s *segment[K, V]) patched(index int) *V {
	for i := range s.patches {
		if p := &s.patches[i]; p.index == index {
			return &p.value
		}
	}
	return nil
}

// settle gives the segment slots of its own, with the patches applied. Whatever adds, removes or
// moves entries needs that first.
func (s *segment[K, V]) settle(c *Clock) {
	if c.shared(s.slotsEpoch) {
		s.slots, s.slotsEpoch = slices.Clone(s.slots), s.epoch
	}
	for _, p := range s.patches {
		s.slots[p.index].value = p.value
	}
	s.patches = nil
}

// find returns the key's index, or -1.
func (s *segment[K, V]) find(hash uint64, key K) int {
	slots := s.slots
	mask := uint64(len(slots) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if e := &slots[i]; e.hash == hash && e.key == key {
			return int(i)
		} else if e.hash == 0 {
			return -1
		}
	}
}

func (s *segment[K, V]) full() bool { return int(s.used) >= len(s.slots)*3/4 }

func (s *segment[K, V]) add(e *slot[K, V]) {
	mask := uint64(len(s.slots) - 1)
	i := e.hash & mask
	for s.slots[i].hash != 0 {
		i = (i + 1) & mask
	}
	s.slots[i] = *e
	s.used++
}

// remove closes the gap by moving later entries back, so that there are no tombstones.
func (s *segment[K, V]) remove(gap int) {
	mask := len(s.slots) - 1
	for i := (gap + 1) & mask; s.slots[i].hash != 0; i = (i + 1) & mask {
		home := int(s.slots[i].hash & uint64(mask))
		if (i-home)&mask >= (i-gap)&mask {
			s.slots[gap], gap = s.slots[i], i
		}
	}
	s.slots[gap] = slot[K, V]{}
	s.used--
	if len(s.slots) > minSlots && int(s.used) < len(s.slots)/8 {
		s.resize(len(s.slots) / 2)
	}
}

func (s *segment[K, V]) resize(n int) {
	old := s.slots
	s.slots, s.used = make([]slot[K, V], n), 0
	for i := range old {
		if old[i].hash != 0 {
			s.add(&old[i])
		}
	}
}

func (s *segment[K, V]) each(yield func(K, V) bool) bool {
	var done [maxSlots / 64]uint64
	for _, p := range s.patches {
		if done[p.index/64] |= 1 << (p.index % 64); !yield(s.slots[p.index].key, p.value) {
			return false
		}
	}
	for i := range s.slots {
		if e := &s.slots[i]; e.hash != 0 && done[i/64]&(1<<(i%64)) == 0 && !yield(e.key, e.value) {
			return false
		}
	}
	return true
}
