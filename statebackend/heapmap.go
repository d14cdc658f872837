package statebackend

import (
	"github.com/RaduBerinde/btreemap"

	"github.com/allocd/allocd/statebackend/internal/cow"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// heapMaps nests tables, so that the first write after a snapshot copies a segment of a large map
// and not all of it.
type heapMaps[K, M comparable, V any] struct {
	heapBase[K, cow.Table[M, V]]
	mapKeys     Codec[M]
	mapKeySizes copier[M]
	codec       Codec[V]
	copies      copier[V]
	scratch     []byte
	indexes     map[K]*btreemap.BTreeMap[M, V] // the entries again, of large maps that are read in order
	walks       int                            // loops over one key's map that are under way
}

// innerBytes is the directory and the first segment header of each key's map.
const innerBytes = 88

func newHeapMaps[K, M comparable, V any](st *state, keys *keyCoder[K], mapKeys Codec[M], codec Codec[V], copies copier[V]) *heapMaps[K, M, V] {
	return &heapMaps[K, M, V]{
		heapBase: newHeapBase[K, cow.Table[M, V]](st, keys),
		mapKeys:  mapKeys, mapKeySizes: newCopier(mapKeys), codec: codec, copies: copies,
		indexes: map[K]*btreemap.BTreeMap[M, V]{},
	}
}

func (t *heapMaps[K, M, V]) entryBytes(mapKey M, value V) int64 {
	return cow.EntrySize[M, V]() + t.mapKeySizes.bytes(mapKey) + t.copies.bytes(value)
}

func (t *heapMaps[K, M, V]) find(key K, mapKey M) *V {
	if inner := t.table.Find(t.clock, key); inner != nil {
		return inner.Find(t.clock, mapKey)
	}
	return nil
}

func (t *heapMaps[K, M, V]) get(key K, mapKey M) (value V, ok bool, err error) {
	if stored := t.find(key, mapKey); stored != nil {
		value, err = t.copies.copy(*stored)
		return value, err == nil, err
	}
	return value, false, t.keys.checkAbsent(key)
}

func (*heapMaps[K, M, V]) prefetch(K, M)     {}
func (*heapMaps[K, M, V]) prefetchEntries(K) {}

func (t *heapMaps[K, M, V]) set(key K, mapKey M, value V) error {
	value, err := t.copies.copy(value)
	if err != nil {
		return err
	}
	return t.keep(key, mapKey, value)
}

// take removes a value, for the caller to change.
func (t *heapMaps[K, M, V]) take(key K, mapKey M) (value V, ok bool, err error) {
	stored := t.find(key, mapKey)
	if stored == nil {
		return value, false, nil
	}
	if value = *stored; t.clock.Pinned() || t.walks > 0 {
		if value, err = t.copies.copy(value); err != nil {
			return value, false, err
		}
	}
	t.dropEntry(key, mapKey, *stored)
	return value, true, nil
}

// keep stores a value that nobody else can change.
func (t *heapMaps[K, M, V]) keep(key K, mapKey M, value V) (err error) {
	inner := t.table.Modify(t.clock, key)
	if inner != nil {
		if stored := inner.Modify(t.clock, mapKey); stored != nil {
			if err = t.meter.charge(t.copies.bytes(value) - t.copies.bytes(*stored)); err == nil {
				*stored = value
				t.indexSet(key, mapKey, value)
			}
			return err
		}
	}
	if mapKey, err = ownKey(&t.mapKeys, &t.scratch, mapKey); err != nil {
		return err
	}
	if inner == nil {
		var first cow.Table[M, V]
		first.Insert(t.clock, mapKey, value)
		return t.insert(key, first, innerBytes+t.entryBytes(mapKey, value))
	}
	if err = t.meter.charge(t.entryBytes(mapKey, value)); err == nil {
		inner.Insert(t.clock, mapKey, value)
		t.indexSet(key, mapKey, value)
	}
	return err
}

func (t *heapMaps[K, M, V]) remove(key K, mapKey M) error {
	if stored := t.find(key, mapKey); stored != nil {
		t.dropEntry(key, mapKey, *stored)
		return nil
	}
	return t.keys.checkAbsent(key)
}

func (t *heapMaps[K, M, V]) dropEntry(key K, mapKey M, value V) {
	t.meter.force(-t.entryBytes(mapKey, value))
	t.indexRemove(key, mapKey)
	inner := t.table.Modify(t.clock, key)
	if inner.Delete(t.clock, mapKey); inner.Len() == 0 {
		t.drop(key, innerBytes)
	}
}

func (t *heapMaps[K, M, V]) clear(key K) error {
	if inner := t.table.Find(t.clock, key); inner != nil {
		bytes := int64(innerBytes)
		for mapKey, value := range all(inner) {
			bytes += t.entryBytes(mapKey, value)
		}
		t.drop(key, bytes)
		t.dropIndex(key)
		return nil
	}
	return t.keys.checkAbsent(key)
}

func all[M comparable, V any](table *cow.Table[M, V]) func(func(M, V) bool) {
	return func(yield func(M, V) bool) { table.Each(yield) }
}

// copying passes copies of the values on to a visit.
func (t *heapMaps[K, M, V]) copying(visit func(M, V) error) func(M, V) error {
	return func(mapKey M, value V) error {
		value, err := t.copies.copy(value)
		if err != nil {
			return err
		}
		return visit(mapKey, value)
	}
}

func (t *heapMaps[K, M, V]) entries(key K, order *span[M], visit func(M, V) error) error {
	inner := t.table.Find(t.clock, key)
	if inner == nil {
		return t.keys.checkAbsent(key)
	}
	t.walks++
	defer func() { t.walks-- }()
	if order != nil {
		return t.walkInOrder(key, inner, order, t.copying(visit))
	}
	view := inner.View()
	return walkTable(&view, t.copying(visit))
}

func (t *heapMaps[K, M, V]) each(visit func(K, M, V) error) error {
	walk := t.freeze()
	defer t.clock.Unpin()
	return walk(func(key K, inner cow.Table[M, V]) error {
		return walkTable(&inner, t.copying(func(mapKey M, value V) error { return visit(key, mapKey, value) }))
	})
}

func (t *heapMaps[K, M, V]) sweep(expired func(V) bool) (bool, error) {
	keys, done := t.step(func(inner cow.Table[M, V]) bool {
		return !inner.Each(func(_ M, value V) bool { return !expired(value) })
	})
	for _, key := range keys {
		view := t.table.Find(t.clock, key).View()
		for mapKey, value := range all(&view) {
			if expired(value) {
				t.dropEntry(key, mapKey, value)
			}
		}
	}
	return done, nil
}

func (t *heapMaps[K, M, V]) load(record, encoded []byte) error {
	key, mapKey, err := decodeMapKey(t.keys, t.mapKeys, record)
	if err != nil {
		return err
	}
	value, err := t.codec.Decode(encoded)
	if err != nil {
		return err
	}
	return t.keep(key, mapKey, value)
}

func decodeMapKey[K, M comparable](keys *keyCoder[K], mapKeys Codec[M], record []byte) (key K, mapKey M, err error) {
	key, rest, err := keys.decode(record)
	if err == nil {
		mapKey, err = mapKeys.Decode(rest)
	}
	return key, mapKey, err
}

func (t *heapMaps[K, M, V]) snapshot() engine.Snapshot {
	walk, keys, mapKeys, codec := t.freeze(), t.keys.fork(), t.mapKeys, t.codec
	return engine.Snapshot{Release: t.clock.Unpin, Each: func(yield func(key, value []byte) error) error {
		var record, encoded []byte
		return walk(func(key K, inner cow.Table[M, V]) error {
			prefix, err := keys.encode(key)
			if err != nil {
				return err
			}
			return walkTable(&inner, func(mapKey M, value V) (err error) {
				if record, err = mapKeys.Append(append(record[:0], prefix...), mapKey); err != nil {
					return err
				}
				if encoded, err = codec.Append(encoded[:0], value); err != nil {
					return unencodable([]any{key, mapKey}, err)
				}
				return yield(record, encoded)
			})
		})
	}}
}
