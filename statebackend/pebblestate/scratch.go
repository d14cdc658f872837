package pebblestate

import (
	"io"
	"path/filepath"
	"sync"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// scratch is the folder in which a restore reads another slot's files. It lies beside the store, so a
// drain cannot move it, and is told of it for as long as it has files.
type scratch struct {
	folder
	lease *client.Handle // or nil

	mu    sync.Mutex // guards the rest against heartbeats
	disk  string
	files map[string]bool
}

// atHome puts an empty folder in the lease's present home.
func (s *scratch) atHome() *scratch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease != nil && len(s.files) == 0 {
		lease := s.lease.Lease()
		s.disk, s.path = lease.Disk, filepath.Join(lease.Path, engine.ScratchFolder)
	}
	return s
}

// Write does not make the store's directory again. If a lease's has gone, nobody would remove the new one.
func (s *scratch) Write(name string, content io.Reader) error {
	if _, err := s.fs.Stat(filepath.Dir(s.path)); err != nil {
		return err
	}
	s.mu.Lock()
	s.files[name] = true
	s.mu.Unlock()
	return s.folder.Write(name, content)
}

func (s *scratch) Remove(name string) error {
	err := s.folder.Remove(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, name)
	return err
}

// pinned counts files, since the daemon only asks whether there is anything.
func (s *scratch) pinned() map[string]uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return map[string]uint64{s.disk: uint64(len(s.files))}
}
