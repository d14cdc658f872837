package statebackend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// maxOffset bounds what a manifest carries for the caller.
const maxOffset = 1 << 20

// Pending is a slot's part of a checkpoint on its way to the checkpoint store.
type Pending struct {
	done chan struct{}
	part PartInfo
	err  error
}

// Done is closed when the part is stored or has failed.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Wait returns the part once it is stored. The context bounds only the wait. After an error the
// state and the earlier checkpoints are as they were.
func (p *Pending) Wait(ctx context.Context) (PartInfo, error) {
	select {
	case <-p.done:
		return p.part, p.err
	case <-ctx.Done():
		return PartInfo{}, ctx.Err()
	}
}

// Checkpoint fixes the state as it is now and stores it in the background, while the caller goes
// on. Cancelling the context abandons it. Pebble stores only the files that are new.
//
// Every slot must use the same id for the same checkpoint. Ids rise, from Restored.NextID or above.
// The offset, of up to 1 MiB, is the caller's position in its source, and comes back in Restored.
// Parts are stored in order; while four are pending, the call waits.
func (s *Store) Checkpoint(ctx context.Context, id uint64, offset []byte) (*Pending, error) {
	return s.checkpoint(ctx, id, offset, s.db == nil)
}

// PortableCheckpoint is Checkpoint in a form that every engine can restore, and is never
// incremental. The heap's checkpoints always have this form.
func (s *Store) PortableCheckpoint(ctx context.Context, id uint64, offset []byte) (*Pending, error) {
	return s.checkpoint(ctx, id, offset, true)
}

func (s *Store) checkpoint(ctx context.Context, id uint64, offset []byte, portable bool) (_ *Pending, err error) {
	defer func() {
		if err != nil {
			s.count(func(stats *Stats) { stats.FailedCheckpoints++ })
			err = fmt.Errorf("checkpoint %d: %w", id, err)
		}
	}()
	config, began := s.config, time.Now()
	switch err := errors.Join(ctx.Err(), s.writable()); {
	case err != nil:
		return nil, err
	case config.Checkpoints == nil:
		return nil, errors.New("it has nowhere to go; set Config.Checkpoints")
	case id < s.uploads.nextID || id > math.MaxInt64:
		return nil, fmt.Errorf("ids must rise, and stay below 2^63; use %d or higher", s.uploads.nextID)
	case len(offset) > maxOffset:
		return nil, fmt.Errorf("the offset has %d bytes, over the limit of %d; keep larger data in a state", len(offset), maxOffset)
	}
	if err := s.uploads.admit(ctx); err != nil {
		return nil, err
	}
	s.uploads.nextID = id + 1
	job := &upload{began: began, manifest: &archive.Manifest{
		Job: config.Job, Operator: config.Operator, Peers: config.Peers,
		ID: id, Slot: config.Slot, Slots: config.Slots,
		Time: config.Now().UTC(), Form: archive.Portable, Offset: bytes.Clone(offset), States: s.describeStates(),
	}}
	switch {
	case s.db == nil:
		job.snapshot = s.snapshot()
	case portable:
		job.snapshot, err = s.db.Snapshot()
	default:
		job.manifest.Form = s.workspace.Format()
		job.capture, err = s.db.Capture(ctx)
	}
	if err != nil {
		s.uploads.leave()
		return nil, err
	}
	job.pause = time.Since(began)
	return s.uploads.start(ctx, job), nil
}

// upload is a part that has been fixed: as a snapshot if it is portable, else as a capture.
type upload struct {
	manifest *archive.Manifest
	snapshot engine.Snapshot
	capture  engine.Capture
	began    time.Time
	pause    time.Duration
}
