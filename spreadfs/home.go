package spreadfs

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A home is a directory that holds all mutable files, and every table or a link to it. A store has
// as many homes as a table has copies.

// onHomes makes a change in every home. The caller shares the layout.
func (s *FS) onHomes(op func(*dir) error) error {
	if s.closed.Load() {
		return pathError("write", s.home, fs.ErrClosed)
	}
	if err := s.mendStamps(); err != nil {
		return err
	}
	homes := s.homeDirs()
	return s.settle(homes, s.each(homes, forever, func(_ int, d *dir) error { return op(d) }))
}

// settle judges a change to the homes. It stands if any home made it, once it is on record that
// the others are homes no more.
func (s *FS) settle(homes []*dir, errs []error) error {
	kept := survivors(homes, errs)
	switch len(kept) {
	case len(homes):
		return nil
	case 0:
		return errs[0]
	}
	for i, d := range homes {
		s.blame(d, errs[i])
	}
	defer s.wake()
	return s.changeHomes(func(now []*dir) []*dir { return without(now, without(homes, kept...)...) })
}

// fromHome asks the first home that can answer.
func fromHome[T any](s *FS, ask func(*dir) (T, error)) (T, error) {
	homes := s.homeDirs()
	homes = append(working(homes), without(homes, working(homes)...)...)
	for _, d := range homes[:len(homes)-1] {
		var answer T
		err := s.each([]*dir{d}, s.timeout, func(int, *dir) (err error) {
			answer, err = ask(d)
			return err
		})[0]
		if err == nil {
			return answer, nil
		}
	}
	return ask(homes[len(homes)-1])
}

// homeHandle is the home, opened in order to sync it.
type homeHandle struct {
	inert
	fs *FS
}

func (h *homeHandle) Stat() (vfs.FileInfo, error) { return h.fs.Stat(h.fs.home) }
func (h *homeHandle) Sync() error                 { return h.fs.syncHomes() }
func (h *homeHandle) SyncData() error             { return h.Sync() }

func (s *FS) syncHomes() error {
	s.layout.RLock()
	defer s.layout.RUnlock()
	published := s.published.Load()
	err := s.onHomes(s.syncDir)
	if err == nil {
		s.synced.Store(published) // overwriting a later count only costs one more sync
	}
	return err
}

// arrangeHomes replaces homes that have failed or are being drained. If first is not nil and
// works, it becomes the first home.
func (s *FS) arrangeHomes(first *dir) {
	for range 2 * len(s.allDirs()) {
		homes := s.homeDirs()
		wanted := s.wantedHomes(first)
		if len(wanted) == 0 || slices.Equal(wanted, homes) {
			return
		}
		s.layout.Lock()
		// One new home at a time, and no old one goes before the new one is complete.
		var err error
		if added := without(wanted, s.homeDirs()...); len(added) > 0 {
			if err = s.furnish(added[0]); err == nil {
				wanted = without(wanted, added[1:]...)
			}
		}
		if err == nil {
			if err = s.changeHomes(func([]*dir) []*dir { return wanted }); err != nil {
				s.misstamped.Store(true)
				_ = s.mendStamps() // if it fails, so does every change to the homes
			}
		}
		now := s.homeDirs()
		_, _ = s.try(without(working(slices.Concat(homes, without(wanted, homes...))), now...), s.sweep)
		s.layout.Unlock()
		if err != nil {
			s.log.Warn("cannot set up a home", "store", s.home, "error", err)
		}
	}
}

// wantedHomes returns the directories that should be homes, best first.
func (s *FS) wantedHomes(first *dir) []*dir {
	s.mu.Lock()
	defer s.mu.Unlock()
	homes, dirs := s.homeDirs(), s.allDirs()
	// Stores have different first homes, so counting on from there spreads their second ones.
	start := slices.Index(dirs, homes[0])
	var others, reluctant, lastResort []*dir
	for _, d := range without(working(slices.Concat(dirs[start:], dirs[:start])), homes...) {
		switch {
		case s.now() < time.Duration(d.fullUntil.Load()):
		case d.advice.Drain || s.room(d) <= 0:
			lastResort = append(lastResort, d)
		case d.advice.Weight > 0:
			others = append(others, d)
		default:
			reluctant = append(reluctant, d)
		}
	}
	var wanted, draining []*dir
	if first != nil && !first.failed() && (s.room(first) > 0 || slices.Contains(homes, first)) {
		wanted = append(wanted, first)
	}
	for i, d := range homes {
		switch {
		case d == first && len(wanted) > 0:
		case s.copies == 1:
			wanted = append(wanted, d) // a sole home stays where the lease says it is
		case d.failed():
		case d.advice.Drain && i > 0:
			draining = append(draining, d)
		default:
			wanted = append(wanted, d)
		}
	}
	wanted = append(wanted, without(slices.Concat(others, reluctant, draining, lastResort), wanted...)...)
	return wanted[:min(len(wanted), s.copies)]
}

// furnish gives d all that a home holds. The caller holds the layout, so writes wait meanwhile.
func (s *FS) furnish(d *dir) (err error) {
	if err := s.on(d, func() error { return s.sweep(d) }); err != nil {
		return err
	}
	homes := s.homeDirs()
	for _, source := range append(working(homes), without(homes, working(homes)...)...) {
		if err = s.copyMutable(source, d); err == nil || d.failed() {
			break
		}
	}
	if err != nil {
		return err
	}
	if err := s.linkAll(d); err != nil {
		return err
	}
	return s.on(d, func() error { return s.syncDir(d) })
}

func (s *FS) copyMutable(from, to *dir) error {
	var names []string
	err := s.on(from, func() (err error) {
		names, err = s.base.List(from.path)
		return err
	})
	if err != nil {
		return err
	}
	for _, name := range names {
		if kindOf(name) != mutable {
			continue
		}
		// A file that is open is copied up to where its writer stands, and stays open.
		j, size := s.journalNamed(name), toEnd
		if j != nil {
			size = j.size
		}
		p := &part{dir: to, path: to.join(name)}
		if err := s.createPart(p, vfs.WriteCategoryUnspecified); err != nil {
			return err
		}
		err := s.readChunks(from, name, size, func(chunk []byte) error {
			p.stage(chunk)
			return s.on(to, p.writeStaged)
		})
		if err == nil {
			err = s.on(to, p.file.Sync)
		}
		if err != nil {
			go p.file.Close()
			return err
		}
		if j != nil {
			j.forget(func(d *dir) bool { return d != to })
			j.parts = append(slices.Clone(j.parts), p)
		} else if err := s.on(to, p.file.Close); err != nil {
			return err
		}
	}
	return nil
}

func (s *FS) journalNamed(name string) *journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	for j := range s.journals {
		if j.name == name {
			return j
		}
	}
	return nil
}

const toEnd int64 = math.MaxInt64

// readChunks passes the first size bytes of a file in d to use.
func (s *FS) readChunks(d *dir, name string, size int64, use func([]byte) error) error {
	var file vfs.File
	err := s.on(d, func() (err error) {
		file, err = s.base.Open(d.join(name), vfs.SequentialReadsOption)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { go file.Close() }()
	buffer := make([]byte, chunkSize)
	for offset := int64(0); offset < size; {
		var n int
		err := s.on(d, func() (err error) {
			if n, err = file.ReadAt(buffer[:min(chunkSize, size-offset)], offset); errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
		if err != nil || n == 0 {
			return err
		}
		d.reads.Add(1)
		d.readBytes.Add(uint64(n))
		if err := use(buffer[:n]); err != nil {
			return err
		}
		offset += int64(n)
	}
	return nil
}
