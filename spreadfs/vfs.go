package spreadfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// isHome also knows the home by a relative name.
func (s *FS) isHome(path string) bool {
	abs, err := filepath.Abs(path)
	return err == nil && abs == s.home
}

// resolve says what a path means to the store.
func (s *FS) resolve(path string) (string, kind) {
	name := filepath.Base(path)
	if !isStoreFile(name) || !s.isHome(filepath.Dir(path)) {
		return name, foreign
	}
	return name, kindOf(name)
}

func pathError(op, path string, err error) error { return &fs.PathError{Op: op, Path: path, Err: err} }

// Create implements vfs.FS. A table appears under its name when it is closed.
func (s *FS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	switch name, kind := s.resolve(path); kind {
	case immutable:
		return s.createTable(name, category)
	case mutable:
		return s.openJournal(name, func(d *dir) (vfs.File, error) { return s.base.Create(d.join(name), category) })
	}
	return s.base.Create(path, category)
}

// Open implements vfs.FS.
func (s *FS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	name, kind := s.resolve(path)
	if kind == foreign {
		return s.base.Open(path, options...)
	}
	t, err := s.lookUp(name, kind)
	if err != nil {
		return nil, err
	}
	return s.openReader(t, slices.Contains(options, vfs.RandomReadsOption))
}

// OpenReadWrite implements vfs.FS. Pebble does not use it on a store's files, and it refuses them.
func (s *FS) OpenReadWrite(path string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	if _, kind := s.resolve(path); kind != foreign {
		return nil, pathError("open for update", path, vfs.ErrUnsupported)
	}
	return s.base.OpenReadWrite(path, category, options...)
}

// OpenDir implements vfs.FS.
func (s *FS) OpenDir(path string) (vfs.File, error) {
	if s.isHome(path) {
		return &homeHandle{fs: s}, nil
	}
	return s.base.OpenDir(path)
}

// Remove implements vfs.FS.
func (s *FS) Remove(path string) error {
	name, kind := s.resolve(path)
	if kind == foreign {
		return s.base.Remove(path)
	}
	t, err := s.lookUp(name, kind)
	if err != nil {
		return err
	}
	if kind == immutable {
		return s.removeTable(t)
	}
	s.layout.RLock()
	defer s.layout.RUnlock()
	return s.onHomes(func(d *dir) error { return s.unlink(d.join(name)) })
}

// RemoveAll implements vfs.FS. Given the home, it empties the store but leaves its directories.
func (s *FS) RemoveAll(path string) error {
	if s.isHome(path) {
		names, err := s.List(path)
		for _, name := range without(names, lockName, stampName) {
			err = errors.Join(err, s.RemoveAll(filepath.Join(path, name)))
		}
		return err
	}
	if _, kind := s.resolve(path); kind == foreign {
		return s.base.RemoveAll(path)
	}
	if err := s.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Rename implements vfs.FS. It is atomic between two mutable files and between two foreign ones.
// Otherwise the old name goes once the new one is complete.
func (s *FS) Rename(oldPath, newPath string) error {
	oldName, oldKind := s.resolve(oldPath)
	newName, newKind := s.resolve(newPath)
	switch {
	case oldKind == foreign && newKind == foreign:
		return s.base.Rename(oldPath, newPath)
	case oldKind == mutable && newKind == mutable:
		return s.renameJournal(oldName, newName)
	}
	if _, err := s.Stat(oldPath); err != nil || oldKind == newKind && oldName == newName {
		return err
	}
	if err := s.Remove(newPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.Link(oldPath, newPath); err != nil {
		return err
	}
	return s.Remove(oldPath)
}

// ReuseForWrite implements vfs.FS.
func (s *FS) ReuseForWrite(oldPath, newPath string, category vfs.DiskWriteCategory) (vfs.File, error) {
	oldName, oldKind := s.resolve(oldPath)
	newName, newKind := s.resolve(newPath)
	switch {
	case oldKind == foreign && newKind == foreign:
		return s.base.ReuseForWrite(oldPath, newPath, category)
	case oldKind == mutable && newKind == mutable:
		return s.openJournal(newName, func(d *dir) (vfs.File, error) {
			return s.base.ReuseForWrite(d.join(oldName), d.join(newName), category)
		})
	}
	if err := s.Remove(oldPath); err != nil {
		return nil, err
	}
	return s.Create(newPath, category)
}

// MkdirAll implements vfs.FS.
func (s *FS) MkdirAll(path string, perm os.FileMode) error {
	if s.isHome(path) {
		return nil
	}
	return s.base.MkdirAll(path, perm)
}

// Lock implements vfs.FS. The FS holds the store's real locks from Open to Close.
func (s *FS) Lock(path string) (io.Closer, error) {
	if filepath.Base(path) != lockName || !s.isHome(filepath.Dir(path)) {
		return s.base.Lock(path)
	}
	if s.closed.Load() {
		return nil, pathError("lock", path, fs.ErrClosed)
	}
	if s.locked.Swap(true) {
		return nil, fmt.Errorf("spreadfs: %s is in use; close the database that has it open", s.home)
	}
	return unlocker{s}, nil
}

type unlocker struct{ fs *FS }

func (u unlocker) Close() error {
	u.fs.locked.Store(false)
	return nil
}

// List implements vfs.FS.
func (s *FS) List(path string) ([]string, error) {
	if !s.isHome(path) {
		return s.base.List(path)
	}
	names, err := fromHome(s, func(d *dir) ([]string, error) { return s.base.List(d.path) })
	return slices.DeleteFunc(names, func(name string) bool { return kindOf(name) == temporary }), err
}

// Stat implements vfs.FS.
func (s *FS) Stat(path string) (vfs.FileInfo, error) {
	if s.isHome(path) {
		return fromHome(s, func(d *dir) (vfs.FileInfo, error) { return s.base.Stat(d.path) })
	}
	name, kind := s.resolve(path)
	if kind == foreign {
		return s.base.Stat(path)
	}
	t, err := s.lookUp(name, kind)
	if err != nil {
		return nil, err
	}
	return t.info(), nil
}

// GetDiskUsage implements vfs.FS. For the home it sums the disks that work, divided by the number
// of copies, because Pebble sizes its compactions by the answer.
func (s *FS) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	if !s.isHome(path) {
		return s.base.GetDiskUsage(path)
	}
	var free, size uint64
	dirs := working(s.allDirs())
	for _, d := range dirs {
		free += uint64(d.free.Load())
		size += uint64(d.size.Load())
	}
	if size == 0 {
		return vfs.DiskUsage{}, pathError("statfs", path, errors.New("no disk answers"))
	}
	copies := uint64(min(s.copies, len(dirs)))
	return vfs.DiskUsage{AvailBytes: free / copies, TotalBytes: size / copies, UsedBytes: (size - min(free, size)) / copies}, nil
}

// PathBase implements vfs.FS.
func (*FS) PathBase(path string) string { return filepath.Base(path) }

// PathJoin implements vfs.FS.
func (*FS) PathJoin(elements ...string) string { return filepath.Join(elements...) }

// PathDir implements vfs.FS.
func (*FS) PathDir(path string) string { return filepath.Dir(path) }

// Unwrap implements vfs.FS.
func (s *FS) Unwrap() vfs.FS { return s.base }
