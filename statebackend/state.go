package statebackend

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Entry is what an iteration yields.
type Entry[K, V any] struct {
	Key   K
	Value V
}

// Option adjusts a state.
type Option func(*options)

type options struct {
	hasTTL  bool
	ttl     time.Duration
	dropped []string
}

// state is a store's record of one named state, open or not. One that is restored and never opened
// still goes into each checkpoint.
type state struct {
	archive.State
	store   *Store
	meter   meter
	dropped bool

	// A heap store holds a restored state's records until it is opened and its types are known.
	dormant recordLog

	// These are set once the state is open.
	handle any // the *Value, *List, *Map or *Timers
	heap   heapTable
	hot    borrowed // nil for lists and timers
	expiry *expiry  // nil without a TTL
}

func (st *state) readable() error {
	if st.dropped {
		return ErrDropped
	}
	return st.store.readable()
}

// isPlainlyWritable is the usual case of writable, and is small enough to be inlined.
func (st *state) isPlainlyWritable() bool {
	return !st.dropped && !st.store.closed && st.store.lost == nil && !st.store.config.ReadOnly
}

func (st *state) writable() error {
	switch {
	case st.isPlainlyWritable():
		return nil
	case st.dropped:
		return ErrDropped
	}
	return st.store.writable()
}

// free gives back the state's memory.
func (st *state) free() {
	if st.hot != nil {
		st.hot.discard()
	}
	st.meter.force(-st.meter.bytes)
}

// Drop deletes a state, open or not, if there is one of that name. Later checkpoints lack it, calls on its
// handles give ErrDropped, and the name is free for a state of any type. Every slot must drop it.
func (s *Store) Drop(name string) error {
	i := slices.IndexFunc(s.states, func(st *state) bool { return st.Name == name })
	if err := s.writable(); err != nil || i < 0 {
		return inState(name, err)
	}
	st := s.states[i]
	// The records go before the name does, so that a crash leaves none for the id's next owner.
	if s.db != nil {
		if err := s.db.DeleteSpan(spanOfState(st.ID)); err != nil {
			return inState(name, err)
		}
	}
	st.free()
	st.dropped, s.states = true, slices.Delete(s.states, i, i+1)
	return inState(name, s.saveSchema())
}

// heapTable is what a store needs of a typed table on the heap.
type heapTable interface {
	load(key, value []byte) error
	snapshot() engine.Snapshot
}

func describe(st archive.State) string {
	text := fmt.Sprintf("%s[%s, %s]", st.Kind, st.Key, st.Value)
	if st.Kind == archive.Timers {
		text = fmt.Sprintf("%s[%s]", st.Kind, st.Key)
	} else if st.MapKey != "" {
		text = fmt.Sprintf("%s[%s, %s, %s]", st.Kind, st.Key, st.MapKey, st.Value)
	}
	if st.TTL {
		text += " with a TTL"
	}
	return text
}

func (s *Store) describeStates() []archive.State {
	described := make([]archive.State, len(s.states))
	for i, st := range s.states {
		described[i] = st.State
		described[i].HeapBytes = st.meter.bytes
	}
	return described
}

// adopt takes over the states of an engine's files, with their ids.
func (s *Store) adopt(states []archive.State) {
	for _, described := range states {
		s.states = append(s.states, s.newState(described))
	}
}

func (s *Store) newState(described archive.State) *state {
	return &state{State: described, store: s, meter: meter{store: s}}
}

// register returns the state of want's name, which it adds if it is new.
func (s *Store) register(want archive.State) (*state, error) {
	for _, st := range s.states {
		if st.Name != want.Name {
			continue
		}
		if st.Kind != want.Kind || st.Key != want.Key || st.MapKey != want.MapKey || st.Value != want.Value || st.TTL != want.TTL {
			return nil, fmt.Errorf("%w: it is %s, not %s; open it as it is, use a new name, or Drop it", ErrMismatch, describe(st.State), describe(want))
		}
		return st, nil
	}
	if len(s.states) == math.MaxUint16 {
		return nil, fmt.Errorf("a store holds at most %d states", math.MaxUint16)
	}
	// The states are in the order of their ids, and the first free one is taken.
	i := 0
	for i < len(s.states) && int(s.states[i].ID) == i+1 {
		i++
	}
	want.ID = uint16(i + 1)
	s.states = slices.Insert(s.states, i, s.newState(want))
	return s.states[i], s.saveSchema()
}

