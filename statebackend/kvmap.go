package statebackend

import "cmp"

// kvMaps keeps each map entry as a record of its own.
//
// A scan steps over every deleted entry until a compaction drops it, so a map that churns, such as a
// sliding window, would get slower with each event. For the small ones that do, churned remembers
// which records may exist, and those are looked up one by one instead.
type kvMaps[K, M comparable, V any] struct {
	kvTable[K, V]
	mapKeys Codec[M]
	record  []byte

	churned      map[string]recordSet // by the records' prefix
	churnedBytes int
}

type recordSet map[string]struct{}

const (
	maxChurnedEntries = 256
	maxChurnedBytes   = 1 << 20
	// A lookup costs about as much as this many steps of a scan.
	stepsPerLookup = 8
)

// recordOf returns the key of an entry's record, and the part of it that the map's entries share.
func (t *kvMaps[K, M, V]) recordOf(key K, mapKey M) (record, prefix []byte, err error) {
	if prefix, err = t.keys.encodeChecked(key); err == nil {
		t.record, err = t.mapKeys.Append(append(t.record[:0], prefix...), mapKey)
	}
	if err == nil && !t.mapKeys.exact {
		_, err = decodeSame(t.mapKeys, t.record[len(prefix):], mapKey)
	}
	return t.record, prefix, err
}

func (t *kvMaps[K, M, V]) get(key K, mapKey M) (value V, ok bool, err error) {
	record, _, err := t.recordOf(key, mapKey)
	if err != nil {
		return value, false, err
	}
	return t.read(record)
}

func (t *kvMaps[K, M, V]) prefetch(key K, mapKey M) {
	if record, _, err := t.recordOf(key, mapKey); err == nil {
		t.db.Prefetch(record)
	}
}

func (t *kvMaps[K, M, V]) set(key K, mapKey M, value V) error {
	record, prefix, err := t.recordOf(key, mapKey)
	if err != nil {
		return err
	}
	if set := t.churned[string(prefix)]; set != nil {
		t.remember(prefix, set, record)
	}
	return t.write(record, value)
}

func (t *kvMaps[K, M, V]) remove(key K, mapKey M) error {
	record, _, err := t.recordOf(key, mapKey)
	if err != nil {
		return err
	}
	return t.kv.Delete(record)
}

// clear deletes entry by entry. Range deletions slow every later read once there are many.
func (t *kvMaps[K, M, V]) clear(key K) error {
	return t.walk(key, func(record, _, _ []byte) error { return t.kv.Delete(record) })
}

func (t *kvMaps[K, M, V]) entries(key K, visit func(M, V) error) error {
	return t.walk(key, func(_, encodedKey, encodedValue []byte) error {
		mapKey, keyErr := t.mapKeys.Decode(encodedKey)
		value, valueErr := t.codec.Decode(encodedValue)
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return err
		}
		return visit(mapKey, value)
	})
}

// walk visits the records of a key's map, as they were when it began.
func (t *kvMaps[K, M, V]) walk(key K, visit func(record, mapKey, value []byte) error) error {
	encoded, err := t.keys.encodeChecked(key)
	if err != nil {
		return err
	}
	prefix := string(encoded)
	if set := t.churned[prefix]; set != nil {
		return t.walkChurned(prefix, set, visit)
	}
	visited := 0
	scanErr := t.kv.Scan(encoded, nil, func(record, value []byte) bool {
		visited++
		err = visit(record, record[len(prefix):], value)
		return err == nil
	})
	if scanErr == nil && t.keys.store.readable() == nil && t.db.Skipped() > stepsPerLookup*(visited+8) {
		scanErr = t.learn([]byte(prefix))
	}
	return cmp.Or(err, scanErr)
}

func (t *kvMaps[K, M, V]) walkChurned(prefix string, set recordSet, visit func(record, mapKey, value []byte) error) error {
	var found recordLog
	for record := range set {
		value, ok, err := t.kv.Get([]byte(record))
		if err != nil {
			return err
		}
		if ok {
			found.add([]byte(record), value)
		} else {
			delete(set, record)
			t.churnedBytes -= rememberedBytes(len(record))
		}
	}
	return found.each(func(record, value []byte) error { return visit(record, record[len(prefix):], value) })
}

func (t *kvMaps[K, M, V]) learn(prefix []byte) error {
	set := recordSet{}
	t.churned[string(prefix)] = set
	t.churnedBytes += 4 * rememberedBytes(len(prefix))
	err := t.kv.Scan(prefix, nil, func(record, _ []byte) bool { return t.remember(prefix, set, record) })
	if err != nil || t.churnedBytes > maxChurnedBytes {
		t.forgetAll()
	}
	return err
}

// remember adds a record to its map's set, or forgets that set and reports false.
func (t *kvMaps[K, M, V]) remember(prefix []byte, set recordSet, record []byte) bool {
	if _, known := set[string(record)]; known {
		return true
	}
	t.churnedBytes += rememberedBytes(len(record))
	switch {
	case t.churnedBytes > maxChurnedBytes:
		t.forgetAll()
	case len(set) == maxChurnedEntries:
		delete(t.churned, string(prefix)) // its bytes count until the next forgetAll
	default:
		set[string(record)] = struct{}{}
		return true
	}
	return false
}

func (t *kvMaps[K, M, V]) forgetAll() {
	clear(t.churned)
	t.churnedBytes = 0
}

func rememberedBytes(length int) int { return length + 48 }

func (t *kvMaps[K, M, V]) each(visit func(K, M, V) error) error {
	return t.scan(t.kv, t.keys.prefix(), nil, func(record []byte, value V) error {
		key, mapKey, err := decodeMapKey(t.keys, t.mapKeys, record)
		if err != nil {
			return err
		}
		return visit(key, mapKey, value)
	})
}
