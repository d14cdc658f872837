package spreadfs

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// latencyMemory is the time constant with which a slow read is forgotten. It is short, so that
	// a disk is tried again soon and takes whatever it can bear.
	latencyMemory = 20 * time.Millisecond
	// fullPause is how long a disk gets no new tables after it ran out of space.
	fullPause = 5 * time.Second
)

// dir is one of the store's directories.
type dir struct {
	id, path string

	lock atomic.Pointer[os.File]
	// token names the directory in stamps. It is empty until the directory holds nothing but true
	// copies. FS.stampMu guards it.
	token string
	// strays are tables here that the store does not know, until they are swept. FS.stampMu guards them.
	strays []string

	member    atomic.Bool  // its stamp and the homes' say so, and it may be given tables
	broken    atomic.Bool  // a call failed, and no probe has passed since
	shunned   atomic.Bool  // the advice says that the disk has failed
	stuck     atomic.Int32 // calls that were given up and have not returned
	overdue   atomic.Int32 // reads that the other copy was asked for, and that have not returned
	fullUntil atomic.Int64 // by FS.now
	free      atomic.Int64
	size      atomic.Int64 // of the disk; 0 until known

	reads, readBytes, writes, writeBytes, movedBytes atomic.Uint64

	lookups, lookupTime atomic.Int64 // random reads that reached the disk
	worst, worstAt      atomic.Int64 // the slowest recent read, and when it ended
	usual               atomic.Int64 // the mean of recent lookups

	// FS.mu guards the rest.
	advice Dir
	gauge  gauge
}

func newDir(advice Dir) *dir {
	d := &dir{id: advice.ID, path: advice.Path, advice: advice, gauge: gauge{trim: 1}}
	d.shunned.Store(advice.Failed)
	return d
}

func (d *dir) join(name string) string { return filepath.Join(d.path, name) }

func (d *dir) failed() bool { return d.broken.Load() || d.shunned.Load() }

// delay estimates how long a read would take now.
func (d *dir) delay(now time.Duration) time.Duration {
	age := now - time.Duration(d.worstAt.Load())
	if age > 20*latencyMemory {
		return 0
	}
	return time.Duration(float64(d.worst.Load()) * math.Exp(-float64(age)/float64(latencyMemory)))
}

// observe records a read's latency. Two at once may lose one of the figures, which is harmless.
func (d *dir) observe(now, took time.Duration) {
	if took > d.delay(now) {
		d.worst.Store(int64(took))
		d.worstAt.Store(int64(now))
	}
}

func (d *dir) wrote(bytes int) {
	d.writes.Add(1)
	d.writeBytes.Add(uint64(bytes))
}

// blame takes a directory out of use after an error, until it has space or passes a probe.
func (s *FS) blame(d *dir, err error) {
	switch {
	case err == nil:
		return
	case isFull(err):
		d.fullUntil.Store(int64(s.now() + fullPause))
	case !d.broken.Swap(true):
		s.log.Warn("directory failed", "disk", d.id, "path", d.path, "error", err)
		s.wake()
	}
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

func working(dirs []*dir) []*dir {
	return slices.DeleteFunc(slices.Clone(dirs), (*dir).failed)
}

func (s *FS) syncDir(d *dir) error {
	file, err := s.base.OpenDir(d.path)
	if err != nil {
		return err
	}
	return syncAndClose(file)
}

func syncAndClose(file vfs.File) error {
	return errors.Join(file.Sync(), file.Close())
}

// unlink removes a file that may already be gone.
func (s *FS) unlink(path string) error {
	if err := s.base.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
