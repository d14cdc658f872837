package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allocd/allocd/statebackend/internal/contextio"
	"github.com/allocd/allocd/statebackend/internal/objname"
)

const (
	// uploadsDir holds objects until they are whole. No valid name can clash with it.
	uploadsDir = ".uploads~"
	// An upload that has not grown for this long belongs to a process that died.
	abandonedAfter = time.Hour
)

// Dir is a [Store] in a directory, which several processes may share. It never follows a link out
// of that directory.
type Dir struct{ path string }

// NewDir returns the store at path. The first Put creates the directory.
func NewDir(path string) *Dir { return &Dir{path: path} }

// String returns the directory's path.
func (d *Dir) String() string { return d.path }

// Put implements [Store]. It syncs the file and every folder above it.
func (d *Dir) Put(ctx context.Context, name string, r io.Reader) error {
	if err := errors.Join(objname.Check(name), ctx.Err()); err != nil {
		return err
	}
	if err := makeDurableDir(d.path); err != nil {
		return d.failed("write", name, err)
	}
	root, err := os.OpenRoot(d.path)
	if err != nil {
		return d.failed("write", name, err)
	}
	defer root.Close()

	upload := path.Join(uploadsDir, rand.Text())
	err = writeUpload(root, upload, contextio.Reader(ctx, r))
	if err == nil {
		err = publish(root, upload, name)
	}
	if err != nil {
		_ = root.Remove(upload) // if this fails too, a later Delete sweeps it up
	}
	return d.failed("write", name, err)
}

// Get implements [Store].
func (d *Dir) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := errors.Join(objname.Check(name), ctx.Err()); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(d.path)
	if err != nil {
		return nil, d.failed("read", name, err)
	}
	defer root.Close()
	if err := isObject(root, name); err != nil {
		return nil, d.failed("read", name, err)
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, d.failed("read", name, err)
	}
	return file, nil
}

// List implements [Store]. It leaves out links, and files whose names are not valid.
func (d *Dir) List(ctx context.Context, prefix string) ([]Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var objects []Object
	err := fs.WalkDir(os.DirFS(filepath.Clean(d.path)), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return unlessMissing(err) // others delete while we walk
		case name == ".":
			return nil
		case entry.IsDir():
			overlaps := strings.HasPrefix(name+"/", prefix) || strings.HasPrefix(prefix, name+"/")
			if !overlaps || !objname.ValidSegment(entry.Name()) {
				return fs.SkipDir
			}
		case entry.Type().IsRegular() && strings.HasPrefix(name, prefix) && objname.Check(name) == nil:
			info, err := entry.Info()
			if err != nil {
				return unlessMissing(err)
			}
			objects = append(objects, Object{Name: name, Size: info.Size()})
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, d.failed("list", prefix, err)
	}
	slices.SortFunc(objects, byName)
	return objects, nil
}

// Delete implements [Store]. It also removes the folders that this leaves empty.
func (d *Dir) Delete(ctx context.Context, name string) error {
	if err := errors.Join(objname.Check(name), ctx.Err()); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.path)
	if err != nil {
		return d.failed("delete", name, unlessMissing(err))
	}
	defer root.Close()
	if err = isObject(root, name); err == nil {
		err = root.Remove(name)
	}
	if err != nil {
		return d.failed("delete", name, unlessMissing(err))
	}
	folder := path.Dir(name)
	for folder != "." && removeIfEmpty(root, folder) {
		folder = path.Dir(folder)
	}
	sweepUploads(root)
	// A checkpoint's manifest must stay deleted after a crash, because its files go next.
	return d.failed("delete", name, unlessMissing(syncDir(root.Open(folder))))
}

func (d *Dir) failed(action, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("checkpoint directory %s: %s %q: %w", d.path, action, name, err)
}

func writeUpload(root *os.Root, upload string, r io.Reader) error {
	if err := root.MkdirAll(uploadsDir, 0o777); err != nil {
		return err
	}
	file, err := root.OpenFile(upload, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, r); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// publish gives a finished upload its name.
func publish(root *os.Root, upload, name string) error {
	var err error
	// A Delete elsewhere may remove the folder while it is still empty.
	for range 100 {
		if err = root.MkdirAll(path.Dir(name), 0o777); err == nil {
			err = root.Rename(upload, name)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	for folder := name; err == nil && folder != "."; {
		folder = path.Dir(folder)
		err = unlessMissing(syncDir(root.Open(folder)))
	}
	return err
}

// isObject returns fs.ErrNotExist for whatever is not a regular file.
func isObject(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if errors.Is(err, syscall.ENOTDIR) || err == nil && !info.Mode().IsRegular() {
		return fs.ErrNotExist
	}
	return err
}

func removeIfEmpty(root *os.Root, folder string) bool {
	info, err := root.Lstat(folder)
	return err == nil && info.IsDir() && root.Remove(folder) == nil
}

// sweepUploads is housekeeping: what it cannot remove now, it tries again next time.
func sweepUploads(root *os.Root) {
	entries, _ := fs.ReadDir(root.FS(), uploadsDir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = root.Remove(path.Join(uploadsDir, entry.Name()))
		}
	}
}

// makeDurableDir is os.MkdirAll whose result survives a power cut.
func makeDurableDir(dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(os.Open(parent))
}

func syncDir(dir *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
