package statebackend

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"unsafe"
)

const (
	// maxHot bounds the pause of a checkpoint, which puts every hot value back.
	maxHot = 16384
	// hotOverhead is about what a hot value's place in the maps and the list takes.
	hotOverhead = 256
)

// lender is a table whose values can be borrowed. A value state's M is none.
type lender[K, M comparable, V any] struct {
	// take returns a value that no snapshot or loop can see. The table may lack it until keep.
	take func(K, M) (V, bool, error)
	// keep stores a value that nobody else has, and set stores a copy.
	keep, set func(K, M, V) error
	// own checks new keys, and returns the copies to keep.
	own func(K, M) (K, M, error)
}

type none = struct{}

// modifier changes a value in place.
type modifier[K, M comparable, V any] func(K, M, func(*V) error) error

// hot holds the values of one state that are being changed in place. They are borrowed from the
// table, decoded and shared with nothing, so a change costs no copy. A hot value is the true one: each
// call on its key comes here first, and whatever walks the table has it put back before.
type hot[K, M comparable, V any] struct {
	lender[K, M, V]
	state  *state
	copies copier[V]
	guard  guard[V]
	values map[Pair[M, K]]*hotValue[K, M, V] // M comes first, since none would be padded at the end
	byKey  map[K]*list.List                  // the same values, in a map state
}

type hotValue[K, M comparable, V any] struct {
	place  *list.Element // in the store's hotList; nil once the value is no longer hot
	isNew  bool          // the key had no value, and the first change has not ended well yet
	recent bool          // it has been changed since the list last came round to it
	users  int32         // changes that are running, which may call the store
	// The value is measured again when calls reaches due.
	calls, due int64
	hot        *hot[K, M, V]
	value      V

	key    K
	mapKey M
	inKey  *list.Element // in byKey
	bytes  int64
}

// hotList is the hot values of all of a store's states. The one at the back is the next to go, unless
// it has been changed of late.
type hotList struct {
	list.List
	full bool // the engine has no room for more
}

// borrowed is a state's hot values, of any types.
type borrowed interface {
	// putBack ends the loans. Of a value that is in use, the table only gets a copy.
	putBack() error
	discard()
}

func newHot[K, M comparable, V any](st *state, table lender[K, M, V], copies copier[V], guard guard[V]) *hot[K, M, V] {
	h := &hot[K, M, V]{lender: table, state: st, copies: copies, guard: guard, values: map[Pair[M, K]]*hotValue[K, M, V]{}}
	if st.MapKey != "" {
		h.byKey = map[K]*list.List{}
	}
	st.hot = h
	return h
}

func (h *hot[K, M, V]) find(key K, mapKey M) *hotValue[K, M, V] {
	if len(h.values) == 0 {
		return nil
	}
	return h.values[Pair[M, K]{mapKey, key}]
}

func (h *hot[K, M, V]) modify(key K, mapKey M, change func(*V) error) (err error) {
	if err := h.state.meter.checkOverdraft(); err != nil {
		return err
	}
	v := h.find(key, mapKey)
	if v == nil {
		if v, err = h.borrow(key, mapKey); err != nil {
			return err
		}
	}
	v.users, v.recent = v.users+1, true
	changed := false
	defer func() { err = cmp.Or(err, v.finish(changed)) }() // even after a panic
	if err = h.state.store.hot.makeRoom(); err == nil {
		err = change(&v.value)
	}
	changed = err == nil
	return err
}

func (h *hot[K, M, V]) borrow(key K, mapKey M) (_ *hotValue[K, M, V], err error) {
	v := &hotValue[K, M, V]{hot: h}
	if v.key, v.mapKey, err = h.own(key, mapKey); err != nil {
		return nil, err
	}
	var found bool
	if v.value, found, err = h.take(key, mapKey); err != nil {
		return nil, err
	}
	h.values[Pair[M, K]{v.mapKey, v.key}], v.isNew, v.place = v, !found, h.state.store.hot.PushFront(v)
	if h.byKey != nil {
		if h.byKey[key] == nil {
			h.byKey[v.key] = list.New()
		}
		v.inKey = h.byKey[key].PushBack(v)
	}
	return v, nil
}

// makeRoom puts values back while there are too many. It goes round twice at most.
func (l *hotList) makeRoom() error {
	for left := 2 * l.Len(); left > 0 && l.Len() > 1 && (l.full || l.Len() > maxHot); left-- {
		oldest := l.Back()
		l.MoveToFront(oldest) // in case it stays
		if err := oldest.Value.(interface{ age() error }).age(); err != nil {
			return err
		}
	}
	return nil
}

