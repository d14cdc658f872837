package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// maintain keeps the homes complete, watches the disks, leaves those that are drained, and takes back
// those that recover or are wanted again.
func (s *Store) maintain(ctx context.Context) {
	type probe struct{ at, pause time.Duration }
	probes, wasFull := map[*disk.Disk]probe{}, map[*disk.Disk]bool{}
	ticker := time.NewTicker(tuning.CheckEvery)
	defer ticker.Stop()
	for ; ; s.arrangeHomes(nil) {
		select {
		case <-ctx.Done():
			return
		case <-s.disks.Trouble:
			continue
		case <-ticker.C:
		}
		s.checkDisks()
		for _, d := range filter(s.disks.All(), (*disk.Disk).Answers) {
			// A sweep clears away what failed for want of space. Waiting for the layout would hold up
			// the store's writes behind any table that is slow to finish.
			if wasFull[d] = d.Rest() || wasFull[d]; wasFull[d] && d.Works() && s.homes.layout.TryLock() {
				wasFull[d] = d.Do(func() error { return s.sweepLocked(d) }) != nil
				s.homes.layout.Unlock()
			}
			if d.Advice().Drain && !s.roster.isHome(d) && !s.catalogue.uses(d) {
				if d.Health() != disk.Left {
					s.leave(d)
				}
				continue
			} else if d.Health() == disk.Left && !d.Advice().Failed {
				d.Exclude()
			}
			p, now := probes[d], s.disks.Now()
			if d.Works() || d.Advice().Failed || now < p.at {
				continue
			}
			if now > p.at+tuning.LastProbe {
				p.pause = 0
			}
			p.pause = min(max(2*p.pause, tuning.FirstProbe), tuning.LastProbe)
			probes[d] = probe{now + p.pause, p.pause}
			s.probe(d)
		}
	}
}

// checkDisks reads the free space, and notices a directory that has vanished under an idle store.
func (s *Store) checkDisks() {
	_, _ = s.disks.Try(working(s.disks.All()), func(d *disk.Disk) error {
		if usage, err := s.disks.FS.GetDiskUsage(d.Path); err == nil {
			d.Free.Store(int64(usage.AvailBytes))
			d.Size.Store(int64(usage.TotalBytes))
		}
		return checkStamp(d)
	})
}

// probe puts a disk that is new, or had failed, into use if it works.
func (s *Store) probe(d *disk.Disk) {
	var v *survey
	began := time.Now()
	if err := d.Do(func() (err error) {
		// A member must still be there. Making it anew could put it on the disk below a mount point.
		if err := checkStamp(d); err != nil && d.Health() != disk.Joining {
			return err
		}
		if v, err = s.survey(d, false); err != nil {
			return err
		}
		if err := s.checkOwner(v); err != nil {
			return err
		}
		if v.stamp != nil && !slices.Contains([]*disk.Disk{nil, d}, s.roster.memberOf(v.stamp)) {
			return errors.New("another of the store's disks is mounted there now")
		}
		// A write that hangs must do so here, and not while the store's writes wait for the sweep.
		name := tempName("probe")
		return errors.Join(d.WriteFile(name, []byte(name)), d.Unlink(name))
	}); err != nil {
		s.disks.Log.Debug("directory is still out of use", "disk", d.ID, "path", d.Path, "error", err.Error())
		return
	}
	for _, t := range s.catalogue.all() {
		if r := t.copyOn(d); r != nil && v.sizes[t.name] != t.size && t.created.Before(began) {
			s.catalogue.markBad(t, r)
		}
	}
	if s.takeIn(v); d.Works() {
		s.disks.Log.Info("directory is in use", "disk", d.ID, "path", d.Path)
	}
}

// takeIn sweeps the surveyed disks, and puts those that work into use.
func (s *Store) takeIn(surveys ...*survey) {
	s.homes.layout.Lock()
	defer s.homes.layout.Unlock()
	swept, _ := s.disks.Try(writable(surveys), func(d *disk.Disk) error {
		if err := s.keepIfDiverged(filter(surveys, func(v *survey) bool { return v.disk == d })[0]); err != nil {
			return err
		}
		return s.sweepLocked(d)
	})
	if joining := without(swept, working(swept)...); len(joining) > 0 {
		_ = s.roster.restamp(joining...) // if it fails they stay out, and are tried again
	}
}

