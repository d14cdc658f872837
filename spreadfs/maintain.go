package spreadfs

import (
	"context"
	"errors"
	"time"
)

const (
	checkEvery = time.Second
	// A directory that has failed is probed after firstProbe, and then ever less often.
	firstProbe = 2 * time.Second
	lastProbe  = time.Minute
)

// wake has the homes looked at now.
func (s *FS) wake() {
	select {
	case s.repairs <- struct{}{}:
	default:
	}
}

// maintain keeps the homes complete, watches the disks, and takes back those that recover.
func (s *FS) maintain(ctx context.Context) {
	type probe struct{ at, pause time.Duration }
	probes := map[*dir]probe{}
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.repairs:
			s.arrangeHomes(nil)
			continue
		case <-ticker.C:
		}
		s.checkDirs()
		for _, d := range answering(s.allDirs()) {
			s.sweepOnceFull(d)
			p, now := probes[d], s.now()
			if !d.broken.Load() || d.shunned.Load() || now < p.at {
				continue
			}
			if now > p.at+lastProbe {
				p.pause = 0
			}
			p.pause = min(max(2*p.pause, firstProbe), lastProbe)
			probes[d] = probe{now + p.pause, p.pause}
			s.revive(d)
		}
		s.arrangeHomes(nil)
	}
}

// checkDirs reads the free space, and notices a directory that has vanished under an idle store.
func (s *FS) checkDirs() {
	_, _ = s.try(working(s.allDirs()), func(d *dir) error {
		if _, err := s.base.Stat(d.join(stampName)); err != nil {
			return err
		}
		if usage, err := s.base.GetDiskUsage(d.path); err == nil {
			d.free.Store(int64(usage.AvailBytes))
			d.size.Store(int64(usage.TotalBytes))
		}
		return nil
	})
}

// revive puts a directory that is new, or had failed, into use if it works.
func (s *FS) revive(d *dir) {
	var v *survey
	err := s.on(d, func() (err error) {
		// A member must still be there. Making it anew could put it on the disk below a mount point.
		if d.member.Load() {
			if _, err := s.base.Stat(d.join(stampName)); err != nil {
				return err
			}
		}
		if v, err = s.survey(d, false); err != nil {
			return err
		}
		if err := s.checkOwner(v); err != nil {
			return err
		}
		// A write that hangs must do so here, and not while the store's writes wait for admit.
		return s.probe(d)
	})
	if err != nil {
		s.log.Debug("directory is still out of use", "disk", d.id, "path", d.path, "error", err)
		return
	}
	for _, t := range s.allTables() {
		if r := t.copyOn(d); r != nil && v.sizes[t.name] != t.size && t.created.Before(v.taken) {
			r.bad.Store(true)
		}
	}
	if s.admit([]*survey{v}); !d.broken.Load() {
		s.log.Info("directory is in use", "disk", d.id, "path", d.path)
	}
}

func (s *FS) probe(d *dir) error {
	path := s.tempPath(d, "probe")
	file, err := s.base.Create(path, moveCategory)
	if err != nil {
		return err
	}
	_, err = file.Write([]byte(stampName))
	return errors.Join(err, syncAndClose(file), s.unlink(path))
}
