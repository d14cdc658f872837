package allocator

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/internal/diskdir"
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

var errNotEmpty = errors.New("the directory is not empty")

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
		}
	}
}

// ages reports whether a lease's grace period runs: only while its owner could come back to it.
func (a *Allocator) ages(l *lease) bool {
	if l.Stale {
		_, reachable := a.present(l)
		return reachable
	}
	home := a.disks[l.Disks[0]]
	return home.present() || home.Replaced || slices.Contains(l.Vacated, home.ID)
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

// reclaim moves a lease's directories to the trash, if the daemon can get all of their locks.
func (a *Allocator) reclaim(l *lease) error {
	a.mu.Lock()
	sites, _ := a.present(l)
	name, onlyIfEmpty := l.Name, l.Ended == "" && !l.Heard && !l.Kept
	a.mu.Unlock()

	var locks heldLocks
	defer locks.release()
	err := errors.Join(a.onEach(sites, func(_ int, dir *diskdir.Dir) error {
		lock, err := dir.Lock(name)
		if locks.add(lock); err != nil || !onlyIfEmpty {
			return err
		}
		empty, err := dir.Empty(name)
		if err == nil && !empty {
			err = errNotEmpty
		}
		return err
	})...)

	a.mu.Lock()
	if errors.Is(err, errNotEmpty) || (err == nil && onlyIfEmpty && len(sites) < len(l.Disks)) {
		l.idle, err = 0, nil
	}
	// A heartbeat may have come since the sweep.
	if err != nil || !a.due(l) {
		a.mu.Unlock()
		return err
	}
	if l.Ended == "" {
		a.end(l, reclaimReason(l))
		a.stats.Reclaims++
		a.log.Info("lease reclaimed", l.attrs("reason", l.Ended)...)
	}
	a.mu.Unlock()

	// Once the end is durable, no crash can hand the owner what is left of its directories.
	if err := a.sync(); err != nil {
		return err
	}
	errs := a.onEach(sites, func(i int, dir *diskdir.Dir) error { return dir.Trash(name, &sites[i].mount.flusher) })
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, site := range sites {
		if errs[i] == nil {
			l.Disks = without(l.Disks, site.id)
			site.mount.hasTrash()
		}
	}
	if len(l.Disks) == 0 {
		delete(a.leases, l.ID)
		a.journal.Put(leaseKey+l.ID, nil)
	} else {
		a.save(l)
	}
	return errors.Join(errs...)
}

func reclaimReason(l *lease) string {
	switch {
	case l.Stale:
		return "its owner has a newer lease, and the grace period has passed"
	case l.Kept:
		return "its owner did not come back within the grace period"
	case l.Heard:
		return "it expired, the grace period has passed, and nobody holds its lock"
	}
	return "it never had a heartbeat, and is still empty after the grace period"
}

// heldLocks also closes a lock that a slow disk delivers after its release.
type heldLocks struct {
	mu       sync.Mutex
	files    []*os.File
	released bool
}

func (h *heldLocks) add(file *os.File) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		file.Close()
	} else {
		h.files = append(h.files, file)
	}
}

func (h *heldLocks) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.released = true
	for _, file := range h.files {
		file.Close()
	}
}

// newDevice returns a directory on a healthy device that a spread lease does not reach yet.
func (a *Allocator) newDevice(l *lease, healthy [][]*mount) *mount {
	if len(l.Labels) > 0 {
		healthy = a.devices(l.Labels)
	}
	for _, group := range healthy {
		if !slices.ContainsFunc(l.Disks, func(id string) bool {
			d := a.disks[id]
			return d.present() && slices.ContainsFunc(group, d.mount.sharesHardware)
		}) {
			return group[0]
		}
	}
	return nil
}

// extend gives a spread lease a directory on a device that has joined or recovered since its grant.
func (a *Allocator) extend(l *lease) error {
	a.mu.Lock()
	m := a.newDevice(l, a.devices(nil))
	if m == nil || !l.live() {
		a.mu.Unlock()
		return nil
	}
	site := m.site()
	record, sharing := l.onDisk(), a.sharing(l)
	record.Disks = append(slices.Clip(l.Disks), site.id)
	a.mu.Unlock()

	if err := a.onDisk(site, func(dir *diskdir.Dir) error { return dir.Create(record.Name, record, sharing, &m.flusher) }); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addDir(l, site.id)
	a.log.Info("lease extended", l.attrs("disk", site.path, "reason", "the device has become healthy")...)
	return nil
}

func (a *Allocator) addDir(l *lease, disk string) {
	if !slices.Contains(l.Disks, disk) {
		l.Disks = append(slices.Clip(l.Disks), disk)
		a.save(l)
	}
}