// openState returns a state's handle, which build makes the first time.
func openState[H any](s *Store, want archive.State, opts []Option, c coding, build func(*state) H) (handle H, err error) {
	defer func() { err = inState(want.Name, err) }()
	var o options
	for _, apply := range opts {
		apply(&o)
	}
	if o.hasTTL && o.ttl <= 0 {
		return handle, fmt.Errorf("the TTL is %v, but must be positive", o.ttl)
	}
	if err := errors.Join(s.readable(), s.leaseErr(), checkName(want.Name), c.problem); err != nil {
		return handle, err
	}
	want.TTL, want.Types = o.hasTTL, c.digest()
	st, err := s.register(want)
	if err != nil {
		return handle, err
	}
	if st.handle != nil {
		open, ok := st.handle.(H)
		if !ok {
			return handle, fmt.Errorf("%w: it is open as %T, not %T", ErrMismatch, st.handle, handle)
		}
		if o.hasTTL && o.ttl != st.expiry.ttl {
			return handle, fmt.Errorf("%w: it is open with a TTL of %v, not %v", ErrMismatch, st.expiry.ttl, o.ttl)
		}
		return open, nil
	}
	changed := st.Types != want.Types
	if changed && want.Types != "" {
		if err := s.checkRecords(st, c, o.dropped); err != nil {
			return handle, err
		}
	}
	if o.hasTTL {
		st.expiry = &expiry{ttl: o.ttl, now: s.config.Now}
	}
	built := build(st)
	if err := st.wake(); err != nil {
		st.heap, st.hot, st.expiry = nil, nil, nil
		return handle, err
	}
	if st.handle, st.Types = built, want.Types; changed {
		return built, s.saveSchema()
	}
	return built, nil
}

// wake decodes the dormant records into the heap table. If that fails they stay as they are.
func (st *state) wake() error {
	// Both forms exist for a moment. Counting both would keep a state near its budget from restoring.
	dormantBytes := st.meter.bytes
	st.meter.force(-dormantBytes)
	err := st.dormant.each(func(key, value []byte) error { return st.heap.load(key, value) })
	if err != nil {
		st.meter.force(dormantBytes - st.meter.bytes)
		return fmt.Errorf("load the restored entries: %w", err)
	}
	st.dormant = recordLog{}
	return nil
}

// snapshot fixes the records of a heap store.
func (s *Store) snapshot() engine.Snapshot {
	parts := make([]engine.Snapshot, len(s.states))
	states := s.describeStates()
	for i, st := range s.states {
		if parts[i] = (engine.Snapshot{Each: st.dormant.each, Release: func() {}}); st.heap != nil {
			parts[i] = st.heap.snapshot()
		}
	}
	return engine.Snapshot{
		Each: func(yield func(key, value []byte) error) error {
			for i, part := range parts {
				if err := part.Each(yield); err != nil {
					return inState(states[i].Name, err)
				}
			}
			return nil
		},
		Release: func() {
			for _, part := range parts {
				part.Release()
			}
		},
	}
}

func inState(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("state %q: %w", name, err)
}

// errStopped ends a walk whose consumer has had enough.
var errStopped = errors.New("stopped")

// iterate turns a walk into a sequence, which ends after its first error.
func iterate[T any](st *state, walk func(visit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := st.readable()
		if err == nil {
			err = walk(func(item T) error {
				if !yield(item, nil) {
					return errStopped
				}
				return st.readable()
			})
		}
		if err != nil && !errors.Is(err, errStopped) {
			var zero T
			yield(zero, inState(st.Name, err))
		}
	}
}
