package pebblestate

import (
	"bytes"
	"slices"
	"strings"

	"github.com/RaduBerinde/btreemap"
	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

const (
	// A seek costs about as much as stepsPerSeek steps, and a gap is worth learning from minGapSteps on.
	stepsPerSeek = 8
	minGapSteps  = 32
	maxGapBytes  = 1 << 20
	gapOverhead  = 96
)

// gaps remembers stretches of keys that have no record, and that were slow to cross.
//
// An iterator steps over every deleted or overwritten record until a compaction drops it, so a map that
// churns, such as a queue or a ranking, would get slower with each event. Range seeks past the gaps.
type gaps struct {
	tree    *btreemap.BTreeMap[string, gap] // by lower; they do not overlap
	bytes   int
	learned uint64    // counts the gaps
	walks   []*walker // that are under way
}

type gap struct {
	lower, upper string
	number       uint64 // a walk that began before it was learned may see records in it
	// splits is how many more writes may cut up the gap and its pieces, before the seeks between them
	// would cost more than the steps did.
	splits *int
}

func newGaps() gaps { return gaps{tree: btreemap.New[string, gap](8, strings.Compare)} }

func (g *gaps) add(n gap) {
	if n.lower < n.upper {
		g.tree.ReplaceOrInsert(n.lower, n)
		g.bytes += gapOverhead + len(n.lower) + len(n.upper)
	}
	if g.bytes > maxGapBytes {
		g.tree.Clear(false)
		g.bytes = 0
	}
}

func (g *gaps) remove(n gap) {
	g.tree.Delete(n.lower)
	g.bytes -= gapOverhead + len(n.lower) + len(n.upper)
}

// last returns the last gap that begins within a bound.
func (g *gaps) last(bound btreemap.UpperBound[string]) (gap, bool) {
	for _, n := range g.tree.Descend(bound, btreemap.Min[string]()) {
		return n, true
	}
	return gap{}, false
}

// fill takes note that a key has a record.
func (g *gaps) fill(key []byte) {
	for _, w := range g.walks {
		for _, span := range w.spans {
			w.outdated = w.outdated || span.Has(key)
		}
	}
	if g.bytes == 0 {
		return
	}
	at := string(key)
	if n, ok := g.last(btreemap.LE(at)); ok && at < n.upper {
		if g.remove(n); *n.splits > 0 {
			*n.splits--
			g.add(gap{n.lower, at, n.number, n.splits})
			g.add(gap{at + "\x00", n.upper, n.number, n.splits})
		}
	}
}

// learn adds a gap that took so many steps, joined with those that it meets.
func (g *gaps) learn(lower, upper string, steps int) {
	splits := 0
	for {
		n, ok := g.last(btreemap.LE(upper))
		if !ok || n.upper < lower {
			break
		}
		g.remove(n)
		lower, upper, splits = min(lower, n.lower), max(upper, n.upper), max(splits, *n.splits)
	}
	g.learned++
	g.add(gap{lower, upper, g.learned, new(splits + steps/stepsPerSeek)})
}

// walker is one call of Range.
type walker struct {
	gaps       *gaps
	it         *pebble.Iterator
	spans      []engine.Span
	descending bool
	began      uint64 // gaps.learned at that time
	outdated   bool   // a record has been written that it does not see, so it can learn nothing more

	// These describe the way since the latest record.
	edge    []byte // where it began
	steps   int    // the iterator's count then
	crossed int    // gaps
}

func (d *db) Range(prefix []byte, spans []engine.Span, descending bool, yield func(key, value []byte) bool) error {
	if packed, _, held := d.ahead.get(prefix, true); held && d.health.err() == nil {
		rangeOverPacked(packed, spans, descending, yield)
		return nil
	}
	return d.iterate(nil, func(it *pebble.Iterator) error {
		g := &d.gaps
		w := &walker{gaps: g, it: it, spans: spans, descending: descending, began: g.learned}
		g.walks = append(g.walks, w)
		defer func() { g.walks = slices.DeleteFunc(g.walks, func(other *walker) bool { return other == w }) }()
		for _, span := range spans {
			if more, err := w.walkSpan(span, yield); !more {
				return err
			}
		}
		return nil
	})
}

func (w *walker) walkSpan(span engine.Span, yield func(key, value []byte) bool) (more bool, err error) {
	start, end := span.Lower, span.Upper
	if w.descending {
		start, end = end, start
	}
	w.edge = append(w.edge[:0], start...)
	for rest := span; !rest.IsEmpty(); {
		var piece engine.Span
		var crosses bool
		if piece, rest, crosses = w.cut(rest); !piece.IsEmpty() {
			if more, err := w.walkPiece(piece, yield); !more {
				return false, err
			}
		}
		if crosses {
			w.crossed++
		}
	}
	w.arrive(end)
	return true, nil
}

// cut returns the parts of a span that the walk meets before and after the next gap.
func (w *walker) cut(span engine.Span) (piece, rest engine.Span, crosses bool) {
	g := w.gaps
	if g.bytes == 0 {
		return span, rest, false
	}
	lower, upper := string(span.Lower), string(span.Upper)
	from := lower
	if n, ok := g.last(btreemap.LE(lower)); ok && n.upper > lower {
		from = n.lower
	}
	within := g.tree.Ascend(btreemap.GE(from), btreemap.LT(upper))
	if w.descending {
		within = g.tree.Descend(btreemap.LT(upper), btreemap.GE(from))
	}
	for _, n := range within {
		if n.number > w.began {
			continue
		}
		below, above := engine.Span{Lower: span.Lower, Upper: []byte(n.lower)}, engine.Span{Lower: []byte(n.upper), Upper: span.Upper}
		if w.descending {
			return above, below, true
		}
		return below, above, true
	}
	return span, rest, false
}

// walkPiece steps over no older versions of a key that lies next to the piece's upper end.
func (w *walker) walkPiece(piece engine.Span, yield func(key, value []byte) bool) (more bool, err error) {
	it := w.it
	it.SetBounds(piece.Lower, piece.Upper)
	top, hasTop := bytes.CutSuffix(piece.Upper, []byte{0})
	step := it.Next
	if !w.descending {
		it.First()
	} else if step = it.Prev; !hasTop || !it.SeekGE(top) && it.Error() == nil {
		it.Last()
	}
	for ; it.Valid(); step() {
		key := it.Key()
		value, err := it.ValueAndErr()
		if err != nil {
			return false, err
		}
		if w.descending {
			w.arrive(key, 0)
			w.edge = append(w.edge[:0], key...)
		} else {
			w.arrive(key)
			w.edge = append(append(w.edge[:0], key...), 0)
		}
		if !yield(key, value) {
			return false, nil
		}
		if !w.descending && hasTop && bytes.Equal(key, top) {
			break
		}
	}
	return it.Error() == nil, it.Error()
}

// arrive ends a stretch without records, at a key with a suffix.
func (w *walker) arrive(key []byte, suffix ...byte) {
	stats := w.it.Stats()
	steps := stats.ForwardStepCount[pebble.InternalIterCall] + stats.ReverseStepCount[pebble.InternalIterCall]
	if !w.outdated && (steps-w.steps >= minGapSteps || w.crossed > 1) {
		here, edge := string(key)+string(suffix), string(w.edge)
		w.gaps.learn(min(here, edge), max(here, edge), steps-w.steps)
	}
	w.steps, w.crossed = steps, 0
}
