package spreadfs

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// resume takes the store up from one home, whose listing says which tables exist. The others are
// the remaining homes that are up to date.
func (s *FS) resume(home *survey, others, surveys []*survey) (err error) {
	if home.readOnly != nil {
		return fmt.Errorf("cannot write to %s: %w", home.dir.path, home.readOnly)
	}
	// Stock Pebble makes new mutable files whenever it opens a store, and only in one home.
	untouched := slices.ContainsFunc(others, func(v *survey) bool { return slices.Equal(v.mutable(), home.mutable()) })
	tables := map[string]*table{}
	lost := &RestoreNeededError{}
	for _, name := range slices.Sorted(slices.Values(home.names)) {
		if kindOf(name) != immutable {
			continue
		}
		if tables[name] = s.findTable(name, home, surveys, untouched); tables[name] == nil {
			lost.Tables = append(lost.Tables, name)
			lost.Dirs = append(lost.Dirs, filepath.Dir(home.links[name]))
		}
	}
	if len(lost.Tables) > 0 {
		return lost
	}
	// The home may have lost an entry, as to a fsck. If such a table is obsolete, Pebble deletes it.
	for _, v := range others {
		for _, name := range v.names {
			if kindOf(name) != immutable || tables[name] != nil {
				continue
			}
			if t := s.findTable(name, home, surveys, untouched); t != nil {
				tables[name] = t
			}
		}
	}
	homes, err := s.twins(home, others)
	if err != nil {
		return err
	}
	for _, v := range surveys {
		defer func(recorded []string) {
			if err != nil {
				v.dir.strays = recorded // the next home may list what this one does not
			}
		}(v.dir.strays)
		for name := range v.sizes {
			counted := tables[name] != nil && (tables[name].copyOn(v.dir) != nil || slices.Contains(homes, v.dir))
			if !counted && v.dir.token != "" && !slices.Contains(v.dir.strays, name) {
				v.dir.strays = append(v.dir.strays, name)
			}
		}
	}
	s.mu.Lock()
	s.tables = tables
	s.mu.Unlock()
	// A twin's links must be complete before it is named a home again, and its strays gone.
	homes = slices.DeleteFunc(homes, func(d *dir) bool { return d != home.dir && (len(d.strays) > 0 || s.linkAll(d) != nil) })
	if err := s.changeHomes(func([]*dir) []*dir { return homes }); err != nil {
		return fmt.Errorf("cannot write to %s: %w", home.dir.path, err)
	}
	if !slices.Contains(s.homeDirs(), home.dir) {
		return nil
	}
	return s.linkAll(home.dir)
}

// twins returns the home, and under mirror another whose mutable files are the same. That one stays
// a home throughout. Reading the files also proves the home sound before any other is overwritten.
func (s *FS) twins(home *survey, others []*survey) ([]*dir, error) {
	if s.copies == 1 {
		return []*dir{home.dir}, nil
	}
	want, err := s.digest(home)
	if err != nil {
		return nil, err
	}
	for _, v := range others {
		if v.dir.failed() {
			continue
		}
		if got, err := s.digest(v); err == nil && got == want {
			return []*dir{home.dir, v.dir}, nil
		}
	}
	return []*dir{home.dir}, nil
}

// digest hashes the names and contents of a directory's mutable files.
func (s *FS) digest(v *survey) (uint64, error) {
	hash := xxhash.New()
	for _, name := range v.mutable() {
		_, _ = hash.WriteString("/" + name + "/") // it cannot fail
		err := s.readChunks(v.dir, name, toEnd, func(chunk []byte) error {
			_, err := hash.Write(chunk)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return hash.Sum64(), nil
}

// findTable gathers a table's copies, and returns nil if there is none.
func (s *FS) findTable(name string, home *survey, surveys []*survey, untouched bool) *table {
	var holders []*survey
	for _, v := range surveys {
		if _, ok := v.sizes[name]; ok && v.dir.token != "" && !slices.Contains(v.dir.strays, name) {
			holders = append(holders, v)
		}
	}
	if _, ok := home.sizes[name]; ok && !untouched {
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
