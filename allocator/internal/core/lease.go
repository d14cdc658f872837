package core

import (
	"slices"
	"time"
)

// LeaseState is where a lease is in its life. The diagram in docs/api.md mirrors the moves below.
type LeaseState string

// The states of a lease. Callers never see the first or the last.
const (
	placing LeaseState = "placing" // its directories are being made
	Active  LeaseState = "active"  // its holder was heard from within the TTL
	Expired LeaseState = "expired" // its holder has fallen silent
	Kept    LeaseState = "kept"    // its holder has stopped, and means to be back
	Stale   LeaseState = "stale"   // its owner has a newer lease, and never gets this one again
	ended   LeaseState = "ended"   // its directories go as soon as their locks are free
)

// lease is an owner's right to a folder on one or more disks. Only the moves change its state, and
// leaseTable.save must follow any move.
type lease struct {
	terms
	state     LeaseState
	endReason string // set only when it has ended

	// fresh is whether its directories were empty at the latest request.
	fresh bool
	// taken is when its holder got it, or zero if that was before the daemon started.
	taken   time.Time
	expires time.Time
	// idle is how much of the grace period has run. It is zero while the lease is active.
	idle time.Duration

	// expectedBytes is the size that the request announced.
	expectedBytes uint64
	// unreported counts the latest heartbeats that left out some of its directories.
	unreported int
	usage      *usage
	shares     map[string]float64 // by disk; nil until its store has been planned for
	meanRate   Rate               // the load that they are planned for
	survey     survey
	counted    share

	// written is what the records beside its directories are known to say.
	written summary
	// evictedAt is set from an eviction until the next request. obstacle is why its move has failed.
	evictedAt time.Time
	obstacle  string
	// While MovingTo is set, copiedBytes have come from the disk movingFrom.
	movingFrom  string
	copiedBytes uint64
	// inChore is set while the shell works on it in the background. The next chore starts backoff
	// after choreEnded, which paces the tries at a lease that is locked or whose disk fails.
	inChore    bool
	choreEnded time.Time
	backoff    time.Duration
}

// activate is the move on a request or a heartbeat. It reports whether the stored record has changed.
func (l *lease) activate(now time.Time, ttl time.Duration) (changed bool) {
	changed = !l.UnusedSince.IsZero()
	l.state, l.expires, l.idle, l.UnusedSince = Active, now.Add(ttl), 0, time.Time{}
	l.survey.locked, l.evictedAt = false, time.Time{}
	return changed
}

// expire is the move after one TTL of silence.
func (l *lease) expire(now time.Time) { l.fallUnused(Expired, now) }

// keep is the move on a release that asks for the directory to stay.
func (l *lease) keep(now time.Time) {
	l.fallUnused(Kept, now)
	l.expires, l.Locks = now, true
}

// supersede is the move when its owner has a newer lease.
func (l *lease) supersede(now time.Time) { l.fallUnused(Stale, now) }

// end is the last move: on a release, a reclaim, or a failure to make its directories.
func (l *lease) end(reason string) {
	l.state, l.endReason, l.backoff, l.survey.locked = ended, reason, 0, false
	for _, litter := range []string{l.MovingTo, l.MovedFrom} {
		if litter != "" {
			l.addDisk(litter)
		}
	}
	l.MovingTo, l.MovedFrom, l.Copied = "", "", false
}

func (l *lease) fallUnused(state LeaseState, now time.Time) {
	l.state, l.idle, l.survey.next = state, 0, now
	if l.UnusedSince.IsZero() {
		l.UnusedSince = now
	}
}

// live reports whether a request of its owner would be handed this lease.
func (l *lease) live() bool { return l.state == Active || l.state == Expired || l.state == Kept }

// waiting reports whether its directories stay, although no holder is heard from.
func (l *lease) waiting() bool { return l.state == Expired || l.state == Kept || l.state == Stale }

// unused leaves out a lease whose silent holder was seen to have its lock.
func (l *lease) unused() bool { return l.waiting() && (l.state != Expired || !l.survey.locked) }

// ioOn is the lease's present rate on a disk, or nil if that is not known.
func (l *lease) ioOn(disk string) *Rate {
	if dir, _ := l.usage.of(disk); dir.rated && l.state == Active && !l.usage.outdated {
		return &dir.rate
	}
	return nil
}

func (l *lease) evicted() bool { return !l.evictedAt.IsZero() }

// home is the id of the disk that has the lease's path.
func (t *terms) home() string { return t.Disks[0] }

// setHome takes the id of a disk or of an annex.
func (t *terms) setHome(id string) {
	disk := hostOf(id)
	if t.Disks, t.HomeAnnex = append([]string{disk}, without(t.Disks, disk)...), ""; id != disk {
		t.HomeAnnex = id
	}
}

// followHome is setHome for an id that may be none of the lease's.
func (t *terms) followHome(id string) {
	if slices.Contains(t.Disks, id) || slices.Contains(t.Annexes, id) {
		t.setHome(id)
	}
}

func (l *lease) addDisk(disk string) {
	if !slices.Contains(l.Disks, disk) {
		l.Disks = append(slices.Clip(l.Disks), disk)
	}
}

func without(ids []string, id string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(other string) bool { return other == id })
}
