package statebackend

import (
	"slices"
	"unsafe"

	"github.com/RaduBerinde/btreemap"

	"github.com/allocd/allocd/statebackend/internal/cow"
)

const (
	// A map of up to maxUnindexed entries is sorted for each ordered read. A larger one gets an index
	// at the first, and keeps it. So a map that is never read in order pays nothing.
	maxUnindexed = 16
	// treeDegree keeps small the nodes that a write must copy after a tree has been cloned.
	treeDegree = 8
)

// indexBytes estimates what an entry takes in an index, whose nodes are about half full.
func (*heapMaps[K, M, V]) indexBytes() int64 { return 2 * int64(unsafe.Sizeof(Entry[M, V]{})) }

func (t *heapMaps[K, M, V]) indexOf(key K) *btreemap.BTreeMap[M, V] {
	if len(t.indexes) == 0 {
		return nil
	}
	return t.indexes[key]
}

func (t *heapMaps[K, M, V]) buildIndex(key K, inner *cow.Table[M, V]) (*btreemap.BTreeMap[M, V], error) {
	key, err := t.keys.checkNew(key)
	if err != nil {
		return nil, err
	}
	index := btreemap.New[M, V](treeDegree, t.mapKeys.compare)
	for mapKey, value := range all(inner) {
		index.ReplaceOrInsert(mapKey, value)
	}
	t.indexes[key] = index
	t.meter.force(int64(index.Len()) * t.indexBytes()) // a read is never refused
	return index, nil
}

// indexSet follows a write. A map key that is new must be the copy to keep.
func (t *heapMaps[K, M, V]) indexSet(key K, mapKey M, value V) {
	if index := t.indexOf(key); index != nil {
		if kept, _, ok := index.Get(mapKey); ok {
			mapKey = kept
		} else {
			t.meter.force(t.indexBytes())
		}
		index.ReplaceOrInsert(mapKey, value)
	}
}

func (t *heapMaps[K, M, V]) indexRemove(key K, mapKey M) {
	if index := t.indexOf(key); index != nil {
		index.Delete(mapKey)
		if t.meter.force(-t.indexBytes()); index.Len() == 0 {
			t.dropIndex(key)
		}
	}
}

func (t *heapMaps[K, M, V]) dropIndex(key K) {
	if index := t.indexOf(key); index != nil {
		t.meter.force(-int64(index.Len()) * t.indexBytes())
		delete(t.indexes, key)
	}
}

func (t *heapMaps[K, M, V]) walkInOrder(key K, inner *cow.Table[M, V], order *span[M], visit func(M, V) error) (err error) {
	index := t.indexOf(key)
	if index == nil && inner.Len() <= maxUnindexed {
		return sortAndWalk(inner, order, visit)
	}
	if index == nil {
		if index, err = t.buildIndex(key, inner); err != nil {
			return err
		}
	}
	lower, upper := btreemap.Min[M](), btreemap.Max[M]()
	if b := order.lower; b != nil {
		if lower = btreemap.GT(b.key); b.inclusive {
			lower = btreemap.GE(b.key)
		}
	}
	if b := order.upper; b != nil {
		if upper = btreemap.LT(b.key); b.inclusive {
			upper = btreemap.LE(b.key)
		}
	}
	yield := func(mapKey M, value V) bool {
		err = visit(mapKey, value)
		return err == nil
	}
	if index = index.Clone(); order.descending { // the clone is for a visit that writes
		index.DescendFunc(upper, lower, yield)
	} else {
		index.AscendFunc(lower, upper, yield)
	}
	return err
}

func sortAndWalk[M comparable, V any](inner *cow.Table[M, V], order *span[M], visit func(M, V) error) error {
	entries := make([]Entry[M, V], 0, inner.Len())
	for mapKey, value := range all(inner) {
		if order.admits(order.lower, mapKey) && order.admits(order.upper, mapKey) {
			entries = append(entries, Entry[M, V]{mapKey, value})
		}
	}
	if slices.SortFunc(entries, func(a, b Entry[M, V]) int { return order.compare(a.Key, b.Key) }); order.descending {
		slices.Reverse(entries)
	}
	for _, e := range entries {
		if err := visit(e.Key, e.Value); err != nil {
			return err
		}
	}
	return nil
}
