package statebackend

import (
	"iter"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Map is a state with a map for each key, whose entries are read and written one by one. A map
// that is empty does not exist.
type Map[K, M comparable, V any] struct {
	store *Store
	name  string
	table mapTable[K, M, V]
	guard guard[V]
}

// mapTable is a map state on one engine.
type mapTable[K, M comparable, V any] interface {
	get(key K, mapKey M) (V, bool, error)
	set(key K, mapKey M, value V) error
	remove(key K, mapKey M) error
	clear(key K) error
	prefetch(key K, mapKey M)
	entries(key K, visit func(M, V) error) error
	// each visits the entries of one key together.
	each(visit func(K, M, V) error) error
}

// NewMap opens a map state, which is empty unless it was restored.
func NewMap[K, M comparable, V any](s *Store, name string, keys Codec[K], mapKeys Codec[M], values Codec[V], opts ...Option) (*Map[K, M, V], error) {
	want := archive.State{Name: name, Kind: "map", Key: keys.Name, MapKey: mapKeys.Name, Value: values.Name}
	return openState(s, want, opts, withMapKeys(codingOf(keys, values), mapKeys), func(st *state) *Map[K, M, V] {
		m := &Map[K, M, V]{store: s, name: name, guard: newGuard(values)}
		coder, copies := &keyCoder[K]{store: s, id: st.ID, codec: keys}, newCopier(values)
		if st.expiry != nil {
			table, sweep := newMapTable(st, coder, mapKeys, stampedCodec(values), stampedCopier(copies))
			m.table = expiringMaps[K, M, V]{table, expireWith(st.expiry, sweep)}
		} else {
			m.table, _ = newMapTable(st, coder, mapKeys, values, copies)
		}
		return m
	})
}

func newMapTable[K, M comparable, V any](st *state, keys *keyCoder[K], mapKeys Codec[M], codec Codec[V], copies copier[V]) (mapTable[K, M, V], sweeper[V]) {
	if db := keys.store.db; db != nil {
		// Scans are common here, and each would have to empty a write-back cache first.
		t := &kvMaps[K, M, V]{kvTable: newKVTable(db, db, keys, codec), mapKeys: mapKeys, churned: map[string]recordSet{}}
		return t, t.sweep
	}
	t := newHeapMaps(st, keys, mapKeys, codec, copies)
	st.heap = t
	return t, t.sweep
}

// Get returns an entry of the key's map, or the zero value and false.
func (m *Map[K, M, V]) Get(key K, mapKey M) (value V, ok bool, err error) {
	if err = m.store.readable(); err == nil {
		value, ok, err = m.table.get(key, mapKey)
	}
	return value, ok, inState(m.name, err)
}

// Prefetch announces that an entry will soon be read, as Value.Prefetch does.
func (m *Map[K, M, V]) Prefetch(key K, mapKey M) {
	if m.store.db != nil {
		m.table.prefetch(key, mapKey)
	}
}

// Set writes an entry of the key's map.
func (m *Map[K, M, V]) Set(key K, mapKey M, value V) error {
	if err := m.store.writable(); err != nil {
		return inState(m.name, err)
	}
	if err := m.guard.check(value); err != nil {
		return inState(m.name, err)
	}
	return inState(m.name, m.table.set(key, mapKey, value))
}

// Update sets an entry to what change makes of its value, or of the zero value if it has none.
func (m *Map[K, M, V]) Update(key K, mapKey M, change func(V) V) error {
	value, _, err := m.Get(key, mapKey)
	if err != nil {
		return err
	}
	return m.Set(key, mapKey, change(value))
}

// Delete removes an entry of the key's map.
func (m *Map[K, M, V]) Delete(key K, mapKey M) error {
	if err := m.store.writable(); err != nil {
		return inState(m.name, err)
	}
	return inState(m.name, m.table.remove(key, mapKey))
}

// Clear empties the key's map.
func (m *Map[K, M, V]) Clear(key K) error {
	if err := m.store.writable(); err != nil {
		return inState(m.name, err)
	}
	return inState(m.name, m.table.clear(key))
}

// Entries yields the entries of the key's map.
func (m *Map[K, M, V]) Entries(key K) iter.Seq2[Entry[M, V], error] {
	return iterate(m.store, m.name, func(visit func(Entry[M, V]) error) error {
		return m.table.entries(key, func(mapKey M, value V) error { return visit(Entry[M, V]{mapKey, value}) })
	})
}

// Keys yields every key that has a map.
func (m *Map[K, M, V]) Keys() iter.Seq2[K, error] {
	return iterate(m.store, m.name, func(visit func(K) error) error {
		var last K
		started := false
		return m.table.each(func(key K, _ M, _ V) error {
			if started && key == last {
				return nil
			}
			last, started = key, true
			return visit(key)
		})
	})
}
