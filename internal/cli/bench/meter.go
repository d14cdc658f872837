package bench

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
)

const (
	pageSize = 4096
	// readahead stands in for the kernel's, which direct reads lose. Compactions and moves get it.
	readahead = 256 << 10
)

// meter is the file system beneath every store. It reads tables past the page cache, so that a small
// store loads a disk as one larger than memory would, or charges all IO to modelled disks.
type meter struct {
	vfs.FS
	disks   []*disk
	buffers sync.Pool
	// on is false while the stores are filled and checked; that IO may use the page cache.
	on atomic.Bool
}

// disk is the scratch folder in one of the user's directories.
type disk struct {
	dir     string          // as the user gave it
	scratch string          // absolute and free of links
	direct  bool            // whether its file system allows direct reads
	model   *diskmodel.Disk // nil if the disk is real
}

func newMeter(disks []*disk) *meter {
	m := &meter{FS: vfs.Default, disks: disks}
	m.buffers.New = func() any { return new([]byte) }
	return m
}

// diskOf follows links, since a spread store's home links to tables on other disks.
func (m *meter) diskOf(path string) *disk {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	for _, d := range m.disks {
		if strings.HasPrefix(path, d.scratch+string(filepath.Separator)) {
			return d
		}
	}
	return &disk{}
}

func (m *meter) Unwrap() vfs.FS { return m.FS }

func (m *meter) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := m.FS.Open(name, options...)
	if err != nil || !strings.Contains(filepath.Base(name), ".sst") {
		return file, err
	}
	table := &tableFile{File: file, meter: m, disk: m.diskOf(name), source: file}
	table.sequential = slices.Contains(options, vfs.SequentialReadsOption)
	if model := table.disk.model; model != nil {
		table.source = modelledReader{file, model}
	} else if table.disk.direct {
		if table.direct, err = openDirect(name); err != nil {
			file.Close()
			return nil, err
		}
		table.source = directReader{table.direct}
	}
	return table, nil
}

// directReader reads once. os.File would follow a short read at the end of a file with another, which
// is not aligned and which some file systems refuse.
type directReader struct{ *os.File }

func (r directReader) ReadAt(p []byte, offset int64) (int, error) {
	for {
		n, err := syscall.Pread(int(r.Fd()), p, offset)
		if err == nil {
			return n, nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return 0, &os.PathError{Op: "read", Path: r.Name(), Err: err}
		}
	}
}

// tableFile is a table that is open for reading. While the meter is on, its reads go to source.
type tableFile struct {
	vfs.File
	meter      *meter
	disk       *disk
	direct     *os.File    // nil if the disk allows no direct reads
	source     io.ReaderAt // direct if there is one, else File, which a model may time
	sequential bool        // opened by a compaction or a move
	position   int64       // of Read

	mu     sync.Mutex
	window window // what a sequential handle has read ahead
}

// window is a part of a file, read in whole pages.
type window struct {
	buffer *[]byte // from the meter's pool, or nil
	data   []byte  // within buffer, and aligned to a page
	offset int64   // of data in the file; a multiple of pageSize
}

func (f *tableFile) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.position)
	f.position += int64(n)
	return n, err
}

func (f *tableFile) ReadAt(p []byte, offset int64) (int, error) {
	if !f.meter.on.Load() {
		return f.File.ReadAt(p, offset)
	}
	w, length := &window{}, len(p)
	if f.sequential {
		f.mu.Lock()
		defer f.mu.Unlock()
		w, length = &f.window, max(length, readahead)
	} else {
		defer f.release(w)
	}
	if offset < w.offset || offset+int64(len(p)) > w.offset+int64(len(w.data)) {
		if err := f.load(w, offset, length); err != nil {
			return 0, err
		}
	}
	n := copy(p, w.data[min(offset-w.offset, int64(len(w.data))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// load reads whole pages into aligned memory, as direct IO demands.
func (f *tableFile) load(w *window, offset int64, length int) error {
	w.offset, w.data = offset/pageSize*pageSize, nil
	size := (int(offset-w.offset) + length + pageSize - 1) / pageSize * pageSize
	if w.buffer == nil {
		w.buffer = f.meter.buffers.Get().(*[]byte)
	}
	if len(*w.buffer) < size+pageSize {
		*w.buffer = make([]byte, size+pageSize)
	}
	skip := int(-uintptr(unsafe.Pointer(&(*w.buffer)[0])) % pageSize)
	pages := (*w.buffer)[skip : skip+size]

	n, err := f.source.ReadAt(pages, w.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	w.data = pages[:n]
	return nil
}

func (f *tableFile) release(w *window) {
	if w.buffer != nil {
		f.meter.buffers.Put(w.buffer)
	}
	*w = window{}
}

// Prefetch would spend IO on filling the page cache, which direct reads never look at.
func (f *tableFile) Prefetch(int64, int64) error { return nil }

func (f *tableFile) Close() error {
	f.mu.Lock()
	f.release(&f.window)
	f.mu.Unlock()
	if f.direct != nil {
		f.direct.Close()
	}
	return f.File.Close()
}
