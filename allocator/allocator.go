// Package allocator leases directories on a node's disks to the slots of stream jobs, and reclaims
// them when it is safe.
//
// It is the shell around package core, which makes the decisions. The shell has the clock, the
// goroutines and the IO. One mutex guards the core, since a grant reserves against disks, leases and
// the counter at once, and it is never held while a disk is touched. Two records make a lease last: a
// line in the journal, and a file beside each of its directories, from which it is rebuilt if the
// journal is lost.
package allocator

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/journal"
)

// Allocator is safe for concurrent use.
type Allocator struct {
	config  Config
	log     *slog.Logger
	journal *journal.Journal
	state   *state
	io      *diskIO
	sweeper *sweeper
	sandbox sandbox
	// turns lets one request at a time work on an owner, and one request or chore on a lease.
	turns *turns
	// admin lets one adoption or change of the disk list through at a time.
	admin sync.Mutex

	// daemon names this host and data directory to other daemons, and process this run of it.
	daemon, process string
	background      context.Context
	stop            context.CancelFunc
	workers         sync.WaitGroup
}

// state is the core behind its mutex.
type state struct {
	log     *slog.Logger
	journal *journal.Journal

	mu       sync.Mutex
	node     *core.Node
	watchers map[*core.Mount]*watcher // one for each configured mount
}

// step gives the core one event, and carries out its effects before the next event can come. That
// keeps the journal in the order of the decisions.
func (s *state) step(event func(node *core.Node, now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	event(s.node, time.Now())
	effects := s.node.TakeEffects()
	for _, entry := range effects.Entries {
		s.journal.Put(entry.Key, entry.Value)
	}
	for _, line := range effects.Logs {
		s.log.Log(context.Background(), line.Level, line.Message, line.Attrs...)
	}
	for _, m := range effects.Probe {
		if w := s.watchers[m]; w != nil {
			w.probeNow.ring()
		}
	}
	for _, m := range effects.EmptyTrash {
		if w := s.watchers[m]; w != nil {
			w.trashNow.ring()
		}
	}
}

// ask is step for an event that has a result.
func ask[T any](s *state, event func(node *core.Node, now time.Time) (T, error)) (result T, err error) {
	s.step(func(node *core.Node, now time.Time) { result, err = event(node, now) })
	return result, err
}

// Close stops the background work and flushes the journal. Leases and their holders carry on.
func (a *Allocator) Close() error {
	a.stop()
	a.workers.Wait()
	a.state.step((*core.Node).Stop)
	ctx, cancel := context.WithTimeout(context.Background(), a.config.DiskTimeout)
	defer cancel()
	return a.journal.Close(ctx)
}

// Ready returns nil if a new lease could be granted, and otherwise the reason.
func (a *Allocator) Ready() (err error) {
	a.state.step(func(node *core.Node, now time.Time) { err = node.Ready(now) })
	return cmp.Or(a.dataDirError(a.journal.Err()), err)
}

// Lease returns one lease.
func (a *Allocator) Lease(id string) (Lease, error) {
	return ask(a.state, func(node *core.Node, _ time.Time) (Lease, error) { return node.Lease(id) })
}

// Leases lists leases by job, operator and slot.
func (a *Allocator) Leases(filter Filter) (leases []Lease) {
	a.state.step(func(node *core.Node, _ time.Time) { leases = node.Leases(filter) })
	return leases
}

// StreamLeases is Leases for a slow reader: it keeps only their ids, and looks up a few at a time.
// A lease that has gone by then is left out.
func (a *Allocator) StreamLeases(filter Filter) (count int, leases iter.Seq[Lease]) {
	var ids []string
	a.state.step(func(node *core.Node, _ time.Time) { ids = node.LeaseIDs(filter) })
	return len(ids), func(yield func(Lease) bool) {
		var batch []Lease
		for part := range slices.Chunk(ids, 64) { // so that a long list seldom queues for the lock
			batch = batch[:0]
			a.state.step(func(node *core.Node, _ time.Time) {
				for _, id := range part {
					if lease, found := node.Listed(id); found {
						batch = append(batch, lease)
					}
				}
			})
			for _, lease := range batch {
				if !yield(lease) {
					return
				}
			}
		}
	}
}

// Disks lists the configured disks, in their order.
func (a *Allocator) Disks() (disks []Disk) {
	a.state.step(func(node *core.Node, _ time.Time) { disks = node.ListDisks() })
	return disks
}

// DiskLoads is Disks without Leases, Blame and Drain. Its cost does not grow with the leases.
func (a *Allocator) DiskLoads() (disks []Disk) {
	a.state.step(func(node *core.Node, _ time.Time) { disks = node.DiskLoads() })
	return disks
}

// DroppedDisks lists the disks that have left the configuration, and that leases still need.
func (a *Allocator) DroppedDisks() (disks []Disk) {
	a.state.step(func(node *core.Node, _ time.Time) { disks = node.DroppedDisks() })
	return disks
}

// Verdict sums the node up, the gravest finding first. There is always one.
func (a *Allocator) Verdict() []Finding {
	return core.Judge(append(a.Disks(), a.DroppedDisks()...), a.Ready())
}

// Stats returns the counts.
func (a *Allocator) Stats() (stats Stats) {
	a.state.step(func(node *core.Node, now time.Time) { stats = node.Stats(now) })
	return stats
}

// flush makes the changes so far durable. A caller that gives up does not interrupt it.
func (a *Allocator) flush() error {
	ctx, cancel := context.WithTimeout(context.Background(), a.config.DiskTimeout)
	defer cancel()
	return a.journal.Sync(ctx)
}

func (a *Allocator) dataDirError(err error) error {
	if err == nil {
		return nil
	}
	return core.Refuse(CodeDataDirUnavailable, "cannot write to the data directory %s: %v", a.config.DataDir, err)
}
