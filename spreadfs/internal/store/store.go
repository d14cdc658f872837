// Package store keeps one Pebble store's files on several disks. It knows files by their names in
// the store; package spreadfs turns Pebble's paths into those.
//
// Four types own the state, each with its lock. The locks are taken in this order, and reads of
// tables take none of them:
//
//  1. A table has its copies. table.mu orders the changes to them.
//  2. The homes have the files that are not tables. homes.layout is shared by whatever changes a
//     directory's files, and held alone by whatever sweeps or copies a whole directory.
//     Store.saving, which orders writes of the ledger, comes next.
//  3. The roster has what the stamps say: which disks are members, and which are homes.
//     roster.mu is held while stamps are written.
//  4. The catalogue lists the tables, and measures them for the planner. catalogue.mu, like
//     homes.mu, is never held during IO.
//
// [Store] joins them, and has the operations that need more than one.
package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/time/rate"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// Config is spreadfs.Options, checked and with its defaults.
type Config struct {
	Copies                    int
	Discard, AllowStale, Even bool
	MoveRate                  int64
	// Leased says that the directories have one owner, so an older store in them is obsolete.
	Leased bool
	// Seed makes the ties in placement fall the same way each time, unless it is zero.
	Seed uint64

	readOnly bool // for an export
}

// Store is an open store. It is safe for concurrent use.
type Store struct {
	// Home is the first home at Open. It is only a name: the files follow the homes.
	Home string

	config    Config
	disks     *disk.Set
	roster    *roster
	homes     *homes
	catalogue *catalogue
	reads     *reads

	saving       sync.Mutex
	failedTables atomic.Int32 // in a row
	moveRate     *rate.Limiter
	moves        atomic.Uint64
	stop         context.CancelFunc
	workers      sync.WaitGroup
}

func newStore(disks *disk.Set, config Config) *Store {
	r := newRoster(disks)
	c := newCatalogue(disks, config, r.isHome)
	return &Store{
		config: config, disks: disks, roster: r, catalogue: c,
		homes: &homes{roster: r, sole: config.Copies == 1, open: map[*homeFile]string{}, files: map[string]*checksums{}},
		reads: &reads{
			disks: disks, catalogue: c, mirror: config.Copies > 1,
			idle: make(chan *race, tuning.IdleRaces), buffers: sync.Pool{New: func() any { return new([]byte) }},
		},
		moveRate: rate.NewLimiter(rate.Limit(config.MoveRate), tuning.ChunkSize),
	}
}

// Open finds the store on the disks, or starts one.
func Open(ctx context.Context, disks *disk.Set, config Config) (*Store, error) {
	s := newStore(disks, config)
	found, err := s.examine(ctx)
	if err == nil {
		err = found.resume()
	}
	if err != nil {
		s.unlock()
		return nil, err
	}
	s.Home = s.roster.homes()[0].Path
	s.checkDisks()
	ctx, s.stop = context.WithCancel(context.Background())
	s.workers.Go(func() { s.maintain(ctx) })
	s.workers.Go(func() { s.moveTables(ctx) })
	if config.Copies > 1 {
		s.workers.Go(func() { s.scrub(ctx) })
		s.workers.Go(func() {
			for sleep(ctx, tuning.LedgerEvery) {
				_ = s.saveLedger() // it is tried again
			}
		})
	}
	return s, nil
}

// Close stops the background work and unlocks the directories. After two timeouts it returns, and
// finishes in the background.
func (s *Store) Close() error {
	if s.homes.closed.Swap(true) {
		return nil
	}
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 2*s.disks.Timeout)
	defer cancel()
	_, err := deadline.Call(ctx, func() (any, error) { return nil, s.finish() }, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("spreadfs: close %s: %w; the store stays locked until it does", s.Home, disk.ErrStalled)
	}
	return err
}

func (s *Store) finish() (err error) {
	defer s.unlock()
	s.workers.Wait()
	if s.homes.closeAll(); s.config.Copies > 1 || s.homes.ledgerDue.Load() {
		_ = s.saveLedger() // the store is whole without it
	}
	// Stock Pebble knows only the links, so none may lead to a failed disk.
	for _, home := range working(s.roster.homes()) {
		err = errors.Join(err, linkAll(home, s.catalogue.all()))
	}
	if s.config.Copies > 1 && len(working(s.roster.homes())) > 0 {
		return nil
	}
	return err
}

