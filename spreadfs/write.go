package spreadfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// chunkSize is the unit in which tables are written and copied.
	chunkSize = 256 << 10
	// retryPause slows Pebble down, which tries a failed table again at once and without end.
	retryPause = 200 * time.Millisecond
	// solePatience is how many timeouts a table's only disk gets, since giving up fails the table.
	solePatience = 6
)

// draft is a table, or a further copy of one, that is being written under a temporary name.
type draft struct {
	name     string
	category vfs.DiskWriteCategory
	dirs     []*dir // FS.mu guards it
}

func (s *FS) newDraft(name string, category vfs.DiskWriteCategory) *draft {
	d := &draft{name: name, category: category}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drafts[d] = struct{}{}
	return d
}

func (s *FS) endDraft(d *draft) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.drafts, d)
}

func (s *FS) tempPath(d *dir, name string) string {
	return d.join(fmt.Sprintf("%s.%d%s", name, s.serial.Add(1), tempSuffix))
}

func (s *FS) createPart(p *part, category vfs.DiskWriteCategory) error {
	return s.on(p.dir, func() (err error) {
		p.file, err = s.base.Create(p.path, category)
		return err
	})
}

// abandon deletes an unfinished copy. It does not wait for a disk that hangs.
func (s *FS) abandon(p *part) {
	remove := func() error {
		if p.file != nil {
			_ = p.file.Close() // its contents no longer matter
		}
		return s.unlink(p.path)
	}
	if p.dir.stuck.Load() > 0 {
		go func() { _ = remove() }() // a sweep gets what this leaves
	} else {
		_ = s.on(p.dir, remove)
	}
	if name := filepath.Base(p.path); kindOf(name) == immutable { // it was named early
		s.layout.RLock()
		defer s.layout.RUnlock()
		s.dropCopies(name, p.dir)
	}
}

// writer writes a new table to all of its disks. It goes on for as long as one of them does.
type writer struct {
	inert
	fs     *FS
	draft  *draft
	parts  []*part
	tried  []*dir
	buffer []byte
	size   int64 // without the buffer
	synced bool
	fd     uintptr
	err    error
}

func (s *FS) createTable(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	path := filepath.Join(s.home, name)
	if s.closed.Load() {
		return nil, pathError("create", path, fs.ErrClosed)
	}
	if err := s.RemoveAll(path); err != nil {
		return nil, err
	}
	w := &writer{fs: s, draft: s.newDraft(name, category)}
	var err error
	for len(w.parts) < s.copies && err == nil {
		var p *part
		if p, err = w.addPart(); err == nil {
			w.parts = append(w.parts, p)
		}
	}
	if len(w.parts) == 0 {
		s.endDraft(w.draft)
		time.Sleep(retryPause)
		return nil, fmt.Errorf("spreadfs: no disk can take %s; free some space or add a disk: %w", path, err)
	}
	w.fd = w.parts[0].file.Fd()
	return w, nil
}

// addPart starts a copy on the best disk that this table has not tried.
func (w *writer) addPart() (*part, error) {
	err := errors.New("all have failed")
	for {
		d := w.fs.place(w.draft, w.tried)
		if d == nil {
			return nil, err
		}
		w.tried = append(w.tried, d)
		p := &part{dir: d, path: w.fs.tempPath(d, w.draft.name)}
		if err = w.fs.createPart(p, w.draft.category); err == nil {
			return p, nil
		}
		w.fs.unplace(w.draft, d)
	}
}

// do runs op on every part, and drops those where it fails. It returns an error, and drops nothing,
// if that is all of them.
func (w *writer) do(op func(*part) error) error {
	parts := w.parts
	errs := w.fs.each(dirsOf(parts), solePatience*w.fs.timeout, func(i int, _ *dir) error { return op(parts[i]) })
	for i, p := range parts {
		w.fs.blame(p.dir, errs[i])
	}
	kept := survivors(parts, errs)
	if len(kept) == 0 {
		return errs[0]
	}
	w.keep(kept)
	return nil
}

func (w *writer) keep(parts []*part) {
	for _, p := range without(w.parts, parts...) {
		w.fs.unplace(w.draft, p.dir)
		w.fs.abandon(p)
	}
	w.parts = parts
}

