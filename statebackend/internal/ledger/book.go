package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
)

// ledgerFolder lies beside the operators' folders, none of which can have this name.
const ledgerFolder = "job.ledger"

// book reads and replaces a job's entry. Its objects are named for turns:
//
//	N.next.gate      lets one writer take turn N, by a conditional write
//	N.WRITER.turn    overtakes every lower turn
//	N.WRITER.entry   the entry of that turn; the highest is the ledger
//	N.WRITER.spare   a copy, so that no one damaged file can turn the ledger back
//
// A writer announces a turn, reads the highest entry, writes its own, and has succeeded if no higher
// turn has appeared by then. That is Paxos with the store as its one acceptor. The gate spares
// writers from overtaking each other. Nothing is lost if it lets two through, as it may when a store
// has no conditional writes or a proxy drops their header.
type book struct {
	folder archive.Folder
	writer string

	// The highest entry seen, which nobody may change, and its turn.
	entry *entry
	turn  turn
	// settled is the entry that the latest update returned. Unlike one that was merely read, it cannot
	// be undone by a turn that was under way, so deletions may rest on it.
	settled *entry
	holds   []hold // in the latest listing
}

type turn struct {
	number uint64
	writer string // "" at a gate
}

func (t turn) compare(o turn) int {
	return cmp.Or(cmp.Compare(t.number, o.number), strings.Compare(t.writer, o.writer))
}

func (t turn) object(kind string) string {
	return fmt.Sprintf("%d.%s.%s", t.number, cmp.Or(t.writer, "next"), kind)
}

// page is one listing of the book.
type page struct {
	objects      map[string]turn
	top, written turn // the highest turn, and the highest that has an entry
}

// settled means that no turn is under way, so every later one will start from the highest entry.
func (p page) settled() bool { return p.top == p.written }

func (b *book) list(ctx context.Context) (page, error) {
	objects, err := b.folder.List(ctx, "")
	p := page{objects: map[string]turn{}}
	b.holds = nil
	for _, o := range objects {
		if h, ok := parseHold(o.Name); ok {
			b.holds = append(b.holds, h)
		}
		fields := strings.Split(o.Name, ".")
		number, err := strconv.ParseUint(fields[0], 10, 63)
		if err != nil || len(fields) != 3 {
			continue
		}
		t := turn{number, fields[1]}
		switch fields[2] {
		case "gate":
			t.writer = ""
		case "turn":
		case "entry", "spare":
			p.written = slices.MaxFunc([]turn{p.written, t}, turn.compare)
		default:
			return p, fmt.Errorf("%s%s is no part of a ledger that this release knows; upgrade, or remove it", b.folder.Prefix, o.Name)
		}
		p.objects[o.Name], p.top = t, slices.MaxFunc([]turn{p.top, t}, turn.compare)
	}
	return p, err
}

// read returns the highest entry, or nil if the store has no ledger.
func (b *book) read(ctx context.Context) (*entry, page, error) {
	var failed error
	for failedAt, tries := (turn{}), 0; ; tries++ {
		p, err := b.list(ctx)
		switch {
		case err != nil:
			return nil, p, err
		case p.written.compare(b.turn) < 0 && tries < 2:
			continue // a listing may miss both an entry that is deleted meanwhile and its successor
		case p.written == turn{}:
			return nil, p, nil
		case p.written.compare(b.turn) < 0:
			return nil, p, fmt.Errorf("%w: %s has gone back from turn %d to %d; was the store replaced by an older copy?",
				ErrStateLost, b.folder.Prefix, b.turn.number, p.written.number)
		case p.written == b.turn:
			return b.entry, p, nil
		case p.written == failedAt: // so it was not merely replaced under us
			return nil, p, failed
		}
		e := new(entry)
		if err = b.folder.Read(ctx, p.written.object("entry"), e); unreadable(err) && b.folder.Read(ctx, p.written.object("spare"), e) == nil {
			err = nil
		}
		if err == nil {
			b.entry, b.turn = e, p.written
			return e, p, nil
		} else if !errors.Is(err, archive.ErrCorrupt) {
			return nil, p, err
		}
		failedAt, failed = p.written, fmt.Errorf("the job's ledger is damaged; delete %s, and then choose a checkpoint with RestoreID: %w", b.folder.Prefix, err)
	}
}

// patience is how long another writer's turn may last before it is taken for dead. It doubles with
// each turn that is overtaken, so a slow store still lets one finish.
const patience = 500 * time.Millisecond

