package statebackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

const (
	// maxPending is how many parts may be on their way at once.
	maxPending = 4
	// firstLook is how soon the ledger is read for one who waits for a whole checkpoint. Each later look
	// takes half as long again, up to ledger.RefreshEvery.
	firstLook = 10 * time.Millisecond
)

// uploader stores a slot's parts on a goroutine of its own, strictly one after another.
type uploader struct {
	store   *Store
	room    chan struct{} // one token for each part that is on its way
	queue   chan *upload  // closed by stop
	awaited chan struct{} // see Pending
	closing context.Context
	abandon context.CancelCauseFunc // ends closing
	done    chan struct{}           // closed when the goroutine ends

	// These belong to the store's goroutine.
	nextID uint64
	recent []*Pending // the last is the latest, and all that are not done are here

	// These belong to the uploader's goroutine.
	slot       *ledger.Slot
	base       base
	held       map[uint64]func() // lets go of the local files of a part, by its id
	remembered *ledger.Witness
}

func startUploader(s *Store, slot *ledger.Slot, r *restorer) *uploader {
	u := &uploader{
		store: s, slot: slot, nextID: s.restored.NextID, held: map[uint64]func(){},
		room: make(chan struct{}, maxPending), queue: make(chan *upload, maxPending), done: make(chan struct{}),
		awaited: make(chan struct{}, 1),
	}
	u.closing, u.abandon = context.WithCancelCause(context.Background())
	if r.native != nil {
		if s.restored.Savepoint == "" { // whose files the job's checkpoints must not need
			u.base.set(r.native)
		}
		u.held[s.restored.ID] = s.db.ReleaseInitial
	} else if s.db == nil {
		u.held[s.restored.ID] = func() { s.local.removeCopy(r.reusedCopy) }
	}
	u.remember()
	go u.run()
	return u
}

func (u *uploader) run() {
	defer close(u.done)
	pause := ledger.RefreshEvery
	for {
		var look <-chan time.Time
		if u.slot.Waits() {
			look = time.After(pause)
		}
		select {
		case job, ok := <-u.queue:
			if !ok {
				ctx, cancel := context.WithTimeout(u.closing, releaseTimeout)
				defer cancel()
				u.refresh(ctx)
				u.slot.Leave(ErrClosed)
				return
			}
			part, err := u.upload(job)
			<-u.room
			job.pending.finish(part, err)
		case <-u.awaited:
			pause = firstLook
			u.refresh(u.closing)
		case <-look:
			pause = min(pause+pause/2, ledger.RefreshEvery)
			u.refresh(u.closing)
		}
		if !u.slot.Waits() {
			pause = ledger.RefreshEvery
		}
	}
}

func (u *uploader) refresh(ctx context.Context) {
	if err := u.store.leaseErr(); err != nil {
		u.slot.Leave(err)
		return
	}
	_ = u.slot.Refresh(ctx) // the next part does the same, and reports what stands in the way
	u.remember()
}

// reserve waits for room for one more part. Follow it with enqueue or unreserve.
func (u *uploader) reserve(ctx context.Context) error {
	select {
	case u.room <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%d earlier checkpoints are still being stored: %w", maxPending, ctx.Err())
	}
}

func (u *uploader) unreserve() { <-u.room }

func (u *uploader) enqueue(job *upload) *Pending {
	job.pending = &Pending{id: job.manifest.ID, done: make(chan struct{}), awaited: u.awaited}
	job.pending.whole, job.pending.decide = context.WithCancelCause(u.closing)
	u.recent = append(u.recent[max(len(u.recent)-maxPending, 0):], job.pending)
	u.queue <- job
	return job.pending
}

// stop waits for the parts that are on their way, and then abandons them.
func (u *uploader) stop(patience time.Duration) error {
	close(u.queue)
	abandoned := fmt.Errorf("abandoned after %v: %w", patience, ErrClosed)
	defer u.abandon(abandoned)
	defer time.AfterFunc(patience, func() { u.abandon(abandoned) }).Stop()
	select {
	case <-u.done:
	case <-time.After(patience + releaseTimeout):
		for _, p := range u.recent {
			p.finish(PartInfo{}, fmt.Errorf("checkpoint %d: %w; is a disk hung?", p.id, abandoned))
		}
	}
	if n := len(u.recent); n > 0 && !u.recent[n-1].told.Load() {
		return u.recent[n-1].err
	}
	return nil
}

func (u *uploader) stopped() bool {
	select {
	case <-u.done:
		return true
	default:
		return false
	}
}