func (w *writer) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0 && w.err == nil; {
		n := min(len(rest), chunkSize-len(w.buffer))
		w.buffer, rest, w.synced = append(w.buffer, rest[:n]...), rest[n:], false
		if len(w.buffer) == chunkSize {
			w.flush()
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(data), nil
}

func (w *writer) flush() {
	for len(w.buffer) > 0 && w.err == nil {
		for _, p := range w.parts {
			p.stage(w.buffer)
		}
		end := w.size + int64(len(w.buffer))
		err := w.do(func(p *part) error { return p.streamStaged(end) })
		if err == nil {
			w.size += int64(len(w.buffer))
			w.buffer = w.buffer[:0]
		} else if !isFull(err) || !w.relocate() {
			w.err = err
		}
	}
}

// relocate carries what has been written so far from a full disk to another.
func (w *writer) relocate() bool {
	old := w.parts[0]
	for {
		p, err := w.addPart()
		if err != nil {
			return false
		}
		var copied int64
		err = w.fs.readChunks(old.dir, filepath.Base(old.path), w.size, func(chunk []byte) error {
			p.stage(chunk)
			copied += int64(len(chunk))
			return w.fs.on(p.dir, p.writeStaged)
		})
		if err == nil && copied == w.size {
			w.keep([]*part{p})
			return true
		}
		w.fs.unplace(w.draft, p.dir)
		w.fs.abandon(p)
	}
}

func (w *writer) Sync() error {
	if w.flush(); w.err == nil && w.fs.copies == 1 {
		w.err = w.nameEarly()
	}
	if w.err == nil && !w.synced {
		w.err = w.do(func(p *part) error { return p.file.SyncData() })
		w.synced = true
	}
	return w.err
}

// nameEarly lets one commit of the disk's journal cover both the data and the name. It is safe only
// for a sole copy: if the sync fails, the table fails with it, and nothing ever refers to the name.
func (w *writer) nameEarly() error {
	p := w.parts[0]
	from, to := p.path, p.dir.join(w.draft.name)
	if from == to {
		return nil
	}
	err := w.do(func(*part) error { return w.fs.base.Rename(from, to) })
	if err == nil {
		p.path = to
	}
	return err
}

func (w *writer) SyncData() error { return w.Sync() }

// Fd is only a sign to Pebble that it may sync ranges, which the writer does by itself. Without
// one, Pebble would sync the whole file each time.
func (w *writer) Fd() uintptr { return w.fd }

func (w *writer) Stat() (vfs.FileInfo, error) {
	return fileInfo{w.draft.name, w.size + int64(len(w.buffer)), time.Now()}, nil
}

func (w *writer) Close() error {
	if len(w.parts) == 0 {
		return w.err
	}
	defer w.fs.endDraft(w.draft)
	err := w.Sync()
	if err == nil {
		err = w.do(func(p *part) error { return p.file.Close() })
	}
	if err == nil {
		err = w.fs.publish(w.draft, w.size, w.parts)
	}
	if err != nil {
		w.keep(nil)
		time.Sleep(retryPause)
	}
	w.parts, w.err = nil, cmp.Or(err, pathError("write", w.draft.name, fs.ErrClosed))
	return err
}

// publish gives complete copies their name, and then enters the table in the homes. So every copy
// of a table that a home lists is whole, and a link never leads to a name that a crash could undo.
func (s *FS) publish(draft *draft, size int64, parts []*part) error {
	s.layout.RLock()
	defer s.layout.RUnlock()
	if len(s.dirsWithStray(draft.name)) > 0 {
		// The stamps must name the stray first, or it could pass for a copy of this table.
		if err := s.changeHomes(slices.Clone); err != nil {
			return err
		}
	}
	homes, dirs := s.homeDirs(), dirsOf(parts)
	errs := s.each(dirs, solePatience*s.timeout, func(i int, d *dir) error {
		if path := d.join(draft.name); parts[i].path != path {
			if err := s.base.Rename(parts[i].path, path); err != nil {
				return err
			}
		}
		if s.copies == 1 && homes[0] == d {
			return nil // the home is synced before the manifest is written
		}
		return s.syncDir(d)
	})
	t := &table{name: draft.name, size: size, created: time.Now(), category: draft.category}
	var copies []*replica
	for i, d := range dirs {
		if s.blame(d, errs[i]); errs[i] == nil {
			copies = append(copies, &replica{dir: d})
		} else {
			s.dropCopies(t.name, d)
		}
	}
	if len(copies) == 0 {
		return errs[0]
	}
	t.setCopies(copies)
	err := s.onHomes(func(d *dir) error {
		_, err := s.link(d, t)
		return err
	})
	if err != nil {
		s.dropCopies(t.name, dirs...)
		return err
	}
	s.published.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.heat = s.traffic.newHeat(t)
	s.tables[t.name] = t
	draft.dirs = nil
	return nil
}
