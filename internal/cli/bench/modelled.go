package bench

import (
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
)

// This file charges the stores' IO to modelled disks. The bytes are real, and stay in the page cache.

const modelledDisks = 4

// ModelDirs returns the Dirs for a run on modelled disks.
func ModelDirs() []string { return slices.Repeat([]string{os.TempDir()}, modelledDisks) }

type modelledReader struct {
	io.ReaderAt
	disk *diskmodel.Disk
}

func (r modelledReader) ReadAt(p []byte, offset int64) (int, error) {
	began := time.Now()
	n, err := r.ReaderAt.ReadAt(p, offset)
	diskmodel.Wait(r.disk.Submit(began, false, n))
	return n, err
}

func (m *meter) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := m.FS.Create(name, category)
	return m.modelled(name, file), err
}

func (m *meter) OpenDir(name string) (vfs.File, error) {
	file, err := m.FS.OpenDir(name)
	return m.modelled(name, file), err
}

func (m *meter) modelled(name string, file vfs.File) vfs.File {
	if model := m.diskOf(name).model; model != nil && file != nil {
		return &modelledFile{File: file, meter: m, disk: model}
	}
	return file
}

// modelledFile is written as through the page cache: one request is on its way to the disk while the
// next fills, and a sync waits for both and then for a commit of the file system's journal.
type modelledFile struct {
	vfs.File
	meter *meter
	disk  *diskmodel.Disk

	mu      sync.Mutex
	dirty   int       // bytes that no request has taken yet
	written time.Time // when the last request ends
}

func (f *modelledFile) Write(p []byte) (int, error) {
	f.charge(len(p))
	return f.File.Write(p)
}

func (f *modelledFile) WriteAt(p []byte, offset int64) (int, error) {
	f.charge(len(p))
	return f.File.WriteAt(p, offset)
}

func (f *modelledFile) charge(bytes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.dirty += bytes; f.dirty >= diskmodel.MaxRequest; f.dirty -= diskmodel.MaxRequest {
		f.submitLocked(diskmodel.MaxRequest)
	}
}

func (f *modelledFile) submitLocked(bytes int) {
	if diskmodel.Wait(f.written); f.meter.on.Load() && bytes > 0 {
		f.written = f.disk.Submit(time.Now(), true, bytes)
	}
}

// Sync leaves the real disk out, whose speed must not show in the figures.
func (f *modelledFile) Sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.submitLocked(f.dirty)
	f.submitLocked(pageSize)
	diskmodel.Wait(f.written)
	f.dirty = 0
	return nil
}

func (f *modelledFile) SyncData() error            { return f.Sync() }
func (f *modelledFile) SyncTo(int64) (bool, error) { return false, nil }

// Close leaves what is dirty to be written in the background.
func (f *modelledFile) Close() error {
	f.mu.Lock()
	f.submitLocked(f.dirty)
	f.mu.Unlock()
	return f.File.Close()
}
