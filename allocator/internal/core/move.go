package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// The daemon moves what a lease has on a draining disk while nobody uses it. A single lease's folder
// becomes its folder on another disk, and any other's becomes an annex there.
//
//  1. StartMove, with the lease's locks held: MovingTo names the disk that may have a partial copy.
//  2. The shell copies the folder and checks the copy.
//  3. Copied: the owner is kept out from here on, so the two copies stay alike.
//  4. The shell writes the record beside the copy, with a higher generation. That commits the move.
//  5. Found takes the record in: MovedFrom names the disk with the outdated copy, until it is trashed.
//
// The journal is flushed after 1, 3 and 5. After a crash or a failure, a Settle chore looks for the
// record, and so either finishes the move or undoes it.

// Transfer is the copying that a move takes: of each of Parts on From, to the name in the same place of Copies on To.
type Transfer struct {
	From, To      Site
	Parts, Copies []string
}

// mustLeave reports whether the daemon is to move a lease off a disk, as soon as it can.
func (n *Node) mustLeave(l *lease, d *disk) bool {
	if !l.live() || !d.Draining || !d.reachable() || l.obstacle != "" || l.MountedAt != "" || slices.Contains(l.Vacated, d.ID) {
		return false
	}
	if l.state == Active {
		return d.Evicting && l.stuckOn(d.ID)
	}
	// A caller that only asked for a path may be at work, so only the operator can say that it must go.
	return l.Locks || d.Evicting
}

// stuckOn reports whether a running holder will not leave a disk by itself.
func (l *lease) stuckOn(disk string) bool {
	_, reported := l.usage.of(disk)
	return l.Placement == Single || l.silentOn(disk) || (reported && l.home() == disk && l.Placement == Spread && !l.usage.movesHome())
}

// silentOn reports whether a holder's heartbeats say nothing of a disk, or have ceased to.
func (l *lease) silentOn(disk string) bool {
	_, reported := l.usage.of(disk)
	return l.unreported > maxUnreported && (!reported || l.usage.outdated)
}

// destination returns the healthy directory with the most room, or why there is none.
func (n *Node) destination(l *lease, from *disk) (best *Mount, obstacle string) {
	for _, m := range slices.Concat(n.Disks.devices(l.Labels)...) {
		if (l.Placement == Single || slices.Contains(l.Disks, m.disk.ID)) && (best == nil || n.roomOn(m) > n.roomOn(best)) {
			best = m
		}
	}
	switch size, earlier := l.survey.byDisk[from.ID], n.Disks.byID[l.litter()]; {
	case earlier != nil && earlier.mount != nil && !earlier.reachable():
		return nil, "an earlier move left a copy on a disk that must first return, or leave the configuration: " + earlier.describe()
	case len(n.Disks.unread()) > 0 && l.Rebuilt:
		return nil, "the data directory was lost, and a newer copy may be on a disk that is late: " + n.Disks.unread()[0].describe()
	case best == nil:
		return nil, "no healthy disk can take it"
	case l.Placement == Mirror && !n.hasOtherDisks(l):
		return nil, tooFewDisks
	case n.roomOn(best) < float64(size):
		return nil, "no healthy disk has room for its " + humanize.IBytes(size) + " without becoming full"
	}
	return best, ""
}

// roomOn is what a disk can take before it is full. The rest is for the stores that run there.
func (n *Node) roomOn(m *Mount) float64 {
	return float64(m.space.FreeBytes) - (1-n.config.FullAbove)*float64(m.space.SizeBytes)
}

// nextMove returns a disk that a lease must leave and where to, or nothing if it cannot or need not.
func (n *Node) nextMove(l *lease) (from *disk, to *Mount) {
	for _, id := range l.Disks {
		if from = n.Disks.byID[id]; n.mustLeave(l, from) {
			if to, _ = n.destination(l, from); to != nil {
				return from, to
			}
		}
	}
	return nil, nil
}

