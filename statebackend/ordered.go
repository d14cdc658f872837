package statebackend

import (
	"fmt"
	"iter"
)

// Bound is one end of a range of map keys.
type Bound[M any] struct {
	key              M
	upper, inclusive bool
}

// AtLeast bounds a range to the map keys from this one on.
func AtLeast[M any](mapKey M) Bound[M] { return Bound[M]{mapKey, false, true} }

// Above bounds a range to the map keys after this one.
func Above[M any](mapKey M) Bound[M] { return Bound[M]{mapKey, false, false} }

// AtMost bounds a range to the map keys up to and with this one.
func AtMost[M any](mapKey M) Bound[M] { return Bound[M]{mapKey, true, true} }

// Below bounds a range to the map keys before this one.
func Below[M any](mapKey M) Bound[M] { return Bound[M]{mapKey, true, false} }

// Ascend yields the entries of the key's map that lie within all of the bounds, the least map key first.
// It reads no others. The map keys' codec must be ordered: that of integers, strings or times, or
// Pairs of those. Strings are ordered by their bytes.
func (m *Map[K, M, V]) Ascend(key K, bounds ...Bound[M]) iter.Seq2[Entry[M, V], error] {
	return m.walk(key, newSpan(m.mapKeys.compare, bounds, false))
}

// Descend is Ascend with the greatest map key first.
func (m *Map[K, M, V]) Descend(key K, bounds ...Bound[M]) iter.Seq2[Entry[M, V], error] {
	return m.walk(key, newSpan(m.mapKeys.compare, bounds, true))
}

// walk yields a span of the key's map, or all of it in no order if that is nil.
func (m *Map[K, M, V]) walk(key K, order *span[M]) iter.Seq2[Entry[M, V], error] {
	return iterate(m.state, func(visit func(Entry[M, V]) error) error {
		if order != nil && order.compare == nil {
			return fmt.Errorf("map keys of codec %s have no order; use integers, strings, times, or Pairs of them", m.mapKeys.Name)
		}
		return m.table.entries(m.canonical.of(key), order, func(mapKey M, value V) error { return visit(Entry[M, V]{mapKey, value}) })
	})
}

// span is a range of map keys, and the way to walk it.
type span[M any] struct {
	lower, upper *Bound[M] // nil at an open end
	descending   bool
	compare      func(a, b M) int
}

func newSpan[M any](compare func(a, b M) int, bounds []Bound[M], descending bool) *span[M] {
	s := &span[M]{descending: descending, compare: compare}
	for _, b := range bounds {
		end := &s.lower
		if b.upper {
			end = &s.upper
		}
		if compare != nil && s.admits(*end, b.key) { // so b is the tighter
			*end = &b
		}
	}
	return s
}

func (s *span[M]) admits(b *Bound[M], key M) bool {
	if b == nil {
		return true
	}
	order := s.compare(key, b.key)
	return order == 0 && b.inclusive || order != 0 && order < 0 == b.upper
}
