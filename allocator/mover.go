package allocator

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/holders"
)

// This file is the sweeper's part in a drain. core/move.go has the steps of a move, and why they are safe.

const (
	searchEvery   = time.Second
	searchTimeout = 20 * time.Second
)

// move copies a folder to another disk, if the daemon can get its locks.
func (s *sweeper) move(ctx context.Context, folder core.Folder) error {
	var locks heldLocks
	defer locks.release()
	if _, err := s.lock(folder, &locks); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	// Without a size, the copy finds out whether it fits.
	survey, err := s.surveyOne(bounded, core.Survey{Folder: folder})
	if err != nil {
		survey = core.Survey{Folder: folder}
	}
	var transfer core.Transfer
	var wanted bool
	if s.state.step(func(node *core.Node, now time.Time) { transfer, wanted = node.StartMove(survey, now) }); !wanted {
		return nil
	}
	if err := s.flush(); err != nil {
		return err
	}
	err = s.copy(ctx, folder, transfer)
	var record core.Record
	s.state.step(func(node *core.Node, now time.Time) {
		if wanted = err == nil; wanted {
			record, wanted = node.Copied(folder, transfer, now)
		} else if !errors.Is(err, context.Canceled) {
			node.MoveFailed(folder, err)
		}
	})
	if !wanted {
		return nil
	}
	if err := s.flush(); err != nil {
		return err
	}
	if err := s.io.on(transfer.To, func(dir *diskdir.Dir) error { return dir.WriteRecord(record.Name, record) }); err != nil {
		return err
	}
	s.state.step(func(node *core.Node, now time.Time) { node.Found(transfer.To.Mount, record, now) })
	return nil
}

// copy has no deadline, since a lease may be of any size. It ends when the core no longer wants it,
// as when a probe finds either disk hung.
func (s *sweeper) copy(ctx context.Context, folder core.Folder, t core.Transfer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var copied atomic.Uint64
	s.chores.Go(func() {
		defer cancel()
		for wanted := true; wanted; s.state.step(func(node *core.Node, now time.Time) { wanted = node.Copying(folder, t, copied.Load(), now) }) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(core.TickEvery):
			}
		}
	})
	_, err := deadline.Call(ctx, func() (struct{}, error) {
		return struct{}{}, s.io.unbounded(t.From, func(source *diskdir.Dir) error {
			return s.io.unbounded(t.To, func(dir *diskdir.Dir) error { return s.copyParts(ctx, folder.Record, t, source, dir, &copied) })
		})
	}, nil)
	return err
}

func (s *sweeper) copyParts(ctx context.Context, record core.Record, t core.Transfer, source, dir *diskdir.Dir, copied *atomic.Uint64) error {
	// An annex that was emptied may have the name of a new one.
	if err := dir.TrashAnnexes(record.Name, record.Parts(t.To.Disk), s.io.flusher(t.To)); err != nil {
		return err
	}
	for i, part := range t.Parts {
		if err := dir.CopyFrom(ctx, source, part, t.Copies[i], s.io.sharing(record), copied); err != nil {
			return err
		}
		if record.Locks {
			continue
		}
		// Nothing stops a caller that takes no lock, and what it wrote to an open file would be lost.
		found, err := holders.FindWithin(ctx, diskdir.StatePath(t.From.Mount.Path(), part))
		if err != nil {
			return err
		} else if len(found.Holders) > 0 {
			return errors.New(found.Holders[0] + "; stop it, and drain again")
		}
	}
	return nil
}

// settle looks at what a move has left on a disk. It takes in a copy that was committed, and trashes any other.
func (s *sweeper) settle(folder core.Folder) error {
	// The journal must not lead to a copy that is gone.
	err := s.flush()
	for _, site := range folder.Sites {
		if err != nil {
			break
		}
		var record core.Record
		var committed bool
		err = s.io.on(site, func(dir *diskdir.Dir) error {
			switch err := dir.ReadRecord(folder.Record.Name, &record); {
			case err == nil && record.Valid() && record.Generation > folder.Record.Generation:
				committed = true
				return nil
			case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, diskdir.ErrCorrupt):
				return err
			case slices.Contains(folder.Record.Disks, site.Disk): // the copy was to be an annex
				return dir.TrashAnnexes(folder.Record.Name, folder.Record.Parts(site.Disk), s.io.flusher(site))
			}
			return dir.Trash(folder.Record.Name, s.io.flusher(site))
		})
		if err == nil && committed {
			s.state.step(func(node *core.Node, now time.Time) { node.Found(site.Mount, record, now) })
		} else if err == nil {
			s.state.step(func(node *core.Node, now time.Time) { node.Trashed(folder, site, now) })
		}
	}
	return err
}

// search keeps looking for what holds the draining disks open, until ctx ends.
func (s *sweeper) search(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(searchEvery):
		}
		places := map[*core.Mount]*holders.Place{}
		s.state.step(func(node *core.Node, now time.Time) {
			for _, site := range node.ToSearch(now) {
				if w := s.state.watchers[site.Mount]; w != nil && w.place.Load() != nil {
					places[site.Mount] = w.place.Load()
				}
			}
		})
		for m, place := range places {
			bounded, cancel := context.WithTimeout(ctx, searchTimeout)
			found, err := deadline.Call(bounded, func() (holders.Found, error) { return s.io.config.findHolders(bounded, *place) }, nil)
			if cancel(); err != nil {
				found.Holders = []string{"its holders could not be looked for: " + err.Error()}
			}
			s.state.step(func(node *core.Node, _ time.Time) { node.Disks.Searched(m, core.Holders(found)) })
		}
	}
}
