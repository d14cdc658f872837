package statebackend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// maxOffset bounds what a manifest carries for the caller.
const maxOffset = 1 << 20

// Pending is a slot's part of a checkpoint on its way to the checkpoint store.
type Pending struct {
	id   uint64
	done chan struct{}
	once sync.Once
	part PartInfo
	err  error
	told atomic.Bool // Wait has returned the result

	// whole ends once the fate of the whole checkpoint is known. Its cause is errComplete, or a failure.
	whole   context.Context
	decide  context.CancelCauseFunc
	awaited chan<- struct{} // tells the uploader that somebody waits for that
}

var errComplete = errors.New("complete")

func (p *Pending) finish(part PartInfo, err error) {
	p.once.Do(func() {
		p.part, p.err = part, err
		close(p.done)
	})
}

func (p *Pending) settle(err error) { p.decide(cmp.Or(err, errComplete)) }

// Done is closed when the part is stored or has failed.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Wait returns the part once it is stored. The context bounds only the wait. After an error the
// state is as it was, and a restore gives an earlier checkpoint, or this one if only a reply was lost.
func (p *Pending) Wait(ctx context.Context) (PartInfo, error) {
	select {
	case <-p.done:
		p.told.Store(true)
		return p.part, p.err
	case <-ctx.Done():
		return PartInfo{}, ctx.Err()
	}
}

// WaitComplete returns nil once the whole checkpoint is complete, with the parts of every slot and
// peer, or a later one of this store is. No restart goes back before it then, so a sink may commit
// what it wrote up to it. The context bounds only the wait.
//
// After an error, commit nothing yet: a later checkpoint, or Restored.ID at the next start, will tell.
// Close ends the wait with ErrClosed.
func (p *Pending) WaitComplete(ctx context.Context) error {
	if _, err := p.Wait(ctx); err != nil {
		return err
	}
	select {
	case p.awaited <- struct{}{}:
	default:
	}
	select {
	case <-p.whole.Done():
	case <-ctx.Done():
		return fmt.Errorf("checkpoint %d still waits for other slots: %w", p.id, ctx.Err())
	}
	if err := context.Cause(p.whole); !errors.Is(err, errComplete) {
		return fmt.Errorf("checkpoint %d is not known to be complete: %w", p.id, err)
	}
	return nil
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
	case id < s.uploads.nextID || id > archive.MaxID:
		return nil, fmt.Errorf("ids must rise, and stay below 2^63; use %d or higher", s.uploads.nextID)
	case len(offset) > maxOffset:
		return nil, fmt.Errorf("the offset has %d bytes, over the limit of %d; keep larger data in a state", len(offset), maxOffset)
	}
	if err := s.putBackHot(); err != nil {
		return nil, err
	}
	if err := s.uploads.reserve(ctx); err != nil {
		return nil, err
	}
	s.uploads.nextID = id + 1
	job := &upload{ctx: ctx, began: began, onHeap: s.db == nil, manifest: &archive.Manifest{
		Job: config.Job, Operator: config.Operator, Peers: config.Peers,
		ID: id, Slot: config.Slot, Slots: config.Slots,
		Time: began.UTC(), Form: archive.Portable, Offset: bytes.Clone(offset), States: s.describeStates(),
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
		s.uploads.unreserve()
		return nil, err
	}
	job.pause = time.Since(began)
	return s.uploads.enqueue(job), nil
}

// upload is a part that has been fixed: as a snapshot if it is portable, else as a capture.
type upload struct {
	manifest *archive.Manifest
	snapshot engine.Snapshot
	capture  engine.Capture
	began    time.Time
	pause    time.Duration
	onHeap   bool
	ctx      context.Context
	pending  *Pending
}

// releaseSnapshot may be called again.
func (u *upload) releaseSnapshot() {
	if release := u.snapshot.Release; release != nil {
		u.snapshot = engine.Snapshot{}
		release()
	}
}
