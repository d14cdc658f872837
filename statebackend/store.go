package statebackend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Store is the named states of one slot of one operator.
type Store struct {
	config Config
	groups groupRange
	run    string          // sets this store's files apart from those of earlier attempts
	lost   <-chan struct{} // nil without a lease
	closed bool
	states []*state

	workspace engine.Workspace // nil on the heap
	db        engine.DB        // nil on the heap
	local     localCopies      // of a heap store with a directory
	heapBytes atomic.Int64

	restored   Restored
	reusedCopy string // the local copy that the restore read, if any
	uploads    uploader

	mu    sync.Mutex
	stats Stats
}

// Open opens a store, and restores it if there is a complete checkpoint. With checkpoints, the
// state is exactly that of the checkpoint: later writes that the directory may hold are dropped,
// because the source will replay them. The context bounds only this call.
func Open(ctx context.Context, config Config) (*Store, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("statebackend.Config: %w", err)
	}
	s := &Store{config: config, groups: groupsOf(config.Slot, config.Slots), run: strings.ToLower(rand.Text()[:12])}
	s.stats = Stats{Job: config.Job, Operator: config.Operator, Slot: config.Slot, Engine: "heap", Budget: config.Budget}
	s.uploads.init(s)
	if err := s.open(ctx); err != nil {
		_ = s.close(false)
		return nil, fmt.Errorf("open the state of %q, operator %q, slot %d: %w", config.Job, config.Operator, config.Slot, err)
	}
	return s, nil
}

func (s *Store) open(ctx context.Context) (err error) {
	config := s.config
	if config.Lease != nil {
		s.lost = config.Lease.Lost()
	}
	if err := errors.Join(ctx.Err(), s.writable()); err != nil {
		return err
	}
	if config.Engine != nil {
		params := engine.Params{Dir: config.Dir, Lease: config.Lease, Slots: config.Slots, Checkpointed: config.Checkpoints != nil}
		if config.Budget != nil {
			params.Budget = &config.Budget.account
		}
		if s.workspace, err = config.Engine.Attach(ctx, params); err != nil {
			return err
		}
		s.stats.Engine = s.workspace.Format()
	} else if config.Dir != "" {
		s.local = newLocalCopies(config.Dir, s.run)
	}
	switch {
	case config.Checkpoints != nil:
		return s.restore(ctx)
	case s.workspace != nil:
		if s.db, err = s.workspace.Start(ctx); err != nil {
			return err
		}
		s.db.ReleaseInitial()
		return s.loadSchema()
	}
	return nil
}

// Close abandons checkpoints that are still being stored, and frees the store's memory and files.
// A Pebble store without checkpoints first writes its state out. A second call does nothing.
func (s *Store) Close() error {
	save := s.db != nil && s.config.Checkpoints == nil
	if err := s.leaseErr(); save && err != nil {
		return errors.Join(fmt.Errorf("recent writes were not saved in %s: %w", s.config.Dir, err), s.close(false))
	}
	return s.close(save)
}

func (s *Store) close(save bool) error {
	if s.closed {
		return nil
	}
	s.closed = true
	s.uploads.stop()
	err := s.discard(save)
	if s.workspace != nil {
		err = errors.Join(err, s.workspace.Close())
	}
	return err
}

// discard lets go of all working state.
func (s *Store) discard(save bool) error {
	for _, st := range s.states {
		st.meter.force(-st.meter.bytes)
	}
	s.mu.Lock()
	db := s.db
	s.db, s.states = nil, nil
	s.mu.Unlock()
	if db == nil {
		return nil
	}
	return db.Close(save)
}

func (s *Store) readable() error {
	if s.closed {
		return ErrClosed
	}
	return nil
}

func (s *Store) writable() error {
	if s.closed || s.lost != nil {
		return s.whyNotWritable()
	}
	return nil
}

func (s *Store) whyNotWritable() error {
	if s.closed {
		return ErrClosed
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
