package statebackend

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// localCopies is where a heap store keeps its latest portable files. They only save a fetch, so they
// are not synced, a failure to write one fails nothing, and each is checked before use. The zero
// value keeps none.
type localCopies struct{ dir, run string }

const localSuffix = ".state"

func newLocalCopies(dir, run string) localCopies {
	return localCopies{filepath.Join(dir, "heap-checkpoints"), run}
}

func (l localCopies) name(id uint64) string { return fmt.Sprintf("%d.%s%s", id, l.run, localSuffix) }

func (l localCopies) list() (names []string) {
	if l.dir == "" {
		return nil
	}
	entries, _ := os.ReadDir(l.dir)
	for _, entry := range entries {
		if entry.Type().IsRegular() && strings.HasSuffix(entry.Name(), localSuffix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (l localCopies) open(name string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(l.dir, name))
}

func (l localCopies) remove(id uint64) { l.removeFile(l.name(id)) }

func (l localCopies) removeFile(name string) {
	if l.dir != "" && name != "" {
		_ = os.Remove(filepath.Join(l.dir, name))
	}
}

func (l localCopies) keepOnly(keep string) {
	for _, name := range l.list() {
		if name != keep {
			l.removeFile(name)
		}
	}
}

func (l localCopies) create(id uint64) *localCopy {
	c := new(localCopy)
	if l.dir != "" && os.MkdirAll(l.dir, 0o750) == nil {
		c.file, _ = os.OpenFile(filepath.Join(l.dir, l.name(id)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	}
	return c
}

// localCopy is a writer that gives up quietly.
type localCopy struct{ file *os.File }

func (c *localCopy) Write(p []byte) (int, error) {
	if c.file != nil {
		if _, err := c.file.Write(p); err != nil {
			_ = os.Remove(c.file.Name())
			c.finish()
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
