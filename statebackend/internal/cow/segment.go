package cow

const (
	minSlots = 2
	// maxSlots bounds the copy that the first write after a snapshot pays for.
	maxSlots = 512
)

type slot[K comparable, V any] struct {
	hash  uint64 // 0 if the slot is free
	key   K
	value V
}

// segment is a linearly probed table that always has a free slot.
type segment[K comparable, V any] struct {
	slots []slot[K, V]
	epoch uint64
	used  int32
	depth uint8 // how many leading hash bits its keys have in common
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
	for i := range s.slots {
		if e := &s.slots[i]; e.hash != 0 && !yield(e.key, e.value) {
			return false
		}
	}
	return true
}
