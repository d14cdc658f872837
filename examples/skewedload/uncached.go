//go:build linux

package main

import (
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// uncachedFS sends every lookup to the disk, as happens by itself once state has outgrown the page
// cache. A real job has no use for it.
type uncachedFS struct{ vfs.FS }

func (fs uncachedFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := fs.FS.Open(name, options...)
	if err != nil || !slices.Contains(options, vfs.RandomReadsOption) {
		return file, err
	}
	return uncachedFile{file}, nil
}

func (fs uncachedFS) Unwrap() vfs.FS { return fs.FS }

type uncachedFile struct{ vfs.File }

func (f uncachedFile) ReadAt(p []byte, offset int64) (int, error) {
	// The whole file, because the kernel drops no part of a large folio.
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) // only a hint
	return f.File.ReadAt(p, offset)
}
