package spreadfs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
)

// A stray is a table's file that the store no longer counts. Its name may be used again, as in a
// restore, so it must be deleted or on record before then.

// dropCopies deletes a table's files. A directory where that fails is out of use until it is swept.
func (s *FS) dropCopies(name string, dirs ...*dir) {
	dropped, _ := s.try(answering(dirs), func(d *dir) error {
		if err := s.unlink(d.join(name)); err != nil {
			return err
		}
		return s.syncDir(d)
	})
	for _, d := range without(dirs, append(dropped, s.homeDirs()...)...) {
		s.stampMu.Lock()
		d.broken.Store(true)
		d.strays = append(slices.Clip(d.strays), name)
		s.stampMu.Unlock()
	}
}

func (s *FS) dirsWithStray(name string) []*dir {
	s.stampMu.Lock()
	defer s.stampMu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.allDirs()), func(d *dir) bool { return !slices.Contains(d.strays, name) })
}

// sweepOnceFull clears away what failed for want of space, such as the files of a former home.
func (s *FS) sweepOnceFull(d *dir) {
	until := d.fullUntil.Load()
	// Waiting for the layout would hold up the store's writes behind any table that is slow to finish.
	if until == 0 || int64(s.now()) < until || d.failed() || !s.layout.TryLock() {
		return
	}
	defer s.layout.Unlock()
	d.fullUntil.CompareAndSwap(until, 0)
	_ = s.on(d, func() error { return s.sweep(d) }) // a failure has it tried again
}

// admit clears the surveyed directories of strays, and puts those that work into use.
func (s *FS) admit(surveys []*survey) {
	s.layout.Lock()
	defer s.layout.Unlock()
	var dirs []*dir
	for _, v := range surveys {
		if v.readOnly == nil && v.dir.stuck.Load() == 0 {
			dirs = append(dirs, v.dir)
		}
	}
	swept, _ := s.try(dirs, s.sweep)

	// A directory may get tables only once its own stamp and the homes' name it as a member.
	var joining []*dir
	s.stampMu.Lock()
	for _, v := range surveys {
		d := v.dir
		if d.token == "" || len(d.strays) > 0 {
			d.member.Store(false)
			d.broken.Store(true)
		}
		if d.broken.Load() && slices.Contains(swept, d) {
			d.token, d.strays = cmp.Or(d.token, rand.Text()), nil
			joining = append(joining, d)
		}
	}
	s.stampMu.Unlock()
	if len(joining) > 0 {
		_ = s.changeHomes(slices.Clone, joining...) // if it fails they stay out, and are tried again
	}
}

// sweep deletes the store's files that do not belong in d. The caller holds the layout.
func (s *FS) sweep(d *dir) error {
	names, err := s.base.List(d.path)
	if err != nil {
		return err
	}
	isHome, removed := slices.Contains(s.homeDirs(), d), false
	if !isHome && s.misstamped.Load() {
		return errors.New("its stamp may name it a home, and no home takes a newer one")
	}
	for _, name := range names {
		if s.belongs(name, d, isHome) {
			continue
		}
		if err := s.unlink(d.join(name)); err != nil {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return s.syncDir(d)
}

func (s *FS) belongs(name string, d *dir, isHome bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for draft := range s.drafts {
		if name == draft.name && (isHome || slices.Contains(draft.dirs, d)) ||
			kindOf(name) == temporary && strings.HasPrefix(name, draft.name+".") {
			return true
		}
	}
	switch kindOf(name) {
	case immutable:
		t := s.tables[name]
		return t != nil && (isHome || t.copyOn(d) != nil)
	case mutable:
		return isHome
	case temporary:
		return false
	}
	return true
}
