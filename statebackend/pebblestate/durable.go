package pebblestate

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

const (
	// maxPending bounds the records that wait in memory for the journal's file.
	maxPending = 4 << 20
	// A journal ends when it is this many times as large as the write-back cache, which must then be
	// emptied, and no sooner than at minJournal bytes.
	journalPerCache = 16
	minJournal      = 8 << 20
)

// positionKey holds a position, under the state id that no state has.
const positionKey = "\x00\x00journal"

// position is how far Pebble has got: all journals before this generation, and of this one at least
// the uncached writes among the first so many.
type position struct{ generation, writes uint64 }

// durable is a db that is the only copy of its state, and so must come through a crash whole.
//
// Pebble's own log cannot do that, because the write-back cache hands it writes late and out of
// order. So each write first goes into a journal, which is synced before any table is written. The
// tables then hold some of the journal's writes and no others, and replaying it over them gives the
// state as it was after its last.
type durable struct {
	*db
	journal atomic.Pointer[journal] // nil while the last one is replayed
	at      position
	size    int // of the journal
	limit   int // the size at which to see whether it should end
}

// openDurable looks at the files before Pebble may change them. It would take a damaged list of tables
// for one that a crash had cut off, and delete the rest.
func openDurable(open func(readOnly bool) (*db, error), home folder) (_ *durable, err error) {
	names, err := home.fs.List(home.path)
	if err != nil {
		return nil, err
	}
	journals := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, journalPrefix) })
	var at position
	if len(journals) > 0 || slices.ContainsFunc(names, isTable) {
		if at, err = readPosition(open); err == nil {
			err = checkJournals(home, journals, at)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; nothing in %s has been changed, and to start empty, remove it", err, home.path)
		}
	}
	inner, err := open(false)
	if err != nil {
		return nil, err
	}
	d := &durable{db: inner, at: position{generation: at.generation}}
	d.stamp = func(batch *pebble.Batch) {
		// While a journal is replayed, Pebble is further on than the replay.
		_ = batch.Set([]byte(positionKey), position{d.at.generation, max(d.at.writes, at.writes)}.encode(), nil)
	}
	d.files.beforeTable.Store(new(func() error {
		if j := d.journal.Load(); j != nil {
			return j.store(true)
		}
		return nil
	}))
	if at.generation > 0 {
		err = d.replay(at)
	}
	if at = (position{}); err == nil {
		err = d.nextJournal()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close(false))
	}
	for _, name := range journals {
		if name != journalName(d.at.generation) {
			_ = d.files.Remove(home.pathOf(name)) // or else the next start does it
		}
	}
	return d, nil
}

func (p position) encode() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, p.generation), p.writes)
}

func readPosition(open func(readOnly bool) (*db, error)) (at position, _ error) {
	d, err := open(true)
	if err != nil {
		return at, err
	}
	value, _, err := d.Get([]byte(positionKey))
	if len(value) == 16 {
		at = position{binary.BigEndian.Uint64(value), binary.BigEndian.Uint64(value[8:])}
	}
	return at, cmp.Or(err, d.Close(false))
}

// checkJournals makes sure that the journal goes on from where the tables stop.
func checkJournals(home folder, names []string, at position) error {
	var writes uint64
	count := func(operation, []byte, []byte) error { writes++; return nil }
	for _, name := range names {
		var generation uint64
		if _, err := fmt.Sscanf(name, journalPrefix+"%d", &generation); err != nil || generation <= at.generation {
			continue
		}
		// The next journal is made a moment before Pebble learns of it, and is empty until then.
		if err := readJournal(home, generation, count); err != nil || writes > 0 || generation > at.generation+1 {
			return cmp.Or(err, fmt.Errorf("Pebble's files are older than %s, so some are damaged or missing", name)) //nolint:staticcheck // it is a name
		}
	}
	if at.generation == 0 {
		return nil
	}
	if err := readJournal(home, at.generation, count); err != nil || writes < at.writes {
		return cmp.Or(err, fmt.Errorf("%s is cut short", journalName(at.generation)))
	}
	return nil
}