func (s *Store) unlock() {
	s.homes.closed.Store(true)
	for _, d := range s.disks.All() {
		if d.Answers() {
			d.Unlock()
		} else {
			go d.Unlock()
		}
	}
}

// Copies is the number of disks that should hold each file.
func (s *Store) Copies() int { return s.config.Copies }

// Closed says whether Close has been called.
func (s *Store) Closed() bool { return s.homes.closed.Load() }

// Create makes a file, in place of any that has its name.
func (s *Store) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if KindOf(name) == Table {
		return s.createTable(name, category)
	}
	return s.homes.create(name, "", func(d *disk.Disk) (vfs.File, error) { return s.disks.FS.Create(d.Join(name), category) })
}

// Reuse renames a home file and opens it to be overwritten.
func (s *Store) Reuse(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return s.homes.create(to, from, func(d *disk.Disk) (vfs.File, error) {
		return s.disks.FS.ReuseForWrite(d.Join(from), d.Join(to), category)
	})
}

// Rename renames a file or folder in the homes.
func (s *Store) Rename(from, to string) error {
	return s.homes.rename(from, to, func(d *disk.Disk) error { return d.Rename(from, to) })
}

// RemoveAll deletes a file or folder from the homes, if it is there.
func (s *Store) RemoveAll(name string) error {
	return s.homes.rename(name, "", func(d *disk.Disk) error { return s.disks.FS.RemoveAll(d.Join(name)) })
}

// MkdirAll makes a folder in the homes.
func (s *Store) MkdirAll(name string, perm fs.FileMode) error {
	s.homes.layout.RLock()
	defer s.homes.layout.RUnlock()
	return s.homes.changeLocked(func(d *disk.Disk) error { return s.disks.FS.MkdirAll(d.Join(name), perm) })
}

