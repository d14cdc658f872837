package statebackend

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// releaseTimeout is how long Close waits for a disk once it has stopped waiting for checkpoints.
const releaseTimeout = 5 * time.Second

// Store is the named states of one slot of one operator.
type Store struct {
	config Config
	groups groupRange
	lost   <-chan struct{} // nil without a lease
	closed bool
	states []*state
	hot    hotList

	workspace engine.Workspace // nil on the heap
	db        engine.DB        // nil on the heap; changes only under mu
	local     *localFiles
	heapBytes atomic.Int64

	restored Restored
	uploads  *uploader // nil if the store takes no checkpoints

	mu    sync.Mutex
	stats Stats
}

// Open opens a store, and restores it if there is a complete checkpoint. With checkpoints, the
// state is exactly that of the checkpoint: later writes that the directory may hold are dropped,
// because the source will replay them. The context bounds only this call.
//
// Unless it is read-only, the store becomes its slot's one writer, and any other gets ErrFenced.
func Open(ctx context.Context, config Config) (*Store, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("statebackend.Config: %w", err)
	}
	s := newStore(config)
	if err := s.open(ctx); err != nil {
		_ = s.close(false)
		return nil, fmt.Errorf("open the state of %q, operator %q, slot %d: %w", config.Job, config.Operator, config.Slot, err)
	}
	return s, nil
}

func newStore(config Config) *Store {
	s := &Store{config: config, groups: groupsOf(config.Slot, config.Slots), local: newLocalFiles(config)}
	s.stats = Stats{Job: config.Job, Operator: config.Operator, Slot: config.Slot, Engine: "heap", Budget: config.Budget}
	return s
}

func (s *Store) open(ctx context.Context) (err error) {
	if lease := s.config.Lease; lease != nil {
		s.lost = lease.Lost()
	}
	if err := errors.Join(ctx.Err(), s.leaseErr()); err != nil {
		return err
	}
	switch {
	case s.config.Checkpoints != nil:
		return s.restore(ctx)
	case s.config.Engine == nil:
		return nil
	}
	if err := s.attach(ctx); err != nil {
		return err
	}
	if err := s.markLease(ctx, false); err != nil {
		return err
	}
	db, err := s.workspace.Start(ctx)
	if err != nil {
		return err
	}
	s.setDB(db)
	db.ReleaseInitial()
	return s.loadSchema()
}

// attach takes the engine's directory, if there is an engine.
func (s *Store) attach(ctx context.Context) (err error) {
	config := s.config
	if config.Engine == nil {
		return nil
	}
	params := engine.Params{Dir: config.Dir, Lease: config.Lease, Slots: config.Slots, Role: engine.OnlyCopy}
	if config.ReadOnly {
		params.Role = engine.Visitor
	} else if config.Checkpoints != nil {
		params.Role = engine.WorkingCopy
	}
	if config.Budget != nil {
		params.Budget = &config.Budget.account
	}
	if s.workspace, err = config.Engine.Attach(ctx, params); err == nil {
		s.stats.Engine = s.workspace.Format()
	}
	return err
}

// markLease tells the daemon whether a timer may give up the lease's directory.
func (s *Store) markLease(ctx context.Context, restorable bool) error {
	if s.config.Lease == nil {
		return nil
	}
	// A mark that is late costs only space, and heartbeats bring it. One that stays could cost the state.
	if err := s.config.Lease.SetRestorable(ctx, restorable); err != nil && !restorable {
		return fmt.Errorf("tell the daemon that the lease holds the only copy: %w", err)
	}
	return nil
}

func (s *Store) setDB(db engine.DB) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.db = db
}

// Close waits for the checkpoints that are still being stored, and frees the store's memory and
// files. A Pebble store without checkpoints first writes its state out. A second call does nothing.
//
// It waits for Config.CloseTimeout, and returns within 10 s after that even if a disk hangs. Its error
// says if the last checkpoint was abandoned, or failed without anyone having waited for it.
func (s *Store) Close() error {
	save := s.isOnlyCopy()
	if err := s.leaseErr(); save && err != nil {
		return errors.Join(fmt.Errorf("recent writes were not saved in %s: %w", s.config.Dir, err), s.close(false))
	}
	return s.close(save)
}

func (s *Store) close(save bool) (err error) {
	if s.closed {
		return nil
	}
	s.closed = true
	defer s.local.close()
	patience := s.config.CloseTimeout
	if s.uploads != nil {
		began := time.Now()
		err = s.uploads.stop(patience)
		patience = max(patience-time.Since(began), 0) // the engine may be ending a long compaction
	}
	db, stuck := s.dropState(), s.uploads != nil && !s.uploads.stopped()
	if db != nil && stuck {
		go func() { // the engine must outlive an upload that is reading from it
			<-s.uploads.done
			_ = db.Close(false)
		}()
	} else if db != nil {
		err = errors.Join(err, s.within(patience+releaseTimeout/2, func() error { return db.Close(save) }))
	}
	if s.workspace != nil {
		err = errors.Join(err, s.within(releaseTimeout/2, s.workspace.Close))
	}
	return err
}

// within gives up on a call to the state's disk.
func (s *Store) within(timeout time.Duration, call func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_, err := deadline.Call(ctx, func() (any, error) { return nil, call() }, nil)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%s did not close within %v; is its disk hung?", s.config.Dir, timeout.Round(100*time.Millisecond))
	}
	return err
}

// dropState lets go of all working state. It returns the DB, if any, for the caller to close.
func (s *Store) dropState() engine.DB {
	for _, st := range s.states {
		st.free()
	}
	db := s.db
	s.states = nil
	s.setDB(nil)
	return db
}

func (s *Store) readable() error {
	if s.closed {
		return ErrClosed
	}
	return nil
}

// isOnlyCopy reports whether the engine's files are all that is kept of the state.
func (s *Store) isOnlyCopy() bool { return s.db != nil && s.config.Checkpoints == nil }

func (s *Store) writable() error {
	switch {
	case s.closed:
		return ErrClosed
	case s.config.ReadOnly:
		return ErrReadOnly
	}
	return s.leaseErr()
}

func (s *Store) leaseErr() error {
	select {
	case <-s.lost:
		return s.config.Lease.Err()
	default:
		return nil
	}
}