// replay applies the journal. Any write but an append may be applied twice, and Pebble has a position
// with each of those.
func (d *durable) replay(applied position) error {
	return readJournal(d.files.home, applied.generation, func(op operation, key, value []byte) error {
		if d.at.writes++; d.at.writes <= applied.writes && op < opCachedSet {
			return nil
		}
		return d.apply(op, key, value)
	})
}

func (d *durable) apply(op operation, key, value []byte) error {
	switch op {
	case opCachedSet:
		return d.cache.Set(key, value)
	case opCachedDelete:
		return d.cache.Delete(key)
	case opSet:
		return d.db.Set(key, value)
	case opDelete:
		return d.db.Delete(key)
	case opDeleteSpan:
		return d.db.DeleteSpan(engine.Span{Lower: key, Upper: value})
	case opAppend:
		return d.db.Append(key, value)
	}
	return fmt.Errorf("the journal has operation %d, from a newer allocd; upgrade", op)
}

func (d *durable) write(op operation, key, value []byte) error {
	if err := cmp.Or(d.health.err(), checkSize(len(key)+len(value))); err != nil {
		return err
	}
	j := d.journal.Load()
	d.at.writes, d.size = d.at.writes+1, d.size+len(key)+len(value)+3
	if j.add(op, key, value) > int(min(d.memory.memTable, maxPending)) {
		if err := d.health.guard(context.Background(), func() error { return j.store(false) }); err != nil {
			return err
		}
	}
	if err := d.apply(op, key, value); err != nil || d.size < d.limit {
		return err
	}
	if d.limit = max(minJournal, 2*int(d.memory.memTable), journalPerCache*d.cache.bytes()); d.size < d.limit {
		return nil
	}
	return d.nextJournal()
}

// nextJournal puts every write into a table, and starts an empty journal.
func (d *durable) nextJournal() error {
	old, ended := d.journal.Load(), d.at.generation
	if err := d.cache.writeBack(); err != nil {
		return err
	}
	created := make(chan *journal, 1)
	err := d.health.guard(context.Background(), func() error {
		next, err := createJournal(d.files, ended+1, func(err error) { _ = d.health.check(err) })
		created <- next
		return err
	})
	if err != nil {
		return err
	}
	next := <-created
	d.at, d.size = position{generation: ended + 1}, 0
	// The old journal stays in charge, since this flush may be cut off between two tables.
	if err = d.db.Set([]byte(positionKey), d.at.encode()); err == nil {
		err = d.flush(context.Background())
	}
	if d.journal.Store(next); old != nil {
		err = cmp.Or(err, d.health.guard(context.Background(), old.close))
	}
	if err == nil && old != nil {
		_ = d.files.Remove(d.files.home.pathOf(journalName(ended))) // or else the next start does it
	}
	return err
}

func (d *durable) Set(key, value []byte) error     { return d.write(opSet, key, value) }
func (d *durable) Delete(key []byte) error         { return d.write(opDelete, key, nil) }
func (d *durable) Append(key, suffix []byte) error { return d.write(opAppend, key, suffix) }
func (d *durable) Cached() engine.KV               { return durableCache{d.cache, d} }

// DeleteSpan ends the journal. A replay must repeat it, to undo the cached writes before it, and would
// then undo later writes that it does not repeat.
func (d *durable) DeleteSpan(span engine.Span) error {
	if err := d.write(opDeleteSpan, span.Lower, span.Upper); err != nil {
		return err
	}
	return d.nextJournal()
}

type durableCache struct {
	*cache
	durable *durable
}

func (c durableCache) Set(key, value []byte) error { return c.durable.write(opCachedSet, key, value) }
func (c durableCache) Delete(key []byte) error     { return c.durable.write(opCachedDelete, key, nil) }

func (d *durable) Close(save bool) (err error) {
	if save {
		// The journal comes first: it is quick, and is enough if the rest is given up.
		if err = d.health.guard(context.Background(), func() error { return d.journal.Load().store(true) }); err == nil {
			err = d.nextJournal()
		}
	}
	// Pebble may be flushing until it is closed, and needs the journal for that.
	err = cmp.Or(err, d.db.Close(false))
	if j := d.journal.Load(); j != nil {
		_ = j.close() // it is empty, or is being given up
	}
	return err
}
