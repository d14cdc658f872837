// Package diskdir is the layout of one disk's directory:
//
//	allocd-disk.json        the marker, which says which disk this is
//	.allocd-probe           rewritten by each health probe; names the daemon that uses the disk
//	.allocd-trash/          ended leases, until they are removed
//	leases/NAME/lease.json  the lease's record
//	leases/NAME/lock        its lock, which is also named lock.spare
//	leases/NAME/state/      the directory that the task gets
//	leases/NAME/annex-N/    the lock and the directory that a spread lease had on a drained disk
//
// Any call may hang with the disk, so callers bound them. A Dir is open only for one operation,
// since an open descriptor would keep the disk from being unmounted.
package diskdir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/allocd/allocd/allocator/internal/crashpoint"
)

const (
	markerFile = "allocd-disk.json"
	probeFile  = ".allocd-probe"
	trashDir   = ".allocd-trash"
	leasesDir  = "leases"

	// Version is the format of the JSON files in the directory.
	Version = 1
	// maxFileBytes is far more than any valid marker or record takes.
	maxFileBytes = 256 << 10
	// passable lets other users reach a directory whose name they know, but not list its neighbours.
	passable = 0o711
)

var (
	// ErrCorrupt is a file that is there but makes no sense.
	ErrCorrupt = errors.New("is corrupt")
	// ErrNewer is a file that a later release wrote.
	ErrNewer = errors.New("was written by a newer allocd")
)

// Dir is an open directory. It stays the same one even if something else is mounted at its path.
type Dir struct {
	root  *os.Root
	crash crashpoint.Hook
}

// Open opens a disk's directory.
func Open(path string, crash crashpoint.Hook) (*Dir, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &Dir{root, crash}, nil
}

// Close closes the directory.
func (d *Dir) Close() { d.root.Close() }

// Format is embedded in the content of each JSON file.
type Format struct {
	Version int `json:"version"`
}

func (f *Format) version() int { return f.Version }

type versioned interface{ version() int }

// Marker is a disk's identity.
type Marker struct {
	Format
	ID string `json:"id"`
	// Siblings are the paths of the node's disks. If the data directory is lost, they tell a disk
	// that is not mounted yet from a new one.
	Siblings []string `json:"siblings"`
}

// Marker reads the marker. The error matches fs.ErrNotExist if there is none.
func (d *Dir) Marker() (Marker, error) {
	var marker Marker
	if err := d.readJSON(markerFile, &marker); err != nil {
		return Marker{}, err
	}
	if !ValidName(marker.ID) {
		return marker, fmt.Errorf("%s %w: it has no valid id", markerFile, ErrCorrupt)
	}
	return marker, nil
}

// Marked reports whether the directory at path has a marker, good or bad.
func Marked(path string) bool {
	_, err := os.Lstat(filepath.Join(path, markerFile))
	return err == nil
}

// Mark writes the marker, in one step.
func (d *Dir) Mark(id string, siblings []string) error {
	if err := d.replaceJSON(markerFile, Marker{Format{Version}, id, siblings}); err != nil {
		return err
	}
	return d.sync(".")
}

// Prepare makes the folders that leases need.
func (d *Dir) Prepare() error {
	made := false
	for name, mode := range map[string]fs.FileMode{leasesDir: passable, trashDir: 0o700} {
		if _, err := d.root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := d.crash.At("make folder"); err != nil {
			return err
		}
		if err := errors.Join(d.root.Mkdir(name, mode), d.root.Chmod(name, mode)); err != nil {
			return err
		}
		made = true
	}
	if made {
		return d.sync(".")
	}
	return nil
}

// ValidName reports whether an id or a lease's name is safe as a file name, in a URL and in a log.
func ValidName(name string) bool {
	for i, c := range []byte(name) {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_'
		if !plain && (c != '-' || i == 0) {
			return false
		}
	}
	return name != "" && len(name) <= 128
}

func (d *Dir) readJSON(name string, into versioned) error {
	file, err := d.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes))
	if err != nil {
		return err
	}
	// Unmarshal goes on past a field of another type, so a newer file still shows its version.
	switch err := json.Unmarshal(text, into); {
	case into.version() < 1:
		return fmt.Errorf("%s %w: it is not JSON with a version", name, ErrCorrupt)
	case into.version() > Version:
		return fmt.Errorf("%s %w: its format is version %d, and this one reads up to %d", name, ErrNewer, into.version(), Version)
	case err != nil:
		return fmt.Errorf("%s %w: %w", name, ErrCorrupt, err)
	}
	return nil
}

// writeJSON returns the file open and not yet flushed.
func (d *Dir) writeJSON(name string, value any) (*os.File, error) {
	text, err := json.Marshal(value)
	if err = errors.Join(err, d.crash.At("create file")); err != nil {
		return nil, err
	}
	file, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	keepFromCleaners(file)
	if err = d.crash.At("write file"); err == nil {
		_, err = file.Write(append(text, '\n'))
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// keepFromCleaners sets the sticky bit, which tells systemd-tmpfiles to leave an old file alone.
func keepFromCleaners(file *os.File) {
	_ = file.Chmod(0o600 | fs.ModeSticky) // not every file system has one
}

func (d *Dir) replaceJSON(name string, value any) error {
	file, err := d.writeJSON(name+".new", value)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close(), d.crash.At("rename file")); err != nil {
		return err
	}
	return d.root.Rename(name+".new", name)
}

func (d *Dir) overwriteJSON(name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	file, err := d.root.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Padding covers the end of a longer record.
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = file.WriteAt(append(text, bytes.Repeat([]byte{' '}, max(0, int(size)-len(text)))...), 0)
	}
	return errors.Join(err, file.Sync())
}

// OutOfSpace reports whether an error is for want of blocks, inodes or quota.
func OutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Starved reports whether an error is for want of descriptors or memory, and so says nothing of a disk.
func Starved(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.ENOLCK)
}

func (d *Dir) sync(name string) error {
	dir, err := d.root.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (d *Dir) list(name string, limit int) ([]string, error) {
	dir, err := d.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(limit)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return names, err
}
