package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/internal/archive"
	"github.com/allocd/allocd/statebackend/internal/objname"
)

// A savepoint is a copy of a job's checkpoint, in a folder beside the jobs' that no ledger knows:
//
//	NAME.savepoint/RUN/OPERATOR/…  what one try has copied, laid out as in an operator's folder
//	NAME.savepoint/index.json      names the try that counts; it is stored last and deleted first
const (
	savepointSuffix = ".savepoint" // which no job's folder has
	indexObject     = "index.json"
)

type index struct {
	Run       string                 `json:"run"`
	Operators map[string]archive.Ref `json:"operators"`
}

// Savepoint is a name in a store, whether or not anything is stored under it.
type Savepoint struct {
	Name   string
	folder archive.Folder
}

// NewSavepoint makes no call to the store.
func NewSavepoint(store checkpoint.Store, name string) (*Savepoint, error) {
	if len(name) > 200 || !objname.ValidSegment(name) {
		return nil, fmt.Errorf("the savepoint's name %.40q must be 1 to 200 characters of A-Z a-z 0-9 . _ -", name)
	}
	return &Savepoint{name, archive.Folder{Store: store}.Sub(name + savepointSuffix)}, nil
}

// Savepoints returns those that have objects in a store, finished or not.
func Savepoints(ctx context.Context, store checkpoint.Store) (found []*Savepoint, _ error) {
	objects, err := archive.Folder{Store: store}.List(ctx, "")
	for _, o := range objects {
		folder, _, inFolder := strings.Cut(o.Name, "/")
		name, ok := strings.CutSuffix(folder, savepointSuffix)
		if sp, err := NewSavepoint(store, name); inFolder && ok && err == nil {
			found = append(found, sp)
		}
	}
	return slices.CompactFunc(found, func(a, b *Savepoint) bool { return a.Name == b.Name }), err
}

var errNoSavepoint = fmt.Errorf(`%w; "allocd checkpoint list" shows the savepoints of a store`, ErrNoCheckpoint)

func (sp *Savepoint) index(ctx context.Context) (x index, _ error) {
	err := sp.folder.Confirm(ctx, indexObject, sp.folder.Read(ctx, indexObject, &x))
	if errors.Is(err, archive.ErrMissing) {
		return x, errNoSavepoint
	}
	return x, err
}

// Describe reads the manifests of each operator. The error for a savepoint that is missing or
// unfinished matches ErrNoCheckpoint.
func (sp *Savepoint) Describe(ctx context.Context) (reports []Report, _ error) {
	x, err := sp.index(ctx)
	if err != nil {
		return nil, err
	}
	return sp.describe(ctx, x)
}

func (sp *Savepoint) describe(ctx context.Context, x index) (reports []Report, _ error) {
	objects, err := sp.folder.Sub(x.Run).List(ctx, "")
	if err != nil {
		return nil, err
	}
	found := sortOut(objects)
	for _, operator := range slices.Sorted(maps.Keys(x.Operators)) {
		r, err := report(ctx, sp.folder.Sub(x.Run).Sub(operator), x.Operators[operator], Complete, found[operator])
		if err != nil {
			return nil, err
		}
		reports = append(reports, r)
	}
	return reports, nil
}

// Verify reads all of the savepoint and compares it with its checksums.
func (sp *Savepoint) Verify(ctx context.Context) error {
	reports, err := sp.Describe(ctx)
	for i := 0; i < len(reports) && err == nil; i++ {
		err = reports[i].verify(ctx)
	}
	return err
}

// Delete removes the savepoint, and whatever unfinished tries have left under its name.
func (sp *Savepoint) Delete(ctx context.Context) error {
	objects, err := sp.folder.List(ctx, "")
	if err == nil {
		err = sp.folder.Delete(ctx, indexObject)
	}
	if err == nil {
		err = sp.clear(ctx, "", func(object string) bool { return object == indexObject })
	}
	if err == nil && len(objects) == 0 {
		return errNoSavepoint
	}
	return err
}

// clear ends the uploads and deletes the objects under a prefix, but for those to keep.
func (sp *Savepoint) clear(ctx context.Context, prefix string, keep func(object string) bool) error {
	if aborter, ok := sp.folder.Store.(checkpoint.UploadAborter); ok {
		_ = aborter.AbortUploads(ctx, sp.folder.Prefix+prefix) // keys that may not do this must not keep the files too
	}
	objects, err := sp.folder.List(ctx, prefix)
	var names []string
	for _, o := range objects {
		if !keep(o.Name) {
			names = append(names, o.Name)
		}
	}
	return cmp.Or(err, deleteAll(ctx, sp.folder, names))
}

// origin is the savepoint that an operator's state descends from, or zero. The run tells it from
// another that has had its name.
type origin struct {
	Name string `json:"name"`
	Run  string `json:"run"`
}

// checkOrigin lets a savepoint stand in for the checkpoints that a job does not have yet. So its name
// can stay in the configuration, and neither it nor a checkpoint is ever passed over unasked.
func (s *Slot) checkOrigin(e *entry, hasCheckpoints bool) error {
	var from string
	for _, name := range s.group {
		from = cmp.Or(from, e.Operators[name].Origin.Name)
	}
	switch {
	case s.StartOver:
	case !hasCheckpoints && s.Savepoint == nil && from != "":
		return fmt.Errorf("the job was started from savepoint %q and has no checkpoint yet; name that in Savepoint, or set StartOver to start empty", from)
	case hasCheckpoints && s.Savepoint != nil && from != s.Savepoint.Name:
		return fmt.Errorf("the job has checkpoints, and was not started from savepoint %q; "+
			"unset Savepoint to go on from them, or set StartOver for one start to give them up for it", s.Savepoint.Name)
	}
	return nil
}

// restoreSavepoint passes use the operator's share of the savepoint.
func (s *Slot) restoreSavepoint(ctx context.Context, outcome *Outcome, use func(*Checkpoint) error) (err error) {
	sp := s.Savepoint
	defer func() {
		if err != nil {
			err = fmt.Errorf("savepoint %q: %w", sp.Name, err)
		}
	}()
	x, err := sp.index(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(s.group, func(name string) bool { return x.Operators[name].ID != 0 }) {
		return fmt.Errorf("%w: it has the operators %q, and not this one; an operator that is new must name the others in Peers",
			ErrNoCheckpoint, slices.Sorted(maps.Keys(x.Operators)))
	}
	outcome.origin = origin{sp.Name, x.Run}
	for _, ref := range x.Operators {
		outcome.NextID = max(outcome.NextID, ref.ID+1) // a sink may know its output by these ids
	}
	ref, ok := x.Operators[s.operator]
	if !ok { // the operator is newer than the savepoint
		return nil
	}
	c, err := s.load(ctx, sp.folder.Sub(x.Run).Sub(s.operator), ref)
	if err != nil {
		return err
	}
	c.Savepoint, outcome.Checkpoint = sp.Name, c
	return use(c)
}
