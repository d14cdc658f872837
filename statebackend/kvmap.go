package statebackend

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

// kvMaps keeps each map entry as a record of its own.
type kvMaps[K, M comparable, V any] struct {
	kvTable[K, V]
	mapKeys Codec[M]
	record  []byte
}

func (t *kvMaps[K, M, V]) recordOf(key K, mapKey M) ([]byte, error) {
	prefix, err := t.keys.encodeChecked(key)
	if err == nil {
		t.record, err = t.mapKeys.Append(append(t.record[:0], prefix...), mapKey)
	}
	if err == nil && !t.mapKeys.exact {
		_, err = decodeSame(&t.mapKeys, t.record[len(prefix):], mapKey)
	}
	return t.record, err
}

func (t *kvMaps[K, M, V]) get(key K, mapKey M) (value V, ok bool, err error) {
	record, err := t.recordOf(key, mapKey)
	if err != nil {
		return value, false, err
	}
	return t.read(record)
}

func (t *kvMaps[K, M, V]) prefetch(key K, mapKey M) {
	if record, err := t.recordOf(key, mapKey); err == nil {
		t.db.Prefetch(record)
	}
}

func (t *kvMaps[K, M, V]) prefetchEntries(key K) {
	if prefix, err := t.keys.encode(key); err == nil {
		t.db.PrefetchFamily(prefix)
	}
}

func (t *kvMaps[K, M, V]) set(key K, mapKey M, value V) error {
	record, err := t.recordOf(key, mapKey)
	if err != nil {
		return err
	}
	return t.write(record, value)
}

func (t *kvMaps[K, M, V]) take(key K, mapKey M) (V, bool, error) { return t.get(key, mapKey) }
func (t *kvMaps[K, M, V]) keep(key K, mapKey M, value V) error   { return t.set(key, mapKey, value) }

func (t *kvMaps[K, M, V]) remove(key K, mapKey M) error {
	record, err := t.recordOf(key, mapKey)
	if err != nil {
		return err
	}
	return t.kv.Delete(record)
}

// clear deletes entry by entry. Range deletions slow every later read once there are many.
func (t *kvMaps[K, M, V]) clear(key K) error {
	return t.walk(key, nil, func(record, _, _ []byte) error { return t.kv.Delete(record) })
}

func (t *kvMaps[K, M, V]) entries(key K, order *span[M], visit func(M, V) error) error {
	return t.walk(key, order, func(_, encodedKey, encodedValue []byte) error {
		mapKey, keyErr := t.mapKeys.Decode(encodedKey)
		value, valueErr := t.codec.Decode(encodedValue)
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return err
		}
		return visit(mapKey, value)
	})
}

// walk visits the records of a key's map, as they were when it began.
func (t *kvMaps[K, M, V]) walk(key K, order *span[M], visit func(record, mapKey, value []byte) error) error {
	prefix, err := t.keys.encodeChecked(key)
	if err != nil {
		return err
	}
	spans := []engine.Span{{Lower: bytes.Clone(prefix), Upper: engine.PrefixEnd(prefix)}}
	if order != nil {
		if spans, err = t.spansOf(spans[0], order); err != nil {
			return err
		}
	}
	rangeErr := t.db.Range(prefix, spans, order != nil && order.descending, func(record, value []byte) bool {
		err = visit(record, record[len(prefix):], value)
		return err == nil
	})
	return cmp.Or(err, rangeErr)
}

// spansOf returns the parts of a whole map's records that have a span of its keys, in the order of the
// walk. Negative numbers are stored as their two's complement, so they lie after all the others.
func (t *kvMaps[K, M, V]) spansOf(whole engine.Span, order *span[M]) ([]engine.Span, error) {
	prefix, spans := whole.Lower, []engine.Span{whole}
	if t.mapKeys.signed {
		negative := slices.Concat(prefix, []byte{signBit})
		spans = []engine.Span{{Lower: negative, Upper: whole.Upper}, {Lower: prefix, Upper: negative}}
	}
	// The bounds cut the list down to spans[first:last+1].
	first, last := 0, len(spans)-1
	for _, b := range []*Bound[M]{order.lower, order.upper} {
		if b == nil {
			continue
		}
		edge, err := t.mapKeys.Append(bytes.Clone(prefix), b.key)
		if err != nil {
			return nil, err
		}
		in := len(spans) - 1
		if t.mapKeys.signed && edge[len(prefix)] >= signBit {
			in = 0
		}
		if b.upper == b.inclusive { // the edge comes right after the key
			edge = append(edge, 0)
		}
		if b.upper {
			spans[in].Upper, last = edge, in
		} else {
			spans[in].Lower, first = edge, in
		}
	}
	if spans = slices.DeleteFunc(spans[first:last+1], engine.Span.IsEmpty); order.descending {
		slices.Reverse(spans)
	}
	return spans, nil
}

func (t *kvMaps[K, M, V]) each(visit func(K, M, V) error) error {
	return t.scan(t.kv, t.keys.prefix(), nil, func(record []byte, value V) error {
		key, mapKey, err := decodeMapKey(t.keys, t.mapKeys, record)
		if err != nil {
			return err
		}
		return visit(key, mapKey, value)
	})
}
