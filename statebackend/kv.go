package statebackend

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

// kvTable is what all kinds of state have on an engine that holds bytes.
type kvTable[K comparable, V any] struct {
	db      engine.DB
	kv      engine.KV // db, or its cache
	keys    *keyCoder[K]
	codec   Codec[V]
	encoded []byte
	cursor  []byte // of the sweep
}

func newKVTable[K comparable, V any](db engine.DB, kv engine.KV, keys *keyCoder[K], codec Codec[V]) kvTable[K, V] {
	return kvTable[K, V]{db: db, kv: kv, keys: keys, codec: codec}
}

func (t *kvTable[K, V]) read(record []byte) (value V, ok bool, err error) {
	encoded, ok, err := t.kv.Get(record)
	if ok {
		value, err = t.codec.Decode(encoded)
	}
	return value, ok && err == nil, err
}

func (t *kvTable[K, V]) write(record []byte, value V) (err error) {
	if t.encoded, err = t.codec.Append(t.encoded[:0], value); err != nil {
		return err
	}
	return t.kv.Set(record, t.encoded)
}

func (t *kvTable[K, V]) scan(kv engine.KV, prefix, from []byte, visit func(record []byte, value V) error) (err error) {
	scanErr := kv.Scan(prefix, from, func(record, encoded []byte) bool {
		var value V
		if value, err = t.codec.Decode(encoded); err == nil {
			err = visit(record, value)
		}
		return err == nil
	})
	return cmp.Or(err, scanErr)
}

// step visits the sweep's next few records. Only a pass's first step empties the cache into the
// engine, so a value may be stale.
func (t *kvTable[K, V]) step(visit func(record []byte, value V) error) (done bool, err error) {
	var kv engine.KV = t.db
	from, left := t.cursor, sweepStep
	if from == nil {
		kv = t.kv
	}
	t.cursor = nil
	err = t.scan(kv, t.keys.prefix(), from, func(record []byte, value V) error {
		if left--; left < 0 {
			t.cursor = bytes.Clone(record)
			return errStopped
		}
		return visit(record, value)
	})
	if t.cursor != nil {
		return false, nil
	}
	return true, err
}

func (t *kvTable[K, V]) sweep(expired func(V) bool) (bool, error) {
	return t.step(func(record []byte, value V) error {
		if !expired(value) {
			return nil
		}
		if current, ok, err := t.read(record); !ok || !expired(current) {
			return err
		}
		return t.kv.Delete(record)
	})
}

type kvValues[K comparable, V any] struct{ kvTable[K, V] }

func (t *kvValues[K, V]) get(key K) (value V, ok bool, err error) {
	record, err := t.keys.encodeChecked(key)
	if err != nil {
		return value, false, err
	}
	return t.read(record)
}

func (t *kvValues[K, V]) prefetch(key K) {
	if record, err := t.keys.encode(key); err == nil {
		t.db.Prefetch(record)
	}
}

func (t *kvValues[K, V]) set(key K, value V) error {
	record, err := t.keys.encodeChecked(key)
	if err != nil {
		return err
	}
	return t.write(record, value)
}

func (t *kvValues[K, V]) take(key K) (V, bool, error) { return t.get(key) }
func (t *kvValues[K, V]) keep(key K, value V) error   { return t.set(key, value) }

func (t *kvValues[K, V]) clear(key K) error {
	record, err := t.keys.encodeChecked(key)
	if err != nil {
		return err
	}
	return t.kv.Delete(record)
}

func (t *kvValues[K, V]) each(visit func(K, V) error) error {
	return t.scan(t.kv, t.keys.prefix(), nil, func(record []byte, value V) error {
		key, _, err := t.keys.decode(record)
		if err != nil {
			return err
		}
		return visit(key, value)
	})
}

type kvLists[K comparable, V any] struct{ kvValues[K, []V] }

func (t *kvLists[K, V]) add(key K, values []V) error {
	record, err := t.keys.encodeChecked(key)
	if err != nil {
		return err
	}
	if t.encoded, err = t.codec.Append(t.encoded[:0], values); err != nil {
		return err
	}
	return t.db.Append(record, t.encoded)
}

func (t *kvLists[K, V]) sweepElements(expired func(V) bool) (bool, error) {
	return t.step(func(record []byte, values []V) error {
		switch live := slices.DeleteFunc(values, expired); len(live) {
		case len(values):
			return nil
		case 0:
			return t.kv.Delete(record)
		default:
			return t.write(record, live)
		}
	})
}
