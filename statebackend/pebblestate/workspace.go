package pebblestate

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/lockfile"
	"github.com/allocd/allocd/spreadfs"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

type workspace struct {
	options   Options
	role      engine.Role
	working   folder
	scratch   *scratch
	lock      io.Closer
	memory    *share
	stopWatch func()
	visit     string // the folder of a visitor, which Close removes

	mu     sync.Mutex
	opened []*storeFS // of every DB, to be fenced when the directory is given up
}

func attach(ctx context.Context, options Options, params engine.Params) (_ engine.Workspace, err error) {
	name, other, advice := engine.WorkingFolder, engine.KeptFolder, "state that was kept without checkpoints; unset Checkpoints"
	if params.Role == engine.OnlyCopy {
		name, other, advice = other, name, "state that belongs with checkpoints; set Checkpoints"
	}
	dir, err := filepath.Abs(params.Dir)
	if err != nil {
		return nil, err
	}
	w := &workspace{options: options, role: params.Role}
	if params.Role == engine.Visitor {
		removeDeadVisits(dir)
		w.visit = filepath.Join(dir, visitPrefix+rand.Text())
		dir, params.Lease = w.visit, nil
	}
	if _, err := os.Lstat(filepath.Join(dir, other)); err == nil {
		return nil, fmt.Errorf("%s holds %s, or use another directory", dir, advice)
	}
	w.scratch = &scratch{folder: folder{options.FS, filepath.Join(dir, engine.ScratchFolder)}, lease: params.Lease, files: map[string]bool{}}
	if w.memory, err = join(params.Budget, params.Slots, int64(options.tuned(minMemTable).MemTableSize)); err != nil {
		return nil, err
	}
	if params.Lease != nil {
		err = w.openLease(ctx, params, name)
	} else {
		err = w.openDir(filepath.Join(dir, name))
	}
	if err != nil {
		w.memory.leave()
		return nil, err
	}
	_ = options.FS.RemoveAll(w.scratch.path) // left by a crash, and harmless but for its space
	return w, nil
}

const visitPrefix = "pebble-read-only-"

// removeDeadVisits removes what read-only stores left when they were killed.
func removeDeadVisits(dir string) {
	visits, _ := fs.Glob(os.DirFS(dir), visitPrefix+"*")
	for _, visit := range visits {
		path := filepath.Join(dir, visit, engine.WorkingFolder, "LOCK")
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute { // it may be about to lock
			continue
		}
		if lock, err := lockfile.Take(path, 0); err == nil {
			_ = errors.Join(os.RemoveAll(filepath.Join(dir, visit)), lock.Close())
		}
	}
}

func (w *workspace) openDir(path string) error {
	if err := w.options.FS.MkdirAll(path, 0o750); err != nil {
		return err
	}
	lockPath := filepath.Join(path, "LOCK")
	if info, err := os.Lstat(lockPath); err == nil && !info.Mode().IsRegular() { // so nobody holds it
		_ = os.RemoveAll(lockPath)
	}
	lock, err := lockfile.Take(lockPath, os.O_CREATE)
	if errors.Is(err, lockfile.ErrHeld) {
		return fmt.Errorf("%s is in use; give each store a directory of its own", path)
	}
	w.working, w.lock = folder{w.options.FS, path}, lock
	return err
}

func (w *workspace) openLease(ctx context.Context, params engine.Params, name string) error {
	options := spreadfs.LeaseOptions{Subdir: name, Pinned: w.scratch.pinned, Options: spreadfs.Options{Base: w.options.FS, Logger: w.options.Logger}}
	options.AllowStale = w.options.AllowStale && params.Role == engine.OnlyCopy
	if w.options.TuneSpread != nil {
		w.options.TuneSpread(&options.Options)
	}
	spread, err := spreadfs.OpenLease(ctx, params.Lease, options)
	if _, lost := errors.AsType[*spreadfs.RestoreNeededError](err); lost && params.Role == engine.WorkingCopy {
		w.options.Logger.Warn("restoring from the checkpoint store", "error", oneLine(err.Error()))
		options.Discard = true
		spread, err = spreadfs.OpenLease(ctx, params.Lease, options)
	}
	if err != nil {
		return err
	}
	w.working, w.lock = folder{spread, spread.Home()}, spread
	if w.options.Watch != nil {
		w.stopWatch = w.options.Watch(spread)
	}
	return nil
}

func (w *workspace) Format() string         { return "pebble" }
func (w *workspace) Working() engine.Folder { return w.working }
func (w *workspace) Scratch() engine.Folder { return w.scratch.atHome() }

func (w *workspace) Start(ctx context.Context) (engine.DB, error) {
	return whileOpening(ctx, w, func() (engine.DB, error) {
		if w.role == engine.OnlyCopy {
			return openDurable(func(readOnly bool) (*db, error) { return w.open(ctx, w.working, readOnly) }, w.working)
		}
		return w.open(ctx, w.working, false)
	})
}

// whileOpening waits for a DB. If ctx ends, Pebble goes on opening after the workspace has given up
// its memory and its lock.
func whileOpening[D engine.DB](ctx context.Context, w *workspace, open func() (D, error)) (none D, _ error) {
	w.memory.blocks.Ref()
	d, err := deadline.Call(ctx, func() (D, error) {
		defer w.memory.blocks.Unref()
		return open()
	}, func(d D) { _ = d.Close(false) })
	if err != nil {
		w.fence()
		return none, err
	}
	return d, nil
}

func (w *workspace) open(ctx context.Context, f folder, readOnly bool) (*db, error) {
	files := newStoreFS(f)
	w.mu.Lock()
	w.opened = append(w.opened, files)
	w.mu.Unlock()
	if err := ctx.Err(); err != nil { // the fence may have come already
		return nil, err
	}
	return open(w.options, w.memory, files, readOnly)
}

func (w *workspace) fence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, files := range w.opened {
		files.fence()
	}
}

func (w *workspace) ReadScratch(ctx context.Context, spans []engine.Span, yield func(key, value []byte) error) error {
	d, err := whileOpening(ctx, w, func() (*db, error) { return w.open(ctx, w.scratch.folder, true) })
	if err != nil {
		return err
	}
	for i := 0; i < len(spans) && err == nil; i++ {
		scanErr := d.scan(&pebble.IterOptions{LowerBound: spans[i].Lower, UpperBound: spans[i].Upper}, func(key, value []byte) bool {
			err = cmp.Or(ctx.Err(), yield(key, value))
			return err == nil
		})
		err = cmp.Or(err, scanErr)
	}
	return cmp.Or(err, d.Close(false))
}

func (w *workspace) Close() error {
	if w.stopWatch != nil {
		w.stopWatch()
	}
	w.fence()
	w.memory.leave()
	err := w.lock.Close()
	if w.visit != "" {
		err = errors.Join(err, w.options.FS.RemoveAll(w.visit))
	}
	return err
}

// folder is the files of a Pebble store that is not open.
type folder struct {
	fs   vfs.FS
	path string
}

func (f folder) pathOf(name string) string { return filepath.Join(f.path, name) }

func isTable(name string) bool {
	return strings.HasSuffix(name, ".sst") || strings.HasSuffix(name, ".blob")
}

func isPebbleFile(name string) bool {
	return isTable(name) || strings.HasSuffix(name, ".log") || strings.HasSuffix(name, ".dbtmp") ||
		strings.HasPrefix(name, "MANIFEST-") || strings.HasPrefix(name, "OPTIONS-") || strings.HasPrefix(name, "marker.")
}

func (f folder) List() ([]string, error) {
	names, err := f.fs.List(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return !isPebbleFile(name) }), err
}

func (f folder) Open(name string) (io.ReadCloser, error) {
	file, err := f.fs.Open(f.pathOf(name), vfs.SequentialReadsOption)
	if err != nil {
		return nil, err
	}
	return newChunkReader(file), nil
}

// Remove also removes a folder that damage has put in a file's place.
func (f folder) Remove(name string) error {
	if err := f.fs.Remove(f.pathOf(name)); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return f.fs.RemoveAll(f.pathOf(name))
}

// Write does not sync: after a crash the next restore checks every file again.
func (f folder) Write(name string, content io.Reader) error {
	if !isPebbleFile(name) {
		return fmt.Errorf("%q is not the name of a Pebble file", name)
	}
	if err := cmp.Or(f.fs.MkdirAll(f.path, 0o750), f.Remove(name)); err != nil {
		return err
	}
	file, err := f.fs.Create(f.pathOf(name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(struct{ io.Writer }{file}, chunkSize)
	_, err = io.Copy(out, content)
	return errors.Join(cmp.Or(err, out.Flush()), file.Close())
}

// chunkSize keeps a whole-file read or write to few requests.
const chunkSize = 256 << 10

func newChunkReader(file vfs.File) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{bufio.NewReaderSize(struct{ io.Reader }{file}, chunkSize), file}
}
