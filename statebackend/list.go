package statebackend

import (
	"cmp"
	"iter"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// List is a state with a list for each key. A list that is empty does not exist.
type List[K comparable, V any] struct {
	state     *state
	canonical canonical[K]
	table     listTable[K, V]
	guard     guard[V]
}

// listTable is a list state on one engine. Its values are never empty.
type listTable[K comparable, V any] interface {
	valueTable[K, []V]
	add(key K, values []V) error
}

// NewList opens a list state, which is empty unless it was restored.
func NewList[K comparable, V any](s *Store, name string, keys Codec[K], values Codec[V], opts ...Option) (*List[K, V], error) {
	want := archive.State{Name: name, Kind: "list", Key: keys.Name, Value: values.Name}
	return openState(s, want, opts, codingOf(keys, values), func(st *state) *List[K, V] {
		l := &List[K, V]{state: st, canonical: keys.canonical, guard: newGuard(values)}
		coder, copies := &keyCoder[K]{store: s, id: st.ID, codec: keys}, newCopier(values)
		if st.expiry != nil {
			table, sweep := newListTable(st, coder, stampedCodec(values), stampedCopier(copies))
			l.table = expiringLists[K, V]{table, expireWith(st.expiry, sweep)}
		} else {
			l.table, _ = newListTable(st, coder, values, copies)
		}
		return l
	})
}

func newListTable[K comparable, V any](st *state, keys *keyCoder[K], codec Codec[V], copies copier[V]) (listTable[K, V], sweeper[V]) {
	if db := keys.store.db; db != nil {
		t := &kvLists[K, V]{kvValues[K, []V]{newKVTable(db, db, keys, listCodec(codec))}}
		return t, t.sweepElements
	}
	t := &heapLists[K, V]{
		heapValues: heapValues[K, []V]{heapBase: newHeapBase[K, []V](st, keys), codec: listCodec(codec), copies: listCopier(copies)},
		elements:   copies,
	}
	st.heap = t
	return t, t.sweepElements
}

// listCodec writes each element after its length, so that joining two encodings joins the lists.
func listCodec[V any](element Codec[V]) Codec[[]V] {
	return Codec[[]V]{
		Append: func(dst []byte, values []V) (_ []byte, err error) {
			for _, v := range values {
				// The element is encoded at the end of dst, copied behind itself with its length, and
				// moved back: a codec is shared between goroutines, so it can keep no buffer.
				start := len(dst)
				if dst, err = element.Append(dst, v); err != nil {
					return dst, err
				}
				end := len(dst)
				dst = archive.AppendField(dst, dst[start:end])
				dst = append(dst[:start], dst[end:]...)
			}
			return dst, nil
		},
		Decode: func(src []byte) (values []V, _ error) {
			for len(src) > 0 {
				field, rest, err := archive.CutField(src)
				if err != nil {
					return nil, err
				}
				v, err := element.Decode(field)
				if err != nil {
					return nil, err
				}
				values, src = append(values, v), rest
			}
			return values, nil
		},
	}
}

// Append adds values to the end of the key's list, without reading it.
func (l *List[K, V]) Append(key K, values ...V) error {
	if err := cmp.Or(l.state.writable(), l.guard.check(values...)); err != nil || len(values) == 0 {
		return inState(l.state.Name, err)
	}
	return inState(l.state.Name, l.table.add(l.canonical.of(key), values))
}

// Get returns the key's list, or nil.
func (l *List[K, V]) Get(key K) (values []V, err error) {
	if err = l.state.readable(); err == nil {
		values, _, err = l.table.get(l.canonical.of(key))
	}
	return values, inState(l.state.Name, err)
}

// Prefetch announces a Get, as Value.Prefetch does. Append needs none.
func (l *List[K, V]) Prefetch(key K) {
	if l.state.store.db != nil {
		l.table.prefetch(l.canonical.of(key))
	}
}

// Set replaces the key's list.
func (l *List[K, V]) Set(key K, values []V) error {
	if err := cmp.Or(l.state.writable(), l.guard.check(values...)); err != nil {
		return inState(l.state.Name, err)
	}
	if len(values) == 0 {
		return inState(l.state.Name, l.table.clear(l.canonical.of(key)))
	}
	return inState(l.state.Name, l.table.set(l.canonical.of(key), values))
}

// Clear empties the key's list.
func (l *List[K, V]) Clear(key K) error { return l.Set(key, nil) }

// All yields every key with its list.
func (l *List[K, V]) All() iter.Seq2[Entry[K, []V], error] {
	return iterate(l.state, func(visit func(Entry[K, []V]) error) error {
		return l.table.each(func(key K, values []V) error { return visit(Entry[K, []V]{key, values}) })
	})
}
