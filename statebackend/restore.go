package statebackend

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
)

// Restored says what Open restored.
type Restored struct {
	// ID is the checkpoint's, or 0 if there was none and the store is empty.
	ID uint64
	// NextID is the lowest id that the next checkpoint may have, or 0 without Config.Checkpoints.
	NextID uint64
	// Offset is what this slot gave to Checkpoint. After a rescale it is what all the old slots
	// gave, or nil if they differ.
	Offset []byte
	// Offsets has the offset of each slot that took the checkpoint.
	Offsets [][]byte
	// Skipped says why each newer checkpoint could not be restored. Log these. Other slots may have
	// restored one of them: see LatestCheckpoint.
	Skipped []error
	// FetchedBytes came from the checkpoint store, and ReusedBytes from the local directory.
	FetchedBytes, ReusedBytes int64
}

// Restored says what Open restored. Do not change its slices.
func (s *Store) Restored() Restored { return s.restored }

// withdrawEarlierAttempt deletes this slot's parts of incomplete checkpoints, which must not
// complete together with the parts of this attempt. It comes before the restore, because until then
// another slot may complete one of them and retire the checkpoint that is being read.
func (s *Store) withdrawEarlierAttempt(ctx context.Context) error {
	catalog, err := s.uploads.archive.Scan(ctx)
	if err != nil {
		return err
	}
	if wanted := s.config.RestoreID; wanted != 0 {
		// Whoever asks for an incomplete checkpoint may yet bring its other parts.
		if _, err := s.completeParts(ctx, catalog, wanted); err != nil {
			return fmt.Errorf("checkpoint %d: %w", wanted, err)
		}
	}
	s.restored.NextID = 1
	for _, c := range catalog.Checkpoints {
		if _, err := s.completeParts(ctx, catalog, c.ID); err == nil || isUnreadable(err) {
			s.restored.NextID = c.ID + 1
			break
		} else if !errors.Is(err, ErrNoCheckpoint) {
			return fmt.Errorf("checkpoint %d: %w", c.ID, err)
		}
	}
	return catalog.Withdraw(ctx, s.uploads.owner(), 0)
}

// completeParts does not wait for an operator that has left the job.
func (s *Store) completeParts(ctx context.Context, catalog *archive.Catalog, id uint64) ([]*archive.Manifest, error) {
	return completeParts(ctx, catalog, id, func(peer string) bool { return !slices.Contains(s.config.Peers, peer) })
}

func (s *Store) restore(ctx context.Context) error {
	if err := s.withdrawEarlierAttempt(ctx); err != nil {
		return err
	}
	catalog, err := s.uploads.archive.Scan(ctx)
	if err != nil {
		return err
	}
	wanted, result := s.config.RestoreID, &s.restored
	for _, c := range catalog.Checkpoints {
		parts, err := s.completeParts(ctx, catalog, c.ID)
		if errors.Is(err, ErrNoCheckpoint) {
			continue
		}
		result.NextID = max(result.NextID, c.ID+1)
		if wanted != 0 && c.ID != wanted {
			continue
		}
		if err == nil {
			err = s.restoreParts(ctx, parts)
		}
		if err == nil {
			s.finishRestore(parts)
			return nil
		}
		// Anything but corruption may pass, and is no reason to go back in time.
		if err = fmt.Errorf("checkpoint %d: %w", c.ID, err); wanted != 0 || !errors.Is(err, ErrCorrupt) {
			return err
		}
		result.Skipped = append(result.Skipped, err)
		if err := s.discard(false); err != nil {
			return err
		}
	}
	if wanted != 0 {
		return fmt.Errorf("checkpoint %d: %w; it has just been retired", wanted, ErrNoCheckpoint)
	}
	if len(result.Skipped) > 0 {
		return fmt.Errorf("no checkpoint can be restored; to start empty, delete them or use another job name: %w", errors.Join(result.Skipped...))
	}
	s.uploads.nextID = result.NextID
	s.local.keepOnly("")
	return s.startEmpty(ctx)
}

func (s *Store) finishRestore(parts []*archive.Manifest) {
	result := &s.restored
	result.ID, s.uploads.nextID = parts[0].ID, result.NextID
	for _, part := range parts {
		result.Offsets = append(result.Offsets, part.Offset)
	}
	if s.db == nil {
		s.local.keepOnly(s.reusedCopy)
		s.uploads.held[result.ID] = func() { s.local.removeFile(s.reusedCopy) }
	}
	if len(parts) == s.config.Slots {
		result.Offset = parts[s.config.Slot].Offset
	} else if first := parts[0].Offset; !slices.ContainsFunc(result.Offsets, func(o []byte) bool { return string(o) != string(first) }) {
		result.Offset = first
	}
}

func (s *Store) startEmpty(ctx context.Context) error {
	if s.workspace == nil {
		return nil
	}
	return s.start(ctx, nil)
}

