package statebackend

import (
	"iter"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Value is a state with one value for each key.
type Value[K comparable, V any] struct {
	store *Store
	name  string
	table valueTable[K, V]
	guard guard[V]
	// direct is the table if it is on the heap and a value can be overwritten with no more ado.
	direct *heapValues[K, V]
}

// valueTable is a value state on one engine.
type valueTable[K comparable, V any] interface {
	get(key K) (V, bool, error)
	set(key K, value V) error
	clear(key K) error
	each(visit func(K, V) error) error
	prefetch(key K)
}

// NewValue opens a value state, which is empty unless it was restored.
func NewValue[K comparable, V any](s *Store, name string, keys Codec[K], values Codec[V], opts ...Option) (*Value[K, V], error) {
	want := archive.State{Name: name, Kind: "value", Key: keys.Name, Value: values.Name}
	return openState(s, want, opts, codingOf(keys, values), func(st *state) *Value[K, V] {
		v := &Value[K, V]{store: s, name: name, guard: newGuard(values)}
		coder, copies := &keyCoder[K]{store: s, id: st.ID, codec: keys}, newCopier(values)
		if st.expiry != nil {
			table, sweep := newValueTable(st, coder, stampedCodec(values), stampedCopier(copies))
			v.table = expiringValues[K, V]{table, expireWith(st.expiry, sweep)}
			return v
		}
		v.table, _ = newValueTable(st, coder, values, copies)
		if copies.clone == nil && copies.size == nil && v.guard == nil {
			v.direct, _ = v.table.(*heapValues[K, V])
		}
		return v
	})
}

func newValueTable[K comparable, V any](st *state, keys *keyCoder[K], codec Codec[V], copies copier[V]) (valueTable[K, V], sweeper[V]) {
	if db := keys.store.db; db != nil {
		t := &kvValues[K, V]{kvTable: newKVTable(db, db.Cached(), keys, codec)}
		return t, t.sweep
	}
	t := &heapValues[K, V]{heapBase: newHeapBase[K, V](st, keys), codec: codec, copies: copies}
	st.heap = t
	return t, t.sweep
}

// Get returns the key's value, or the zero value and false.
func (v *Value[K, V]) Get(key K) (value V, ok bool, err error) {
	if err = v.store.readable(); err == nil {
		value, ok, err = v.table.get(key)
	}
	return value, ok, inState(v.name, err)
}

// Prefetch announces that the key will soon be read. Pebble starts to read it, and the heap does
// nothing. It changes no result, and leaves any error to that read. See LookAhead.
func (v *Value[K, V]) Prefetch(key K) {
	if v.store.db != nil {
		v.table.prefetch(key)
	}
}

// Set gives the key a value.
func (v *Value[K, V]) Set(key K, value V) error {
	if err := v.store.writable(); err != nil {
		return inState(v.name, err)
	}
	if v.guard != nil {
		if err := v.guard(value); err != nil {
			return inState(v.name, err)
		}
	}
	return inState(v.name, v.table.set(key, value))
}

// Update sets the key to what change makes of its value, or of the zero value if it has none.
func (v *Value[K, V]) Update(key K, change func(V) V) error {
	if t := v.direct; t != nil && v.store.writable() == nil {
		if stored := t.table.Modify(t.clock, key); stored != nil {
			before := t.clock.Changes()
			value := change(*stored)
			if t.clock.Changes() != before { // change itself used the state
				return v.Set(key, value)
			}
			*stored = value
			return nil
		}
	}
	value, _, err := v.Get(key)
	if err != nil {
		return err
	}
	return v.Set(key, change(value))
}

// Clear removes the key's value.
func (v *Value[K, V]) Clear(key K) error {
	if err := v.store.writable(); err != nil {
		return inState(v.name, err)
	}
	return inState(v.name, v.table.clear(key))
}

// All yields every key with its value.
func (v *Value[K, V]) All() iter.Seq2[Entry[K, V], error] {
	return iterate(v.store, v.name, func(visit func(Entry[K, V]) error) error {
		return v.table.each(func(key K, value V) error { return visit(Entry[K, V]{key, value}) })
	})
}
