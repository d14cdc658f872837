package statebackend

import (
	"context"
	"encoding/binary"
	"errors"
	"time"
)

// TTL has each value, list element or map entry expire this long after it was written. A state
// keeps the times of writes, so its TTL may change between runs, but cannot be added or removed.
//
// Expired entries are invisible at once. Later writes to the state free their space bit by bit,
// and Store.Expire frees all of it.
func TTL(d time.Duration) Option {
	return func(o *options) { o.hasTTL, o.ttl = true, d }
}

// Expire frees the space of every expired entry in the open states. Only a state that is seldom
// written needs it.
func (s *Store) Expire(ctx context.Context) error {
	if err := s.writable(); err != nil {
		return err
	}
	if err := s.putBackHot(); err != nil { // where the sweep finds them
		return err
	}
	for _, st := range s.states {
		if e := st.expiry; e != nil {
			// A pass that is under way has left entries behind that may have expired since.
			for fromStart := false; ; {
				fromStart = fromStart || !e.sweeping
				if err := errors.Join(ctx.Err(), e.step(e.now().UnixNano())); err != nil {
					return inState(st.Name, err)
				}
				if fromStart && !e.sweeping {
					break
				}
			}
		}
	}
	return nil
}

// A sweeper removes the expired ones among a table's next few values, and reports whether that
// finished a pass over the table.
type sweeper[V any] func(expired func(V) bool) (done bool, err error)

const (
	// A step looks at about sweepStep entries, and one comes every sweepEvery writes, so sweeping
	// outruns writing.
	sweepStep  = 256
	sweepEvery = 64
)

// expiry is the clock and the sweeper of a state with a TTL.
type expiry struct {
	ttl      time.Duration
	now      func() time.Time
	sweep    func(cutoff int64) (done bool, err error)
	writes   int
	sweeping bool
	lastPass int64
}

func expireWith[V any](e *expiry, sweep sweeper[stamped[V]]) *expiry {
	e.sweep = func(cutoff int64) (bool, error) {
		return sweep(func(v stamped[V]) bool { return v.written <= cutoff })
	}
	return e
}

// cutoff is the time of the latest write that has expired.
func (e *expiry) cutoff() int64 { return e.now().UnixNano() - int64(e.ttl) }

// stamp returns the time for a write, which first does its share of sweeping. Passes rest for a
// quarter of the TTL, so a long TTL costs almost nothing. A clock that jumps back as far ends the rest too.
func (e *expiry) stamp() (int64, error) {
	now := e.now().UnixNano()
	if e.writes++; e.writes%sweepEvery == 0 && (e.sweeping || max(now-e.lastPass, e.lastPass-now) >= int64(e.ttl/4)) {
		return now, e.step(now)
	}
	return now, nil
}

func (e *expiry) step(now int64) error {
	done, err := e.sweep(now - int64(e.ttl))
	e.sweeping, e.lastPass = !done, now
	return err
}

// stamped is a value and the time of its write, in Unix nanoseconds.
type stamped[V any] struct {
	value   V
	written int64
}

func stampedCodec[V any](inner Codec[V]) Codec[stamped[V]] {
	return Codec[stamped[V]]{
		Append: func(dst []byte, v stamped[V]) ([]byte, error) {
			return inner.Append(binary.BigEndian.AppendUint64(dst, uint64(v.written)), v.value)
		},
		Decode: func(src []byte) (stamped[V], error) {
			if len(src) < 8 {
				return stamped[V]{}, errors.New("a stored value has no time")
			}
			value, err := inner.Decode(src[8:])
			return stamped[V]{value, int64(binary.BigEndian.Uint64(src))}, err
		},
	}
}

func stampedCopier[V any](inner copier[V]) (c copier[stamped[V]]) {
	if inner.clone != nil {
		c.clone = func(v stamped[V]) (stamped[V], error) {
			value, err := inner.clone(v.value)
			return stamped[V]{value, v.written}, err
		}
	}
	if inner.size != nil {
		c.size = func(v stamped[V]) int { return inner.size(v.value) }
	}
	return c
}

func stampedGuard[V any](inner guard[V]) guard[stamped[V]] {
	if inner == nil {
		return nil
	}
	return func(v stamped[V]) error { return inner(v.value) }
}

