package allocator

import (
	"errors"
	"slices"
	"time"

	"github.com/allocd/allocd/internal/lockfile"
)

const (
	tick = 500 * time.Millisecond
	// minSweepGap keeps a storm of releases from turning into a storm of sweeps.
	minSweepGap = 20 * time.Millisecond
	manyLeases  = 2000
	maxChores   = 32
	maxBackoff  = 30 * time.Second
)

func (a *Allocator) sweepLoop() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-a.background.Done():
			return
		case <-ticker.C:
			a.measure()
			if time.Since(last) < a.sweepGap() {
				continue
			}
		case <-a.sweepNow:
			time.Sleep(minSweepGap)
		}
		now := time.Now()
		a.sweep(now, now.Sub(last))
		last = now
	}
}

// sweepGap has a node with very many leases sweep at every other tick, since a sweep visits them all.
func (a *Allocator) sweepGap() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.leases) < manyLeases {
		return 0
	}
	return tick * 3 / 2
}

// sweep ages the leases and starts the work that has come due. Grace is counted tick by tick, not
// read off a clock, so neither a jump of the clock nor a spell in which the daemon stood still uses it up.
func (a *Allocator) sweep(now time.Time, elapsed time.Duration) {
	elapsed = min(max(elapsed, 0), 2*tick)
	a.mu.Lock()
	defer a.mu.Unlock()
	healthy := a.devices(nil)
	for _, l := range a.leases {
		if a.pending(l) {
			continue
		}
		if l.state == Active && l.live() && now.After(l.expires) {
			l.state = Expired
			a.remember(l)
		} else if l.state != Active && a.ages(l) {
			l.idle += elapsed
		}
		if l.counted.state != l.state || (l.counted.isNew && now.Sub(l.taken) >= newFor) {
			a.recount(l, now)
		}

		switch {
		case now.Before(l.retryAt):
		case a.due(l):
			if _, reachable := a.present(l); reachable {
				a.startChore(l, a.reclaim)
			}
		case l.Placement != Single && l.state == Active && a.newDevice(l, healthy) != nil:
			a.startChore(l, a.extend)
		case a.needsRewrite(l):
			a.startChore(l, a.rewrite)
		}
	}
}

// ages reports whether a lease's grace period runs: only while its owner could come back to it.
func (a *Allocator) ages(l *lease) bool {
	if _, reachable := a.present(l); l.Stale || !reachable {
		return reachable
	}
	gone, left := a.needed(l)
	gone = slices.DeleteFunc(gone, func(d *disk) bool { return d.Replaced })
	return len(gone) == 0 || (l.Placement == Mirror && len(gone) == 1 && len(left) > 1 && gone[0].ID != l.Disks[0])
}

func (a *Allocator) due(l *lease) bool {
	return l.Ended != "" || (l.state != Active && l.idle >= a.config.Grace)
}

// startChore works on a lease in the background. A chore that fails is tried again, ever more slowly.
func (a *Allocator) startChore(l *lease, chore func(*lease) error) {
	if a.chores >= maxChores {
		return
	}
	leave, _ := a.tryEnter(l)
	if leave == nil {
		return
	}
	a.chores++
	a.workers.Go(func() {
		defer leave()
		err := chore(l)
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.chores--; a.chores == maxChores-1 {
			nudge(a.sweepNow)
		}
		if err == nil {
			l.backoff = 0
			return
		}
		if l.backoff == 0 && l.Ended == "" && errors.Is(err, lockfile.ErrHeld) {
			a.log.Warn("lease is not reclaimed", l.attrs("reason", "its holder is silent, but still has the lock")...)
		}
		l.backoff = min(max(2*l.backoff, minSweepGap), maxBackoff, a.config.Grace)
		l.retryAt = time.Now().Add(l.backoff)
	})
}
