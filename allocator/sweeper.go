package allocator

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/lockfile"
)

const (
	// minSweepGap keeps a storm of releases from turning into a storm of sweeps.
	minSweepGap = 20 * time.Millisecond
	// surveyTimeout is long, since a tree may be large. Passing it says nothing of the disk's health.
	surveyTimeout = time.Minute
)

// sweeper tells the core that time passes, and does the chores that come of it.
type sweeper struct {
	state    *state
	io       *diskIO
	turns    *turns
	meter    Meter
	flush    func() error
	sweepNow bell
	chores   sync.WaitGroup
}

func (s *sweeper) run(ctx context.Context) {
	defer s.chores.Wait()
	s.chores.Go(func() { s.search(ctx) })
	ticker := time.NewTicker(core.TickEvery)
	defer ticker.Stop()
	var waited time.Duration
	for last := time.Now(); ; {
		ticked := false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			ticked, waited = true, waited+core.TickEvery
			s.measure()
		case <-s.sweepNow:
			time.Sleep(minSweepGap)
		}
		s.state.step(func(node *core.Node, now time.Time) {
			if ticked && waited < node.TickInterval() {
				return
			}
			for _, chore := range node.Tick(now, now.Sub(last)) {
				s.chores.Go(func() { s.do(ctx, chore) })
			}
			if last = now; ticked {
				waited = 0
				if surveys := node.ToSurvey(now); len(surveys) > 0 {
					s.chores.Go(func() { s.survey(ctx, surveys) })
				}
			}
		})
	}
}

// measure takes the devices' latest figures.
func (s *sweeper) measure() {
	if s.meter != nil {
		s.meter.Sample(time.Now())
		s.state.step(func(node *core.Node, now time.Time) { node.Disks.SetReadings(s.meter.Read, now) })
	}
}

func (s *sweeper) do(ctx context.Context, chore core.Chore) {
	done, err := s.turns.take(ctx, chore.LeaseID)
	if err != nil {
		return // the allocator is closing
	}
	defer done()
	var folder core.Folder
	s.state.step(func(node *core.Node, _ time.Time) { folder = node.FolderFor(chore) })
	switch chore.Kind {
	case core.Reclaim:
		err = s.reclaim(folder)
	case core.Move:
		err = s.move(ctx, folder)
	case core.Settle:
		err = s.settle(folder)
	case core.Extend:
		err = errors.Join(s.io.onEach(folder.Sites, func(i int, dir *diskdir.Dir) error { return s.io.create(dir, folder.Sites[i], folder.Record) })...)
	case core.Rewrite:
		err = errors.Join(s.io.onEach(folder.Sites, func(_ int, dir *diskdir.Dir) error {
			// A folder that is gone misleads nobody.
			if err := dir.WriteRecord(folder.Record.Name, folder.Record); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})...)
	}
	s.state.step(func(node *core.Node, now time.Time) {
		if node.ChoreDone(chore, folder, err != nil, errors.Is(err, lockfile.ErrHeld), now) {
			s.sweepNow.ring()
		}
	})
}

// reclaim moves a lease's directories to the trash, if the daemon can get all of their locks and the core agrees.
func (s *sweeper) reclaim(folder core.Folder) error {
	var locks heldLocks
	defer locks.release()
	empty, err := s.lock(folder, &locks)
	if err != nil {
		return err
	}
	var condemned bool
	s.state.step(func(node *core.Node, now time.Time) {
		condemned = node.Condemn(folder, empty, now)
	})
	if !condemned {
		return nil
	}

	// Once the end is durable, no crash can hand the owner what is left of its directories. Of a lone
	// one nothing is left, as it goes in one step, so that need not wait for a journal that has no room.
	if err := s.flush(); err != nil && (!diskdir.OutOfSpace(err) || len(folder.Record.Disks) > 1) {
		return err
	}
	errs := s.io.onEach(folder.Sites, func(i int, dir *diskdir.Dir) error {
		return dir.Trash(folder.Record.Name, s.io.flusher(folder.Sites[i]))
	})
	s.state.step(func(node *core.Node, now time.Time) {
		for i, site := range folder.Sites {
			if errs[i] == nil {
				node.Trashed(folder, site, now)
			}
		}
	})
	return errors.Join(errs...)
}

// lock takes a folder's locks on each of its sites, and reports whether all of its directories are empty.
func (s *sweeper) lock(folder core.Folder, locks *heldLocks) (bool, error) {
	empty := make([]bool, len(folder.Sites))
	if err := errors.Join(s.io.onEach(folder.Sites, func(i int, dir *diskdir.Dir) (err error) {
		parts := folder.Record.Parts(folder.Sites[i].Disk)
		for _, part := range parts {
			lock, err := dir.Lock(part)
			if locks.add(lock); err != nil {
				return err
			}
		}
		empty[i], err = dir.Empty(parts...)
		return err
	})...); err != nil {
		return false, err
	}
	return !slices.Contains(empty, false), nil
}

// survey looks at one folder after another, so that it never takes more than one request's worth of a disk.
func (s *sweeper) survey(ctx context.Context, surveys []core.Survey) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	for i, survey := range surveys {
		surveyed, err := s.surveyOne(ctx, survey)
		if err != nil {
			surveys = surveys[:i]
			break
		}
		surveys[i] = surveyed
	}
	s.state.step(func(node *core.Node, now time.Time) { node.Surveyed(surveys, now) })
}

// surveyOne fails only if ctx ends.
func (s *sweeper) surveyOne(ctx context.Context, survey core.Survey) (core.Survey, error) {
	return deadline.Call(ctx, func() (core.Survey, error) {
		start, sizes := time.Now(), map[string]uint64{}
		survey.Bytes = sizes
		for _, site := range survey.Sites {
			if s.io.unbounded(site, func(dir *diskdir.Dir) (err error) {
				for _, part := range survey.Record.Parts(site.Disk) {
					bytes, sizeErr := dir.Size(ctx, part)
					sizes[site.Disk] += bytes
					survey.Locked, err = survey.Locked || dir.Held(part), errors.Join(err, sizeErr)
				}
				return err
			}) != nil {
				survey.Bytes = nil
			}
		}
		survey.Took = time.Since(start)
		return survey, nil
	}, nil)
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
