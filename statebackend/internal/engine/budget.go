package engine

import (
	"sync"
	"sync/atomic"
)

// Budget counts bytes of memory against a limit. It is safe for concurrent use.
type Budget struct {
	Limit    int64
	reserved atomic.Int64
	refusals atomic.Int64

	mu      sync.Mutex
	pool    Pool
	granted int64
	users   int
}

// Pool is memory that the stores of one engine manage together.
type Pool interface {
	Used() int64
	Close()
}

// Reserve takes n bytes, or gives them back if n is negative. It reports whether they fitted.
func (b *Budget) Reserve(n int64) bool {
	for {
		old := b.reserved.Load()
		if n > 0 && n > b.Limit-old {
			b.Refuse()
			return false
		}
		if b.reserved.CompareAndSwap(old, old+n) {
			return true
		}
	}
}

// Force takes n bytes that are in use already, whether they fit or not.
func (b *Budget) Force(n int64) { b.reserved.Add(n) }

// Overdrawn reports whether Force has taken more than fits.
func (b *Budget) Overdrawn() bool { return b.reserved.Load() > b.Limit }

// Refuse counts a refusal.
func (b *Budget) Refuse() { b.refusals.Add(1) }

// Refusals returns how often memory was refused.
func (b *Budget) Refusals() int64 { return b.refusals.Load() }

// Used estimates the bytes in use.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pool == nil {
		return b.reserved.Load()
	}
	return b.reserved.Load() - b.granted + b.pool.Used()
}

// Join returns the budget's pool. The first user creates it, with all the bytes that are free.
func (b *Budget) Join(create func(bytes int64) Pool) Pool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users++; b.users == 1 {
		b.granted = max(b.Limit-b.reserved.Load(), 0)
		b.reserved.Add(b.granted)
		b.pool = create(b.granted)
	}
	return b.pool
}

// Leave ends a Join. The last user's closes the pool.
func (b *Budget) Leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users--; b.users == 0 {
		b.pool.Close()
		b.reserved.Add(-b.granted)
		b.pool, b.granted = nil, 0
	}
}
