package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
)

const (
	// saveTries bounds how often the newest checkpoint is chosen anew because it was retired before its hold counted.
	saveTries = 10
	// discardTimeout bounds the clean-up after a try that failed.
	discardTimeout = 30 * time.Second
)

// CopyPart stores a part's files in another folder, and changes the manifest to match.
type CopyPart func(ctx context.Context, from, to archive.Folder, m *archive.Manifest) error

// Save copies a checkpoint of all the job's operators to a savepoint. Id 0 means the newest. It takes
// no turn at the ledger, so it cannot disturb a running job.
func (s *Slot) Save(ctx context.Context, sp *Savepoint, id uint64, copyPart CopyPart) error {
	if err := sp.checkFree(ctx); err != nil {
		return err
	}
	for try := 1; ; try++ {
		err := s.trySave(ctx, sp, id, copyPart)
		if !errors.Is(err, errRetired) || id != 0 || try == saveTries {
			return err
		}
	}
}

var errTaken = fmt.Errorf("%w; choose another name, or delete that savepoint first", fs.ErrExist)

func (sp *Savepoint) checkFree(ctx context.Context) error {
	objects, err := sp.folder.List(ctx, indexObject)
	if len(objects) > 0 {
		return errTaken
	}
	return err
}

func (s *Slot) trySave(ctx context.Context, sp *Savepoint, id uint64, copyPart CopyPart) error {
	e, _, err := s.book.read(ctx)
	hasLedger := e != nil
	if err == nil && !hasLedger {
		e, err = s.view(ctx)
	}
	if err != nil {
		return err
	}
	x := index{Run: randomName()}
	if x.Operators, err = s.chooseToSave(e, id); err != nil {
		return err
	}
	held := map[uint64]bool{}
	for _, ref := range x.Operators {
		if hasLedger && !held[ref.ID] {
			held[ref.ID] = true
			defer s.book.hold(ctx, ref.ID)()
		}
	}
	if err := s.copyAll(ctx, sp, x, copyPart); err != nil {
		sp.discard(ctx, x.Run)
		return err
	}
	return sp.commit(ctx, x)
}

func (s *Slot) copyAll(ctx context.Context, sp *Savepoint, x index, copyPart CopyPart) error {
	for name, ref := range x.Operators {
		if err := copyCheckpoint(ctx, s.job.Sub(name), sp.folder.Sub(x.Run).Sub(name), ref, copyPart); err != nil {
			return fmt.Errorf("checkpoint %d: %w", ref.ID, unlessRetired(ctx, s.job, name, ref.ID, err))
		}
	}
	reports, err := sp.describe(ctx, x)
	if err = cmp.Or(sp.checkFree(ctx), err); err != nil {
		return err
	}
	for _, r := range reports {
		if r.Problem != nil { // which is not the checkpoint's fault, and so is not wrapped
			return fmt.Errorf("the copy is not whole; was the savepoint deleted meanwhile? (%s)", r.Problem.Error())
		}
	}
	return nil
}

// chooseToSave returns one checkpoint for the operators that may share a source, and the newest of
// each that is independent.
func (s *Slot) chooseToSave(e *entry, id uint64) (map[string]archive.Ref, error) {
	var heads []uint64
	for _, o := range e.Operators {
		if o.Doubt != "" && id == 0 {
			return nil, fmt.Errorf("%w: %s; name a checkpoint", ErrStateLost, o.Doubt)
		} else if !o.Independent && o.Head > 0 {
			heads = append(heads, o.Head)
		}
	}
	common, chosen := id, map[string]archive.Ref{}
	if id == 0 && len(heads) > 0 {
		common = slices.Min(heads)
	}
	for name, o := range e.Operators {
		want := common
		if o.Independent && (id == 0 || name != s.operator) {
			want = o.Head
		}
		if ref, ok := o.Kept.find(want); ok {
			chosen[name] = ref
		} else if !o.has(want) {
			return nil, fmt.Errorf(`checkpoint %d of operator %q: %w; "allocd checkpoint list" shows those that are kept`, want, name, ErrNoCheckpoint)
		}
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(chosen)), func(ref archive.Ref) bool { return id == 0 || ref.ID == id }) {
		return nil, fmt.Errorf(`job %q: %w; "allocd checkpoint list" shows those that are kept`, s.Job, ErrNoCheckpoint)
	}
	return chosen, nil
}

func copyCheckpoint(ctx context.Context, from, to archive.Folder, ref archive.Ref, copyPart CopyPart) error {
	parts, err := manifests(ctx, from, ref, span{0, ref.Slots})
	if err != nil {
		return err
	}
	var offsets [][]byte
	for _, m := range parts {
		if err := copyPart(ctx, from, to, m); err != nil {
			return err
		}
		if err := to.Write(ctx, ref.Manifest(m.Slot), m); err != nil {
			return err
		}
		offsets = append(offsets, m.Offset)
	}
	if ref.Slots <= fanIn { // a restore reads that many manifests anyway
		return nil
	}
	return to.Write(ctx, ref.Tally(0, ref.Slots), tallyOf(offsets))
}

// commit makes a try the savepoint, unless another has become that. If the store fails, the try
// stays, because its index may yet arrive.
func (sp *Savepoint) commit(ctx context.Context, x index) error {
	data, err := archive.Seal(x)
	if err != nil {
		return err
	}
	err = errors.ErrUnsupported
	if creator, ok := sp.folder.Store.(checkpoint.Creator); ok {
		err = creator.Create(ctx, sp.folder.Prefix+indexObject, data)
	}
	exclusive := !errors.Is(err, errors.ErrUnsupported)
	if !exclusive {
		err = sp.folder.Write(ctx, indexObject, x)
	}
	// What is stored decides, since a reply may have been lost.
	switch stored, readErr := sp.index(ctx); {
	case errors.Is(readErr, ErrNoCheckpoint):
		return cmp.Or(err, errNotListed(sp.folder.Prefix+indexObject))
	case readErr != nil:
		return cmp.Or(err, readErr)
	case stored.Run != x.Run:
		sp.discard(ctx, x.Run)
		return errTaken
	}
	if exclusive { // no other try can become the savepoint now, so what those have left is garbage
		_ = sp.clear(ctx, "", func(object string) bool { return object == indexObject || strings.HasPrefix(object, x.Run+"/") })
	}
	return nil
}

// discard deletes a try that cannot become the savepoint. What it leaves goes with the savepoint.
func (sp *Savepoint) discard(ctx context.Context, run string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	_ = sp.clear(ctx, run+"/", func(string) bool { return false })
}
