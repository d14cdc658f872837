package pebblestate

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

const (
	// An announcement that nobody releases lapses after this many more.
	maxAnnouncements = 4096
	// Each read in flight may take a thread.
	maxInFlight = 256
	// fetchOverhead is about what a fetch takes besides its key and value.
	fetchOverhead = 192
)

// ahead reads announced keys in the background, and holds their values until they are released.
//
// It lies below the write-back cache and sees every write that Pebble gets, so a value that it holds
// is always Pebble's. Only the store's goroutine starts reads, which keeps them in order with writes.
type ahead struct {
	db *db
	// ring has the announcements from first up to next, each at its number modulo the length.
	ring          []announcement
	first, next   uint64
	fetches       map[string]*fetch
	families      map[string]*fetch // by prefix
	prefixLengths map[int]bool      // that those may have
	queue         []*fetch          // in the order of their announcements; some may no longer be queued

	mu       sync.Mutex // guards these, and each fetch's state, value and bytes
	bytes    int
	inFlight int

	expected atomic.Int64 // the size of the next value: the largest of late
}

type announcement struct {
	live  bool
	fetch *fetch // nil while the write-back cache has the key
	key   []byte // only in that case
	shard *shard
}

type fetch struct {
	key           string
	isFamily      bool
	writes        int // to a family, since it was last announced
	announcements int
	unread        int // announcements that no read has followed

	state fetchState
	done  chan struct{} // closed when the read has ended
	value []byte
	found bool
	bytes int // what it counts for in ahead.bytes
}

type fetchState int

const (
	idle fetchState = iota // only Pebble has the value
	queued
	reading
	held
)

func newAhead(d *db) *ahead {
	return &ahead{db: d, fetches: map[string]*fetch{}, families: map[string]*fetch{}, prefixLengths: map[int]bool{}}
}

func (d *db) Announced() uint64 { return d.ahead.next }

func (d *db) Prefetch(key []byte) {
	a := d.ahead
	n := a.push()
	if a.fetches[string(key)] == nil {
		if s, hash := d.cache.locate(key); s.has(hash, key) {
			n.key, n.shard = append(n.key[:0], key...), s
			return
		}
	}
	a.want(a.attach(n, key, false))
}

func (a *ahead) want(f *fetch) {
	f.unread++
	a.mu.Lock()
	defer a.mu.Unlock()
	if f.state == idle {
		f.state, a.queue = queued, append(a.queue, f)
	}
	a.startLocked(true)
}

func (d *db) Release(from, to uint64) {
	a := d.ahead
	for i := max(from, a.first); i < to; i++ {
		a.release(a.at(i))
	}
	for a.first < a.next && !a.at(a.first).live {
		a.first++
	}
}

func (a *ahead) at(i uint64) *announcement { return &a.ring[i&uint64(len(a.ring)-1)] }

func (a *ahead) push() *announcement {
	if a.next-a.first == maxAnnouncements {
		a.db.Release(a.first, a.first+1)
	}
	if int(a.next-a.first) == len(a.ring) {
		old := a.ring
		a.ring = make([]announcement, max(2*len(old), 16))
		for i := a.first; i < a.next; i++ {
			*a.at(i) = old[i%uint64(len(old))]
		}
	}
	n := a.at(a.next)
	n.live = true
	a.next++
	return n
}

func (a *ahead) table(isFamily bool) map[string]*fetch {
	if isFamily {
		return a.families
	}
	return a.fetches
}

func (a *ahead) attach(n *announcement, key []byte, isFamily bool) *fetch {
	f := a.table(isFamily)[string(key)]
	if f == nil {
		f = &fetch{key: string(key), isFamily: isFamily}
		a.table(isFamily)[f.key] = f
	}
	f.announcements++
	n.fetch, n.shard = f, nil
	return f
}

func (a *ahead) release(n *announcement) {
	f := n.fetch
	if n.live, n.fetch, n.shard = false, nil, nil; f == nil {
		return
	}
	if f.announcements--; f.announcements == 0 {
		delete(a.table(f.isFamily), f.key)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.forgetLocked(f)
	}
}

// rescue takes over the announced values of a shard that Pebble has, and that is about to be emptied.
func (a *ahead) rescue(s *shard) {
	for i := a.first; i < a.next; i++ {
		if n := a.at(i); n.shard == s {
			if _, hash := a.db.cache.locate(n.key); s.has(hash, n.key) {
				e := s.find(hash, n.key)
				a.attach(n, n.key, false)
				a.learn(n.key, e.value(), !e.is(absent))
			}
		}
	}
}

