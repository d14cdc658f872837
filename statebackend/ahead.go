package statebackend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"runtime"
	"time"
)

// maxAhead is the most events that LookAhead announces at a time.
const maxAhead = 1024

// sourceTimeout is how long a loop that has ended waits for a source that ignores its context.
const sourceTimeout = time.Second

// LookAhead yields the events of a source in order. Meanwhile it passes up to n later ones to
// announce, which calls Prefetch for the keys that their handlers will read, so that the disks work on
// many reads at once. It never waits for later events. On the heap, or if n is 0, it only calls next.
//
// Next returns the source's next event, or io.EOF at its end. Any other error is yielded after the
// events before it, and ends the loop, as the context's error does. Next runs on another goroutine, so
// it must not use the store, and it must return when its context ends. Announce runs on the loop's.
//
// The source is ahead of the loop, and what it has read is dropped if the loop ends early. So give
// Checkpoint the offset that came with the latest event, never the source's own position.
func LookAhead[E any](ctx context.Context, s *Store, n int, next func(context.Context) (E, error), announce func(E)) iter.Seq2[E, error] {
	return func(yield func(E, error) bool) {
		var zero E
		if n < 0 || n > maxAhead {
			yield(zero, fmt.Errorf("cannot look %d events ahead: want 0 to %d", n, maxAhead))
			return
		}
		take := next
		if s.db != nil && n > 0 {
			w := startWindow(ctx, s, n, next, announce)
			defer w.stop()
			take = w.take
		}
		for {
			event, err := zero, ctx.Err()
			if err == nil {
				event, err = take(ctx)
			}
			if err != nil && !errors.Is(err, io.EOF) {
				yield(zero, err)
			}
			if err != nil || !yield(event, nil) {
				return
			}
		}
	}
}

// announced is a run of the engine's announcements.
type announced struct{ from, to uint64 }

// announce returns the announcements that a call makes.
func announce[E any](s *Store, call func(E), event E) announced {
	db := s.db
	if db == nil {
		return announced{}
	}
	from := db.Announced()
	call(event)
	return announced{from, db.Announced()}
}

func (s *Store) release(a announced) {
	if s.db != nil {
		s.db.Release(a.from, a.to)
	}
}

// window is the event that is being handled, and those after it that have been announced.
type window[E any] struct {
	store    *Store
	announce func(E)
	ring     []windowed[E]
	head     int // the event that is being handled
	len      int // counts it too

	arrivals chan E // closed when the source has ended
	err      error  // why it has
	cancel   context.CancelFunc
}

type windowed[E any] struct {
	event E
	announced
}

func startWindow[E any](ctx context.Context, s *Store, n int, next func(context.Context) (E, error), announce func(E)) *window[E] {
	w := &window[E]{store: s, announce: announce, ring: make([]windowed[E], n+1), len: 1, arrivals: make(chan E, n)}
	ctx, w.cancel = context.WithCancel(ctx)
	go func() {
		defer close(w.arrivals)
		for w.err = ctx.Err(); w.err == nil; w.err = ctx.Err() {
			var event E
			if event, w.err = next(ctx); w.err != nil {
				return
			}
			w.arrivals <- event // stop makes room
		}
	}()
	return w
}

func (w *window[E]) take(ctx context.Context) (zero E, _ error) {
	if w.pop(); w.len == 0 {
		select {
		case event, ok := <-w.arrivals:
			if !ok {
				return zero, w.err
			}
			w.push(event)
		case <-ctx.Done():
			return zero, ctx.Err()
		}
	}
	if w.len+len(w.arrivals) < len(w.ring) {
		// The source may only be waiting for this processor, and the handler is about to wait for a disk.
		runtime.Gosched()
	}
	for w.len < len(w.ring) && len(w.arrivals) > 0 {
		w.push(<-w.arrivals)
	}
	return w.ring[w.head].event, nil
}

func (w *window[E]) push(event E) {
	w.ring[(w.head+w.len)%len(w.ring)] = windowed[E]{event, announce(w.store, w.announce, event)}
	w.len++
}

func (w *window[E]) pop() {
	w.store.release(w.ring[w.head].announced)
	w.ring[w.head] = windowed[E]{}
	w.head, w.len = (w.head+1)%len(w.ring), w.len-1
}

// stop returns once the source is no longer in use.
func (w *window[E]) stop() {
	w.cancel()
	for w.len > 0 {
		w.pop()
	}
	// Even after the timeout the channel is empty, so the source's last event has room.
	for timeout, open := time.After(sourceTimeout), true; open; {
		select {
		case _, open = <-w.arrivals:
		case <-timeout:
			return
		}
	}
}
