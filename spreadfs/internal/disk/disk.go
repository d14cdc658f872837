// Package disk is a store's directory on one disk: its health, its figures, and calls on it that
// give up when it hangs. It knows nothing of tables or homes.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/lockfile"
	"github.com/allocd/allocd/spreadfs/internal/plan"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// LockName is Pebble's own lock, so holding it keeps stock Pebble out as well.
const LockName = "LOCK"

// Health is a disk's state.
//
//	Joining, Failed --Use--> Healthy --Blame--> Full --Rest--> Healthy
//	Healthy, Full --Blame, Fail, advice--> Failed
//	any --Exclude--> Joining --Leave--> Left
//	any --a call is given up--> Hung --the last such call returns--> Failed, or Joining as before
type Health int32

// The states.
const (
	Joining Health = iota // the stamps do not vouch for its files, so it may be given none
	Healthy
	Full   // it ran out of space a moment ago; its files are sound
	Failed // a call failed or the advice said so, and no probe has passed since
	Hung   // a call that was given up has not returned, so no other is started
	Left   // it was drained and is no member; no call is started, so that it can be unmounted
)

// Advice is spreadfs.Dir, which describes the fields.
type Advice struct {
	ID, Path                   string
	Weight, Share, Utilization float64
	Drain, Failed              bool
}

// Set is a store's disks. It only grows, so a disk's Index never changes.
type Set struct {
	FS      vfs.FS
	Timeout time.Duration
	Log     *slog.Logger
	// Trouble is signalled when a disk goes out of use.
	Trouble chan struct{}

	started time.Time
	all     atomic.Pointer[[]*Disk]
	mu      sync.Mutex // orders calls of Advise
	advised atomic.Pointer[time.Time]
}

// NewSet returns disks that are all Joining. It does no IO.
func NewSet(base vfs.FS, timeout time.Duration, log *slog.Logger, dirs []Advice) *Set {
	s := &Set{FS: base, Timeout: timeout, Log: log, Trouble: make(chan struct{}, 1), started: time.Now()}
	s.all.Store(new([]*Disk))
	s.Advise(dirs)
	s.advised.Store(new(time.Time))
	return s
}

// All returns the disks, which the caller must not reorder.
func (s *Set) All() []*Disk { return *s.all.Load() }

// Now is the time since the store was opened. Unlike a time.Time, it fits an atomic.
func (s *Set) Now() time.Duration { return time.Since(s.started) }

// Advised says whether there is fresh advice.
func (s *Set) Advised() bool { return time.Since(*s.advised.Load()) < tuning.AdviceLife }

// Advise is spreadfs.FS.Advise.
func (s *Set) Advise(dirs []Advice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Clone(s.All())
	for _, a := range dirs {
		if !slices.ContainsFunc(all, func(d *Disk) bool { return d.isMeant(a) || d.ID == a.ID }) {
			all = append(all, &Disk{Set: s, Index: len(all), ID: a.ID, Path: a.Path})
		}
	}
	for _, d := range all {
		if i := slices.IndexFunc(dirs, d.isMeant); i >= 0 {
			d.advice.Store(&dirs[i])
		} else {
			d.advice.Store(&Advice{Drain: true, Failed: d.Advice().Failed})
		}
		if d.Advice().Failed {
			d.Fail()
		}
	}
	s.all.Store(&all)
	s.advised.Store(new(time.Now()))
}

// isMeant says whether advice is about d. Once d has left, another disk may be mounted in its place.
func (d *Disk) isMeant(a Advice) bool {
	return a.Path == d.Path && (a.ID == d.ID || Health(d.health.Load()) != Left)
}

// Disk is one of a store's directories. It has no lock, since every read consults it.
type Disk struct {
	Set      *Set
	Index    int
	ID, Path string

	Reads, ReadBytes, Writes, WriteBytes, MovedBytes atomic.Uint64 // since Open
	ReadTime                                         atomic.Int64  // of all those reads, in nanoseconds
	// Lookups are the random reads that reached the disk since they were last collected. Usual is
	// their recent mean, in nanoseconds like LookupTime.
	Lookups, LookupTime, Usual atomic.Int64
	Reading                    atomic.Int64 // the reads under way
	// Overdue counts the reads that the other copy was asked for, and that have not returned.
	Overdue atomic.Int32
	// Prefetching is set while a hint is on its way to the disk.
	Prefetching atomic.Bool
	Free, Size  atomic.Int64 // bytes; Size is 0 until it is known

	health         atomic.Int32 // never Hung, which follows from abandoned
	abandoned      atomic.Int32 // calls that were given up and have not returned
	files          atomic.Int32 // that are open; see Track
	filledAt       atomic.Int64 // when it last ran out of space
	worst, worstAt atomic.Int64 // the slowest recent read, and when it ended
	latest         atomic.Int64 // the time of the last read
	advice         atomic.Pointer[Advice]
	lock           atomic.Pointer[os.File]
}

// Advice returns the latest advice.
func (d *Disk) Advice() *Advice { return d.advice.Load() }

// Health returns the disk's state.
func (d *Disk) Health() Health {
	if d.abandoned.Load() > 0 {
		return Hung
	}
	return Health(d.health.Load())
}

// Works says whether the disk's files can be relied on.
func (d *Disk) Works() bool { h := d.Health(); return h == Healthy || h == Full }

// Answers says whether the disk is worth a call.
func (d *Disk) Answers() bool { return d.Health() != Hung }

func (d *Disk) move(from, to Health) bool { return d.health.CompareAndSwap(int32(from), int32(to)) }

// Use puts a disk that the stamps vouch for into use, unless the advice forbids it.
func (d *Disk) Use() {
	if d.health.Store(int32(Healthy)); d.Advice().Failed {
		d.Fail()
	}
}