// update returns the entry once change has nothing more to do to it. Change gets a copy, which has no
// Lineage if there is no ledger. It may be called again on an entry that has its effect already.
func (b *book) update(ctx context.Context, change func(*entry) error) (*entry, error) {
	var watched turn
	var until time.Time
	for wait, pause := patience, time.Millisecond; ; {
		current, p, err := b.read(ctx)
		if err != nil {
			return nil, err
		}
		if !p.settled() && p.top.writer != b.writer {
			if p.top != watched {
				watched, until = p.top, time.Now().Add(wait+rand.N(wait))
			}
			if time.Now().Before(until) {
				pause = min(2*pause, patience/2)
				select {
				case <-time.After(pause):
					continue
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
			wait *= 2
		}
		next, err := changed(current, change)
		if err != nil {
			return nil, err
		} else if p.settled() && next == current {
			b.settled = current
			return current, nil
		}
		number := p.top.number + 1
		if current == nil && b.turn.number > 0 {
			// The store has lost the ledger. Other slots may have seen later turns than this one has, and
			// must not take the one that brings it back for an old copy.
			number = max(number, b.turn.number+1<<20)
		}
		if done, err := b.takeTurn(ctx, turn{number, b.writer}, change); done || err != nil {
			return b.settled, err
		}
	}
}

// changed returns current itself if change does nothing to it.
func changed(current *entry, change func(*entry) error) (*entry, error) {
	next := cmp.Or(current, &entry{}).clone()
	if err := change(next); err != nil {
		return nil, err
	}
	if reflect.DeepEqual(next, current) {
		return current, nil
	}
	return next, nil
}

// takeTurn reports whether the changed entry is now the ledger.
func (b *book) takeTurn(ctx context.Context, mine turn, change func(*entry) error) (bool, error) {
	gate := turn{number: mine.number}.object("gate")
	if passed, err := b.pass(ctx, gate); !passed {
		return false, err
	}
	if p, err := b.list(ctx); err != nil {
		return false, err
	} else if p.top.compare(turn{number: mine.number}) > 0 { // it was open again because its turn is over
		return false, b.folder.Delete(ctx, gate)
	}
	if _, err := b.folder.Put(ctx, archive.File{Object: mine.object("turn")}, strings.NewReader("")); err != nil {
		return false, err
	}
	current, p, err := b.read(ctx)
	if err != nil || p.top != mine {
		return false, cmp.Or(err, b.unlessOvertaken(p.top, mine))
	}
	next, refusal := changed(current, change)
	if refusal != nil {
		if next = current; next == nil {
			return false, refusal
		}
		// The turn is finished all the same, or others would wait for it.
	}
	if err := b.folder.Write(ctx, mine.object("entry"), next); err != nil {
		return false, err
	}
	if p, err = b.list(ctx); err != nil || p.top != mine || p.written != mine {
		return false, cmp.Or(err, b.unlessOvertaken(p.top, mine))
	}
	b.entry, b.turn, b.settled = next, mine, next
	// The entry counts from here on, so what follows cannot fail the update. The next one tidies again.
	if b.folder.Write(ctx, mine.object("spare"), next) == nil {
		b.prune(ctx, p, current == nil || advanced(current, next))
	}
	return true, refusal
}

// unlessOvertaken explains a listing that lacks what was just written.
func (b *book) unlessOvertaken(top, mine turn) error {
	if top.compare(mine) > 0 {
		return nil
	}
	return errNotListed(b.folder.Prefix + mine.object("*"))
}

func errNotListed(object string) error {
	return fmt.Errorf("the store took %s but does not list it, so a restore would not find it; "+
		"check the store's address and prefix, and that no proxy caches its answers", object)
}

// pass reports whether this writer is the one to get through a gate.
func (b *book) pass(ctx context.Context, gate string) (bool, error) {
	store, name := b.folder.Store, b.folder.Prefix+gate
	if creator, ok := store.(checkpoint.Creator); ok {
		if err := creator.Create(ctx, name, []byte(b.writer)); errors.Is(err, fs.ErrExist) {
			return false, nil
		} else if !errors.Is(err, errors.ErrUnsupported) {
			return err == nil, err
		}
	}
	// Without a conditional write, the last to write gets through, and now and then another.
	if err := store.Put(ctx, name, strings.NewReader(b.writer)); err != nil {
		return false, err
	}
	r, err := store.Get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil // its turn is over, or the store loses objects; takeTurn tells which
	} else if err != nil {
		return false, err
	}
	defer r.Close()
	last, err := io.ReadAll(io.LimitReader(r, 100))
	return err == nil && string(last) == b.writer, err
}

// advanced reports whether a checkpoint has completed between two entries.
func advanced(before, after *entry) bool {
	return slices.ContainsFunc(before.names(), func(name string) bool { return after.Operators[name].Highest > before.Operators[name].Highest })
}

// prune deletes what a finished turn has made needless. Old entries wait for a checkpoint, unless
// there are many, so that an Open that fails has deleted nothing that it found.
func (b *book) prune(ctx context.Context, p page, all bool) {
	const many = 12
	for object, t := range p.objects {
		if object != b.turn.object("entry") && (all || len(p.objects) > many || t.number == b.turn.number) {
			_ = b.folder.Delete(ctx, object)
		}
	}
	for _, h := range b.holds {
		if h.expired() {
			_ = b.folder.Delete(ctx, h.object())
		}
	}
}
