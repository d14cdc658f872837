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

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
)

const (
	maxPending = 4
	// maxAhead is how many of a slot's parts may wait for those of other slots.
	maxAhead = 8
	// abandonTimeout bounds the clean-up after a failed part. What it leaves, retention deletes.
	abandonTimeout = 2 * time.Second
)

// uploader stores a slot's parts, strictly one after another: retention depends on that.
type uploader struct {
	store   *Store
	archive archive.Archive
	closing context.Context
	close   context.CancelFunc
	pending chan struct{} // one token for each part

	// These belong to the store's goroutine.
	nextID uint64
	last   *Pending

	// These belong to the part whose turn it is.
	base map[string]archive.File // the files of the previous part, by name
	held map[uint64]func()       // lets go of the local files of a part, by its id
}

func (u *uploader) init(s *Store) {
	u.store, u.archive = s, archive.New(s.config.Checkpoints, s.config.Job, s.config.Operator)
	u.closing, u.close = context.WithCancel(context.Background())
	u.pending, u.held = make(chan struct{}, maxPending), map[uint64]func(){}
}

func (u *uploader) admit(ctx context.Context) error {
	select {
	case u.pending <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%d earlier checkpoints are still being stored: %w", maxPending, ctx.Err())
	}
}

func (u *uploader) leave() { <-u.pending }

func (u *uploader) stop() {
	u.close()
	if u.last != nil {
		<-u.last.done
	}
}

func (u *uploader) setBase(m *archive.Manifest) {
	u.base = map[string]archive.File{}
	for _, f := range m.Files {
		u.base[f.Name] = f
	}
}

func (u *uploader) start(ctx context.Context, job *upload) *Pending {
	previous, p := u.last, &Pending{done: make(chan struct{})}
	u.last = p
	go func() {
		defer close(p.done)
		defer u.leave()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(u.closing, func() { cancel(ErrClosed) })()
		if previous != nil {
			<-previous.done
		}
		m := job.manifest
		release := func() { u.store.local.remove(m.ID) }
		if job.capture != nil {
			release = job.capture.Release
		}
		if err := u.put(ctx, job); err != nil {
			release()
			if limit, ok := errors.AsType[*checkpoint.LimitError](err); ok && limit.Checkpoint == "" {
				// Only a checkpoint that completes retires others, so a store full of parts would stay full.
				_ = u.withdraw(ctx)
			}
			p.err = fmt.Errorf("checkpoint %d: %w", m.ID, cmp.Or(context.Cause(ctx), err))
			u.store.count(func(stats *Stats) { stats.FailedCheckpoints++ })
			return
		}
		u.setBase(m)
		u.held[m.ID] = release
		p.part = describePart(m)
		duration := time.Since(job.began)
		cleanupErr := u.retire(ctx, m.ID)
		u.store.count(func(stats *Stats) {
			stats.Checkpoints++
			stats.UploadedBytes += m.Uploaded
			stats.LastID, stats.LastTime, stats.LastBytes = m.ID, m.Time, p.part.Bytes
			stats.LastPause, stats.LastDuration = job.pause, duration
			if cleanupErr != nil {
				stats.FailedCleanups++
			}
		})
	}()
	return p
}

// put stores a part's files and then its manifest.
func (u *uploader) put(ctx context.Context, job *upload) error {
	m, putFiles := job.manifest, u.putNative
	if m.Form == archive.Portable {
		putFiles = u.putPortable
	}
	err := putFiles(ctx, job)
	// A holder that has lost its lease must not replace its successor's part.
	if err = cmp.Or(err, ctx.Err(), u.store.leaseErr()); err != nil {
		u.abandon(ctx, m)
		return err
	}
	// The manifest may arrive although this fails. So its files stay, and the next part cannot count
	// on earlier files that it does not name: retention may take those at any time.
	if err = u.archive.Commit(ctx, m); err != nil {
		maps.DeleteFunc(u.base, func(_ string, f archive.File) bool { return !slices.Contains(m.Files, f) })
	}
	return err
}

func (u *uploader) abandon(ctx context.Context, m *archive.Manifest) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	for _, f := range m.Files {
		if f.Object != "" && f != u.base[f.Name] {
			_ = u.archive.Delete(ctx, f.Object)
		}
	}
}

func (u *uploader) putPortable(ctx context.Context, job *upload) error {
	m := job.manifest
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		local := u.store.local.create(m.ID)
		err := archive.WriteRecords(io.MultiWriter(writer, local), job.snapshot.Each)
		job.snapshot.Release()
		local.finish()
		writer.CloseWithError(err)
		written <- err
	}()
	f := archive.File{Name: archive.PortableFile, Object: archive.ObjectName(m, u.store.run, archive.PortableFile, false)}
	f, err := u.archive.Put(ctx, f, reader)
	reader.Close()
	writeErr := <-written
	m.Files, m.Uploaded = []archive.File{f}, f.Size
	return cmp.Or(err, writeErr)
}

func (u *uploader) putNative(ctx context.Context, job *upload) error {
	m, names := job.manifest, job.capture.Names()
	// A file counts as stored only if it still is: a coordinator may have restarted since.
	stored, err := u.archive.Scan(ctx)
	if err != nil {
		return err
	}
	m.Files = make([]archive.File, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(archive.Transfers)
	for i, name := range names {
		shared := job.capture.Immutable(name)
		if f, ok := u.base[name]; ok && shared && stored.Has(f) {
			m.Files[i] = f
			continue
		}
		group.Go(func() error {
			r, err := job.capture.Open(name)
			if err != nil {
				return err
			}
			defer r.Close()
			m.Files[i], err = u.archive.Put(ctx, archive.File{Name: name, Object: archive.ObjectName(m, u.store.run, name, shared)}, r)
			return err
		})
	}
	err = group.Wait()
	for _, f := range m.Files {
		if f != u.base[f.Name] {
			m.Uploaded += f.Size
		}
	}
	return err
}

// retire lets go of the local files that no restart would use, and deletes old checkpoints if this
// part was the one to complete its checkpoint.
func (u *uploader) retire(ctx context.Context, id uint64) error {
	config := u.store.config
	var complete []uint64
	catalog, err := u.archive.Scan(ctx)
	if err == nil {
		complete, err = catalog.Complete(ctx, config.Peers)
	}
	var newest uint64
	if len(complete) > 0 {
		newest = complete[0]
	}
	held := slices.Sorted(maps.Keys(u.held))
	for i, old := range held {
		// The previous part's checkpoint may yet complete before this one's does.
		if old < newest || old != newest && i < len(held)-2 {
			u.held[old]()
			delete(u.held, old)
		}
	}
	if err == nil && newest < id {
		err = catalog.Withdraw(ctx, u.owner(), maxAhead)
	}
	// With peers, the last part may be another operator's, and then nobody here would ever see the
	// newest checkpoint complete. Any that this run took part in will do.
	if newest < u.store.restored.NextID || newest != id && len(config.Peers) == 0 {
		return err
	}
	return cmp.Or(err, catalog.Retire(ctx, complete[:min(len(complete), config.Keep)]))
}

func (u *uploader) owner() archive.Owner {
	config := u.store.config
	return archive.Owner{Slot: config.Slot, Slots: config.Slots, Peers: config.Peers, FirstID: u.store.restored.NextID}
}

// withdraw deletes this slot's parts of incomplete checkpoints.
func (u *uploader) withdraw(ctx context.Context) error {
	catalog, err := u.archive.Scan(ctx)
	if err != nil {
		return err
	}
	return catalog.Withdraw(ctx, u.owner(), 0)
}
