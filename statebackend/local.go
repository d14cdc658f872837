package statebackend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/lockfile"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

const (
	copiesFolder = "heap-checkpoints"
	copySuffix   = ".state"
	witnessFile  = "checkpoints.json"
	// localTimeout is how long one call to the local files may take.
	localTimeout = 10 * time.Second
)

// localFiles is what a store keeps in its directory besides the engine's files: the witness, and a
// heap store's latest portable files. Checkpoints do not depend on them, so they are not synced, a
// disk that fails or hangs fails no checkpoint, and each is checked before use.
type localFiles struct {
	dir   string         // "" if the store has none, or must not touch it
	lease *client.Handle // or nil
	run   string         // sets this store's copies apart from those of earlier ones
	heap  *heapHome      // nil unless a heap store has a lease
	hung  atomic.Int32
}

func newLocalFiles(config Config) *localFiles {
	l := &localFiles{run: strings.ToLower(rand.Text()[:12])}
	if config.ReadOnly || config.Dir == "" {
		return l
	}
	if l.dir, l.lease = config.Dir, config.Lease; l.lease != nil && config.Engine == nil {
		l.heap = newHeapHome(l.lease, l.holdsOnlyCopy())
	}
	return l
}

func (l *localFiles) close() {
	if l.heap != nil {
		l.lease.ReportIO(nil)
	}
}

// copiesIn returns the folder for the copies, and the id of the lease's directory that has it.
func (l *localFiles) copiesIn() (folder, id string) {
	dir := client.Dir{Path: l.dir}
	if l.heap != nil {
		dir = l.heap.among(l.lease.Lease().Dirs)
	}
	return filepath.Join(dir.Path, copiesFolder), dir.Disk
}

func (l *localFiles) copyPath(name string) string {
	folder, _ := l.copiesIn()
	return filepath.Join(folder, name)
}

// dirs returns the present home, which a drain may have moved off dir, and the lease's other
// directories that are wanted.
func (l *localFiles) dirs(wanted func(client.Dir) bool) (paths []string) {
	if l.lease == nil {
		return []string{l.dir}
	}
	for i, dir := range l.lease.Lease().Dirs {
		if dir.Path != "" && (i == 0 || wanted(dir)) {
			paths = append(paths, dir.Path)
		}
	}
	return paths
}

