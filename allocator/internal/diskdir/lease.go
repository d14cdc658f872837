package diskdir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	recordFile = "lease.json"
	lockFile   = "lock"
	spareLock  = "lock.spare"
	stateDir   = "state"

	annexPrefix = "annex-"
)

// StatePath is the directory that the holder of the named lease gets on a disk.
func StatePath(disk, name string) string { return filepath.Join(disk, leasesDir, name, stateDir) }

// LockPath is the lock beside StatePath.
func LockPath(disk, name string) string { return filepath.Join(disk, leasesDir, name, lockFile) }

// Annex names a folder within a lease's that has a lock and a directory of its own. Such a name serves
// wherever those of a lease are meant.
func Annex(name, number string) string { return filepath.Join(name, annexPrefix+number) }

func inLease(name, file string) string { return filepath.Join(leasesDir, name, file) }

// Sharing says who besides the daemon's user may use a lease. Either may be nil.
type Sharing struct {
	User, Group *int
}

// Flusher lets the leases that are made or ended on one disk at the same time share a flush.
type Flusher struct {
	started   atomic.Uint64
	mu        sync.Mutex
	succeeded uint64
}

// flush returns once a call of f that began after it did has succeeded.
func (g *Flusher) flush(f func() error) error {
	before := g.started.Load()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.succeeded > before {
		return nil
	}
	mine := g.started.Add(1)
	err := f()
	if err == nil {
		g.succeeded = mine
	}
	return err
}

// Create makes a lease's folder, durably. What is in it is left for the kernel to write back, since
// the journal has the same record: Create also completes a folder that a crash or a power cut left
// half made, and never touches what the task has stored.
func (d *Dir) Create(name string, record any, sharing Sharing, flusher *Flusher) error {
	if err := d.crash.At("make lease folder"); err != nil {
		return err
	}
	if err := d.root.Mkdir(inLease(name, ""), passable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	root, err := d.root.OpenRoot(inLease(name, ""))
	if err != nil {
		return err
	}
	folder := &Dir{root, d.crash}
	defer folder.Close()
	file, err := folder.writeJSON(recordFile, record)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Close(), folder.addParts(sharing)); err != nil {
		return err
	}
	return flusher.flush(func() error { return d.sync(leasesDir) })
}

// addParts adds the lock and the state directory to a lease's folder.
func (d *Dir) addParts(sharing Sharing) error {
	if err := d.crash.At("make lock"); err != nil {
		return err
	}
	lock, err := d.root.OpenFile(lockFile, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	keepFromCleaners(lock)
	lock.Close()
	_ = d.root.Link(lockFile, spareLock) // it may be there already, and some file systems have no links
	if err := d.crash.At("make state directory"); err != nil {
		return err
	}
	if err := d.root.Mkdir(stateDir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return d.share(sharing)
}

func (d *Dir) share(sharing Sharing) error {
	var err error
	if group := sharing.Group; group != nil {
		err = errors.Join(
			d.root.Lchown(lockFile, -1, *group), d.root.Chmod(lockFile, 0o660|fs.ModeSticky),
			d.root.Lchown(stateDir, -1, *group), d.root.Chmod(stateDir, 0o770|fs.ModeSetgid),
			d.root.Chmod(".", passable))
	}
	if user := sharing.User; err == nil && user != nil && *user != os.Geteuid() {
		err = errors.Join(d.root.Lchown(lockFile, *user, -1), d.root.Lchown(stateDir, *user, -1), d.root.Chmod(".", passable))
		// Only a privileged daemon can give files away. Under another, the group has to do.
		if errors.Is(err, fs.ErrPermission) {
			return nil
		}
	}
	return err
}

// Complete reports whether a lease's folder has all of its parts, and reads its record.
func (d *Dir) Complete(name string, record versioned) (bool, error) {
	d.restoreLock(name)
	_ = d.root.Link(inLease(name, lockFile), inLease(name, spareLock)) // as a rule it is there
	parts, err := d.list(inLease(name, ""), -1)
	whole := slices.Contains(parts, lockFile) && slices.Contains(parts, stateDir)
	return whole && d.ReadRecord(name, record) == nil, err
}

// ReadRecord decodes a lease's record into a struct that embeds Format.
func (d *Dir) ReadRecord(name string, into versioned) error {
	return d.readJSON(inLease(name, recordFile), into)
}

// WriteRecord replaces a lease's record, in one step. On a full disk it overwrites the record's block instead.
func (d *Dir) WriteRecord(name string, record any) error {
	err := d.replaceJSON(inLease(name, recordFile), record)
	if OutOfSpace(err) {
		return d.overwriteJSON(inLease(name, recordFile), record)
	} else if err != nil {
		return err
	}
	return d.sync(inLease(name, ""))
}

// Leases lists the names in the leases folder.
func (d *Dir) Leases() ([]string, error) { return d.list(leasesDir, -1) }

// Empty reports whether the named folders' directories hold nothing. One that the daemon may not read is not empty.
func (d *Dir) Empty(names ...string) (bool, error) {
	for _, name := range names {
		files, err := d.list(inLease(name, stateDir), 1)
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
			return false, nil
		} else if err != nil || len(files) > 0 {
			return false, err
		}
	}
	return true, nil
}

// Trash moves a lease's folder out of the way, in one durable step. The caller holds its lock.
func (d *Dir) Trash(name string, flusher *Flusher) error {
	if err := d.crash.At("rename to trash"); err != nil {
		return err
	}
	// A folder that is gone may have gone in an earlier try whose flush failed, so it is flushed too.
	if _, err := d.root.Lstat(inLease(name, "")); !errors.Is(err, fs.ErrNotExist) {
		err := d.root.Rename(inLease(name, ""), filepath.Join(trashDir, filepath.Base(name)))
		if errors.Is(err, fs.ErrExist) { // a move has left an earlier copy, or another lease an annex
			err = d.root.Rename(inLease(name, ""), filepath.Join(trashDir, rand.Text()))
		}
		if err != nil {
			return err
		}
	}
	return flusher.flush(func() error { return d.sync(leasesDir) })
}

// TrashAnnexes trashes a lease's annexes, but for the named ones.
func (d *Dir) TrashAnnexes(name string, keep []string, flusher *Flusher) error {
	parts, err := d.list(inLease(name, ""), -1)
	for _, part := range parts {
		if annex := filepath.Join(name, part); err == nil && strings.HasPrefix(part, annexPrefix) && !slices.Contains(keep, annex) {
			err = d.Trash(annex, flusher)
		}
	}
	return err
}

// DropStub removes what a crash left of a folder that never became a lease, and reports whether it
// was one. A stub has no state directory, or an empty one, and nothing else that Create does not make.
func (d *Dir) DropStub(name string) bool {
	parts, err := d.list(inLease(name, ""), -1)
	foreign := func(part string) bool {
		return part != recordFile && part != lockFile && part != spareLock && part != stateDir
	}
	if empty, _ := d.Empty(name); err != nil || !empty || slices.ContainsFunc(parts, foreign) {
		return false
	}
	lock, err := d.Lock(name)
	if err != nil {
		return false
	}
	defer lock.Close()
	return d.Trash(name, &Flusher{}) == nil
}