// age puts the value back at its second turn without a change.
func (v *hotValue[K, M, V]) age() error {
	if v.recent || v.users > 0 {
		v.recent = false
		return nil
	}
	return v.putBack()
}

// finish comes after each change.
func (v *hotValue[K, M, V]) finish(changed bool) (err error) {
	switch v.users--; {
	case v.place == nil || v.users > 0:
		return nil
	case v.isNew && !changed:
		v.discard()
		return nil
	case v.hot.state.store.isOnlyCopy(): // its journal must have every write, in order
		defer v.discard()
		return v.putBack()
	}
	// Measuring may take as long as the value is large. Its turns grow rarer, so a change pays a constant.
	if v.calls++; v.calls >= v.due {
		err = v.charge(hotOverhead + int64(unsafe.Sizeof(*v)) + v.hot.copies.bytes(v.value))
		v.due = v.calls + min(v.calls, v.bytes/16)
	}
	if v.isNew = false; err != nil {
		v.discard()
	}
	return err
}

// charge can refuse only a new value. Any other has been changed for good.
func (v *hotValue[K, M, V]) charge(bytes int64) error {
	switch st, more := v.hot.state, bytes-v.bytes; {
	case st.store.db != nil:
		st.store.hot.full = st.store.db.Charge(more)
	case v.isNew:
		if err := st.meter.charge(more); err != nil {
			return err
		}
	default:
		st.meter.force(more)
	}
	v.bytes = bytes
	return nil
}

func (v *hotValue[K, M, V]) putBack() (err error) {
	h := v.hot
	if v.isNew && v.users > 0 {
		return nil
	}
	if err := h.guard.check(v.value); err != nil {
		return h.unstorable(v, err)
	}
	store := h.keep
	if v.users > 0 {
		store = h.set
	}
	h.state.meter.unchecked = true // the memory is in use already
	defer func() { h.state.meter.unchecked = false }()
	if err := store(v.key, v.mapKey, v.value); err != nil {
		return h.unstorable(v, err)
	}
	if v.users == 0 {
		v.discard()
	}
	return nil
}

// unstorable names the value, since the call that meets it may be about another.
func (h *hot[K, M, V]) unstorable(v *hotValue[K, M, V], err error) error {
	if errors.Is(err, ErrFailed) {
		return err
	}
	var name any = v.key
	if _, plain := any(v.mapKey).(none); !plain {
		name = []any{v.key, v.mapKey}
	}
	return fmt.Errorf("after Modify in state %q, %w", h.state.Name, unencodable(name, err))
}

func (v *hotValue[K, M, V]) discard() {
	if v.place == nil {
		return
	}
	h := v.hot
	_ = v.charge(0) // giving back cannot fail
	h.state.store.hot.Remove(v.place)
	v.place = nil
	delete(h.values, Pair[M, K]{v.mapKey, v.key})
	if others := h.byKey[v.key]; others != nil {
		if others.Remove(v.inKey); others.Len() == 0 {
			delete(h.byKey, v.key)
		}
	}
}

func (v *hotValue[K, M, V]) get() (V, bool, error) {
	value, err := v.hot.copies.copy(v.value)
	return value, err == nil, err
}

// ofKey returns the hot values of one key's map.
func (h *hot[K, M, V]) ofKey(key K) (values []*hotValue[K, M, V]) {
	if all := h.byKey[key]; all != nil {
		for e := all.Front(); e != nil; e = e.Next() {
			values = append(values, e.Value.(*hotValue[K, M, V]))
		}
	}
	return values
}

func (h *hot[K, M, V]) putBack() error {
	for _, v := range h.values {
		if err := v.putBack(); err != nil {
			return err
		}
	}
	return nil
}

func (h *hot[K, M, V]) discard() {
	for _, v := range h.values {
		v.discard()
	}
}

// overwritten ends the loan of a key's value, if a write to the table has replaced it.
func (h *hot[K, M, V]) overwritten(key K, mapKey M, err error) error {
	if v := h.find(key, mapKey); v != nil && err == nil {
		v.discard()
	}
	return err
}

// putBackHot brings the tables up to date.
func (s *Store) putBackHot() error {
	for _, st := range s.states {
		if st.hot != nil {
			if err := st.hot.putBack(); err != nil {
				return err
			}
		}
	}
	return nil
}
