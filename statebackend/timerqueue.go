package statebackend

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/RaduBerinde/btreemap"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

const (
	// maxHeadBytes bounds the timers of one state that a Pebble store has in memory.
	maxHeadBytes = 512 << 10
	// timerOverhead is about what a timer takes in the tree and the set, besides its record.
	timerOverhead = 112
)

// timerRecord is the key of a timer's record. The 24 bytes after the state's id also stand as
// numbers, which settle nearly every comparison without a look at memory elsewhere.
type timerRecord struct {
	high, middle, low uint64
	bytes             string
}

func newTimerRecord(record []byte) timerRecord {
	var start [24]byte
	copy(start[:], record[idSize:])
	return timerRecord{binary.BigEndian.Uint64(start[:]), binary.BigEndian.Uint64(start[8:]), binary.BigEndian.Uint64(start[16:]), string(record)}
}

func compareTimers(a, b timerRecord) int {
	switch {
	case a.high != b.high:
		return cmp.Compare(a.high, b.high)
	case a.middle != b.middle:
		return cmp.Compare(a.middle, b.middle)
	case a.low != b.low:
		return cmp.Compare(a.low, b.low)
	}
	return strings.Compare(a.bytes, b.bytes)
}

func (r timerRecord) time() time.Time { return timeOf(r.high, uint32(r.middle>>32)) }

func (r timerRecord) isDue(until time.Time) bool { return compareTimes(r.time(), until) <= 0 }

// timerQueue is a set of timers' records. Its head, in memory, is exactly those before the horizon: on
// the heap all of them, and on an engine the earliest. The engine has all of them too, and is read
// only from the horizon on, so never where the fired ones lay.
type timerQueue struct {
	head    *btreemap.BTreeMap[timerRecord, none]
	members map[string]none // the head again, since most timers are set many times
	bytes   int64
	horizon string
	state   *state

	db  engine.DB // nil on the heap
	end string    // comes after every record
	// unwritten is where the changes beyond the horizon begin that only the engine's cache may have.
	// Up to there, the engine can be read without emptying that.
	unwritten string
}

func newTimerQueue(st *state) *timerQueue {
	all := spanOfState(st.ID)
	q := &timerQueue{
		head: btreemap.New[timerRecord, none](2*treeDegree, compareTimers), members: map[string]none{},
		state: st, db: st.store.db, horizon: string(all.Lower), unwritten: string(all.Lower), end: string(all.Upper),
	}
	if q.db == nil {
		st.heap, q.horizon = q, q.end
	}
	return q
}

func timerBytes(length int) int64 { return int64(timerOverhead + length) }

func (q *timerQueue) add(record []byte) error {
	if _, ok := q.members[string(record)]; ok {
		return nil
	}
	if q.db == nil {
		err := q.state.meter.charge(timerBytes(len(record)))
		if err == nil {
			q.enter(record)
		}
		return err
	}
	if err := q.db.Cached().Set(record, nil); err != nil || q.isBeyond(record) {
		return err
	}
	for q.enter(record); q.bytes > maxHeadBytes && q.head.Len() > 1; {
		last, _, _ := q.head.DeleteMax()
		q.leave(last)
		q.horizon, q.unwritten = last.bytes, last.bytes
	}
	return nil
}

func (q *timerQueue) remove(record []byte) error {
	_, inHead := q.members[string(record)]
	if !inHead && !q.isBeyond(record) {
		return nil
	}
	err := q.erase(record)
	if inHead && err == nil {
		r, _, _ := q.head.Delete(newTimerRecord(record))
		q.leave(r)
	}
	return err
}

// removeFirst is remove for the record that first has returned.
func (q *timerQueue) removeFirst(record []byte) error {
	err := q.erase(record)
	if err == nil {
		r, _, _ := q.head.DeleteMin()
		q.leave(r)
	}
	return err
}

func (q *timerQueue) erase(record []byte) error {
	if q.db != nil {
		return q.db.Cached().Delete(record)
	}
	q.state.meter.force(-timerBytes(len(record)))
	return nil
}

// isBeyond reports whether a record that is being changed lies beyond the horizon, and takes note if so.
func (q *timerQueue) isBeyond(record []byte) bool {
	if string(record) < q.horizon {
		return false
	}
	if string(record) < q.unwritten {
		q.unwritten = string(record)
	}
	return true
}

func (q *timerQueue) enter(record []byte) {
	r := newTimerRecord(record)
	q.head.ReplaceOrInsert(r, none{})
	q.members[r.bytes] = none{}
	q.bytes += timerBytes(len(record))
}

// leave follows the removal of a record from the head's tree.
func (q *timerQueue) leave(r timerRecord) {
	delete(q.members, r.bytes)
	q.bytes -= timerBytes(len(r.bytes))
}

func (q *timerQueue) first() (timerRecord, bool, error) {
	for q.head.Len() == 0 && q.horizon != q.end {
		if err := q.refill(); err != nil {
			return timerRecord{}, false, err
		}
	}
	r, _, ok := q.head.Min()
	return r, ok, nil
}

// after returns the next record of the head.
func (q *timerQueue) after(r timerRecord) (timerRecord, bool) {
	for next := range q.head.Ascend(btreemap.GT(r), btreemap.Max[timerRecord]()) {
		return next, true
	}
	return timerRecord{}, false
}

// refill moves the horizon on, until the head is half full.
func (q *timerQueue) refill() (err error) {
	var kv engine.KV = q.db
	if q.unwritten <= q.horizon {
		kv, q.unwritten = q.db.Cached(), q.end
	}
	horizon := q.unwritten
	scanErr := kv.Scan(spanOfState(q.state.ID).Lower, []byte(q.horizon), func(record, _ []byte) bool {
		if err = checkTimer(record); err != nil || string(record) >= horizon {
			return false
		} else if q.bytes >= maxHeadBytes/2 {
			horizon = string(record)
			return false
		}
		q.enter(record)
		return true
	})
	if err = cmp.Or(err, scanErr); err != nil {
		q.head.Clear(false)
		clear(q.members)
		q.bytes, q.unwritten = 0, q.horizon
		return err
	}
	q.horizon = horizon
	return nil
}

func checkTimer(record []byte) error {
	if len(record) <= headerSize+timeSize {
		return fmt.Errorf("%w: a timer is cut short", ErrCorrupt)
	}
	return nil
}

func (q *timerQueue) load(record, _ []byte) error {
	if err := checkTimer(record); err != nil {
		return err
	}
	return q.add(record)
}

func (q *timerQueue) snapshot() engine.Snapshot {
	frozen := q.head.Clone()
	return engine.Snapshot{Release: func() {}, Each: func(yield func(key, value []byte) error) error {
		var record []byte
		for r := range frozen.Ascend(btreemap.Min[timerRecord](), btreemap.Max[timerRecord]()) {
			record = append(record[:0], r.bytes...)
			if err := yield(record, nil); err != nil {
				return err
			}
		}
		return nil
	}}
}