// start opens the engine on just these files.
func (s *Store) start(ctx context.Context, files []archive.File) (err error) {
	if err = s.gather(ctx, s.workspace.Working(), files); err == nil {
		s.db, err = s.workspace.Start(ctx)
	}
	return err
}

func (s *Store) restoreParts(ctx context.Context, parts []*archive.Manifest) error {
	if len(parts) == s.config.Slots && s.isNative(parts[s.config.Slot]) {
		return s.restoreFiles(ctx, parts[s.config.Slot])
	}
	if err := s.startEmpty(ctx); err != nil {
		return err
	}
	for _, part := range parts {
		if s.groups.overlaps(groupsOf(part.Slot, part.Slots)) {
			if err := s.restoreRecords(ctx, part); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) isNative(part *archive.Manifest) bool {
	return s.workspace != nil && part.Form == s.workspace.Format()
}

// restoreFiles starts the engine on a part's own files, so the next checkpoint is incremental.
func (s *Store) restoreFiles(ctx context.Context, part *archive.Manifest) error {
	if err := s.start(ctx, part.Files); err != nil {
		return err
	}
	s.adopt(part.States)
	s.uploads.setBase(part)
	s.uploads.held[part.ID] = s.db.ReleaseInitial
	return nil
}

// gather makes a folder hold just these files. It fetches those that are not there already.
func (s *Store) gather(ctx context.Context, folder engine.Folder, files []archive.File) error {
	names, err := folder.List()
	if err != nil {
		return err
	}
	missing := map[string]archive.File{}
	for _, f := range files {
		missing[f.Name] = f
	}
	for _, name := range names {
		// A name proves nothing: the engine may have used it again since the checkpoint.
		if f, ok := missing[name]; ok && checkFile(ctx, folder.Open, name, f, nil) == nil {
			delete(missing, name)
			s.restored.ReusedBytes += f.Size
		} else if err := ctx.Err(); err != nil {
			return err
		} else if err := folder.Remove(name); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(archive.Transfers)
	for _, f := range missing {
		s.restored.FetchedBytes += f.Size
		group.Go(func() error {
			return s.uploads.archive.Get(ctx, f, func(r io.Reader) error { return folder.Write(f.Name, r) })
		})
	}
	return group.Wait()
}

// checkFile passes a local file to use, which may be nil, and compares it with f.
func checkFile(ctx context.Context, open func(string) (io.ReadCloser, error), name string, f archive.File, use func(io.Reader) error) error {
	r, err := open(name)
	if err != nil {
		return err
	}
	defer r.Close()
	return archive.Check(ctx, f, r, use)
}

// restoreRecords copies this slot's records from a part.
func (s *Store) restoreRecords(ctx context.Context, part *archive.Manifest) error {
	states := map[uint16]*state{} // by the part's ids, which may differ from slot to slot
	var spans []engine.Span
	for _, described := range part.States {
		st, err := s.register(described)
		if err != nil {
			return inState(described.Name, err)
		}
		states[described.ID] = st
		spans = append(spans, engine.Span{Lower: appendHeader(nil, described.ID, s.groups.first), Upper: appendHeader(nil, described.ID, s.groups.end)})
	}
	var record []byte
	take := func(key, value []byte) error {
		if len(key) < headerSize || states[idOfRecord(key)] == nil {
			return fmt.Errorf("%w: a record belongs to no state", ErrCorrupt)
		}
		if !s.groups.has(groupOfRecord(key)) {
			return nil
		}
		st := states[idOfRecord(key)]
		record = append(binary.BigEndian.AppendUint16(record[:0], st.ID), key[2:]...)
		if s.db != nil {
			return s.db.Set(record, value)
		}
		if err := st.meter.charge(int64(len(record) + len(value) + 2)); err != nil {
			return inState(st.Name, err)
		}
		st.dormant.add(record, value)
		return nil
	}
	switch {
	case part.Form == archive.Portable:
		return s.readPortable(ctx, part.Files[0], take)
	case s.isNative(part):
		scratch := s.workspace.Scratch()
		err := s.gather(ctx, scratch, part.Files)
		if err == nil {
			err = s.workspace.ReadScratch(ctx, spans, take)
		}
		return cmp.Or(err, s.gather(ctx, scratch, nil))
	}
	return fmt.Errorf("it is in the %s engine's own form; restore it there and call PortableCheckpoint", part.Form)
}

func (s *Store) readPortable(ctx context.Context, f archive.File, take func(key, value []byte) error) error {
	read := func(r io.Reader) error { return archive.ReadRecords(r, take) }
	for _, name := range s.local.list() {
		if checkFile(ctx, s.local.open, name, f, nil) == nil {
			s.restored.ReusedBytes += f.Size
			s.reusedCopy = name
			return checkFile(ctx, s.local.open, name, f, read)
		}
	}
	s.restored.FetchedBytes += f.Size
	return s.uploads.archive.Get(ctx, f, read)
}
