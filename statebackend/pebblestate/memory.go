package pebblestate

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

// How a budget is divided. The write-back caches, what is read ahead and decoded values are on the Go heap,
// which grows to twice what is live; the rest covers that, compactions and open tables.
const (
	defaultBudget    = 256 << 20
	blockPercent     = 50 // Pebble takes its memtables out of this
	memTablePercent  = 30
	overdraftPercent = 20 // more, for memtables of the least size
	writeBackPercent = 10
	aheadPercent     = 5
	decodedPercent   = 10

	minMemTable, maxMemTable = 256 << 10, 64 << 20
	// A store has a memtable that fills, and one that is being flushed or waits to be used again.
	// While a flush is late, a third displaces blocks.
	memTablesPerStore = 2
)

// pool is the memory of all the stores on one budget.
type pool struct {
	bytes  int64
	blocks *pebble.Cache
	stores atomic.Int64
	used   atomic.Int64 // by memtables, write-back caches, what is read ahead and decoded values

	mu            sync.Mutex
	memTableSpace int64 // that no store has claimed
}

func newPool(bytes int64) engine.Pool {
	return &pool{bytes: bytes, blocks: pebble.NewCache(bytes / 100 * blockPercent), memTableSpace: bytes / 100 * memTablePercent}
}

func (p *pool) Used() int64 { return p.blocks.Size() + p.used.Load() }
func (p *pool) Close()      { p.blocks.Unref() }

func (p *pool) writeBackBytes() int64 { return p.bytes / 100 * writeBackPercent }

// aheadBytes is each store's room for values that are read ahead.
func (p *pool) aheadBytes() int { return int(p.bytes / 100 * aheadPercent / max(p.stores.Load(), 1)) }

// decodedBytes is each store's room for values that are changed in place.
func (p *pool) decodedBytes() int64 { return p.bytes / 100 * decodedPercent / max(p.stores.Load(), 1) }

// share is one store's part of a pool.
type share struct {
	*pool
	budget   *engine.Budget
	memTable int64
}

// join claims part of the memtable space that is left. A memtable's size is fixed when its store
// opens, and only the operator's number of slots hints at how many stores will follow.
// The user may have chosen a size, which is 0 otherwise.
func join(budget *engine.Budget, slots int, chosen int64) (*share, error) {
	if budget == nil {
		budget = &engine.Budget{Limit: defaultBudget}
	}
	p := budget.Join(newPool).(*pool)
	p.mu.Lock()
	memTable := min(2*p.memTableSpace/int64(min(2*slots+1, 12))/memTablesPerStore, maxMemTable)
	memTable = max(minMemTable, min(cmp.Or(chosen, memTable), p.memTableSpace/memTablesPerStore, maxRecord))
	fits := memTable*memTablesPerStore <= p.memTableSpace+p.bytes/100*overdraftPercent
	if fits {
		p.memTableSpace -= memTable * memTablesPerStore
		p.stores.Add(1)
	}
	p.mu.Unlock()
	if !fits {
		budget.Refuse()
		budget.Leave()
		return nil, fmt.Errorf("%w: %s cannot hold the write buffers of %d Pebble stores; allow at least 4 MiB for each",
			engine.ErrOverBudget, engine.Size(p.bytes), p.stores.Load()+1)
	}
	return &share{p, budget, memTable}, nil
}

func (s *share) leave() {
	s.mu.Lock()
	s.memTableSpace += s.memTable * memTablesPerStore
	s.stores.Add(-1)
	s.mu.Unlock()
	s.budget.Leave()
}