// Open opens a file for reading.
func (s *Store) Open(name string, random bool) (vfs.File, error) {
	defer s.holdHomes(name)()
	t, err := s.find(name)
	if err != nil {
		return nil, err
	}
	r := s.reads.open(t, random)
	// An empty read opens a copy, so that the handle outlives the name.
	if err := r.read(nil, 0); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// holdHomes keeps the homes from moving while one of their files is looked up.
func (s *Store) holdHomes(name string) (release func()) {
	if KindOf(name) == Table {
		return func() {}
	}
	s.homes.layout.RLock()
	return s.homes.layout.RUnlock
}

// Pin returns the real path of a file in a sole home, which stays where it is until unpin is called.
func (s *Store) Pin(name string) (path string, unpin func()) {
	defer s.holdHomes(".")()
	s.homes.pins.Add(1)
	return s.roster.homes()[0].Join(name), func() { s.homes.pins.Add(-1) }
}

// Forget drops what the store knows of a home file or folder that is changed through [Store.Pin].
func (s *Store) Forget(name string) {
	defer s.holdHomes(".")()
	s.homes.renamed(name, "")
}

// FirstHome returns the id of the disk that is the first home now.
func (s *Store) FirstHome() string { return s.roster.homes()[0].ID }

// OpenFolder opens a folder in order to sync it. The home itself is ".".
func (s *Store) OpenFolder(name string) vfs.File { return &folder{store: s, name: name} }

// Stat describes a file.
func (s *Store) Stat(name string) (vfs.FileInfo, error) {
	defer s.holdHomes(name)()
	if KindOf(name) != Table {
		return s.homes.stat(name)
	}
	t, err := s.find(name)
	if err != nil {
		return nil, err
	}
	return t.info(), nil
}

// find returns a file to read. A home file passes for a table with a copy in each home, or in the
// first that has it if there are no checksums to tell the copies apart.
func (s *Store) find(name string) (*table, error) {
	if KindOf(name) != Table {
		if sums := s.homes.sumsOf(name); sums != nil {
			t := newTable(name, sums.Size, s.roster.homes())
			t.sums.Store(sums)
			return t, nil
		}
		return askHomes(s.homes, func(d *disk.Disk) (*table, error) {
			info, err := s.disks.FS.Stat(d.Join(name))
			if err != nil {
				return nil, err
			}
			return newTable(name, info.Size(), []*disk.Disk{d}), nil
		})
	}
	if t := s.catalogue.find(name); t != nil {
		return t, nil
	}
	return nil, pathError("open", s.Home+"/"+name, fs.ErrNotExist)
}

// List returns the names in a folder, without the store's own bookkeeping.
func (s *Store) List(folder string) ([]string, error) {
	defer s.holdHomes(".")()
	names, err := askHomes(s.homes, func(d *disk.Disk) ([]string, error) { return s.disks.FS.List(d.Join(folder)) })
	return filter(names, func(name string) bool {
		kind := KindOf(path.Join(folder, name))
		return kind != temporary && kind != Foreign || name == disk.LockName
	}), err
}

// Remove deletes a file. It takes a table's name out of the homes for good before it deletes the
// data. In the other order, a crash could leave a link that looks like a lost table.
func (s *Store) Remove(name string) error {
	release := s.holdHomes(name)
	t, err := s.find(name)
	if release(); err != nil {
		return err
	}
	if KindOf(name) != Table {
		return s.homes.rename(name, "", func(d *disk.Disk) error { return d.Unlink(name) })
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s.homes.layout.RLock()
	defer s.homes.layout.RUnlock()
	if t.removed.Swap(true) { // from here on, a read that misses a copy proves nothing
		return nil
	}
	linked := len(without(t.disks(), s.roster.homes()...)) > 0
	if err := s.homes.changeLocked(func(d *disk.Disk) error {
		if err := d.Unlink(name); err != nil || !linked {
			return err
		}
		return d.Sync(".")
	}); err != nil {
		t.removed.Store(false)
		return err
	}
	s.catalogue.remove(t)
	s.homes.ledgerStale.Store(true)
	s.roster.dropCopies(name, t.disks()...)
	return nil
}

// Usage sums the disks that work, divided by the number of copies. If none does, as in a stall, it
// gives their last figures: Pebble would count an error as a failed compaction.
func (s *Store) Usage() (vfs.DiskUsage, error) {
	var free, size uint64
	disks := working(s.disks.All())
	if len(disks) == 0 {
		disks = s.disks.All()
	}
	for _, d := range disks {
		free += uint64(d.Free.Load())
		size += uint64(d.Size.Load())
	}
	if size == 0 {
		return vfs.DiskUsage{}, pathError("statfs", s.Home, errors.New("no disk answers"))
	}
	copies := uint64(min(s.config.Copies, len(disks)))
	return vfs.DiskUsage{AvailBytes: free / copies, TotalBytes: size / copies, UsedBytes: (size - min(free, size)) / copies}, nil
}

func pathError(op, path string, err error) error { return &fs.PathError{Op: op, Path: path, Err: err} }

// filter returns a copy of items with only those to keep.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

func without[T comparable](items []T, unwanted ...T) []T {
	return filter(items, func(item T) bool { return !slices.Contains(unwanted, item) })
}

func working(disks []*disk.Disk) []*disk.Disk { return filter(disks, (*disk.Disk).Works) }

func workingFirst(disks []*disk.Disk) []*disk.Disk {
	first := working(disks)
	return append(first, without(disks, first...)...)
}

// inert is a vfs.File that does nothing. Each kind of handle embeds it and adds what it can do.
type inert struct{}

func (inert) Close() error                       { return nil }
func (inert) Read([]byte) (int, error)           { return 0, vfs.ErrUnsupported }
func (inert) ReadAt([]byte, int64) (int, error)  { return 0, vfs.ErrUnsupported }
func (inert) Write([]byte) (int, error)          { return 0, vfs.ErrUnsupported }
func (inert) WriteAt([]byte, int64) (int, error) { return 0, vfs.ErrUnsupported }
func (inert) Preallocate(int64, int64) error     { return nil }
func (inert) Prefetch(int64, int64) error        { return nil }
func (inert) Sync() error                        { return nil }
func (inert) SyncData() error                    { return nil }
func (inert) SyncTo(int64) (bool, error)         { return false, nil }
func (inert) Fd() uintptr                        { return vfs.InvalidFd }

// fileInfo describes a file wherever its copies are.
type fileInfo struct {
	name     string
	size     int64
	modified time.Time
}

func (i fileInfo) Name() string         { return i.name }
func (i fileInfo) Size() int64          { return i.size }
func (i fileInfo) ModTime() time.Time   { return i.modified }
func (fileInfo) Mode() fs.FileMode      { return 0o644 }
func (fileInfo) IsDir() bool            { return false }
func (fileInfo) Sys() any               { return nil }
func (fileInfo) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }
