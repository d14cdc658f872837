package core

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/diskdir"
)

// Restore takes in the journal, of which entries yields the values under a prefix. If it is not
// whole, a lost line may have taken back what an earlier one allowed, so the disks are asked too.
func (n *Node) Restore(entries func(prefix string) iter.Seq2[string, []byte], whole bool, now time.Time) error {
	var errs []error
	decode := func(key string, value []byte, into any) {
		if err := json.Unmarshal(value, into); err != nil {
			errs = append(errs, fmt.Errorf("journal entry %s: %w", key, err))
		}
	}
	for key, value := range entries(counterKey) {
		decode(key, value, &n.placer.counter)
	}
	for key, value := range entries(diskKey) {
		d := n.Disks.ensure(key[len(diskKey):], now)
		d.identity = identity{ID: d.ID}
		if decode(key, value, &d.identity); !whole {
			d.Unread = true
			n.Disks.save(d)
		}
	}
	for key, value := range entries(loadKey) {
		var slot slotLoad
		decode(key, value, &slot)
		n.leases.memory.put(slot)
	}
	for key, value := range entries(leaseKey) {
		var r Record
		switch decode(key, value, &r); {
		case !r.Valid() || r.Version > diskdir.Version:
			errs = append(errs, fmt.Errorf("journal entry %s is no lease that this allocd can read", key))
		case whole:
			n.leases.index(n.restore(r, now), now)
		default:
			r.Kept, r.journalOnly = false, journalOnly{Rebuilt: true, MovingTo: r.MovingTo, Copied: r.Copied}
			n.leases.save(n.restore(r, now), now)
		}
	}
	return errors.Join(errs...)
}

// restore starts a new TTL and grace period, since no holder could be heard while the daemon was down.
func (n *Node) restore(r Record, now time.Time) *lease {
	l := &lease{terms: r.terms, expires: now}
	if !r.Behind {
		l.written = l.summary(false)
	}
	switch {
	case r.Ended != "":
		l.end(r.Ended)
	case r.Stale:
		l.supersede(now)
	case r.Kept:
		l.keep(now)
	case !r.UnusedSince.IsZero():
		// Its holder may be back by now, and has one TTL to say so before the grace period starts.
		l.expire(now)
		l.idle = -n.config.LeaseTTL
	default:
		l.activate(now, n.config.LeaseTTL)
	}
	for _, id := range append([]string{l.MovingTo, l.MovedFrom}, l.Disks...) {
		if id != "" {
			n.Disks.ensure(id, now)
		}
	}
	n.placer.counter.Generation = max(n.placer.counter.Generation, l.Generation)
	return l
}

func (n *Node) knownOn(folder string, d *disk) bool {
	l := n.leases.byID[idInName(folder)]
	return l != nil && slices.Contains(l.Disks, d.ID)
}

// ToRead picks, from the folders on a disk that has arrived, those whose records the shell must read.
// It answers each with Found or Unreadable, and then calls Scanned.
func (n *Node) ToRead(m *Mount, folders []string) []string {
	return slices.DeleteFunc(folders, func(name string) bool { return !m.disk.Unread && n.knownOn(name, m.disk) })
}

// Found merges a record from a disk into what is known.
func (n *Node) Found(m *Mount, r Record, now time.Time) {
	d, l := m.disk, n.leases.byID[r.ID]
	// The disk may have been given a new marker since the record was written.
	if r.Placement == Single {
		r.Disks = []string{d.ID}
	}
	switch {
	case l == nil:
		r.Kept, r.Ended, r.journalOnly = false, "", journalOnly{Rebuilt: true}
		l = n.restore(r, now)
		n.stats.Rebuilt++
		n.out.info("lease rebuilt", l.logAttrs("disk", d.Path, "state", l.state, "reason", "its record is on the disk but not in the journal")...)
	case l.Name == r.Name && l.state != ended && r.Generation > l.Generation && (l.Placement != Single || l.home() != d.ID):
		n.commitMove(l, r, m, now)
	case l.Name != r.Name || (!slices.Contains(l.Disks, d.ID) && (l.Placement == Single || r.Generation < l.Generation)):
		return // the copy from before a move, or someone's own
	case r.Epoch > l.Epoch:
		l.Epoch, l.Holder, l.Restorable, l.Locks = r.Epoch, r.Holder, r.Restorable, r.Locks
		l.followHome(cmp.Or(r.HomeAnnex, r.home()))
	case r.Epoch == l.Epoch && l.Rebuilt:
		// Nothing says which of the two records is the later, so the more careful one counts.
		l.Restorable, l.Locks = l.Restorable && r.Restorable, l.Locks && r.Locks
	}
	if r.Stale && l.live() {
		l.supersede(now)
	}
	l.addDisk(d.ID)
	n.leases.save(l, now)
}

// Unreadable reports whether a folder with no sound record is that of a known lease.
func (n *Node) Unreadable(folder string, now time.Time) (known bool) {
	l := n.leases.byID[idInName(folder)]
	if l != nil && l.Rebuilt && l.MovingTo == "" {
		l.Restorable = false
		n.leases.save(l, now)
	}
	return l != nil
}

// Scanned ends the reading of a disk, on which strays folders belong to no lease.
func (s *DiskSet) Scanned(m *Mount, strays int, now time.Time) {
	s.change(m, now, func() { m.disk.strays, m.disk.Unread = strays, false })
	if m.disk.Draining {
		m.trash = max(m.trash, 1) // so that it is not drained before the trash has been looked at
	}
	s.out.EmptyTrash = append(s.out.EmptyTrash, m)
}
