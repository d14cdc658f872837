package spreadfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Link implements vfs.FS. It links a table's data, never its symbolic link, so that a checkpoint
// outlives the table. Where no hard link can be made, it copies.
func (s *FS) Link(oldPath, newPath string) error {
	oldName, oldKind := s.resolve(oldPath)
	newName, newKind := s.resolve(newPath)
	if oldKind == foreign && newKind == foreign {
		return s.base.Link(oldPath, newPath)
	}
	if _, err := s.Stat(newPath); err == nil {
		return &os.LinkError{Op: "link", Old: oldPath, New: newPath, Err: fs.ErrExist}
	}
	switch {
	case oldKind == immutable && newKind == foreign:
		t, err := s.lookUp(oldName, oldKind)
		if err != nil || s.linkOut(t, newPath) {
			return err
		}
	case oldKind == foreign && newKind == immutable && s.copies == 1:
		if s.linkIn(oldPath, newName) {
			return nil
		}
	}
	return s.copyFile(oldPath, newPath)
}

// linkOut makes a hard link to a copy of t, if one is on the disk of path.
func (s *FS) linkOut(t *table, path string) bool {
	t.mu.Lock() // a move would turn the copy into a symbolic link
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.replicas(), func(r *replica) bool {
		return r.sound() && s.each([]*dir{r.dir}, s.timeout, func(_ int, d *dir) error {
			return s.base.Link(d.join(t.name), path)
		})[0] == nil
	})
}

// linkIn makes a table of the file at path, if that is on the disk where the table should go.
func (s *FS) linkIn(path, name string) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	draft := s.newDraft(name, vfs.WriteCategoryUnspecified)
	defer s.endDraft(draft)
	d := s.place(draft, nil)
	if d == nil {
		return false
	}
	temp := s.tempPath(d, name)
	if s.each([]*dir{d}, s.timeout, func(int, *dir) error { return s.base.Link(path, temp) })[0] != nil {
		return false
	}
	return s.publish(draft, info.Size(), []*part{{dir: d, path: temp}}) == nil
}

// copyFile leaves nothing at newPath if it fails.
func (s *FS) copyFile(oldPath, newPath string) error {
	source, err := s.Open(oldPath, vfs.SequentialReadsOption)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := s.Create(newPath, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// The wrappers keep CopyBuffer to this buffer, whose size saves requests.
	_, err = io.CopyBuffer(struct{ io.Writer }{target}, struct{ io.Reader }{source}, make([]byte, chunkSize))
	if w, ok := target.(*writer); ok && err != nil {
		w.err = err // never publish part of a table
	}
	if err = errors.Join(err, syncAndClose(target)); err != nil {
		_ = s.Remove(newPath) // the first error says more
	}
	return err
}

// link makes sure that a home has t under its name: as a copy, or else as a symbolic link to one.
// It replaces a copy that t no longer counts.
func (s *FS) link(home *dir, t *table) (changed bool, err error) {
	if t.copyOn(home) != nil {
		return false, nil
	}
	path := home.join(t.name)
	target, readErr := os.Readlink(path)
	copies := t.replicas()
	best := copies[0]
	for _, r := range slices.Backward(copies) {
		if r.sound() {
			best = r
			if r.dir.join(t.name) == target {
				return false, nil
			}
		}
	}
	if best.dir.join(t.name) == target {
		return false, nil
	}
	if errors.Is(readErr, fs.ErrNotExist) {
		return true, os.Symlink(best.dir.join(t.name), path)
	}
	temp := s.tempPath(home, t.name)
	if err := os.Symlink(best.dir.join(t.name), temp); err != nil {
		return false, err
	}
	return true, s.base.Rename(temp, path)
}

// linkAll mends all of a home's links. No table may change meanwhile.
func (s *FS) linkAll(home *dir) error {
	dirty := false
	for batch := range slices.Chunk(s.allTables(), 256) {
		err := s.on(home, func() error {
			for _, t := range batch {
				changed, err := s.link(home, t)
				if err != nil {
					return err
				}
				dirty = dirty || changed
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !dirty {
		return nil
	}
	return s.on(home, func() error { return s.syncDir(home) })
}
