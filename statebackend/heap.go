package statebackend

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/allocd/allocd/statebackend/internal/cow"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// heapBase is what all kinds of state have on the heap: a table from each key to a T.
type heapBase[K comparable, T any] struct {
	table    cow.Table[K, T]
	clock    *cow.Clock
	keys     *keyCoder[K]
	keySizes copier[K]
	meter    *meter
	cursor   uint64 // of the sweep
}

func newHeapBase[K comparable, T any](st *state, keys *keyCoder[K]) heapBase[K, T] {
	return heapBase[K, T]{clock: cow.NewClock(), keys: keys, keySizes: newCopier(keys.codec), meter: &st.meter}
}

func (b *heapBase[K, T]) keyBytes(key K) int64 { return cow.EntrySize[K, T]() + b.keySizes.bytes(key) }

// insert adds a new key, whose T points to so many bytes.
func (b *heapBase[K, T]) insert(key K, value T, bytes int64) error {
	key, err := b.keys.checkNew(key)
	if err == nil {
		err = b.meter.charge(b.keyBytes(key) + bytes)
	}
	if err == nil {
		b.table.Insert(b.clock, key, value)
	}
	return err
}

// drop removes a key that is there, whose T points to so many bytes.
func (b *heapBase[K, T]) drop(key K, bytes int64) {
	b.table.Delete(b.clock, key)
	b.meter.force(-b.keyBytes(key) - bytes)
}

// freeze returns a walk over the table as it is now, which is good until clock.Unpin.
func (b *heapBase[K, T]) freeze() func(visit func(K, T) error) error {
	b.clock.Pin()
	frozen := b.table
	return func(visit func(K, T) error) error { return walkTable(&frozen, visit) }
}

func walkTable[K comparable, T any](table *cow.Table[K, T], visit func(K, T) error) (err error) {
	table.Each(func(key K, value T) bool {
		err = visit(key, value)
		return err == nil
	})
	return err
}

// step looks at the sweep's next few keys, and returns those that pick chose.
func (b *heapBase[K, T]) step(pick func(T) bool) (picked []K, done bool) {
	b.cursor = b.table.Step(b.cursor, func(key K, value T) bool {
		if pick(value) {
			picked = append(picked, key)
		}
		return true
	})
	return picked, b.cursor == 0
}

type heapValues[K comparable, V any] struct {
	heapBase[K, V]
	codec  Codec[V]
	copies copier[V]
}

func (t *heapValues[K, V]) get(key K) (value V, ok bool, err error) {
	if stored := t.table.Find(t.clock, key); stored != nil {
		value, err = t.copies.copy(*stored)
		return value, err == nil, err
	}
	return value, false, t.keys.checkAbsent(key)
}

func (*heapValues[K, V]) prefetch(K) {}

func (t *heapValues[K, V]) set(key K, value V) error {
	value, err := t.copies.copy(value)
	if err != nil {
		return err
	}
	return t.keep(key, value)
}

// take removes a value, for the caller to change.
func (t *heapValues[K, V]) take(key K) (value V, ok bool, err error) {
	stored := t.table.Find(t.clock, key)
	if stored == nil {
		return value, false, nil
	}
	if value = *stored; t.clock.Pinned() {
		if value, err = t.copies.copy(value); err != nil {
			return value, false, err
		}
	}
	t.drop(key, t.copies.bytes(*stored))
	return value, true, nil
}

// keep stores a value that nobody else can change.
func (t *heapValues[K, V]) keep(key K, value V) error {
	stored := t.table.Modify(t.clock, key)
	if stored == nil {
		return t.insert(key, value, t.copies.bytes(value))
	}
	if err := t.meter.charge(t.copies.bytes(value) - t.copies.bytes(*stored)); err != nil {
		return err
	}
	*stored = value
	return nil
}

func (t *heapValues[K, V]) clear(key K) error {
	if stored := t.table.Find(t.clock, key); stored != nil {
		t.drop(key, t.copies.bytes(*stored))
		return nil
	}
	return t.keys.checkAbsent(key)
}

func (t *heapValues[K, V]) each(visit func(K, V) error) error {
	walk := t.freeze()
	defer t.clock.Unpin()
	return walk(func(key K, value V) error {
		value, err := t.copies.copy(value)
		if err != nil {
			return err
		}
		return visit(key, value)
	})
}

func (t *heapValues[K, V]) sweep(expired func(V) bool) (bool, error) {
	keys, done := t.step(expired)
	for _, key := range keys {
		t.drop(key, t.copies.bytes(*t.table.Find(t.clock, key)))
	}
	return done, nil
}

func (t *heapValues[K, V]) load(record, encoded []byte) error {
	key, _, err := t.keys.decode(record)
	if err != nil {
		return err
	}
	value, err := t.codec.Decode(encoded)
	if err != nil {
		return err
	}
	return t.keep(key, value)
}

func (t *heapValues[K, V]) snapshot() engine.Snapshot {
	walk, keys, codec := t.freeze(), t.keys.fork(), t.codec
	return engine.Snapshot{Release: t.clock.Unpin, Each: func(yield func(key, value []byte) error) error {
		var encoded []byte
		return walk(func(key K, value V) error {
			record, err := keys.encode(key)
			if err != nil {
				return err
			}
			if encoded, err = codec.Append(encoded[:0], value); err != nil {
				return unencodable(key, err)
			}
			return yield(record, encoded)
		})
	}}
}

// unencodable names the value that stops a snapshot: one that was changed in place, or whose codec is not
// repeatable.
func unencodable(key any, err error) error {
	return fmt.Errorf("the value of key %.100q cannot be encoded; replace or clear it: %w", fmt.Sprint(key), err)
}

// heapLists appends in place. A snapshot holds the list's old length, and never looks past it.
type heapLists[K comparable, V any] struct {
	heapValues[K, []V]
	elements copier[V]
}

func listCopier[V any](element copier[V]) copier[[]V] {
	return copier[[]V]{
		clone: func(values []V) ([]V, error) { return element.appendCopies(nil, values) },
		size: func(values []V) int {
			var v V
			n := int64(len(values)) * (int64(unsafe.Sizeof(v)) * 5 / 4) // with room to grow
			for i := 0; element.size != nil && i < len(values); i++ {
				n += element.bytes(values[i])
			}
			return int(n)
		},
	}
}

func (t *heapLists[K, V]) add(key K, values []V) error {
	stored := t.table.Modify(t.clock, key)
	if stored == nil {
		return t.set(key, values)
	}
	longer, err := t.elements.appendCopies(*stored, values)
	if err == nil {
		err = t.meter.charge(t.copies.bytes(longer[len(*stored):]))
	}
	if err == nil {
		*stored = longer
	}
	return err
}

func (t *heapLists[K, V]) sweepElements(expired func(V) bool) (done bool, err error) {
	keys, done := t.step(func(values []V) bool { return slices.ContainsFunc(values, expired) })
	for _, key := range keys {
		values := *t.table.Find(t.clock, key)
		// Two copies: the first spares a snapshot, the second lets go of the dead elements' room.
		if live := slices.Clone(slices.DeleteFunc(slices.Clone(values), expired)); len(live) == 0 {
			t.drop(key, t.copies.bytes(values))
		} else if err := t.keep(key, live); err != nil {
			return false, err
		}
	}
	return done, nil
}
