package core

import (
	"slices"
	"time"
)

const (
	// TickEvery is the shortest TickInterval, and tickGap what each lease adds to it on a crowded node.
	TickEvery, tickGap = 500 * time.Millisecond, time.Millisecond
	// maxChores bounds the work on disks that runs in the background at once.
	maxChores = 32
	// A chore that fails is tried again after minBackoff, and then ever more slowly.
	minBackoff, maxBackoff = 20 * time.Millisecond, 30 * time.Second
	// lockBackoff is the most for a holder that has been told to stop, since someone is waiting for that.
	lockBackoff = 2 * time.Second
)

// ChoreKind is a kind of work on a lease's folder that no request waits for.
type ChoreKind int

// The kinds of chore.
const (
	noChore ChoreKind = iota
	// Reclaim takes the folder off its disks. It has two more steps: Condemn and Trashed.
	Reclaim
	// Extend gives a spread lease a directory on a device that has joined or recovered.
	Extend
	// Rewrite brings the records beside the directories up to date.
	Rewrite
	// Move takes a lease off a draining disk, and Settle clears up after that. See move.go.
	Move
	Settle
)

// Chore is work that has come due. Once no request is at work on the lease, the shell calls
// FolderFor, does the work, and answers with ChoreDone.
type Chore struct {
	Kind    ChoreKind
	LeaseID string
	lease   *lease
}

// TickInterval is how often Tick should be called. A tick visits every lease, so a crowded node has fewer.
func (n *Node) TickInterval() time.Duration {
	return max(TickEvery, time.Duration(n.Size())*tickGap)
}

// Tick ages the leases and returns the chores that are due. Grace is counted tick by tick, not read
// off a clock, so neither a jump of the clock nor a spell in which the daemon stood still uses it up.
func (n *Node) Tick(now time.Time, elapsed time.Duration) (chores []Chore) {
	elapsed = min(max(elapsed, 0), 2*n.TickInterval())
	healthy := n.Disks.devices(nil)
	for _, l := range n.leases.byID {
		switch {
		case l.state == placing:
			continue
		case l.state == Active && now.After(l.expires) && l.MountedAt == "":
			l.expire(now)
			n.leases.memory.remember(l, now)
			n.leases.save(l, now)
		case l.state == Active && n.leaving(l):
			n.evict(l, now)
		case l.waiting() && n.graceRuns(l):
			l.idle += elapsed
		case l.counted.recent > 0 && now.Sub(l.taken) >= newFor:
			n.leases.recount(l, now)
		}
		if l.usage != nil {
			l.usage.outdated = now.Sub(l.usage.at) > time.Second+n.heartbeatInterval(l)*5/2
		}
		if l.inChore || n.chores >= maxChores || now.Sub(l.choreEnded) < l.backoff {
			continue
		}
		if kind := n.choreFor(l, healthy, now); kind == Settle || (kind != noChore && n.Disks.anyPresent(l.Disks)) {
			n.moving = n.moving || kind == Move
			l.inChore, n.chores, chores = true, n.chores+1, append(chores, Chore{kind, l.ID, l})
		}
	}
	n.planShares(min(elapsed, 2*TickEvery)) // no one reading of the disks may count for longer
	return chores
}

func (n *Node) choreFor(l *lease, healthy []device, now time.Time) ChoreKind {
	switch {
	case l.litter() != "" && n.Disks.byID[l.litter()].present():
		return Settle
	case n.due(l):
		return Reclaim
	case n.toExtend(l, healthy) != nil:
		return Extend
	// A disk that has left the configuration may keep its outdated copy.
	case !n.moving && n.leaving(l) && (l.litter() == "" || n.Disks.byID[l.litter()].mount == nil):
		return Move
	// Without the journal, a lease is rebuilt from the record beside its directories. That record must
	// not offer a stale copy as current, be wrong about whether it may go, or have the owner wait for a retired disk.
	case l.misrecorded(now), l.live() && !slices.Equal(n.retired(l), l.Retired):
		return Rewrite
	}
	return noChore
}

// FolderFor returns the folder to reclaim, to make or to write the record of.
func (n *Node) FolderFor(c Chore) Folder {
	f := n.folder(c.lease)
	switch c.Kind {
	case Extend:
		f.Sites = nil
		if m := n.toExtend(c.lease, n.Disks.devices(nil)); m != nil {
			f.Sites, f.Record.Disks = []Site{m.site()}, append(slices.Clip(f.Record.Disks), m.disk.ID)
		}
	case Rewrite:
		f.Record.Retired = n.retired(c.lease)
	case Settle:
		if f.Sites = nil; c.lease.litter() != "" {
			f.Sites = n.Disks.sites([]string{c.lease.litter()})
		}
	}
	return f
}

