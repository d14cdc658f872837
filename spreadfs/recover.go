package spreadfs

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// resume takes the store up from one home, whose listing says which tables exist.
func (s *FS) resume(home *survey, surveys []*survey) error {
	if home.readOnly != nil {
		return fmt.Errorf("cannot write to %s: %w", home.dir.path, home.readOnly)
	}
	tables := map[string]*table{}
	lost := &RestoreNeededError{}
	for _, name := range slices.Sorted(slices.Values(home.names)) {
		switch kindOf(name) {
		case immutable:
			if tables[name] = s.findTable(name, home, surveys); tables[name] == nil {
				lost.Tables = append(lost.Tables, name)
				lost.Dirs = append(lost.Dirs, filepath.Dir(home.links[name]))
			}
		case mutable:
			// The other home is about to be overwritten from this one, so prove it readable.
			if s.copies > 1 {
				if err := s.readChunks(home.dir, name, toEnd, func([]byte) error { return nil }); err != nil {
					return err
				}
			}
		}
	}
	if len(lost.Tables) > 0 {
		return lost
	}
	s.mu.Lock()
	s.tables = tables
	s.mu.Unlock()
	if err := s.changeHomes(func([]*dir) []*dir { return []*dir{home.dir} }); err != nil {
		return fmt.Errorf("cannot write to %s: %w", home.dir.path, err)
	}
	return s.linkAll(home.dir)
}

// findTable gathers a table's copies, and returns nil if there is none.
func (s *FS) findTable(name string, home *survey, surveys []*survey) *table {
	var holders []*survey
	for _, v := range surveys {
		if _, ok := v.sizes[name]; ok && v.dir.token != "" {
			holders = append(holders, v)
		}
	}
	if _, ok := home.sizes[name]; ok {
		// Stock Pebble may have written this table, under the number of a stray.
		holders = slices.DeleteFunc(holders, func(v *survey) bool { return v != home && s.differ(name, home, v) })
	}
	if len(holders) == 0 {
		return nil
	}
	// A table never shrinks, so a shorter copy is a damaged one.
	longest := slices.MaxFunc(holders, func(a, b *survey) int { return cmp.Compare(a.sizes[name], b.sizes[name]) })
	t := &table{name: name, size: longest.sizes[name], created: s.started}
	var good, doubtful []*replica
	for _, v := range holders {
		switch {
		case v.sizes[name] < t.size:
		case v.dir.failed():
			doubtful = append(doubtful, &replica{dir: v.dir})
		default:
			good = append(good, &replica{dir: v.dir})
		}
	}
	copies := append(good, doubtful...)
	t.setCopies(copies[:min(len(copies), s.copies)])
	return t
}

// differ compares the ends of two files, where a table has its index, properties and checksums.
// A file that cannot be read proves no difference.
func (s *FS) differ(name string, a, b *survey) bool {
	size := a.sizes[name]
	if size != b.sizes[name] {
		return true
	}
	var tails [2][]byte
	for i, d := range []*dir{a.dir, b.dir} {
		if d.stuck.Load() > 0 {
			return false
		}
		err := s.on(d, func() error {
			file, err := s.base.Open(d.join(name))
			if err != nil {
				return err
			}
			defer file.Close()
			start := max(0, size-4096)
			tails[i], err = io.ReadAll(io.NewSectionReader(file, start, size-start))
			return err
		})
		if err != nil {
			return false
		}
	}
	return !bytes.Equal(tails[0], tails[1])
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
		if d.token == "" {
			d.broken.Store(true)
		}
		if d.broken.Load() && slices.Contains(swept, d) {
			d.token = cmp.Or(d.token, rand.Text())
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
		if name == draft.name && slices.Contains(draft.dirs, d) || kindOf(name) == temporary && strings.HasPrefix(name, draft.name+".") {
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
