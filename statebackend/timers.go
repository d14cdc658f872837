package statebackend

import (
	"cmp"
	"iter"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Timer is a time at which a key needs attention.
type Timer[K any] struct {
	Key K
	At  time.Time // in UTC
}

// Timers is a state with a set of times for each key. No clock drives it: the task calls Fire, with
// its watermark or the time of day.
type Timers[K comparable] struct {
	state  *state
	keys   *keyCoder[K]
	queue  *timerQueue
	record []byte

	ahead    int
	announce func(Timer[K])
}

// NewTimers opens a state of timers, which is empty unless it was restored.
func NewTimers[K comparable](s *Store, name string, keys Codec[K]) (*Timers[K], error) {
	want := archive.State{Name: name, Kind: archive.Timers, Key: keys.Name}
	return openState(s, want, nil, codingOf(keys, Bytes()), func(st *state) *Timers[K] {
		return &Timers[K]{state: st, keys: &keyCoder[K]{store: s, id: st.ID, codec: keys}, queue: newTimerQueue(st)}
	})
}

// recordOf returns the key of a timer's record. That is the key of a value's, with the time after the
// state's id, so that a store's timers lie in order.
func (t *Timers[K]) recordOf(key K, at time.Time) ([]byte, error) {
	if err := t.state.writable(); err != nil {
		return nil, err
	}
	plain, err := t.keys.encodeChecked(t.keys.codec.canonical.of(key))
	if err != nil {
		return nil, err
	}
	t.record = append(appendTime(append(t.record[:0], plain[:idSize]...), at), plain[idSize:]...)
	return t.record, nil
}

func (t *Timers[K]) decode(record string) (timer Timer[K], err error) {
	t.record = append(t.record[:0], record...)
	if timer.At, err = decodeTime(t.record[idSize:][:timeSize]); err == nil {
		timer.Key, _, err = t.keys.decode(t.record[timeSize:])
	}
	return timer, err
}

// Set gives the key a timer, unless it has one at that time.
func (t *Timers[K]) Set(key K, at time.Time) error {
	record, err := t.recordOf(key, at)
	if err == nil {
		err = t.queue.add(record)
	}
	return inState(t.state.Name, err)
}

// Delete removes the key's timer at that time, if it has one.
func (t *Timers[K]) Delete(key K, at time.Time) error {
	record, err := t.recordOf(key, at)
	if err == nil {
		err = t.queue.remove(record)
	}
	return inState(t.state.Name, err)
}

// Next returns the time of the earliest timer, or false if there is none.
func (t *Timers[K]) Next() (at time.Time, ok bool, err error) {
	var first timerRecord
	if err = t.state.readable(); err == nil {
		first, ok, err = t.queue.first()
	}
	if ok {
		at = first.time()
	}
	return at, ok, inState(t.state.Name, err)
}

// Fire removes and yields the timers at or before a time, the earliest first. Those of one time come in
// an order that depends only on their keys.
//
// The loop's body may set and delete timers, and the loop takes that into account at once. A timer is gone
// when its body begins. If the loop ends early, the later ones stay.
func (t *Timers[K]) Fire(until time.Time) iter.Seq2[Timer[K], error] {
	return func(yield func(Timer[K], error) bool) {
		if err := t.fire(until, yield); err != nil {
			yield(Timer[K]{}, inState(t.state.Name, err))
		}
	}
}

func (t *Timers[K]) fire(until time.Time, yield func(Timer[K], error) bool) error {
	var window []announcedTimer
	defer func() {
		for _, a := range window {
			t.state.store.release(a.announced)
		}
	}()
	for {
		if err := t.state.writable(); err != nil {
			return err
		}
		first, ok, err := t.queue.first()
		if !ok || !first.isDue(until) {
			return err
		}
		if t.ahead > 0 {
			window = t.slide(window, first, until)
			// An announcement should only call Prefetch, but may have done anything.
			if now, _, err := t.queue.first(); now != first || cmp.Or(err, t.state.writable()) != nil {
				continue
			}
		}
		timer, err := t.decode(first.bytes)
		if err == nil {
			err = t.queue.removeFirst(t.record)
		}
		if err != nil || !yield(timer, nil) {
			return err
		}
	}
}

// LookAhead has Fire pass up to n of the due timers to announce before their turn, as the function
// LookAhead does with events. On the heap it does nothing.
func (t *Timers[K]) LookAhead(n int, announce func(Timer[K])) {
	if t.state.store.db != nil {
		t.ahead, t.announce = min(n, maxAhead), announce
	}
}

type announcedTimer struct {
	timerRecord
	announced
}

// slide drops the timers before the first from the window, and fills it up.
func (t *Timers[K]) slide(window []announcedTimer, first timerRecord, until time.Time) []announcedTimer {
	for len(window) > 0 && compareTimers(window[0].timerRecord, first) < 0 {
		t.state.store.release(window[0].announced)
		window = window[1:]
	}
	for len(window) <= t.ahead {
		next, ok := first, true
		if len(window) > 0 {
			next, ok = t.queue.after(window[len(window)-1].timerRecord)
		}
		if !ok || !next.isDue(until) {
			break
		}
		timer, err := t.decode(next.bytes)
		if err != nil { // Fire reports it in its turn
			break
		}
		window = append(window, announcedTimer{next, announce(t.state.store, t.announce, timer)})
	}
	return window
}