// makeFolder never makes a lease's directory. If that is missing, its disk or the lease has gone, and
// nobody would remove what was written there.
func (l *localFiles) makeFolder(dir, name string) error {
	if l.lease == nil {
		return os.MkdirAll(filepath.Join(dir, name), 0o750)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return root.MkdirAll(name, 0o750)
}

var errNoLocalDisk = errors.New("the local disk does not answer")

// tryLocal gives up on a call after localTimeout. While one hangs, it starts no other.
func tryLocal[T any](l *localFiles, call func() (T, error)) (none T, _ error) {
	if l.dir == "" {
		return none, fs.ErrNotExist
	} else if l.hung.Load() > 0 {
		return none, errNoLocalDisk
	}
	ctx, cancel := context.WithTimeout(context.Background(), localTimeout)
	defer cancel()
	l.hung.Add(1)
	return deadline.Call(ctx, func() (T, error) {
		defer l.hung.Add(-1)
		return call()
	}, nil)
}

func (l *localFiles) try(call func() error) bool {
	_, err := tryLocal(l, func() (any, error) { return nil, call() })
	return err == nil
}

// witness is the content of witnessFile.
type witness struct {
	Job      string `json:"job"`
	Operator string `json:"operator"`
	ledger.Witness
}

// recall returns what the directory shows of earlier checkpoints of this operator.
func (l *localFiles) recall(job, operator string) ledger.Witness {
	var w witness
	data, err := tryLocal(l, func() ([]byte, error) { return os.ReadFile(filepath.Join(l.dir, witnessFile)) })
	if err == nil && archive.Unseal(data, &w) == nil {
		if w.Job != job || w.Operator != operator {
			return ledger.Witness{}
		}
		return w.Witness
	}
	// Files of format 1 have no witness, and a damaged one may have said anything.
	tables, _ := tryLocal(l, func() ([]string, error) { return fs.Glob(os.DirFS(l.dir), engine.WorkingFolder+"/*.sst") })
	return ledger.Witness{Stored: err == nil || len(tables)+len(l.copies()) > 0}
}

// remember writes the witness wherever the home may be at the next start.
func (l *localFiles) remember(w witness) {
	for _, dir := range l.dirs(staying) {
		l.try(func() error {
			_ = l.makeFolder(dir, ".") // the write will tell
			path := filepath.Join(dir, witnessFile)
			data, err := archive.Seal(w)
			if err = errors.Join(err, os.WriteFile(path+".new", data, 0o640)); err != nil {
				return err
			}
			return os.Rename(path+".new", path)
		})
	}
}

// holdsOnlyCopy reports whether the directory may have state that is in no checkpoint.
func (l *localFiles) holdsOnlyCopy() bool {
	_, err := tryLocal(l, func() (fs.FileInfo, error) { return os.Lstat(filepath.Join(l.dir, engine.KeptFolder)) })
	return err == nil
}

// removeEngineFiles removes the working files of a Pebble store that the heap has replaced.
func (l *localFiles) removeEngineFiles() {
	l.try(func() error {
		lock, err := lockfile.Take(filepath.Join(l.dir, engine.WorkingFolder, "LOCK"), 0)
		if errors.Is(err, lockfile.ErrHeld) {
			return err
		} else if err == nil {
			defer lock.Close()
		}
		for _, dir := range l.dirs(func(client.Dir) bool { return true }) {
			err = errors.Join(os.RemoveAll(filepath.Join(dir, engine.WorkingFolder)), os.RemoveAll(filepath.Join(dir, engine.ScratchFolder)))
		}
		return err
	})
}

func (l *localFiles) removeCopies() {
	l.try(func() error { return os.RemoveAll(l.copyPath("")) })
}

func (l *localFiles) copyName(id uint64) string { return fmt.Sprintf("%d.%s%s", id, l.run, copySuffix) }

func (l *localFiles) copies() (names []string) {
	entries, _ := tryLocal(l, func() ([]os.DirEntry, error) { return os.ReadDir(l.copyPath("")) })
	for _, entry := range entries {
		if entry.Type().IsRegular() && strings.HasSuffix(entry.Name(), copySuffix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (l *localFiles) removeCopy(name string) {
	if name != "" {
		l.try(func() error { return os.Remove(l.copyPath(name)) })
	}
}

func (l *localFiles) keepOnlyCopy(keep string) {
	for _, name := range l.copies() {
		if name != keep {
			l.removeCopy(name)
		}
	}
}

func (l *localFiles) openCopy(name string) (io.ReadCloser, error) {
	folder, dir := l.copiesIn()
	file, err := tryLocal(l, func() (*os.File, error) { return os.Open(filepath.Join(folder, name)) })
	if err != nil {
		return nil, err
	}
	l.heap.count(dir, 1, func(*client.DirIO) {})
	return &localCopy{files: l, dir: dir, name: name, file: file}, nil
}

func (l *localFiles) createCopy(id uint64) *localCopy {
	folder, dir := l.copiesIn()
	c := &localCopy{files: l, dir: dir, name: l.copyName(id)}
	file, err := tryLocal(l, func() (*os.File, error) {
		if err := l.makeFolder(filepath.Dir(folder), copiesFolder); err != nil {
			return nil, err
		}
		return os.OpenFile(filepath.Join(folder, c.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	})
	if err == nil {
		c.file = file
		l.heap.count(dir, 1, func(counts *client.DirIO) { counts.StoredBytes = 0 })
	}
	return c
}

// localCopy is an open copy. As a writer, it gives up quietly.
type localCopy struct {
	files     *localFiles
	dir, name string
	file      io.ReadWriteCloser // nil once a write has failed
	buffer    []byte             // a call that hangs goes on using it
}

func (c *localCopy) Read(p []byte) (int, error) {
	file, buffer := c.file, append(c.buffer[:0], p...)
	n, err := tryLocal(c.files, func() (int, error) { return file.Read(buffer) })
	if c.buffer = nil; err == nil {
		c.buffer = buffer
	}
	c.files.heap.count(c.dir, 0, func(counts *client.DirIO) {
		counts.ReadOps, counts.ReadBytes = counts.ReadOps+1, counts.ReadBytes+uint64(n)
	})
	return copy(p, buffer[:n]), err
}

func (c *localCopy) Write(p []byte) (int, error) {
	if file := c.file; file != nil {
		c.buffer = append(c.buffer[:0], p...)
		n, err := tryLocal(c.files, func() (int, error) { return file.Write(c.buffer) })
		c.files.heap.count(c.dir, 0, func(counts *client.DirIO) {
			counts.WriteOps, counts.WriteBytes, counts.StoredBytes = counts.WriteOps+1, counts.WriteBytes+uint64(n), counts.StoredBytes+uint64(n)
		})
		if err != nil {
			c.file = nil
			go file.Close()
			c.files.heap.count(c.dir, -1, func(*client.DirIO) {})
			c.files.removeCopy(c.name)
		}
	}
	return len(p), nil
}

func (c *localCopy) Close() error {
	if c.file != nil {
		c.files.try(c.file.Close)
		c.files.heap.count(c.dir, -1, func(*client.DirIO) {})
	}
	return nil
}