func (u *uploader) upload(job *upload) (PartInfo, error) {
	ctx, cancel := context.WithCancelCause(job.ctx)
	defer cancel(nil)
	defer context.AfterFunc(u.closing, func() { cancel(context.Cause(u.closing)) })()
	s, m := u.store, job.manifest
	put, release := u.putPortable, func() { s.local.removeCopy(s.local.copyName(m.ID)) }
	if job.capture != nil {
		put, release = u.putNative, job.capture.Release
	}
	err := cmp.Or(ctx.Err(), s.leaseErr())
	if err == nil {
		err = u.slot.Store(ctx, m, func(ctx context.Context, object func(string, bool) string) error {
			err := cmp.Or(put(ctx, job, object), ctx.Err(), s.leaseErr())
			if err == nil {
				u.base.set(m)
			}
			return err
		}, job.pending.settle)
	}
	job.releaseSnapshot()
	if err != nil {
		job.pending.settle(err)
		release()
		s.count(func(stats *Stats) { stats.FailedCheckpoints++ })
		return PartInfo{}, fmt.Errorf("checkpoint %d: %w", m.ID, cmp.Or(context.Cause(ctx), err))
	}
	part, duration := describePart(m), time.Since(job.began)
	u.held[m.ID] = release
	cleanupErr := u.slot.Tidy(ctx)
	u.remember()
	u.releaseOld()
	if s.Stats().Checkpoints == 0 {
		u.removeOtherEngine(job)
	}
	s.count(func(stats *Stats) {
		stats.Checkpoints++
		stats.UploadedBytes += m.Uploaded
		stats.LastID, stats.LastTime, stats.LastBytes = m.ID, m.Time, part.Bytes
		stats.LastPause, stats.LastDuration = job.pause, duration
		if cleanupErr != nil && !errors.Is(cleanupErr, ErrFenced) {
			stats.FailedCleanups++
		}
	})
	return part, nil
}

func (u *uploader) removeOtherEngine(job *upload) {
	if job.onHeap {
		u.store.local.removeEngineFiles()
	} else {
		u.store.local.removeCopies()
	}
}

// remember keeps the witness up to date.
func (u *uploader) remember() {
	config, seen := u.store.config, u.slot.Seen()
	if endsWithProcess(config.Checkpoints, u.slot.Lasting) {
		seen = ledger.Witness{}
	}
	if u.remembered == nil || *u.remembered != seen {
		u.store.local.remember(witness{config.Job, config.Operator, seen})
		u.remembered = &seen
	}
}

// releaseOld lets go of the local files that no restart would use.
func (u *uploader) releaseOld() {
	head, held := u.slot.Head(), slices.Sorted(maps.Keys(u.held))
	for i, old := range held {
		// The previous part's checkpoint may yet complete before this one's does.
		if old < head || old != head && i < len(held)-2 {
			u.held[old]()
			delete(u.held, old)
		}
	}
}

func (u *uploader) putPortable(ctx context.Context, job *upload, object func(string, bool) string) error {
	return putRecords(ctx, u.slot.Folder, job.manifest, object(archive.PortableFile, false), func(w io.Writer) error {
		local := &localCopy{}
		if job.onHeap {
			local = u.store.local.createCopy(job.manifest.ID)
		}
		defer local.Close()
		defer job.releaseSnapshot()
		return archive.WriteRecords(io.MultiWriter(w, local), job.snapshot.Each)
	})
}

// putRecords stores what write makes as a part's one portable file.
func putRecords(ctx context.Context, folder archive.Folder, m *archive.Manifest, object string, write func(io.Writer) error) error {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(writer)
		writer.CloseWithError(err)
		written <- err
	}()
	f, err := folder.Put(ctx, archive.File{Name: archive.PortableFile, Object: object}, reader)
	reader.Close()
	writeErr := <-written
	m.Form, m.Files, m.Uploaded = archive.Portable, []archive.File{f}, f.Size
	if errors.Is(writeErr, ErrCorrupt) { // which a store need not pass on
		return writeErr
	}
	return cmp.Or(err, writeErr)
}

func (u *uploader) putNative(ctx context.Context, job *upload, object func(string, bool) string) error {
	m, names := job.manifest, job.capture.Names()
	if err := job.capture.Check(); err != nil {
		return err
	}
	stored, err := u.base.reusable(ctx, u.slot.Folder, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !job.capture.Immutable(name) }))
	if err != nil {
		return err
	}
	m.Files = make([]archive.File, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(archive.Transfers)
	for i, name := range names {
		if f, ok := stored[name]; ok {
			m.Files[i] = f
			continue
		}
		group.Go(func() error {
			r, err := job.capture.Open(name)
			if err != nil {
				return err
			}
			defer r.Close()
			m.Files[i], err = u.slot.Folder.Put(ctx, archive.File{Name: name, Object: object(name, job.capture.Immutable(name))}, r)
			return err
		})
	}
	err = group.Wait()
	for _, f := range m.Files {
		if f != stored[f.Name] {
			m.Uploaded += f.Size
		}
	}
	return err
}