// Exclude takes a disk out of the store until it has been swept and stamped.
func (d *Disk) Exclude() { d.health.Store(int32(Joining)) }

// Leave lets go of a disk that the stamps no longer name.
func (d *Disk) Leave() {
	d.Unlock()
	d.move(Joining, Left)
}

// Released says whether the disk has left, and the last of its files has been closed.
func (d *Disk) Released() bool { return d.Health() == Left && d.files.Load() == 0 }

// Track counts a file of the disk as open until it is closed. It is for those that outlast one call.
func (d *Disk) Track(file vfs.File) vfs.File {
	d.files.Add(1)
	return WhenClosed(file, func() { d.files.Add(-1) })
}

// WhenClosed returns a file that calls done after its first Close.
func WhenClosed(file vfs.File, done func()) vfs.File { return &watchedFile{File: file, done: done} }

type watchedFile struct {
	vfs.File
	once sync.Once
	done func()
}

func (f *watchedFile) Close() error {
	defer f.once.Do(f.done)
	return f.File.Close()
}

// Fail takes a disk out of use until it passes a probe, and says whether it was in use.
func (d *Disk) Fail() bool {
	failed := d.move(Healthy, Failed) || d.move(Full, Failed)
	if failed {
		d.Set.Alert()
	}
	return failed
}

// Rest makes a disk healthy that has been Full for long enough, and says whether it did.
func (d *Disk) Rest() bool {
	return d.Set.Now() >= time.Duration(d.filledAt.Load())+tuning.FullPause && d.move(Full, Healthy)
}

// Blame changes the disk's health as the result of a call demands, and returns that result.
func (d *Disk) Blame(err error) error {
	if IsFull(err) {
		d.filledAt.Store(int64(d.Set.Now()))
		d.move(Healthy, Full)
	} else if err != nil && !IsShortage(err) && d.Fail() {
		d.Set.Warn("directory failed", err, "disk", d.ID, "path", d.Path)
	}
	return err
}

// Warn logs one line. Given the error itself, a logger would print the stack that Pebble attaches.
func (s *Set) Warn(message string, err error, args ...any) {
	s.Log.Warn(message, append(args, "error", strings.ReplaceAll(err.Error(), "\n", "; "))...)
}

// IsShortage says whether the process ran out of descriptors or memory, which is no disk's fault.
func IsShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// Alert signals Trouble.
func (s *Set) Alert() {
	select {
	case s.Trouble <- struct{}{}:
	default:
	}
}

// IsFull says whether an error is for want of space.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Room is the space that tables may take.
func (d *Disk) Room() int64 {
	switch {
	case d.Health() == Full:
		return 0
	case d.Size.Load() == 0:
		return math.MaxInt64
	}
	return d.Free.Load() - min(d.Size.Load()/tuning.ReserveShare, tuning.MaxReserve)
}

// Delay estimates how long a read would take now.
func (d *Disk) Delay(now time.Duration) time.Duration {
	age, worst := now-time.Duration(d.worstAt.Load()), time.Duration(d.worst.Load())
	memory := max(tuning.LatencyMemory, min(tuning.SlowMemory*time.Duration(d.Usual.Load()), tuning.GaugeMemory))
	if age > 20*memory {
		return 0
	}
	return time.Duration(float64(worst) * plan.Decay(age, memory))
}

// Queue estimates how long the store's own reads that are under way would hold up another.
func (d *Disk) Queue() time.Duration { return time.Duration(d.Reading.Load() * d.latest.Load()) }

// Observe records a read's latency. Two at once may lose one of the figures, which is harmless.
func (d *Disk) Observe(now, took time.Duration) {
	if d.latest.Store(int64(took)); took > d.Delay(now) {
		d.worst.Store(int64(took))
		d.worstAt.Store(int64(now))
	}
}

// The methods below block for as long as the disk does. Call them within Do or Each.

// Join returns the path of a file in the directory.
func (d *Disk) Join(name string) string { return filepath.Join(d.Path, name) }

// Sync makes the names in a folder durable. The directory itself is ".".
func (d *Disk) Sync(folder string) error {
	file, err := d.Set.FS.OpenDir(d.Join(folder))
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Unlink removes a file that may already be gone.
func (d *Disk) Unlink(name string) error {
	if err := d.Set.FS.Remove(d.Join(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Rename gives a file another name.
func (d *Disk) Rename(from, to string) error { return d.Set.FS.Rename(d.Join(from), d.Join(to)) }

// Open opens a file for reading, and tracks it.
func (d *Disk) Open(name string, option vfs.OpenOption) (vfs.File, error) {
	if d.Health() == Left {
		return nil, &fs.PathError{Op: "open", Path: d.Join(name), Err: fs.ErrNotExist}
	}
	file, err := d.Set.FS.Open(d.Join(name), option)
	if err != nil {
		return nil, err
	}
	return d.Track(file), nil
}

// ReadFile reads a small file.
func (d *Disk) ReadFile(name string) ([]byte, error) {
	file, err := d.Set.FS.Open(d.Join(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, 1<<30))
}

// WriteFile writes a small file and syncs it.
func (d *Disk) WriteFile(name string, data []byte) error {
	file, err := d.Set.FS.Create(d.Join(name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(slices.Clone(data))
	return errors.Join(err, file.Sync(), file.Close())
}

// Lock takes the directory's lock anew, since the disk may have been mounted again.
func (d *Disk) Lock() error {
	d.Unlock()
	lock, err := lockfile.Take(d.Join(LockName), os.O_CREATE)
	d.lock.Store(lock)
	return err
}

// Unlock lets go of the directory.
func (d *Disk) Unlock() {
	if lock := d.lock.Swap(nil); lock != nil {
		_ = lock.Close() // it was never written
	}
}
