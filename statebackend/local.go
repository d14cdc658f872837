package statebackend

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
)

const (
	localSuffix = ".state"
	// localTimeout is how long one change to the copies may take.
	localTimeout = 10 * time.Second
)

// localCopies is where a heap store keeps its latest portable files. They only save a fetch, so they
// are not synced, a disk that fails or hangs fails no checkpoint, and each is checked before use.
// The zero value keeps none.
type localCopies struct {
	dir, run string
	hung     *atomic.Bool // a call that was given up has not returned
}

func newLocalCopies(dir, run string) localCopies {
	return localCopies{filepath.Join(dir, "heap-checkpoints"), run, new(atomic.Bool)}
}

// try reports whether a call succeeded in time. While one hangs, it starts no other.
func (l localCopies) try(call func() error) bool {
	if l.dir == "" || l.hung.Load() {
		return false
	}
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err == nil
	case <-time.After(localTimeout):
		l.hung.Store(true)
		go func() {
			<-done
			l.hung.Store(false)
		}()
		return false
	}
}

func (l localCopies) name(id uint64) string { return fmt.Sprintf("%d.%s%s", id, l.run, localSuffix) }

func (l localCopies) list() (names []string) {
	var entries []os.DirEntry
	if !l.try(func() (err error) {
		entries, err = os.ReadDir(l.dir)
		return err
	}) {
		return nil
	}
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
	if name != "" {
		l.try(func() error { return os.Remove(filepath.Join(l.dir, name)) })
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
	c := &localCopy{copies: l, id: id}
	var file *os.File
	if l.try(func() (err error) {
		if err = os.MkdirAll(l.dir, 0o750); err == nil {
			file, err = os.OpenFile(filepath.Join(l.dir, l.name(id)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
		}
		return err
	}) {
		c.file = file
	}
	return c
}

// localCopy is a writer that gives up quietly.
type localCopy struct {
	copies localCopies
	id     uint64
	file   io.WriteCloser // nil once it has given up
	buffer []byte         // a write that hangs goes on reading it
}

func (c *localCopy) Write(p []byte) (int, error) {
	if file := c.file; file != nil {
		c.buffer = append(c.buffer[:0], p...)
		if !c.copies.try(func() error {
			_, err := file.Write(c.buffer)
			return err
		}) {
			c.file = nil
			go file.Close()
			c.copies.remove(c.id)
		}
	}
	return len(p), nil
}

func (c *localCopy) finish() {
	if c.file != nil {
		c.copies.try(c.file.Close)
	}
}
