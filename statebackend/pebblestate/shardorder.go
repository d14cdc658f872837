package pebblestate

import (
	"bytes"
	"container/heap"
	"iter"
	"slices"
)

// dirtyInOrder yields the shards' dirty entries by key. It sorts each shard, which fits the processor's
// cache, and merges them, so it needs only four bytes for an entry.
func dirtyInOrder(shards []*shard) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		var all runs
		for _, s := range shards {
			if r := dirtyRun(s); r != nil {
				all = append(all, r)
			}
		}
		for heap.Init(&all); len(all) > 0; {
			r := all[0]
			if !yield(r.at(r.offsets[0])) {
				return
			}
			if r.offsets = r.offsets[1:]; len(r.offsets) == 0 {
				heap.Pop(&all)
			} else {
				r.first = r.at(r.offsets[0]).key()
				heap.Fix(&all, 0)
			}
		}
	}
}

// run is some of an arena's entries, sorted by key. It is never empty.
type run struct {
	arena   []byte
	offsets []uint32
	first   []byte // the key at offsets[0]
}

func (r *run) at(offset uint32) entry { return r.arena[offset:] }

// dirtyRun returns nil for a shard without dirty entries.
func dirtyRun(s *shard) *run {
	if !s.dirty {
		return nil
	}
	r := &run{arena: s.arena}
	for e := range s.entries() {
		if e.is(dirty) {
			r.offsets = append(r.offsets, uint32(len(s.arena)-len(e)))
		}
	}
	if len(r.offsets) == 0 {
		return nil
	}
	slices.SortFunc(r.offsets, func(a, b uint32) int { return bytes.Compare(r.at(a).key(), r.at(b).key()) })
	r.first = r.at(r.offsets[0]).key()
	return r
}

// runs is a heap, with the run that has the lowest key on top.
type runs []*run

func (h runs) Len() int           { return len(h) }
func (h runs) Less(i, j int) bool { return bytes.Compare(h[i].first, h[j].first) < 0 }
func (h runs) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runs) Push(r any)        { *h = append(*h, r.(*run)) }

func (h *runs) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
