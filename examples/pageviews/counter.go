package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	sb "github.com/allocd/allocd/statebackend"
)

const windowLength = 5 * time.Minute

type totals struct{ Views, Visitors int64 }

type window struct {
	Views, Visitors int
	Filter          []byte // a Bloom filter of the visitors
}

type counter struct {
	pages  *sb.Value[string, totals]
	seen   *sb.Map[string, string, bool]                 // page → visitor
	open   *sb.Value[sb.Pair[string, time.Time], window] // by page and end
	ends   *sb.Timers[string]
	outbox *sb.List[bool, string] // under one key, the rows that wait for a checkpoint
}

func newCounter(store *sb.Store) (c counter, _ error) {
	var errs [5]error
	c.pages, errs[0] = sb.NewValue(store, "pages", sb.String(), sb.Fixed[totals]())
	c.seen, errs[1] = sb.NewMap(store, "seen", sb.String(), sb.String(), sb.Bool())
	c.open, errs[2] = sb.NewValue(store, "windows", sb.Pairs(sb.String(), sb.Time()), sb.JSON[window]())
	c.ends, errs[3] = sb.NewTimers(store, "ends", sb.String())
	c.outbox, errs[4] = sb.NewList(store, "outbox", sb.Bool(), sb.String())
	return c, cmp.Or(errs[:]...)
}

// count adds a view to a page's totals and, unless end is zero, to its window that ends then.
func (c counter) count(page, visitor string, end time.Time) error {
	added := int64(0)
	_, returning, err := c.seen.Get(page, visitor)
	if err == nil && !returning {
		added, err = 1, c.seen.Set(page, visitor, true)
	}
	err = cmp.Or(err, c.pages.Update(page, func(t totals) totals { return totals{t.Views + 1, t.Visitors + added} }))
	if err != nil || end.IsZero() {
		return err
	}
	return cmp.Or(c.ends.Set(page, end), c.open.Modify(sb.PairOf(page, end), func(w *window) error {
		if w.Views++; w.isNew(visitor) {
			w.Visitors++
		}
		return nil
	}))
}

// isNew adds a visitor to the filter. That grows by ever larger layers, each with four bytes for a
// visitor, so it stays small for a quiet page and misses about one visitor in a million on a busy one.
func (w *window) isNew(visitor string) bool {
	for from, to := 0, 64; ; from, to = to, 4*to {
		w.Filter = append(w.Filter, make([]byte, max(to-len(w.Filter), 0))...)
		layer, last, found := w.Filter[from:to], 4*w.Visitors < to, true
		for i, bits := 0, rand.NewPCG(xxhash.Sum64String(visitor), 0); i < 16; i++ {
			bit := bits.Uint64() % uint64(8*len(layer))
			if found = found && layer[bit/8]&(1<<(bit%8)) != 0; last {
				layer[bit/8] |= 1 << (bit % 8)
			}
		}
		if found || last {
			return !found
		}
	}
}

// closeWindows moves those that end by a time to the outbox, and notes the end of the last.
func (c counter) closeWindows(until time.Time, closed *time.Time) error {
	for timer, err := range c.ends.Fire(until) {
		key := sb.PairOf(timer.Key, timer.At)
		w, _, getErr := c.open.Get(key)
		row := fmt.Sprintf("%s\t%d\t%d\t%s\n", timer.At.Add(-windowLength).Format(time.RFC3339), w.Views, w.Visitors, timer.Key)
		if err := cmp.Or(err, getErr, c.outbox.Append(true, row), c.open.Clear(key)); err != nil {
			return err
		}
		*closed = timer.At
	}
	return nil
}
