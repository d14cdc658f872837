package statebackend

import (
	"iter"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Map is a state with a map for each key, whose entries are read and written one by one. A map
// that is empty does not exist.
type Map[K, M comparable, V any] struct {
	state     *state
	canonical canonical[K]
	table     mapTable[K, M, V]
	guard     guard[V]
	mapKeys   Codec[M]
	modify    modifier[K, M, V]
}

// mapTable is a map state on one engine.
type mapTable[K, M comparable, V any] interface {
	get(key K, mapKey M) (V, bool, error)
	set(key K, mapKey M, value V) error
	remove(key K, mapKey M) error
	clear(key K) error
	prefetch(key K, mapKey M)
	prefetchEntries(key K)
	// entries visits a span in order, or all entries in none if that is nil.
	entries(key K, order *span[M], visit func(M, V) error) error
	// each visits the entries of one key together.
	each(visit func(K, M, V) error) error
}

// NewMap opens a map state, which is empty unless it was restored.
func NewMap[K, M comparable, V any](s *Store, name string, keys Codec[K], mapKeys Codec[M], values Codec[V], opts ...Option) (*Map[K, M, V], error) {
	want := archive.State{Name: name, Kind: "map", Key: keys.Name, MapKey: mapKeys.Name, Value: values.Name}
	return openState(s, want, opts, withMapKeys(codingOf(keys, values), mapKeys), func(st *state) *Map[K, M, V] {
		m := &Map[K, M, V]{state: st, canonical: keys.canonical, mapKeys: mapKeys, guard: newGuard(values)}
		coder, copies := &keyCoder[K]{store: s, id: st.ID, codec: keys}, newCopier(values)
		if st.expiry != nil {
			table, sweep := newMapTable(st, coder, mapKeys, stampedCodec(values), stampedCopier(copies), stampedGuard(m.guard))
			m.table, m.modify = expiringMaps[K, M, V]{table, expireWith(st.expiry, sweep)}, expiringModifier(st.expiry, table.modify)
		} else {
			table, _ := newMapTable(st, coder, mapKeys, values, copies, m.guard)
			m.table, m.modify = table, table.modify
		}
		return m
	})
}

func newMapTable[K, M comparable, V any](st *state, keys *keyCoder[K], mapKeys Codec[M], codec Codec[V], copies copier[V], guard guard[V]) (*hotMaps[K, M, V], sweeper[V]) {
	var table interface {
		mapTable[K, M, V]
		take(K, M) (V, bool, error)
		keep(K, M, V) error
		sweep(func(V) bool) (bool, error)
	}
	if db := keys.store.db; db != nil {
		// Scans are common here, and each would have to empty a write-back cache first.
		table = &kvMaps[K, M, V]{kvTable: newKVTable(db, db, keys, codec), mapKeys: mapKeys}
	} else {
		t := newHeapMaps(st, keys, mapKeys, codec, copies)
		table, st.heap = t, t
	}
	var scratch []byte
	own := func(key K, mapKey M) (_ K, _ M, err error) {
		if key, err = keys.checkNew(key); err == nil {
			mapKey, err = ownKey(&mapKeys, &scratch, mapKey)
		}
		return key, mapKey, err
	}
	return &hotMaps[K, M, V]{table, newHot(st, lender[K, M, V]{table.take, table.keep, table.set, own}, copies, guard)}, table.sweep
}

// Get returns an entry of the key's map, or the zero value and false.
func (m *Map[K, M, V]) Get(key K, mapKey M) (value V, ok bool, err error) {
	if err = m.state.readable(); err == nil {
		value, ok, err = m.table.get(m.canonical.of(key), m.mapKeys.canonical.of(mapKey))
	}
	return value, ok, inState(m.state.Name, err)
}

// Prefetch announces that an entry will soon be read, as Value.Prefetch does.
func (m *Map[K, M, V]) Prefetch(key K, mapKey M) {
	if m.state.store.db != nil {
		m.table.prefetch(m.canonical.of(key), m.mapKeys.canonical.of(mapKey))
	}
}

// PrefetchEntries announces a loop over the key's map, or a Clear. Only a map of up to 64 KiB gains by it.
func (m *Map[K, M, V]) PrefetchEntries(key K) {
	if m.state.store.db != nil {
		m.table.prefetchEntries(m.canonical.of(key))
	}
}

// Set writes an entry of the key's map.
func (m *Map[K, M, V]) Set(key K, mapKey M, value V) error {
	if err := m.state.writable(); err != nil {
		return inState(m.state.Name, err)
	}
	if err := m.guard.check(value); err != nil {
		return inState(m.state.Name, err)
	}
	return inState(m.state.Name, m.table.set(m.canonical.of(key), m.mapKeys.canonical.of(mapKey), value))
}

// Update sets an entry to what change makes of its value, or of the zero value if it has none.
func (m *Map[K, M, V]) Update(key K, mapKey M, change func(V) V) error {
	value, _, err := m.Get(key, mapKey)
	if err != nil {
		return err
	}
	return m.Set(key, mapKey, change(value))
}

// Modify has change work on an entry's value in place, as Value.Modify does.
func (m *Map[K, M, V]) Modify(key K, mapKey M, change func(*V) error) error {
	if err := m.state.writable(); err != nil {
		return inState(m.state.Name, err)
	}
	return inState(m.state.Name, m.modify(m.canonical.of(key), m.mapKeys.canonical.of(mapKey), change))
}

// Delete removes an entry of the key's map.
func (m *Map[K, M, V]) Delete(key K, mapKey M) error {
	if err := m.state.writable(); err != nil {
		return inState(m.state.Name, err)
	}
	return inState(m.state.Name, m.table.remove(m.canonical.of(key), m.mapKeys.canonical.of(mapKey)))
}

// Clear empties the key's map.
func (m *Map[K, M, V]) Clear(key K) error {
	if err := m.state.writable(); err != nil {
		return inState(m.state.Name, err)
	}
	return inState(m.state.Name, m.table.clear(m.canonical.of(key)))
}

// Entries yields the entries of the key's map, in no set order.
func (m *Map[K, M, V]) Entries(key K) iter.Seq2[Entry[M, V], error] { return m.walk(key, nil) }

// Keys yields every key that has a map.
func (m *Map[K, M, V]) Keys() iter.Seq2[K, error] {
	return iterate(m.state, func(visit func(K) error) error {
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
