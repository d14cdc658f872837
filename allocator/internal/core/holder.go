package core

import "time"

// nearlyOut is the fill from which a release has the disk probed at once. A task that died for want
// of space frees it again as it cleans up, often before the next regular probe.
const nearlyOut = 0.75

// Target names a lease, and says who acts on it.
type Target struct {
	ID     string
	Caller Caller
	// Epoch is the holder's. It may be nil while the lease has had only one holder, or with Force,
	// by which a caller says that it means to override whoever holds the lease.
	Epoch *uint64
	Force bool
	// UnusedSince, unless it is zero, refuses a lease that is in use or has been since then.
	UnusedSince time.Time
}

// Report is what a heartbeat may carry.
type Report struct {
	Dirs []DirIO `json:"dirs"`
	// Restorable changes what the holder's request said, unless it is nil.
	Restorable *bool `json:"restorable"`
}

// Heartbeat renews a lease and returns it with current advice.
func (n *Node) Heartbeat(t Target, report Report, now time.Time) (Lease, error) {
	l, err := n.target(t, false)
	if err != nil {
		return Lease{}, err
	}
	if l.Copied {
		return Lease{}, Refuse(CodeDiskUnavailable, "lease %s is being moved; ask for it again", l.ID)
	}
	if l.unreported++; len(report.Dirs) >= len(l.Disks)-len(l.Vacated) {
		l.unreported = 0
	}
	changed := n.takeReport(l, report.Dirs, now)
	changed = n.reoccupy(l) || changed
	if report.Restorable != nil {
		l.Restorable, changed = *report.Restorable, true
	}
	if l.activate(now, n.config.LeaseTTL) || changed || !l.Locks || l.Rebuilt {
		l.Locks, l.Rebuilt = true, false
		n.leases.save(l, now)
	} else {
		n.leases.recount(l, now)
	}
	return n.view(l), nil
}

// Release ends a lease, or keeps it for its owner's next request.
func (n *Node) Release(t Target, keep bool, now time.Time) error {
	l, err := n.target(t, !keep)
	if err != nil {
		return err
	}
	// Once whoever mounted it has fallen silent, an operator may clear up after it.
	if l.MountedAt != "" && (keep || (t.Force && now.Before(l.expires))) {
		return Refuse(CodeLeaseInUse, "lease %s is mounted at %q; delete the pod that has it", l.ID, l.MountedAt)
	}
	if l.state == Active {
		n.depart(l, now)
	}
	reason := "its holder asked"
	if t.Force || !t.UnusedSince.IsZero() || !n.mayUse(t.Caller, l) {
		reason = "an operator asked"
	}
	if keep {
		l.keep(now)
		n.out.info("lease kept", l.logAttrs("reason", reason)...)
	} else {
		l.end("released")
		n.stats.Releases++
		n.out.info("lease released", l.logAttrs("reason", reason)...)
	}
	n.leases.save(l, now)
	if home := n.Disks.byID[l.home()]; home.healthy() && home.mount.space.Fill >= nearlyOut {
		n.out.Probe = append(n.out.Probe, home.mount)
	}
	return nil
}

// target returns a lease that the caller may act on.
func (n *Node) target(t Target, evenIfStale bool) (*lease, error) {
	l, err := n.find(t.ID, evenIfStale)
	switch {
	case err != nil:
		return nil, err
	case !t.Caller.Operator && !n.mayUse(t.Caller, l):
		return nil, notYours(l, "only that user or an operator may act on it")
	case t.Epoch != nil && *t.Epoch != l.Epoch && l.evicted():
		return nil, Refuse(CodeStaleEpoch, "an operator has evicted lease %s to drain its disk; stop, and ask again to find its data on another", l.ID)
	case t.Epoch != nil && *t.Epoch != l.Epoch:
		return nil, Refuse(CodeStaleEpoch, "lease %s is at epoch %d, not %d: another holder has taken it over", l.ID, l.Epoch, *t.Epoch)
	case t.Epoch == nil && !t.Force && l.Epoch > 1 && l.Holder != "":
		return nil, Refuse(CodeStaleEpoch,
			"lease %s has had more than one holder; send your ?epoch=, or ?force=true with a release that is to override the present one", l.ID)
	case !t.UnusedSince.IsZero() && (!l.unused() || l.UnusedSince.Truncate(time.Millisecond).After(t.UnusedSince)):
		return nil, Refuse(CodeLeaseInUse, "lease %s is in use, or has been meanwhile", l.ID)
	}
	return l, nil
}

func (n *Node) find(id string, evenIfStale bool) (*lease, error) {
	switch l, late := n.leases.byID[id], n.Disks.unread(); {
	case l == nil && len(late) > 0:
		return nil, Refuse(CodeDiskUnavailable, "the data directory was lost, and lease %.40q may be on disk %s, which is late", id, late[0].Path)
	case l != nil && (l.live() || (l.state == Stale && evenIfStale)):
		return l, nil
	case l != nil && l.state == Stale:
		return nil, Refuse(CodeLeaseNotFound, "lease %s is stale: its owner has been given a newer one", id)
	}
	return nil, Refuse(CodeLeaseNotFound, "there is no lease %.40q; it may have been released or reclaimed", id)
}

// Ending reports whether a lease has ended and is not yet off its disks.
func (n *Node) Ending(id string) bool {
	l := n.leases.byID[id]
	return l != nil && l.state == ended
}
