package statebackend

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/engine"
	"github.com/allocd/allocd/statebackend/internal/ledger"
)

// Restored says what Open restored.
type Restored struct {
	// ID is the checkpoint's, or 0 if there was none and the store is empty.
	ID uint64
	// Savepoint names the savepoint that was restored, if one was. ID is then that of the checkpoint it copies.
	Savepoint string
	// NextID is the lowest id that the next checkpoint may have, or 0 without Config.Checkpoints.
	NextID uint64
	// Offset is what this slot gave to Checkpoint. After a rescale it is what all the old slots gave;
	// if they differ, see Config.TakeOffsets.
	Offset []byte
	// Offsets has the offset of each slot that took the checkpoint.
	Offsets [][]byte
	// Skipped says why each newer checkpoint could not be restored. Log these.
	Skipped []error
	// FetchedBytes came from the checkpoint store, and ReusedBytes from the local directory.
	FetchedBytes, ReusedBytes int64
}

// Restored says what Open restored. Do not change its slices.
func (s *Store) Restored() Restored { return s.restored }

// restore loads the checkpoint that the ledger chooses, and makes the store ready to take the next.
func (s *Store) restore(ctx context.Context) (err error) {
	config, lasting := s.config, true
	if store, ok := config.Checkpoints.(checkpoint.Volatile); ok {
		if lasting, err = store.Lasting(ctx); err != nil {
			return err
		}
	}
	var seen ledger.Witness
	if !endsWithProcess(config.Checkpoints, lasting) {
		seen = s.local.recall(config.Job, config.Operator)
	}
	slot, err := newSlot(config)
	if err != nil {
		return err
	}
	slot.Lasting, slot.Witness = lasting, seen
	r := &restorer{Store: s}
	outcome, err := slot.Restore(ctx, r)
	if err != nil {
		return err
	}
	s.restored.NextID, s.restored.Skipped = outcome.NextID, outcome.Skipped
	if c := outcome.Checkpoint; c != nil {
		s.restored.ID, s.restored.Savepoint, s.restored.Offsets = c.ID, c.Savepoint, c.Offsets
		s.restored.Offset, _ = r.offsetIn(c)
	}
	if config.ReadOnly {
		return nil
	}
	if s.db == nil {
		s.local.keepOnlyCopy(r.reusedCopy)
	}
	if err := s.markLease(ctx, lasting && !s.local.holdsOnlyCopy()); err != nil {
		return err
	}
	s.uploads = startUploader(s, slot, r)
	return nil
}

func newSlot(config Config) (_ *ledger.Slot, err error) {
	slot := ledger.New(ledger.Config{
		Store: config.Checkpoints,
		Job:   config.Job, Operator: config.Operator, Peers: config.Peers, Independent: config.Independent,
		Slot: config.Slot, Slots: config.Slots, Keep: config.Keep,
		RestoreID: config.RestoreID, StartOver: config.StartOver, ReadOnly: config.ReadOnly,
	})
	if config.Savepoint != "" {
		slot.Savepoint, err = ledger.NewSavepoint(config.Savepoints, config.Savepoint)
	}
	return slot, err
}

// endsWithProcess reports whether every start is a first start.
func endsWithProcess(store checkpoint.Store, lasting bool) bool {
	_, inProcess := store.(*checkpoint.Memory)
	return inProcess && !lasting
}

// restorer loads checkpoints into a store for the ledger.
type restorer struct {
	*Store

	// What the latest Load used:
	folder     archive.Folder
	native     *archive.Manifest // the part whose own files the engine runs on, if any
	reusedCopy string
}

func (r *restorer) Prepare(ctx context.Context) error { return r.attach(ctx) }

// offsetIn returns where this slot's source resumes, and reports whether the checkpoint says that.
func (r *restorer) offsetIn(c *ledger.Checkpoint) ([]byte, bool) {
	switch {
	case c.Slots == r.config.Slots:
		return c.Offsets[r.config.Slot], true
	case slices.ContainsFunc(c.Offsets, func(offset []byte) bool { return !bytes.Equal(offset, c.Offsets[0]) }):
		return nil, false
	}
	return c.Offsets[0], true
}

func (r *restorer) Accept(c *ledger.Checkpoint) error {
	if _, ok := r.offsetIn(c); !ok && !r.config.TakeOffsets && !r.config.ReadOnly {
		return fmt.Errorf("its %d slots had offsets of their own, so %d slots have no one Offset to resume from; "+
			"keep Slots at %d, or set TakeOffsets and resume from Restored.Offsets", c.Slots, r.config.Slots, c.Slots)
	}
	for _, part := range c.Parts {
		if part.Form != archive.Portable && r.config.Engine == nil {
			return errOtherEngine(part)
		}
	}
	return nil
}

func errOtherEngine(part *archive.Manifest) error {
	return fmt.Errorf("it is in the %s engine's own form; restore it there and call PortableCheckpoint, or make a portable savepoint of it", part.Form)
}

