package statebackend

// hotValues is a value state's table behind its hot values.
type hotValues[K comparable, V any] struct {
	table valueTable[K, V]
	*hot[K, none, V]
}

func (t *hotValues[K, V]) get(key K) (V, bool, error) {
	if v := t.find(key, none{}); v != nil && !v.isNew {
		return v.get()
	}
	return t.table.get(key)
}

func (t *hotValues[K, V]) prefetch(key K) {
	if t.find(key, none{}) == nil {
		t.table.prefetch(key)
	}
}

func (t *hotValues[K, V]) set(key K, value V) error {
	return t.overwritten(key, none{}, t.table.set(key, value))
}

func (t *hotValues[K, V]) clear(key K) error { return t.overwritten(key, none{}, t.table.clear(key)) }

func (t *hotValues[K, V]) each(visit func(K, V) error) error {
	if err := t.putBack(); err != nil {
		return err
	}
	return t.table.each(visit)
}

// hotMaps is a map state's table behind its hot values.
type hotMaps[K, M comparable, V any] struct {
	table mapTable[K, M, V]
	*hot[K, M, V]
}

func (t *hotMaps[K, M, V]) get(key K, mapKey M) (V, bool, error) {
	if v := t.find(key, mapKey); v != nil && !v.isNew {
		return v.get()
	}
	return t.table.get(key, mapKey)
}

func (t *hotMaps[K, M, V]) prefetch(key K, mapKey M) {
	if t.find(key, mapKey) == nil {
		t.table.prefetch(key, mapKey)
	}
}

func (t *hotMaps[K, M, V]) prefetchEntries(key K) { t.table.prefetchEntries(key) }

func (t *hotMaps[K, M, V]) set(key K, mapKey M, value V) error {
	return t.overwritten(key, mapKey, t.table.set(key, mapKey, value))
}

func (t *hotMaps[K, M, V]) remove(key K, mapKey M) error {
	return t.overwritten(key, mapKey, t.table.remove(key, mapKey))
}

func (t *hotMaps[K, M, V]) clear(key K) error {
	if err := t.table.clear(key); err != nil {
		return err
	}
	for _, v := range t.ofKey(key) {
		v.discard()
	}
	return nil
}

func (t *hotMaps[K, M, V]) entries(key K, order *span[M], visit func(M, V) error) error {
	for _, v := range t.ofKey(key) {
		if err := v.putBack(); err != nil {
			return err
		}
	}
	return t.table.entries(key, order, visit)
}

func (t *hotMaps[K, M, V]) each(visit func(K, M, V) error) error {
	if err := t.putBack(); err != nil {
		return err
	}
	return t.table.each(visit)
}
