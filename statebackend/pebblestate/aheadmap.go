package pebblestate

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"github.com/RaduBerinde/btreemap"
	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// A family is the records that share a prefix, such as one key's map. It is fetched as one value: each
// record's key and value after their lengths, in order.
const (
	maxFamilyBytes = 64 << 10
	// Each write copies a family that is held, so after this many it is let go.
	maxFamilyWrites = 16
)

var errNotWorthHolding = errors.New("the records are too many")

func (d *db) PrefetchFamily(prefix []byte) {
	// Only Range can seek past gaps.
	if g, ok := d.gaps.last(btreemap.LT(string(engine.PrefixEnd(prefix)))); ok && g.upper > string(prefix) {
		return
	}
	a := d.ahead
	a.prefixLengths[len(prefix)] = true
	f := a.attach(a.push(), prefix, true)
	f.writes = 0
	a.want(f)
}

// readFamily gives up on one that is large, or that churns and so needs its gaps learned.
func (d *db) readFamily(prefix []byte) (packed []byte, err error) {
	it, err := d.pebble.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: engine.PrefixEnd(prefix)})
	if err != nil {
		return nil, err
	}
	records := 0
	err = walk(it, func(key, value []byte) bool {
		packed, records = pack(packed, key, value), records+1
		return len(packed) <= maxFamilyBytes
	})
	if len(packed) > maxFamilyBytes || it.Stats().ForwardStepCount[pebble.InternalIterCall] > stepsPerSeek*(records+minGapSteps) {
		err = errNotWorthHolding
	}
	return packed, errors.Join(err, it.Close())
}

func pack(dst, key, value []byte) []byte {
	return archive.AppendField(archive.AppendField(dst, key), value)
}

func unpack(packed []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for rest, more := packed, true; more && len(rest) > 0; {
			var key, value []byte
			key, rest, _ = archive.CutField(rest) // pack wrote them
			value, rest, _ = archive.CutField(rest)
			more = yield(key, value)
		}
	}
}

func rangeOverPacked(packed []byte, spans []engine.Span, descending bool, yield func(key, value []byte) bool) {
	for _, span := range spans {
		var records [][2][]byte
		for key, value := range unpack(packed) {
			if span.Has(key) {
				records = append(records, [2][]byte{key, value})
			}
		}
		if descending {
			slices.Reverse(records)
		}
		for _, r := range records {
			if !yield(r[0], r[1]) {
				return
			}
		}
	}
}

// patch comes before a write, and repeats it in the key's family. It waits for the family's read, which
// might or might not see the write. The old value stays as it is, for a Range that is under way.
func (a *ahead) patch(key, value []byte, found bool) {
	if len(a.families) == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for length := range a.prefixLengths {
		f := a.families[string(key[:min(length, len(key))])]
		if f == nil {
			continue
		}
		if a.awaitLocked(f); f.state != held {
			continue
		}
		if f.writes++; f.writes > maxFamilyWrites || len(f.value)+len(value) > maxFamilyBytes {
			a.forgetLocked(f)
			continue
		}
		var packed []byte
		missing := found
		for k, v := range unpack(f.value) {
			order := bytes.Compare(k, key)
			if missing && order >= 0 {
				packed, missing = pack(packed, key, value), false
			}
			if order != 0 {
				packed = pack(packed, k, v)
			}
		}
		if missing {
			packed = pack(packed, key, value)
		}
		a.holdLocked(f, packed, true)
	}
}