// expiringModifier counts a change that ends well as a write.
func expiringModifier[K, M comparable, V any](e *expiry, modify modifier[K, M, stamped[V]]) modifier[K, M, V] {
	return func(key K, mapKey M, change func(*V) error) error {
		now, err := e.stamp()
		if err != nil {
			return err
		}
		return modify(key, mapKey, func(stored *stamped[V]) error {
			v := stored
			if v.written <= now-int64(e.ttl) {
				v = new(stamped[V])
			}
			if err := change(&v.value); err != nil {
				return err
			}
			if v.written = now; v != stored {
				*stored = *v
			}
			return nil
		})
	}
}

// unstamp turns the result of a get into that of a get without a TTL.
func unstamp[V any](cutoff int64, v stamped[V], ok bool, err error) (value V, _ bool, _ error) {
	if !ok || v.written <= cutoff {
		return value, false, err
	}
	return v.value, true, nil
}

// visitLive passes on the values that had not expired when the walk began.
func visitLive[K, V any](cutoff int64, visit func(K, V) error) func(K, stamped[V]) error {
	return func(key K, v stamped[V]) error {
		if v.written <= cutoff {
			return nil
		}
		return visit(key, v.value)
	}
}

type expiringValues[K comparable, V any] struct {
	valueTable[K, stamped[V]]
	*expiry
}

func (t expiringValues[K, V]) get(key K) (V, bool, error) {
	v, ok, err := t.valueTable.get(key)
	return unstamp(t.cutoff(), v, ok, err)
}

func (t expiringValues[K, V]) set(key K, value V) error {
	now, err := t.stamp()
	if err != nil {
		return err
	}
	return t.valueTable.set(key, stamped[V]{value, now})
}

func (t expiringValues[K, V]) each(visit func(K, V) error) error {
	return t.valueTable.each(visitLive(t.cutoff(), visit))
}

type expiringLists[K comparable, V any] struct {
	listTable[K, stamped[V]]
	*expiry
}

func liveElements[V any](cutoff int64, values []stamped[V]) (live []V) {
	for _, v := range values {
		if v.written > cutoff {
			live = append(live, v.value)
		}
	}
	return live
}

func (t expiringLists[K, V]) get(key K) ([]V, bool, error) {
	values, _, err := t.listTable.get(key)
	live := liveElements(t.cutoff(), values)
	return live, live != nil, err
}

func (t expiringLists[K, V]) write(to func(K, []stamped[V]) error, key K, values []V) error {
	now, err := t.stamp()
	if err != nil {
		return err
	}
	elements := make([]stamped[V], len(values))
	for i, v := range values {
		elements[i] = stamped[V]{v, now}
	}
	return to(key, elements)
}

func (t expiringLists[K, V]) set(key K, values []V) error {
	return t.write(t.listTable.set, key, values)
}

func (t expiringLists[K, V]) add(key K, values []V) error {
	return t.write(t.listTable.add, key, values)
}

func (t expiringLists[K, V]) each(visit func(K, []V) error) error {
	cutoff := t.cutoff()
	return t.listTable.each(func(key K, values []stamped[V]) error {
		if live := liveElements(cutoff, values); live != nil {
			return visit(key, live)
		}
		return nil
	})
}

type expiringMaps[K, M comparable, V any] struct {
	mapTable[K, M, stamped[V]]
	*expiry
}

func (t expiringMaps[K, M, V]) get(key K, mapKey M) (V, bool, error) {
	v, ok, err := t.mapTable.get(key, mapKey)
	return unstamp(t.cutoff(), v, ok, err)
}

func (t expiringMaps[K, M, V]) set(key K, mapKey M, value V) error {
	now, err := t.stamp()
	if err != nil {
		return err
	}
	return t.mapTable.set(key, mapKey, stamped[V]{value, now})
}

func (t expiringMaps[K, M, V]) entries(key K, order *span[M], visit func(M, V) error) error {
	return t.mapTable.entries(key, order, visitLive(t.cutoff(), visit))
}

func (t expiringMaps[K, M, V]) each(visit func(K, M, V) error) error {
	cutoff := t.cutoff()
	return t.mapTable.each(func(key K, mapKey M, v stamped[V]) error {
		if v.written <= cutoff {
			return nil
		}
		return visit(key, mapKey, v.value)
	})
}
