package spreadfs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/time/rate"

	"github.com/allocd/allocd/internal/deadline"
)

// FS is the file system of one Pebble store. It is safe for concurrent use.
type FS struct {
	base    vfs.FS
	log     *slog.Logger
	copies  int
	even    bool
	leased  bool
	timeout time.Duration
	limiter *rate.Limiter
	started time.Time
	store   string
	home    string // only a name: the files follow the homes

	dirs, homes atomic.Pointer[[]*dir]

	// The locks are taken in this order, with table.mu first. Reads take none of them.

	// layout is shared by whatever changes a directory's files, and held alone by whatever
	// sweeps or copies a whole directory.
	layout sync.RWMutex

	stampMu    sync.Mutex
	generation int64
	// misstamped says that a change of homes failed, so the newest stamp may name a home that is none.
	misstamped atomic.Bool

	// mu is never held during IO.
	mu        sync.Mutex
	tables    map[string]*table
	drafts    map[*draft]struct{}
	journals  map[*journal]struct{}
	traffic   traffic
	advisedAt time.Time
	turn      int

	// published counts the tables entered in the homes, and synced those known to be there for good.
	published, synced atomic.Uint64

	races   chan *race
	serial  atomic.Uint64
	locked  atomic.Bool
	closed  atomic.Bool
	repairs chan struct{}
	stop    context.CancelFunc
	workers sync.WaitGroup
	detach  func()

	moves, hedges, failovers atomic.Uint64

	random *rand.Rand // guarded by mu
}

var _ vfs.FS = (*FS)(nil)

// Home is the directory to give to pebble.Open. It stays valid as a name even if its disk fails.
func (s *FS) Home() string { return s.home }

// Close stops moves and unlocks the directories. Close the database first. If a disk hangs, it
// gives up after two timeouts and finishes in the background.
func (s *FS) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	if s.detach != nil {
		s.detach()
	}
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 2*s.timeout)
	defer cancel()
	_, err := deadline.Call(ctx, func() (struct{}, error) { return struct{}{}, s.finish() }, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("spreadfs: close %s: %w; the store stays locked until it does", s.home, errStalled)
	}
	return err
}

func (s *FS) finish() error {
	s.workers.Wait()
	// Stock Pebble knows only the links, so none may lead to a failed disk.
	var err error
	for _, home := range working(s.homeDirs()) {
		err = errors.Join(err, s.linkAll(home))
	}
	if s.copies > 1 && len(working(s.homeDirs())) > 0 {
		err = nil
	}
	s.unlock()
	return err
}

func (s *FS) unlock() {
	s.closed.Store(true)
	for _, d := range s.allDirs() {
		if d.stuck.Load() > 0 {
			go d.release()
		} else {
			d.release()
		}
	}
}

func (s *FS) allDirs() []*dir    { return *s.dirs.Load() }
func (s *FS) homeDirs() []*dir   { return *s.homes.Load() }
func (s *FS) now() time.Duration { return time.Since(s.started) }
