package statebackend

import (
	"iter"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Value is a state with one value for each key.
type Value[K comparable, V any] struct {
	state     *state
	canonical canonical[K]
	table     valueTable[K, V]
	guard     guard[V]
	modify    modifier[K, none, V]
	// direct is the table if it is on the heap and a value can be overwritten with no more ado.
	direct *heapValues[K, V]
	// records is the same for a table on an engine.
	records *kvValues[K, V]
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
		v := &Value[K, V]{state: st, canonical: keys.canonical, guard: newGuard(values)}
		coder, copies := &keyCoder[K]{store: s, id: st.ID, codec: keys}, newCopier(values)
		if st.expiry != nil {
			table, sweep := newValueTable(st, coder, stampedCodec(values), stampedCopier(copies), stampedGuard(v.guard))
			v.table, v.modify = expiringValues[K, V]{table, expireWith(st.expiry, sweep)}, expiringModifier(st.expiry, table.modify)
			return v
		}
		table, _ := newValueTable(st, coder, values, copies, v.guard)
		v.table, v.modify = table, table.modify
		if v.guard == nil {
			v.records, _ = table.table.(*kvValues[K, V])
			if copies.clone == nil && copies.size == nil {
				v.direct, _ = table.table.(*heapValues[K, V])
			}
		}
		return v
	})
}

func newValueTable[K comparable, V any](st *state, keys *keyCoder[K], codec Codec[V], copies copier[V], guard guard[V]) (*hotValues[K, V], sweeper[V]) {
	var table interface {
		valueTable[K, V]
		take(K) (V, bool, error)
		keep(K, V) error
		sweep(func(V) bool) (bool, error)
	}
	if db := keys.store.db; db != nil {
		table = &kvValues[K, V]{kvTable: newKVTable(db, db.Cached(), keys, codec)}
	} else {
		t := &heapValues[K, V]{heapBase: newHeapBase[K, V](st, keys), codec: codec, copies: copies}
		table, st.heap = t, t
	}
	return &hotValues[K, V]{table, newHot(st, lender[K, none, V]{
		take: func(key K, _ none) (V, bool, error) { return table.take(key) },
		keep: func(key K, _ none, value V) error { return table.keep(key, value) },
		set:  func(key K, _ none, value V) error { return table.set(key, value) },
		own: func(key K, _ none) (K, none, error) {
			key, err := keys.checkNew(key)
			return key, none{}, err
		},
	}, copies, guard)}, table.sweep
}

// Get returns the key's value, or the zero value and false.
func (v *Value[K, V]) Get(key K) (value V, ok bool, err error) {
	if err = v.state.readable(); err == nil {
		value, ok, err = v.table.get(v.canonical.of(key))
	}
	return value, ok, inState(v.state.Name, err)
}

// Prefetch announces that the key will soon be read. Pebble starts to read it, and the heap does
// nothing. It changes no result, and leaves any error to that read. See LookAhead.
func (v *Value[K, V]) Prefetch(key K) {
	if v.state.store.db != nil {
		v.table.prefetch(v.canonical.of(key))
	}
}

// Set gives the key a value.
func (v *Value[K, V]) Set(key K, value V) error {
	if err := v.state.writable(); err != nil {
		return inState(v.state.Name, err)
	}
	if v.guard != nil {
		if err := v.guard(value); err != nil {
			return inState(v.state.Name, err)
		}
	}
	return inState(v.state.Name, v.table.set(v.canonical.of(key), value))
}

// Update sets the key to what change makes of its value, or of the zero value if it has none.
func (v *Value[K, V]) Update(key K, change func(V) V) error {
	if t := v.direct; t != nil && (v.state.isPlainlyWritable() || v.state.writable() == nil) {
		if stored := t.table.Modify(t.clock, v.canonical.of(key)); stored != nil {
			before := t.clock.Changes()
			value := change(*stored)
			if t.clock.Changes() != before { // change itself used the state
				return v.Set(key, value)
			}
			*stored = value
			return nil
		}
	}
	if v.records != nil && v.state.writable() == nil {
		return v.updateRecord(v.records, key, change)
	}
	value, _, err := v.Get(key)
	if err != nil {
		return err
	}
	return v.Set(key, change(value))
}

// updateRecord encodes the key once, for both the read and the write.
func (v *Value[K, V]) updateRecord(t *kvValues[K, V], key K, change func(V) V) error {
	var value V
	record, err := t.keys.encodeChecked(v.canonical.of(key))
	if err == nil {
		value, _, err = t.read(record)
	}
	if err != nil {
		return inState(v.state.Name, err)
	}
	before := t.keys.encoded
	if value = change(value); t.keys.encoded != before || v.state.writable() != nil { // change itself used the state
		return v.Set(key, value)
	}
	return inState(v.state.Name, t.write(record, value))
}

// Modify has change work on the key's value in place, or on the zero value if it has none. While the key
// is in steady use, the value is neither copied nor encoded, and yet no checkpoint or loop sees a later change.
//
// Change must keep no reference to any part of the value, and put none into it that others hold. It may use the
// store. If it fails or panics, a key without a value stays so, and any other keeps what change has done so far.
//
// The codec gets the value only later. If it cannot hold it, checkpoints fail until the key is set or cleared.
func (v *Value[K, V]) Modify(key K, change func(*V) error) error {
	if err := v.state.writable(); err != nil {
		return inState(v.state.Name, err)
	}
	v.direct, v.records = nil, nil // they would pass by the hot values
	return inState(v.state.Name, v.modify(v.canonical.of(key), none{}, change))
}

// Clear removes the key's value.
func (v *Value[K, V]) Clear(key K) error {
	if err := v.state.writable(); err != nil {
		return inState(v.state.Name, err)
	}
	return inState(v.state.Name, v.table.clear(v.canonical.of(key)))
}

// All yields every key with its value.
func (v *Value[K, V]) All() iter.Seq2[Entry[K, V], error] {
	return iterate(v.state, func(visit func(Entry[K, V]) error) error {
		return v.table.each(func(key K, value V) error { return visit(Entry[K, V]{key, value}) })
	})
}