func (r *restorer) Load(ctx context.Context, c *ledger.Checkpoint) error {
	r.native, r.reusedCopy = nil, ""
	if db := r.dropState(); db != nil {
		if err := db.Close(false); err != nil {
			return err
		}
	}
	if c == nil {
		return r.startEngine(ctx, nil)
	}
	r.folder = c.Folder
	if c.Slots == r.config.Slots && r.isNative(c.Parts[0]) {
		// The engine starts on the part's own files, so the next checkpoint is incremental.
		r.native = c.Parts[0]
		r.adopt(r.native.States)
		return r.startEngine(ctx, r.native.Files)
	}
	if err := r.startEngine(ctx, nil); err != nil {
		return err
	}
	for _, part := range c.Parts {
		if err := r.loadRecords(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) isNative(part *archive.Manifest) bool {
	return r.workspace != nil && part.Form == r.workspace.Format()
}

// startEngine opens the engine, if there is one, on just these files.
func (r *restorer) startEngine(ctx context.Context, files []archive.File) error {
	if r.workspace == nil {
		return nil
	}
	if err := r.gather(ctx, r.workspace.Working(), files); err != nil {
		return err
	}
	db, err := r.workspace.Start(ctx)
	r.setDB(db)
	return err
}

// gather makes a folder hold just these files. It fetches those that are not there already, and only
// then removes the rest: if this checkpoint is damaged, they may be the last copies of another's.
func (r *restorer) gather(ctx context.Context, folder engine.Folder, files []archive.File) error {
	others, err := folder.List()
	if err != nil {
		return err
	}
	var missing []archive.File
	for _, f := range files {
		// A name proves nothing: the engine may have used it again since the checkpoint.
		i := slices.Index(others, f.Name)
		if i >= 0 && checkFile(ctx, folder.Open, f.Name, f, nil) == nil {
			r.restored.ReusedBytes += f.Size
		} else {
			missing, r.restored.FetchedBytes = append(missing, f), r.restored.FetchedBytes+f.Size
		}
		if i >= 0 {
			others = slices.Delete(others, i, i+1)
		}
	}
	fetchErr := cmp.Or(ctx.Err(), r.fetch(ctx, folder, missing))
	if fetchErr != nil && !errors.Is(fetchErr, syscall.ENOSPC) {
		return fetchErr
	}
	for _, name := range others {
		if err := folder.Remove(name); err != nil {
			return err
		}
	}
	if fetchErr != nil {
		return r.fetch(ctx, folder, missing)
	}
	return nil
}

func (r *restorer) fetch(ctx context.Context, folder engine.Folder, files []archive.File) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(archive.Transfers)
	for _, f := range files {
		group.Go(func() error {
			return r.folder.Get(ctx, f, func(content io.Reader) error { return folder.Write(f.Name, content) })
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

// loadRecords copies this slot's records from a part.
func (r *restorer) loadRecords(ctx context.Context, part *archive.Manifest) error {
	theirs := groupsOf(part.Slot, part.Slots)
	shared := r.groups.shared(theirs)
	if shared == 0 {
		return nil
	}
	states := map[uint16]*state{} // by the part's ids, which may differ from slot to slot
	// A state that is not open yet counts for no more than it did when it was, or what fitted might
	// not restore. Opening it counts it exactly.
	allowance := map[*state]int64{}
	for _, described := range part.States {
		st, err := r.register(described)
		if errors.Is(err, ErrMismatch) {
			return fmt.Errorf("state %q: %w in slot %d than in an earlier one; start with %d Slots again, and Drop it wherever it has the old type",
				described.Name, ErrMismatch, part.Slot, part.Slots)
		} else if err != nil {
			return inState(described.Name, err)
		}
		if st.Types != described.Types {
			st.Types = ""
		}
		states[described.ID], allowance[st] = st, unlimited
		if described.HeapBytes > 0 {
			allowance[st] = described.HeapBytes * int64(shared) / int64(theirs.shared(theirs))
		}
	}
	var record []byte
	take := func(key, value []byte) error {
		if len(key) < idSize || states[idOfRecord(key)] == nil {
			return fmt.Errorf("%w: a record belongs to no state", ErrCorrupt)
		}
		st := states[idOfRecord(key)]
		if mine, err := r.groups.hasRecord(&st.State, key); !mine {
			return err
		}
		record = append(binary.BigEndian.AppendUint16(record[:0], st.ID), key[2:]...)
		if r.db != nil {
			return r.db.Set(record, value)
		}
		cost := min(int64(st.dormant.add(record, value)), allowance[st])
		allowance[st] -= cost
		return inState(st.Name, st.meter.charge(cost))
	}
	switch {
	case part.Form == archive.Portable:
		return r.readPortable(ctx, part.Files[0], take)
	case r.isNative(part):
		return r.readNative(ctx, part, take)
	}
	return errOtherEngine(part)
}

// readNative yields this slot's records, and perhaps others, from a part in the engine's own form.
func (r *restorer) readNative(ctx context.Context, part *archive.Manifest, take func(key, value []byte) error) error {
	var spans []engine.Span
	for _, st := range part.States {
		span := engine.Span{Lower: appendHeader(nil, st.ID, r.groups.first), Upper: appendHeader(nil, st.ID, r.groups.end)}
		if st.Kind == archive.Timers { // which do not lie by group
			span = spanOfState(st.ID)
		}
		spans = append(spans, span)
	}
	scratch := r.workspace.Scratch()
	err := r.gather(ctx, scratch, part.Files)
	if err == nil {
		err = r.workspace.ReadScratch(ctx, spans, take)
	}
	return cmp.Or(err, r.gather(ctx, scratch, nil))
}

const unlimited = 1 << 62

func (r *restorer) readPortable(ctx context.Context, f archive.File, take func(key, value []byte) error) error {
	read := func(content io.Reader) error { return archive.ReadRecords(content, take) }
	for _, name := range r.local.copies() {
		if checkFile(ctx, r.local.openCopy, name, f, nil) == nil {
			r.restored.ReusedBytes += f.Size
			r.reusedCopy = name
			err := checkFile(ctx, r.local.openCopy, name, f, read)
			if errors.Is(err, ErrCorrupt) { // which is not the checkpoint's fault
				r.local.removeCopy(name)
				return fmt.Errorf("the local copy %s changed while it was read; open the store again", name)
			}
			return err
		}
	}
	r.restored.FetchedBytes += f.Size
	return r.folder.Get(ctx, f, read)
}
