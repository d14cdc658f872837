package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// The daemon moves a single lease off a draining disk while nobody uses it:
//
//  1. StartMove, with the lease's lock held: MovingTo names the disk that may have a partial copy.
//  2. The shell copies the folder and checks the copy.
//  3. Copied: the owner is kept out from here on, so the two copies stay alike.
//  4. The shell writes the copy's record, with a higher generation. That commits the move.
//  5. Found takes the record in: MovedFrom names the disk with the outdated copy, until it is trashed.
//
// The journal is flushed after 1, 3 and 5. After a crash or a failure, a Settle chore looks for the
// record, and so either finishes the move or undoes it.

// mustLeave reports whether the daemon is to move a lease, as soon as it can.
func (n *Node) mustLeave(l *lease) bool {
	d := n.Disks.byID[l.home()]
	// A caller that only asked for a path may be at work, so only the operator can say that it must go.
	return l.Placement == Single && l.live() && d.Draining && d.reachable() && (d.Evicting || (l.state != Active && l.Locks)) &&
		l.obstacle == "" && l.MountedAt == ""
}

// destination returns the healthy directory with the most room, or why there is none.
func (n *Node) destination(l *lease) (best *Mount, obstacle string) {
	for _, m := range slices.Concat(n.Disks.devices(l.Labels)...) {
		if best == nil || m.space.FreeBytes > best.space.FreeBytes {
			best = m
		}
	}
	switch size, earlier := *cmp.Or(l.survey.bytes, new(uint64)), n.Disks.byID[l.litter()]; {
	case earlier != nil && earlier.mount != nil && !earlier.reachable():
		return nil, "an earlier move left a copy on a disk that must first return, or leave the configuration: " + earlier.describe()
	case best == nil:
		return nil, "no healthy disk can take it"
	case best.space.FreeBytes < size:
		return nil, "no healthy disk has room for its " + humanize.IBytes(size)
	}
	return best, ""
}

// leaving reports whether a lease must leave, and has somewhere to go.
func (n *Node) leaving(l *lease) bool {
	if !n.mustLeave(l) {
		return false
	}
	to, _ := n.destination(l)
	return to != nil
}

// evict tells a running holder to stop, as a takeover would.
func (n *Node) evict(l *lease, now time.Time) {
	n.depart(l, now)
	l.Epoch, l.evictedAt = l.Epoch+1, now
	l.expire(now)
	n.leases.save(l, now)
	n.out.warn("lease evicted", l.logAttrs("reason", "an operator is draining its disk")...)
}

// StartMove returns where to copy a folder whose lock the shell holds, unless the move is off.
func (n *Node) StartMove(f Folder, now time.Time) (to Site, ok bool) {
	l := f.lease
	if !n.leaving(l) || l.state == Active || len(f.Sites) == 0 {
		return Site{}, false
	}
	m, _ := n.destination(l)
	// A silent holder that wakes must not write where its lease no longer is.
	l.MovingTo, l.Epoch = m.disk.ID, l.Epoch+1
	n.leases.save(l, now)
	return m.site(), true
}

// StillMoving reports whether a copy is worth going on with.
func (n *Node) StillMoving(f Folder) bool {
	l := f.lease
	return l.MovingTo != "" && n.mustLeave(l) && l.state != Active && n.Disks.byID[l.MovingTo].reachable()
}

// Copied returns the record that commits a move, unless the move is off.
func (n *Node) Copied(f Folder, now time.Time) (record Record, ok bool) {
	l := f.lease
	if !n.StillMoving(f) {
		return Record{}, false
	}
	l.Copied = true
	n.leases.save(l, now)
	record = l.diskRecord()
	record.Disks, record.MovedFrom, record.Generation = []string{l.MovingTo}, l.home(), l.Generation+1
	return record, true
}

// MoveFailed leaves a lease where it is, until the operator asks for the drain again.
func (n *Node) MoveFailed(f Folder, cause error) {
	f.lease.obstacle = "it could not be moved: " + cause.Error()
	n.out.warn("lease is not moved", f.lease.logAttrs("reason", cause)...)
}

// commitMove follows a record that has turned up on the disk that its lease was moved to.
func (n *Node) commitMove(l *lease, r Record, to *disk) {
	from := n.Disks.byID[l.home()]
	l.Disks, l.MovedFrom, l.MovingTo, l.Copied = r.Disks, from.ID, "", false
	l.Generation, l.Epoch, l.Holder, l.Restorable, l.Locks = r.Generation, r.Epoch, r.Holder, r.Restorable, r.Locks
	l.Reason = "moved from " + from.Path + ", which was drained"
	to.movedBytes += *cmp.Or(l.survey.bytes, new(uint64))
	n.out.info("lease moved", l.logAttrs("from", from.Path, "to", to.Path)...)
}

// litter returns the disk that may have a partial or an outdated copy of a lease, or nothing.
func (l *lease) litter() string { return cmp.Or(l.MovingTo, l.MovedFrom) }

// inDoubt reports whether a move may have been committed on a disk that has not been asked yet.
func (n *Node) inDoubt(l *lease) bool { return l.Copied && n.Disks.byID[l.MovingTo].mount != nil }

// Drain cordons a disk and empties it. With evict, running holders of single leases are told to stop.
func (n *Node) Drain(id string, evict bool, now time.Time) error {
	for _, l := range n.leases.current {
		l.obstacle = ""
	}
	return n.Disks.operate(id, now, func(d *disk) {
		d.drain(evict)
		d.mount.forgetHolders()
	})
}
