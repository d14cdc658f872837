package allocator

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/policy"
)

// Grant returns the owner's lease, and reports whether it had to be made. The lease is durable when
// Grant returns, which it does within three times DiskTimeout.
func (a *Allocator) Grant(ctx context.Context, r Request) (lease Lease, created bool, err error) {
	if err := r.Validate(); err != nil {
		return Lease{}, false, err
	}
	// No try starts after this, so one hung disk leaves time to try another.
	ctx, cancel := context.WithTimeout(ctx, a.config.DiskTimeout*3/2)
	defer cancel()
	done, err := a.turns.take(ctx, [4]any{r.Job, r.Operator, r.Slot, r.Scope})
	if err != nil {
		return Lease{}, false, err
	}
	defer done()

	// While the journal fails, each try would leave a folder that cannot be reclaimed yet. While it
	// is short of room, what it has left is for releases.
	if a.journal.Err() != nil {
		if err := cmp.Or(a.flush(), a.journal.Err()); err != nil {
			return Lease{}, false, a.dataDirError(err)
		}
	}
	ticket := sync.OnceValue(func() *uint64 { return a.clusterTicket(ctx) })
	for {
		// A disk that fails is taken out of use, so the next try goes elsewhere, waits for it or relocates.
		lease, created, err = a.tryGrant(ctx, r, ticket)
		if diskdir.Starved(err) {
			return Lease{}, false, core.Refuse(CodeDiskUnavailable, "the daemon is short of descriptors or memory (%v); ask again, and raise its limits", err)
		}
		if _, fault := errors.AsType[*core.Fault](err); !fault && !errors.Is(err, core.ErrChanged) {
			return lease, created, err
		}
		if ctx.Err() != nil {
			return Lease{}, false, core.Refuse(CodeDiskUnavailable, "could not get the directory ready in time: %v; ask again", err)
		}
	}
}

func (a *Allocator) tryGrant(ctx context.Context, r Request, clusterTicket func() *uint64) (Lease, bool, error) {
	// 1. Does the owner get the lease that it has, or a new one? The first needs its turn, the second a ticket.
	held, err := ask(a.state, func(node *core.Node, now time.Time) (string, error) { return node.Route(r, now) })
	if err != nil {
		return Lease{}, false, err
	}
	var ticket *uint64
	if held == "" {
		ticket = clusterTicket()
	} else {
		done, err := a.turns.take(ctx, held)
		if err != nil {
			return Lease{}, false, err
		}
		defer done()
	}

	// 2. Hand the lease over, or choose its disks.
	g, err := ask(a.state, func(node *core.Node, now time.Time) (core.Grant, error) { return node.Begin(r, held, ticket, now) })
	if err != nil {
		return Lease{}, false, err
	}

	// 3. Write both records at once. Either may outlive the other in a crash; a start completes both cases.
	flushed := make(chan error, 1)
	go func() { flushed <- a.dataDirError(a.flush()) }()
	empty := make([]bool, len(g.Sites))
	err = errors.Join(a.io.onEach(g.Sites, func(i int, dir *diskdir.Dir) (err error) {
		if g.New {
			// Whatever keeps a disk from making a new folder is its fault.
			if empty[i], err = true, a.io.create(dir, g.Sites[i], g.Record); err != nil {
				return blame(err)
			}
		} else if err = a.repair(dir, g.Sites[i], g.Record); err == nil {
			empty[i], err = dir.Empty(g.Record.Parts(g.Sites[i].Disk)...)
		}
		return err
	})...)
	if fault, ok := errors.AsType[*core.Fault](err); ok && fault.State == Full && !g.New {
		err = core.Refuse(CodeDiskUnavailable, "the lease's folder needs mending, and its disk has no room for that: %s", fault.Reason)
	}
	if err = cmp.Or(<-flushed, err); err != nil {
		a.state.step(func(node *core.Node, now time.Time) { node.Abort(g, now) })
		return Lease{}, false, err
	}

	// 4. Give it to the owner.
	lease, err := ask(a.state, func(node *core.Node, now time.Time) (Lease, error) {
		return node.Finish(g, !slices.Contains(empty, false), now)
	})
	return lease, g.New && err == nil, err
}

// repair makes an existing lease's folder whole, and its record current.
func (a *Allocator) repair(dir *diskdir.Dir, site core.Site, record core.Record) error {
	var stored core.Record
	complete, err := dir.Complete(record.Name, &stored)
	switch {
	case err != nil:
		return err
	case !complete:
		a.log.Warn("part of a lease's folder is gone; making it again", "lease", record.ID, "disk", site.Mount.Path())
		return a.io.create(dir, site, record)
	case reflect.DeepEqual(stored, record):
		return nil
	}
	// The journal has the change too, so a full disk need not keep its owner out, unless the old
	// record would let the data be deleted.
	withdrawn := stored.Disposable() && !record.Disposable()
	if err = dir.WriteRecord(record.Name, record); diskdir.OutOfSpace(err) && !withdrawn {
		return nil
	}
	return err
}

// clusterTicket returns nil if the embedded counter has to serve.
func (a *Allocator) clusterTicket(ctx context.Context) *uint64 {
	if a.config.Counter == nil || !policy.NeedsTicket(a.config.Policy) {
		return nil
	}
	ticket, err := a.config.Counter.Next(ctx)
	if err != nil {
		return nil
	}
	return &ticket
}

// Heartbeat renews a lease and returns it with current advice. It waits for the journal only if
// it withdraws the word that the lease is restorable: if a crash loses any other change, the lease
// just looks less deletable.
func (a *Allocator) Heartbeat(t Target, report Report) (Lease, error) {
	lease, err := ask(a.state, func(node *core.Node, now time.Time) (Lease, error) { return node.Heartbeat(t, report, now) })
	if err == nil && report.Restorable != nil && !*report.Restorable {
		err = a.dataDirError(a.flush())
	}
	return lease, err
}

// Release ends a lease; its directories go once their locks are free. With keep, they stay for the
// owner's next request.
func (a *Allocator) Release(t Target, keep bool) error {
	var refusal error
	var ending bool
	a.state.step(func(node *core.Node, now time.Time) { refusal, ending = node.Release(t, keep, now), node.Ending(t.ID) })
	// A caller takes "not found" to mean that its first try, which may have failed, is durable.
	if refusal != nil && !ending {
		return refusal
	}
	a.sweeper.sweepNow.ring()
	err := a.flush()
	// Removing the directory may be just what gives the journal room.
	for giveUp := time.Now().Add(a.config.DiskTimeout); ending && diskdir.OutOfSpace(err) && time.Now().Before(giveUp); err = a.flush() {
		time.Sleep(100 * time.Millisecond)
	}
	return cmp.Or(a.dataDirError(err), refusal)
}
