package spreadfs

import (
	"io/fs"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// inert is a vfs.File that does nothing. Each kind of handle embeds it and adds what it can do.
type inert struct{}

func (inert) Close() error                       { return nil }
func (inert) Read([]byte) (int, error)           { return 0, vfs.ErrUnsupported }
func (inert) ReadAt([]byte, int64) (int, error)  { return 0, vfs.ErrUnsupported }
func (inert) Write([]byte) (int, error)          { return 0, vfs.ErrUnsupported }
func (inert) WriteAt([]byte, int64) (int, error) { return 0, vfs.ErrUnsupported }
func (inert) Preallocate(int64, int64) error     { return nil }
func (inert) Prefetch(int64, int64) error        { return nil }
func (inert) Sync() error                        { return nil }
func (inert) SyncData() error                    { return nil }
func (inert) SyncTo(int64) (bool, error)         { return false, nil }
func (inert) Fd() uintptr                        { return vfs.InvalidFd }

// fileInfo describes a file wherever its copies are.
type fileInfo struct {
	name     string
	size     int64
	modified time.Time
}

func (i fileInfo) Name() string         { return i.name }
func (i fileInfo) Size() int64          { return i.size }
func (i fileInfo) ModTime() time.Time   { return i.modified }
func (fileInfo) Mode() fs.FileMode      { return 0o644 }
func (fileInfo) IsDir() bool            { return false }
func (fileInfo) Sys() any               { return nil }
func (fileInfo) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }

// part is one disk's share of a file that is being written.
type part struct {
	dir  *dir
	path string
	file vfs.File
	// scratch is what the file is given to write. A vfs.File may change it, and a call that was
	// given up may go on reading it.
	scratch []byte
	// syncsFully says that the file system cannot sync a range, so it is asked less often.
	syncsFully bool
}

func (p *part) stage(data []byte) { p.scratch = append(p.scratch[:0], data...) }

func (p *part) writeStaged() error {
	n, err := p.file.Write(p.scratch)
	p.dir.wrote(n)
	return err
}

// streamStaged also starts the write-back, up to the given end. The disk then works while the next
// chunk is made, and the last sync is short.
func (p *part) streamStaged(end int64) error {
	err := p.writeStaged()
	if err == nil && len(p.scratch) == chunkSize && (!p.syncsFully || end%(4*chunkSize) == 0) {
		p.syncsFully, err = p.file.SyncTo(end)
	}
	return err
}

func dirsOf(parts []*part) []*dir {
	dirs := make([]*dir, len(parts))
	for i, p := range parts {
		dirs[i] = p.dir
	}
	return dirs
}
