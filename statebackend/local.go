package statebackend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// Local copies of checkpoints only save time. They are not synced, and each is checked against its
// manifest before use.

func (s *Store) localFolder(id uint64) string { return fmt.Sprintf("chk-%d.%s", id, s.run) }

func (s *Store) removeLocal(id uint64) {
	if s.local != nil {
		_ = s.local.Remove(s.localFolder(id)) // the next pruneLocal tries again
	}
}

// pruneLocal removes the local folders that keep does not want. Own folders are those of this run.
func (s *Store) pruneLocal(keep func(id uint64, own bool) bool) error {
	if s.local == nil {
		return nil
	}
	folders, err := s.local.Folders()
	for _, folder := range folders {
		rest, ours := strings.CutPrefix(folder, "chk-")
		number, run, _ := strings.Cut(rest, ".")
		if id, bad := strconv.ParseUint(number, 10, 64); ours && bad == nil && !keep(id, run == s.run) {
			err = errors.Join(err, s.local.Remove(folder))
		}
	}
	return err
}

// findLocal returns a local folder with a sound copy of a file, or "".
func (s *Store) findLocal(ctx context.Context, f archive.File) string {
	if s.local == nil {
		return ""
	}
	folders, _ := s.local.Folders()
	for _, folder := range folders {
		if s.readLocal(ctx, folder, f, nil) == nil {
			return folder
		}
	}
	return ""
}

func (s *Store) readLocal(ctx context.Context, folder string, f archive.File, use func(io.Reader) error) error {
	r, err := s.local.Open(folder, f.Name)
	if err != nil {
		return err
	}
	defer r.Close()
	return archive.Check(ctx, f, r, use)
}

// localCopy is a writer that gives up quietly, so that a full disk fails no checkpoint.
type localCopy struct {
	store *Store
	id    uint64
	file  io.WriteCloser
}

// createLocalCopy starts the local copy of a heap store's portable file.
func (s *Store) createLocalCopy(id uint64) *localCopy {
	c := &localCopy{store: s, id: id}
	if s.local != nil && s.workspace == nil {
		c.file, _ = s.local.Create(s.localFolder(id), archive.PortableFile)
	}
	return c
}

func (c *localCopy) Write(p []byte) (int, error) {
	if c.file != nil {
		if _, err := c.file.Write(p); err != nil {
			c.finish()
			c.store.removeLocal(c.id)
		}
	}
	return len(p), nil
}

func (c *localCopy) finish() {
	if c.file != nil {
		_ = c.file.Close()
		c.file = nil
	}
}

// localDir is the engine.Local of a heap store.
type localDir string

func newLocalDir(dir string) localDir { return localDir(filepath.Join(dir, "heap-checkpoints")) }

func (d localDir) path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}

func (d localDir) Folders() ([]string, error) {
	names, err := d.Files("")
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (d localDir) Files(folder string) (names []string, _ error) {
	entries, err := os.ReadDir(d.path(folder))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (d localDir) Open(folder, file string) (io.ReadCloser, error) {
	return os.Open(d.path(folder, file))
}

func (d localDir) Create(folder, file string) (io.WriteCloser, error) {
	if err := os.MkdirAll(d.path(folder), 0o750); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(d.path(folder, file), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d localDir) Link(fromFolder, toFolder, file string) error {
	if err := os.MkdirAll(d.path(toFolder), 0o750); err != nil {
		return err
	}
	return os.Link(d.path(fromFolder, file), d.path(toFolder, file))
}

func (d localDir) Remove(folder string) error { return os.RemoveAll(d.path(folder)) }
