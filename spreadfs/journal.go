package spreadfs

import (
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// journal is a mutable file that is open for writing in every home.
type journal struct {
	inert
	fs *FS
	fd uintptr
	// namesTables is true of a manifest.
	namesTables bool

	// The layout guards these against a new home, and the caller's own order against each other.
	parts []*part
	size  int64

	name string // FS.mu guards it
}

func (s *FS) openJournal(name string, open func(*dir) (vfs.File, error)) (vfs.File, error) {
	s.layout.RLock()
	defer s.layout.RUnlock()
	var opened sync.Map
	err := s.onHomes(func(d *dir) error {
		file, err := open(d)
		if err == nil {
			opened.Store(d, &part{dir: d, file: file})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	j := &journal{fs: s, name: name, namesTables: strings.HasPrefix(name, manifestPrefix)}
	for _, p := range opened.Range {
		j.parts = append(j.parts, p.(*part))
	}
	j.fd = j.parts[0].file.Fd()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journals[j] = struct{}{}
	return j, nil
}

func (s *FS) renameJournal(oldName, newName string) error {
	s.layout.RLock()
	defer s.layout.RUnlock()
	if err := s.onHomes(func(d *dir) error { return s.base.Rename(d.join(oldName), d.join(newName)) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for j := range s.journals {
		if j.name == oldName {
			j.name = newName
		}
	}
	return nil
}

// forget closes the parts that keep rejects, without waiting for their disks.
func (j *journal) forget(keep func(*dir) bool) {
	if !slices.ContainsFunc(j.parts, func(p *part) bool { return !keep(p.dir) }) {
		return
	}
	j.parts = slices.DeleteFunc(slices.Clone(j.parts), func(p *part) bool {
		if keep(p.dir) {
			return false
		}
		go p.file.Close()
		return true
	})
}

// do runs op on the file in each home, with data staged for it.
func (j *journal) do(data []byte, op func(*part) error) error {
	j.fs.layout.RLock()
	defer j.fs.layout.RUnlock()
	if err := j.fs.mendStamps(); err != nil {
		return err
	}
	return j.doLocked(data, op)
}

func (j *journal) doLocked(data []byte, op func(*part) error) error {
	homes := j.fs.homeDirs()
	j.forget(func(d *dir) bool { return slices.Contains(homes, d) })
	parts := j.parts
	if len(parts) == 0 {
		return pathError("write", j.fs.home, fs.ErrClosed)
	}
	for _, p := range parts {
		p.stage(data)
	}
	dirs := dirsOf(parts)
	err := j.fs.settle(dirs, j.fs.each(dirs, forever, func(i int, _ *dir) error { return op(parts[i]) }))
	if err == nil {
		j.size += int64(len(data))
	}
	return err
}

func (j *journal) Write(data []byte) (int, error) {
	// Pebble skips its sync of the home if there was one since it created a table. Here a table
	// gets its name later than that, when it is closed.
	if j.namesTables && j.fs.synced.Load() < j.fs.published.Load() {
		if err := j.fs.syncHomes(); err != nil {
			return 0, err
		}
	}
	if err := j.do(data, (*part).writeStaged); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (j *journal) Sync() error { return j.do(nil, func(p *part) error { return p.file.Sync() }) }
func (j *journal) SyncData() error {
	return j.do(nil, func(p *part) error { return p.file.SyncData() })
}

func (j *journal) SyncTo(length int64) (bool, error) {
	return false, j.do(nil, func(p *part) error {
		_, err := p.file.SyncTo(length)
		return err
	})
}

func (j *journal) Preallocate(offset, length int64) error {
	return j.do(nil, func(p *part) error {
		_ = p.file.Preallocate(offset, length) // only a hint, and no reason to lose a home
		return nil
	})
}

// Fd is only a sign to Pebble that it may preallocate and sync ranges.
func (j *journal) Fd() uintptr { return j.fd }

func (j *journal) Stat() (vfs.FileInfo, error) {
	j.fs.mu.Lock()
	defer j.fs.mu.Unlock()
	return fileInfo{j.name, j.size, time.Now()}, nil
}

func (j *journal) Close() error {
	j.fs.layout.RLock()
	defer j.fs.layout.RUnlock()
	err := j.doLocked(nil, func(p *part) error { return p.file.Close() })
	j.parts = nil
	j.fs.mu.Lock()
	defer j.fs.mu.Unlock()
	delete(j.fs.journals, j)
	return err
}