// ChoreDone ends a chore, and reports whether others were waiting for its place. Locked means that
// it failed because a holder has the lease's lock.
func (n *Node) ChoreDone(c Chore, f Folder, failed, locked bool, now time.Time) (more bool) {
	l := c.lease
	l.inChore, l.choreEnded, n.chores = false, now, n.chores-1
	if c.Kind == Reclaim || c.Kind == Move {
		l.survey.locked, n.moving = locked, n.moving && c.Kind != Move
	}
	switch {
	case locked && l.backoff == 0 && l.state != ended && c.Kind == Reclaim:
		n.out.warn("lease is not reclaimed", l.logAttrs("reason", "its holder is silent, but still has the lock")...)
	case failed || len(f.Sites) == 0:
	case c.Kind == Extend:
		l.addDisk(f.Sites[0].Disk)
		n.leases.save(l, now)
		n.out.info("lease extended", l.logAttrs("disk", f.Sites[0].Mount.path, "reason", "the device has become healthy")...)
	case c.Kind == Rewrite:
		l.written, l.Retired = f.Record.summary(f.Record.Stale), f.Record.Retired
		n.leases.save(l, now)
	}
	if l.backoff = min(max(2*l.backoff, minBackoff), maxBackoff, n.config.Grace); !failed {
		l.backoff = 0
	} else if locked && (l.state == ended || c.Kind == Move) {
		l.backoff = min(l.backoff, lockBackoff)
	}
	return n.chores == maxChores-1 || (c.Kind == Move && !failed)
}

// graceRuns reports whether a lease's grace period runs: only while its owner could come back to it.
func (n *Node) graceRuns(l *lease) bool {
	if reachable := n.Disks.anyPresent(l.Disks); l.state == Stale || !reachable {
		return reachable
	}
	gone, left := n.needed(l)
	gone = slices.DeleteFunc(gone, func(d *disk) bool { return d.Replaced })
	return len(gone) == 0 || (l.Placement == Mirror && len(gone) == 1 && len(left) > 1 && gone[0].ID != l.home())
}

func (n *Node) due(l *lease) bool {
	return l.state == ended || (l.waiting() && l.idle >= n.config.Grace) || n.leases.abandoned(l)
}

// Condemn decides whether a folder may go, now that the shell has its locks. This is the one place
// where a timer ends a lease. The shell must make the end durable before it touches the folder.
func (n *Node) Condemn(f Folder, empty bool, now time.Time) bool {
	l := f.lease
	reason := "it expired, the grace period has passed, and nobody holds its lock"
	switch {
	case l.state == ended:
		return true
	case !n.due(l) || len(f.Sites) == 0: // a heartbeat has come, or the disk has gone
		return false
	case !l.Disposable() && (!empty || len(f.Sites) < len(l.Disks)):
		l.idle = 0
		return false
	case !l.Disposable():
		reason = "it is unused, and still empty after the grace period"
	case n.leases.abandoned(l):
		reason = "it expired, its owner runs in another scope, and nobody holds its lock"
	case l.state == Stale:
		reason = "its owner has a newer lease, and the grace period has passed"
	case l.state == Kept:
		reason = "its owner did not come back within the grace period"
	}
	l.end(reason)
	n.leases.save(l, now)
	n.stats.Reclaims++
	n.out.info("lease reclaimed", l.logAttrs("reason", reason)...)
	return true
}

// Trashed says that a condemned folder, or the litter of a move, is in the trash on one of its sites.
func (n *Node) Trashed(f Folder, site Site, now time.Time) {
	l := f.lease
	switch site.Disk {
	case l.MovingTo:
		l.MovingTo, l.Copied = "", false
	case l.MovedFrom:
		l.MovedFrom = ""
	default:
		l.dropDisk(site.Disk)
	}
	site.Mount.trash++
	site.Mount.forgetHolders()
	n.out.EmptyTrash = append(n.out.EmptyTrash, site.Mount)
	if len(l.Disks) == 0 {
		n.leases.forget(l)
	} else {
		n.leases.save(l, now)
	}
}

// toExtend returns a directory on a healthy device that a spread lease does not reach yet, if the lease
// is in use or has to leave another.
func (n *Node) toExtend(l *lease, healthy []device) *Mount {
	if l.Placement == Single || l.Copied ||
		(l.state != Active && !slices.ContainsFunc(l.Disks, func(id string) bool { return n.mustLeave(l, n.Disks.byID[id]) })) {
		return nil
	}
	if len(l.Labels) > 0 {
		healthy = n.Disks.devices(l.Labels)
	}
	for _, group := range healthy {
		if !slices.ContainsFunc(l.Disks, func(id string) bool {
			d := n.Disks.byID[id]
			return d.present() && slices.ContainsFunc(group, d.mount.sharesHardware)
		}) {
			return group[0]
		}
	}
	return nil
}

// retired returns the disks that a lease's holder has emptied, and that have left the configuration.
func (n *Node) retired(l *lease) (retired []string) {
	for _, id := range l.Disks[1:] {
		if n.Disks.byID[id].mount == nil && (slices.Contains(l.Vacated, id) || slices.Contains(l.Retired, id)) {
			retired = append(retired, id)
		}
	}
	return retired
}
