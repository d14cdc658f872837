package allocator

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// admit decides whether a request can go ahead. If the owner has to leave its lease behind, it says why.
func (a *Allocator) admit(r Request, held *lease) (relocation string, err error) {
	// After the journal was lost, a late disk may have this owner's only lease, or a newer one.
	if d := a.awaitedDisk(); d != nil && !r.Relocate && (held == nil || !held.Heard) {
		return "", refuse(CodeDiskUnavailable,
			"the data directory was lost and disk %s is %s, so this owner may have state on it; ask again, or send \"relocate\": true",
			d.Path, d.state())
	}
	if held == nil {
		return "", nil
	}

	gone, left := a.needed(held)
	// With two disks left, a mirror is sure to have its latest state. With one, the absent disk may have it.
	mirrored := held.Placement == Mirror && len(gone) == 1 && len(left) > 0
	var causes []string
	for _, d := range gone {
		if wait := a.patience(d); wait > 0 && !r.Relocate && (!mirrored || len(left) == 1) {
			return "", refuse(CodeDiskUnavailable,
				"this owner's state is on disk %s, which is %s (%s); ask again, or go on without it with \"relocate\": true or in %s",
				d.Path, d.state(), d.reason(), wait.Round(time.Second))
		}
		causes = append(causes, fmt.Sprintf("%s, which is %s", d.Path, d.state()))
	}
	switch {
	case len(gone) > 0 && !mirrored:
		return "relocated from " + strings.Join(causes, " and ") + "; ", nil
	case r.Placement != held.Placement:
		return "", refuse(CodePlacementMismatch,
			"this owner's lease %s has placement %s, not %s; release it, then ask again and restore from a checkpoint",
			held.ID, held.Placement, r.Placement)
	}
	return "", nil
}

// needed sorts the disks that hold a lease's state into those that are gone and those that are left.
func (a *Allocator) needed(l *lease) (gone, left []*disk) {
	for _, id := range l.Disks {
		switch d := a.disks[id]; {
		case slices.Contains(l.Vacated, id) && len(l.Vacated) < len(l.Disks):
		case slices.Contains(l.Retired, id) && d.mount == nil:
		case d.present():
			left = append(left, d)
		default:
			gone = append(gone, d)
		}
	}
	return gone, left
}

// patience is how much longer owners wait for an absent disk.
func (a *Allocator) patience(d *disk) time.Duration {
	if d.Replaced {
		return 0
	}
	return a.config.RelocateAfter - time.Since(d.goneSince)
}

// awaitedDisk returns a late disk that may hold leases which the journal does not know.
func (a *Allocator) awaitedDisk() *disk {
	for _, m := range a.mounts {
		if d := m.disk; d.Unread && d.Marked && a.patience(d) > 0 {
			return d
		}
	}
	return nil
}
