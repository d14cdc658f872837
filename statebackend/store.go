package statebackend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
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
		if err := s.restore(ctx); err != nil {
			return err
		}
		// An earlier attempt's part must not complete a checkpoint together with the parts of this one.
		return s.uploads.withdraw(ctx, 0)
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
// A second call does nothing.
func (s *Store) Close() error {
	return s.close(s.config.Checkpoints == nil && s.writable() == nil)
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

// Stats describes a store at one moment.
type Stats struct {
	Job, Operator string
	Slot          int
	// Engine is "heap" or "pebble".
	Engine string
	// StateBytes estimates the state's size: in memory for the heap, on disk for Pebble.
	StateBytes int64
	// Budget is that of the Config, and may be nil.
	Budget *Budget

	// Checkpoints and FailedCheckpoints count this slot's parts since Open.
	Checkpoints, FailedCheckpoints int64
	// FailedCleanups counts the times that old checkpoints could not be deleted. The next
	// checkpoint tries again.
	FailedCleanups int64
	UploadedBytes  int64

	// These describe the latest part that was stored. Pause is how long Checkpoint took to return.
	LastID                  uint64
	LastTime                time.Time
	LastBytes               int64
	LastPause, LastDuration time.Duration
}

// Stats is safe to call from any goroutine, even after Close.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.StateBytes = s.heapBytes.Load()
	if s.db != nil {
		stats.StateBytes = s.db.Size()
	}
	return stats
}

// schema is what a Pebble store without checkpoints knows of itself, under the unused state id 0.
type schema struct {
	Slot   int             `json:"slot"`
	Slots  int             `json:"slots"`
	States []archive.State `json:"states"`
}

const schemaKey = "\x00\x00schema"

func (s *Store) saveSchema() error {
	if s.db == nil || s.config.Checkpoints != nil {
		return nil
	}
	data, err := archive.Seal(schema{s.config.Slot, s.config.Slots, s.describeStates()})
	if err != nil {
		return err
	}
	return s.db.Set([]byte(schemaKey), data)
}

func (s *Store) loadSchema() error {
	data, ok, err := s.db.Get([]byte(schemaKey))
	if !ok {
		return err
	}
	var saved schema
	if err := archive.Unseal(data, &saved); err != nil {
		return fmt.Errorf("the list of states in %s: %w", s.config.Dir, err)
	}
	if saved.Slot != s.config.Slot || saved.Slots != s.config.Slots {
		return fmt.Errorf("%s holds slot %d of %d, not slot %d of %d; only a checkpoint can be rescaled",
			s.config.Dir, saved.Slot, saved.Slots, s.config.Slot, s.config.Slots)
	}
	s.adopt(saved.States)
	return nil
}