// sweepLocked deletes the store's files that do not belong on d. The caller holds the layout.
func (s *Store) sweepLocked(d *disk.Disk) error {
	names, err := s.disks.FS.List(d.Path)
	if err != nil {
		return err
	}
	isHome := s.roster.isHome(d)
	if !isHome && s.roster.misstamped.Load() {
		return errors.New("its stamp may name it a home, and no home takes a newer one")
	}
	removed := !isHome && slices.Contains(names, ledgerName)
	if removed {
		// Only a discard sweeps while the store has no home.
		if err := sweepExtras(d, len(s.roster.homes()) == 0); err != nil {
			return err
		}
	}
	for _, name := range names {
		if s.catalogue.wants(name, d, isHome) {
			continue
		}
		if err := d.Unlink(name); err != nil {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return d.Sync(".")
}

// leave lets go of a drained disk, if the store has no more need of it. The stamps say so first, so
// that no later Open misses it.
func (s *Store) leave(d *disk.Disk) {
	s.homes.layout.Lock()
	defer s.homes.layout.Unlock()
	if s.roster.mend() != nil {
		return
	}
	if d.Works() {
		_ = d.Do(func() error { return s.sweepLocked(d) }) // what this leaves goes if the disk joins again
	}
	if !s.catalogue.excludeIfUnused(d) {
		return
	}
	if err := s.roster.strikeOff(d); err != nil {
		s.disks.Warn("cannot leave a drained directory", err, "disk", d.ID, "path", d.Path)
		return
	}
	d.Leave()
	s.disks.Log.Info("directory is drained", "disk", d.ID, "path", d.Path)
}

// arrangeHomes replaces homes that have failed or are being drained. If first is not nil, works and
// is not being drained, it becomes the first home.
func (s *Store) arrangeHomes(first *disk.Disk) {
	for range 2 * len(s.disks.All()) {
		if slices.Equal(s.wantedHomes(first), s.roster.homes()) {
			return
		}
		s.homes.layout.Lock()
		err := s.changeHomesLocked(s.wantedHomes(first))
		s.homes.layout.Unlock()
		if err != nil {
			s.disks.Warn("cannot set up a home", err, "store", s.Home)
		}
	}
}

// changeHomesLocked takes one step towards the wanted homes. A new home is complete before a stamp
// names it, and an old one is swept only after that. No write is acknowledged in between, so after a
// crash the homes of either stamp are up to date. The caller holds the layout.
func (s *Store) changeHomesLocked(wanted []*disk.Disk) (err error) {
	homes := s.roster.homes()
	if added := without(wanted, homes...); len(added) > 0 {
		// One new home at a time. An old one stands in for the other.
		next := append(without(wanted, added[1:]...), working(without(homes, wanted...))...)
		wanted, err = next[:min(len(next), len(wanted))], s.setUpHomeLocked(added[0])
	}
	if err == nil {
		if err = s.roster.changeHomes(func([]*disk.Disk) []*disk.Disk { return wanted }); err != nil {
			s.roster.misstamped.Store(true)
			_ = s.roster.mend() // if it fails, so does every change to the homes
		}
	}
	for _, f := range s.homes.writers() {
		f.leaveFormerHomes()
	}
	_, _ = s.disks.Try(without(working(slices.Concat(homes, without(wanted, homes...))), s.roster.homes()...), s.sweepLocked)
	return err
}

// wantedHomes returns the disks that should be homes, best first. If none is fit, the homes stay.
func (s *Store) wantedHomes(first *disk.Disk) []*disk.Disk {
	homes, all := s.roster.homes(), s.disks.All()
	const unfit = 7
	rank := func(d *disk.Disk) int {
		switch at, advice := slices.Index(homes, d), d.Advice(); {
		case d == first && d.Works() && !advice.Drain && (d.Room() > 0 || at >= 0):
			return 0
		case at >= 0 && s.homes.sole && (!d.Works() || s.homes.pins.Load() > 0): // it cannot be copied now
			return 1
		case !d.Works() || at < 0 && d.Health() == disk.Full:
			return unfit
		case at >= 0 && !advice.Drain:
			return 1
		case at >= 0:
			return 5
		case advice.Drain || d.Room() <= 0:
			return 6
		case advice.Share > 0:
			return 2
		case advice.Weight > 0:
			return 3
		}
		return 4
	}
	// Stores have different first homes, so counting on from there spreads their second ones.
	wanted := slices.Concat(homes, without(slices.Concat(all[homes[0].Index:], all[:homes[0].Index]), homes...))
	if wanted = filter(wanted, func(d *disk.Disk) bool { return rank(d) != unfit }); len(wanted) == 0 {
		return homes
	}
	slices.SortStableFunc(wanted, func(a, b *disk.Disk) int { return rank(a) - rank(b) })
	return wanted[:min(len(wanted), s.config.Copies)]
}

// setUpHomeLocked gives d all that a home holds. The caller holds the layout.
func (s *Store) setUpHomeLocked(d *disk.Disk) (err error) {
	sources := workingFirst(s.roster.homes())
	if len(working(sources)) > 1 && s.homes.check(sources[0], atOnce) != nil {
		slices.Reverse(sources)
	}
	if s.homes.ledgerDue.Load() {
		_ = s.saveLedgerLocked(working(sources)...) // it tells the sweep of an old home what to delete
	}
	for _, source := range sources {
		// The ledger precedes the files, so that a sweep can undo an attempt that fails.
		if err = d.Do(func() error { return s.sweepLocked(d) }); err == nil {
			err = s.homes.copyLocked(source, d, s.homes.ledger().Folders, "", func() error { return s.saveLedgerLocked(d) })
		}
		if err == nil || d.Health() != disk.Healthy {
			break
		}
	}
	if err != nil {
		return err
	}
	return linkAll(d, s.catalogue.all())
}
