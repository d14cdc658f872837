package statebackend

import (
	"fmt"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Budget limits the memory of the stores that share it. It is safe for concurrent use.
//
// Heap stores count an estimate of their entries against it, and refuse to grow past it. Pebble
// stores size their caches and write buffers to all of it that is free when the first one opens.
// So give the two engines separate budgets.
type Budget struct{ account engine.Budget }

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget { return &Budget{engine.Budget{Limit: bytes}} }

// Limit returns the budget's size.
func (b *Budget) Limit() int64 { return b.account.Limit }

// Used estimates the bytes in use.
func (b *Budget) Used() int64 { return b.account.Used() }

// Refusals returns how often the budget has caused ErrOverBudget.
func (b *Budget) Refusals() int64 { return b.account.Refusals() }

// meter counts the bytes of one heap state, for its store and its store's budget.
type meter struct {
	store *Store
	bytes int64
	// unchecked has charge refuse nothing.
	unchecked bool
}

// charge takes n more bytes. It cannot fail if n is negative.
func (m *meter) charge(n int64) error {
	if n == 0 {
		return nil
	} else if m.unchecked {
		m.force(n)
		return nil
	}
	if b := m.store.config.Budget; b != nil && !b.account.Reserve(n) {
		return fmt.Errorf("%w: %s more do not fit in %s; raise the budget, clear keys, set a TTL, or move to Pebble",
			ErrOverBudget, engine.Size(n), engine.Size(b.Limit()))
	}
	m.bytes += n
	m.store.heapBytes.Add(n)
	return nil
}

// checkOverdraft refuses a change whose growth cannot be known, while the budget is exceeded.
func (m *meter) checkOverdraft() error {
	if b := m.store.config.Budget; b != nil && b.account.Overdrawn() && m.store.db == nil {
		b.account.Refuse()
		return fmt.Errorf("%w: the state has outgrown %s; raise the budget, clear keys, set a TTL, or move to Pebble", ErrOverBudget, engine.Size(b.Limit()))
	}
	return nil
}

// force takes n bytes whether they fit or not, or gives them back.
func (m *meter) force(n int64) {
	if b := m.store.config.Budget; b != nil {
		b.account.Force(n)
	}
	m.bytes += n
	m.store.heapBytes.Add(n)
}