func (n *Node) leaving(l *lease) bool {
	_, to := n.nextMove(l)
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

// StartMove takes a survey of a folder whose locks the shell holds, and returns what to copy, unless the move is off.
func (n *Node) StartMove(s Survey, now time.Time) (t Transfer, ok bool) {
	l := s.lease
	l.survey.byDisk = s.Bytes
	from, to := n.nextMove(l)
	if to == nil || l.state == Active || !slices.Contains(s.Sites, from.mount.site()) {
		return Transfer{}, false
	}
	// A silent holder that wakes must not write where its lease no longer is.
	l.MovingTo, l.Epoch, l.copiedBytes, l.movingFrom = to.disk.ID, l.Epoch+1, 0, from.ID
	n.leases.save(l, now)
	_, copies := l.moved(from.ID)
	return Transfer{from.mount.site(), to.site(), l.Parts(from.ID), copies}, true
}

// moved returns the record that commits a move off a disk, and the names of the copies.
func (l *lease) moved(from string) (record Record, copies []string) {
	record = l.diskRecord()
	record.MovedFrom, record.Generation = from, l.Generation+1
	if l.Placement == Single {
		record.Disks = []string{l.MovingTo}
		return record, []string{l.Name}
	}
	for _, id := range record.annex(from, l.MovingTo) {
		copies = append(copies, l.part(id))
	}
	return record, copies
}

// Copying takes how many bytes a copy has got to, and reports whether it is worth going on with.
func (n *Node) Copying(f Folder, t Transfer, bytes uint64, now time.Time) bool {
	if !n.stillMoving(f.lease, t) {
		return false
	}
	f.lease.copiedBytes, t.From.Mount.disk.copiedAt, t.To.Mount.disk.copiedAt = bytes, now, now
	return true
}

func (n *Node) stillMoving(l *lease, t Transfer) bool {
	return l.MovingTo != "" && l.state != Active && n.mustLeave(l, n.Disks.byID[t.From.Disk]) && n.Disks.byID[l.MovingTo].reachable()
}

// Copied returns the record that commits a move, unless the move is off.
func (n *Node) Copied(f Folder, t Transfer, now time.Time) (record Record, ok bool) {
	l := f.lease
	if !n.stillMoving(l, t) {
		return Record{}, false
	}
	record, copies := l.moved(t.From.Disk)
	if l.Copied = slices.Equal(copies, t.Copies); l.Copied {
		n.leases.save(l, now)
	}
	return record, l.Copied
}

// MoveFailed leaves a lease where it is, until the operator asks for the drain again.
func (n *Node) MoveFailed(f Folder, cause error) {
	f.lease.obstacle = "it could not be moved: " + cause.Error()
	n.out.warn("lease is not moved", f.lease.logAttrs("reason", cause)...)
}

// commitMove follows a record that is newer than what is known of its lease.
func (n *Node) commitMove(l *lease, r Record, on *Mount, now time.Time) {
	for _, id := range r.Disks {
		n.Disks.ensure(id, now)
	}
	left := slices.DeleteFunc(slices.Clone(l.Disks), func(id string) bool { return slices.Contains(r.Disks, id) })
	l.Disks, l.Annexes, l.HomeAnnex, l.Vacated = r.Disks, r.Annexes, r.HomeAnnex, without(l.Vacated, on.disk.ID)
	l.MovedFrom, l.MovingTo, l.Copied = cmp.Or(r.MovedFrom, cmp.Or(left...)), "", false
	l.Generation, l.Epoch, l.Holder, l.Restorable, l.Locks = r.Generation, r.Epoch, r.Holder, r.Restorable, r.Locks
	if l.MovedFrom == "" {
		return
	}
	from := n.Disks.ensure(l.MovedFrom, now)
	size := l.survey.byDisk[from.ID]
	l.Reason, l.survey.next = "moved from "+from.Path+", which was drained", now
	// The next move must not count on this room, though no probe has seen it go.
	on.disk.movedBytes, on.space.FreeBytes = on.disk.movedBytes+size, on.space.FreeBytes-min(size, on.space.FreeBytes)
	n.out.Probe, n.out.EmptyTrash = append(n.out.Probe, on), append(n.out.EmptyTrash, on)
	n.out.info("lease moved", l.logAttrs("from", from.Path, "to", on.path)...)
}

// litter returns the disk that may have a partial or an outdated copy of a lease, or nothing.
func (l *lease) litter() string { return cmp.Or(l.MovingTo, l.MovedFrom) }

// inDoubt reports whether a move may have been committed on a disk that has not been asked yet.
func (n *Node) inDoubt(l *lease) bool { return l.Copied && n.Disks.byID[l.MovingTo].mount != nil }

// Drain cordons a disk and empties it. With evict, the running holders that cannot leave it are told to stop.
func (n *Node) Drain(id string, evict bool, now time.Time) error {
	for _, l := range n.leases.current {
		l.obstacle = ""
	}
	return n.Disks.operate(id, now, func(d *disk) {
		d.drain(evict)
		d.mount.forgetHolders()
		n.out.Probe = append(n.out.Probe, d.mount)
	})
}
