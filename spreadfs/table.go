package spreadfs

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// table is an immutable file with its set of copies.
type table struct {
	name     string
	size     int64
	created  time.Time
	category vfs.DiskWriteCategory

	copies  atomic.Pointer[[]*replica]
	readers atomic.Int32
	lookups atomic.Int64 // random reads that reached a disk, since the last measurement
	// doomedUntil follows a sequential read, which mostly means that a compaction will replace it.
	doomedUntil atomic.Int64

	// mu orders changes to the copies.
	mu      sync.Mutex
	removed atomic.Bool

	// FS.mu guards the rest.
	heat      heat
	restUntil time.Duration // no move for balance before then
	retryAt   time.Duration // no move at all before then
	failures  int           // of moves
}

func (t *table) replicas() []*replica        { return *t.copies.Load() }
func (t *table) setCopies(copies []*replica) { t.copies.Store(&copies) }
func (t *table) info() vfs.FileInfo          { return fileInfo{t.name, t.size, t.created} }

func (t *table) copyOn(d *dir) *replica {
	for _, r := range t.replicas() {
		if r.dir == d {
			return r
		}
	}
	return nil
}

func (s *FS) allTables() []*table {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.tables))
}

// lookUp finds a file to read. A mutable file passes for a table with a copy in each home.
func (s *FS) lookUp(name string, kind kind) (*table, error) {
	if kind == mutable {
		info, err := fromHome(s, func(d *dir) (vfs.FileInfo, error) { return s.base.Stat(d.join(name)) })
		if err != nil {
			return nil, err
		}
		t := &table{name: name, size: info.Size(), created: info.ModTime()}
		var copies []*replica
		for _, d := range s.homeDirs() {
			copies = append(copies, &replica{dir: d})
		}
		t.setCopies(copies)
		return t, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tables[name]; t != nil {
		return t, nil
	}
	return nil, pathError("open", filepath.Join(s.home, name), fs.ErrNotExist)
}

// removeTable takes the name out of the homes for good before it deletes the data. In the other
// order, a crash could leave a link that looks like a lost table.
func (s *FS) removeTable(t *table) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.layout.RLock()
	defer s.layout.RUnlock()
	if t.removed.Load() {
		return nil
	}
	var holders []*dir
	for _, r := range t.replicas() {
		holders = append(holders, r.dir)
	}
	linked := len(without(holders, s.homeDirs()...)) > 0
	err := s.onHomes(func(d *dir) error {
		if err := s.unlink(d.join(t.name)); err != nil || !linked {
			return err
		}
		return s.syncDir(d)
	})
	if err != nil {
		return err
	}
	t.removed.Store(true)
	s.mu.Lock()
	delete(s.tables, t.name)
	s.mu.Unlock()
	s.dropCopies(t.name, without(holders, s.homeDirs()...)...)
	return nil
}

// answering returns the directories that are worth a call.
func answering(dirs []*dir) []*dir {
	return slices.DeleteFunc(slices.Clone(dirs), func(d *dir) bool { return d.stuck.Load() > 0 })
}

// replica is one copy of a table. All of the table's readers share its descriptors, so a move has
// only these to close.
type replica struct {
	dir     *dir
	bad     atomic.Bool // a read failed here and worked on the other copy
	retired atomic.Bool
	// The kernel's readahead is set for a descriptor, so random and sequential reads have one each.
	random, sequential atomic.Pointer[descriptor]
}

func (r *replica) sound() bool { return !r.bad.Load() && !r.dir.failed() }

func (r *replica) slot(random bool) *atomic.Pointer[descriptor] {
	if random {
		return &r.random
	}
	return &r.sequential
}

// borrow returns the descriptor if it is open. The caller must release it.
func (r *replica) borrow(random bool) *descriptor {
	d := r.slot(random).Load()
	for d != nil {
		users := d.users.Load()
		if users == 0 {
			return nil
		}
		if d.users.CompareAndSwap(users, users+1) {
			break
		}
	}
	return d
}

// openReplica returns the descriptor, and opens it if need be. The caller must release it.
func (s *FS) openReplica(t *table, r *replica, random bool) (*descriptor, error) {
	if d := r.borrow(random); d != nil {
		return d, nil
	}
	option := vfs.SequentialReadsOption
	if random {
		option = vfs.RandomReadsOption
	}
	file, err := s.base.Open(r.dir.join(t.name), option)
	if err != nil {
		return nil, err
	}
	d := &descriptor{file: file, fd: file.Fd()}
	d.direct.Store(s.base == vfs.Default)
	d.users.Store(2) // the caller and the slot
	if !r.slot(random).CompareAndSwap(nil, d) {
		d.release()
	} else if r.retired.Load() || t.readers.Load() == 0 {
		r.shut()
	}
	return d, nil
}

// shut closes the descriptors, once the reads that use them have ended.
func (r *replica) shut() {
	for _, random := range [...]bool{true, false} {
		if d := r.slot(random).Swap(nil); d != nil {
			d.release()
		}
	}
}

type descriptor struct {
	file   vfs.File
	fd     uintptr
	direct atomic.Bool // fd may be read past the base file system
	users  atomic.Int32
}

func (d *descriptor) release() {
	if d.users.Add(-1) == 0 {
		_ = d.file.Close() // it was only read
	}
}
