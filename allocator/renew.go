package allocator

import (
	"cmp"
	"time"
)

// Heartbeat renews a lease and returns it with current advice. A nil epoch matches any.
// It waits for no disk.
func (a *Allocator) Heartbeat(id string, epoch *uint64, report []DirIO) (Lease, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	l, err := a.find(id, epoch, (*lease).live)
	if err != nil {
		return Lease{}, err
	}
	now := time.Now()
	// If a crash loses either of the last two changes, the lease only looks less deletable.
	changed := a.takeReport(l, report, now)
	if a.renew(l, now) || changed || !l.Heard {
		l.Heard = true
		a.save(l)
	}
	return a.view(l), nil
}

// Release ends a lease; its directories go once their locks are free. With keep, they stay for the
// owner's next request until the grace period ends. A nil epoch matches any.
func (a *Allocator) Release(id string, epoch *uint64, keep bool) error {
	a.mu.Lock()
	l, err := a.find(id, epoch, func(l *lease) bool { return l.live() || (l.Ended == "" && !keep) })
	if err != nil {
		ended := a.leases[id] != nil && a.leases[id].Ended != ""
		a.mu.Unlock()
		if ended { // a caller takes the refusal to mean that its first try, which may have failed, is durable
			return cmp.Or(a.sync(), err)
		}
		return err
	}
	if l.state == Active {
		a.depart(l)
	}
	message, reason := "lease released", "its holder asked"
	if keep {
		message, reason = "lease kept", "its holder will be back"
		l.Kept, l.state, l.idle, l.expires = true, Kept, 0, time.Now()
		a.save(l)
	} else {
		a.end(l, "released")
		a.stats.Releases++
	}
	a.mu.Unlock()

	if err := a.sync(); err != nil {
		return err
	}
	a.log.Info(message, l.attrs("reason", reason)...)
	nudge(a.sweepNow)
	return nil
}

// find returns a lease that is wanted and whose holder is the one at epoch.
func (a *Allocator) find(id string, epoch *uint64, wanted func(*lease) bool) (*lease, error) {
	l := a.leases[id]
	switch {
	case l == nil && a.awaitedDisk() != nil:
		return nil, refuse(CodeDiskUnavailable, "the data directory was lost, and lease %.40q may be on disk %s, which is late",
			id, a.awaitedDisk().Path)
	case l != nil && l.Stale && !wanted(l):
		return nil, refuse(CodeLeaseNotFound, "lease %s is stale: its owner has been given a newer one", id)
	case l == nil || a.pending(l) || !wanted(l):
		return nil, refuse(CodeLeaseNotFound, "there is no lease %.40q; it may have been released or reclaimed", id)
	case epoch != nil && *epoch != l.Epoch:
		return nil, refuse(CodeStaleEpoch, "lease %s is at epoch %d, not %d: another holder has taken it over", id, l.Epoch, *epoch)
	}
	return l, nil
}