// startLocked starts the reads for whose values there is room. The others wait their turn, since a
// value that had to be dropped would be read twice. Evict lets values that have been read make room.
func (a *ahead) startLocked(evict bool) {
	for ; len(a.queue) > 0; a.queue = a.queue[1:] {
		f := a.queue[0]
		if f.state != queued {
			continue
		}
		size := fetchOverhead + len(f.key) + int(a.expected.Load())
		if evict && !a.fitsLocked(size) {
			a.forgetAllLocked(func(other *fetch) bool { return other.state == held && other.unread == 0 })
		}
		if !a.fitsLocked(size) || a.inFlight == maxInFlight {
			return
		}
		a.chargeLocked(f, size)
		a.inFlight++
		f.state, f.done = reading, make(chan struct{})
		go a.read(f, f.done)
	}
}

// read keeps an error to itself. The key may never be needed, and if it is, Get meets the error.
func (a *ahead) read(f *fetch, done chan struct{}) {
	// A write or a release may have overtaken this read, and another read may have followed that.
	current := func() bool { return f.state == reading && f.done == done }
	defer func() { // even if Pebble ends the goroutine
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.inFlight--; current() {
			a.forgetLocked(f)
		}
		close(done)
	}()
	hold := func(value []byte, found bool) {
		a.expect(len(value))
		a.mu.Lock()
		defer a.mu.Unlock()
		if current() {
			a.holdLocked(f, value, found)
		}
	}
	_ = a.db.whileOpen(func() error {
		if f.isFamily {
			packed, err := a.db.readFamily([]byte(f.key))
			if err == nil {
				hold(packed, true)
			}
			return err
		}
		value, closer, err := a.db.pebble.Get([]byte(f.key))
		if err == nil {
			defer closer.Close()
		} else if !errors.Is(err, pebble.ErrNotFound) {
			return err
		}
		hold(value, err == nil)
		return nil
	})
}

// expect takes note of a value's size. Of two calls at once one may be lost, which an estimate can bear.
func (a *ahead) expect(size int) { a.expected.Store(max(int64(size), a.expected.Load()*15/16)) }

// get returns a key's value if it is held, or will be once its read has ended.
func (a *ahead) get(key []byte, isFamily bool) (value []byte, found, isHeld bool) {
	f := a.table(isFamily)[string(key)]
	if f == nil {
		return nil, false, false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.startLocked(f.state == queued) // or else the handler may yet read an earlier value again
	a.awaitLocked(f)
	f.unread = max(f.unread-1, 0)
	return f.value, f.found, f.state == held
}

// awaitLocked lets go of the lock while it waits.
func (a *ahead) awaitLocked(f *fetch) {
	if f.state == reading {
		a.mu.Unlock()
		<-f.done
		a.mu.Lock()
	}
}

// learn takes note of what Pebble has for a key, which wins over any read that is under way.
func (a *ahead) learn(key, value []byte, found bool) {
	if f := a.fetches[string(key)]; f != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.holdLocked(f, value, found)
	}
}

// extend comes before an append. It waits for the key's read, which might or might not see that.
func (a *ahead) extend(key, suffix []byte) {
	f := a.fetches[string(key)]
	if f == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.awaitLocked(f); f.state != held {
		return
	}
	if !a.fitsLocked(len(suffix)) {
		a.forgetLocked(f)
		return
	}
	a.chargeLocked(f, f.bytes+len(suffix))
	f.value, f.found = append(f.value, suffix...), true
}

func (a *ahead) holdLocked(f *fetch, value []byte, found bool) {
	a.forgetLocked(f)
	if size := fetchOverhead + len(f.key) + len(value); a.fitsLocked(size) {
		a.chargeLocked(f, size)
		f.state, f.value, f.found = held, bytes.Clone(value), found
	}
}

func (a *ahead) forgetLocked(f *fetch) {
	a.chargeLocked(f, 0)
	f.state, f.value = idle, nil
}

func (a *ahead) forgetAllLocked(pick func(*fetch) bool) {
	for _, table := range []map[string]*fetch{a.fetches, a.families} {
		for _, f := range table {
			if pick(f) {
				a.forgetLocked(f)
			}
		}
	}
}

// forget lets go of all that is held or being read within a span.
func (a *ahead) forget(span engine.Span) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.forgetAllLocked(func(f *fetch) bool { return span.Has([]byte(f.key)) })
}

func (a *ahead) fitsLocked(more int) bool { return a.bytes+more <= a.db.memory.aheadBytes() }

func (a *ahead) chargeLocked(f *fetch, bytes int) {
	a.db.memory.used.Add(int64(bytes - f.bytes))
	a.bytes += bytes - f.bytes
	f.bytes = bytes
}
