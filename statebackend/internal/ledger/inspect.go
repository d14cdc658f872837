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
)

// Job is a job's checkpoints at one moment, for those who only look.
type Job struct {
	folder archive.Folder
	entry  *entry
	found  map[string]*contents
}

// Jobs returns the names of the jobs' folders in a store.
func Jobs(ctx context.Context, store checkpoint.Store) (names []string, _ error) {
	objects, err := archive.Folder{Store: store}.List(ctx, "")
	for _, o := range objects {
		if path := strings.SplitN(o.Name, "/", 3); len(path) == 3 && (path[1] == ledgerFolder || archive.ParseName(path[2]).Kind != archive.Foreign) {
			names = append(names, path[0])
		}
	}
	return slices.Compact(names), err
}

// Inspect reads the ledger of the job in a folder, and lists its objects.
func Inspect(ctx context.Context, store checkpoint.Store, name string) (*Job, error) {
	j := &Job{folder: archive.Folder{Store: store}.Sub(name)}
	b := book{folder: j.folder.Sub(ledgerFolder)}
	for {
		e, _, err := b.read(ctx)
		if err != nil {
			return nil, err
		}
		objects, err := j.folder.List(ctx, "")
		if err != nil {
			return nil, err
		}
		j.entry, j.found = cmp.Or(e, &entry{}).clone(), sortOut(objects)
		unknown := maps.Clone(j.found)
		maps.DeleteFunc(unknown, func(name string, _ *contents) bool { return j.entry.Operators[name] != nil })
		surveyed, err := survey(ctx, j.folder, unknown)
		if err != nil {
			return nil, err
		}
		j.entry.adopt(surveyed)
		if len(unknown) == 0 {
			return j, nil
		}
		// Those operators may have opened since the ledger was read.
		if later, _, err := b.read(ctx); later == e || err != nil {
			return j, err
		}
	}
}

// Operators returns the names of the operators' folders.
func (j *Job) Operators() []string { return j.entry.names() }

// Standing is what a checkpoint counts for.
type Standing int

// An abandoned checkpoint is complete, but a rollback has passed over it.
const (
	Incomplete Standing = iota
	Complete
	Abandoned
)

// Report describes one operator's checkpoint.
type Report struct {
	archive.Ref
	Standing Standing
	Parts    []*archive.Manifest // those that can be read
	Problem  error               // a manifest that cannot, or a file that the listing lacks

	folder archive.Folder
}

// IDs returns those of an operator's checkpoints that are kept or have a part, oldest first.
func (j *Job) IDs(operator string) (ids []uint64) {
	for _, ref := range j.refs(operator) {
		ids = append(ids, ref.ID)
	}
	return ids
}

func (j *Job) refs(operator string) refs {
	o := j.entry.Operators[operator]
	if o == nil {
		return nil
	}
	all := slices.Clone(o.Kept)
	if c := j.found[operator]; c != nil {
		for _, ref := range c.tries() {
			if _, kept := o.Kept.find(ref.ID); !kept && ref.ID > o.Highest {
				all = append(all, ref)
			}
		}
	}
	return all
}

func (j *Job) standing(operator string, id uint64) Standing {
	o := j.entry.Operators[operator]
	_, kept := o.Kept.find(id)
	switch {
	case !kept:
		return Incomplete
	case id > o.Head:
		return Abandoned
	case slices.ContainsFunc(j.peers(operator), func(peer string) bool { return !j.entry.Operators[peer].has(id) }):
		return Incomplete
	}
	return Complete
}

func (j *Job) peers(operator string) []string {
	return slices.DeleteFunc(slices.Clone(j.entry.Operators[operator].Peers), func(peer string) bool { return j.entry.Operators[peer] == nil })
}

// Describe reads a checkpoint's manifests. The error for one that is unknown, or has been retired
// since Inspect, matches ErrNoCheckpoint.
func (j *Job) Describe(ctx context.Context, operator string, id uint64) (Report, error) {
	ref, ok := j.refs(operator).find(id)
	if !ok {
		return Report{}, fmt.Errorf(`%w; "allocd checkpoint list" shows those that are kept`, ErrNoCheckpoint)
	}
	r, err := report(ctx, j.folder.Sub(operator), ref, j.standing(operator, id), j.found[operator])
	if err == nil && r.Problem != nil && r.Standing != Incomplete {
		err = checkNotRetired(ctx, j.folder, operator, id)
	}
	return r, err
}

// report compares a checkpoint's manifests with a listing of its folder, which is nil if that is empty.
func report(ctx context.Context, folder archive.Folder, ref archive.Ref, standing Standing, listing *contents) (Report, error) {
	r, sizes := Report{Ref: ref, Standing: standing, folder: folder}, cmp.Or(listing, &contents{}).sizes
	parts, problems := make([]*archive.Manifest, ref.Slots), make([]error, ref.Slots)
	err := each(ref.Slots, func(slot int) (err error) {
		if _, listed := sizes[ref.Manifest(slot)]; listed || r.Standing != Incomplete {
			parts[slot], err = folder.Manifest(ctx, ref, slot)
		}
		if r.Standing == Incomplete {
			err = unlessMissing(err)
		}
		if unreadable(err) {
			problems[slot], err = err, nil
		}
		return err
	})
	r.Parts, r.Problem = slices.DeleteFunc(parts, func(m *archive.Manifest) bool { return m == nil }), cmp.Or(problems...)
	for _, m := range r.Parts {
		for _, f := range m.Files {
			if size, ok := sizes[f.Object]; r.Problem == nil && (!ok || size != f.Size) {
				r.Problem = fmt.Errorf("%w: %s is missing or does not have its %d bytes", archive.ErrCorrupt, folder.Prefix+f.Object, f.Size)
			}
		}
	}
	return r, err
}

// verify reads every file and compares it with its checksum.
func (r Report) verify(ctx context.Context) error {
	if r.Problem != nil {
		return r.Problem
	}
	for _, m := range r.Parts {
		for _, f := range m.Files {
			if err := r.folder.Get(ctx, f, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

var errRetired = fmt.Errorf("%w: it has just been retired", ErrNoCheckpoint)

// checkNotRetired tells damage from a running job's retention.
func checkNotRetired(ctx context.Context, job archive.Folder, operator string, id uint64) error {
	e, _, err := (&book{folder: job.Sub(ledgerFolder)}).read(ctx)
	if e != nil && e.Operators[operator] != nil && !e.Operators[operator].has(id) {
		return errRetired
	}
	return err
}

// unlessRetired returns an error that came of reading a checkpoint, unless retention explains it.
func unlessRetired(ctx context.Context, job archive.Folder, operator string, id uint64, err error) error {
	if !errors.Is(err, archive.ErrCorrupt) {
		return err
	}
	return cmp.Or(checkNotRetired(ctx, job, operator, id), err)
}

// Explain is unlessRetired for one who reads a checkpoint after Restore has returned it.
func (s *Slot) Explain(ctx context.Context, c *Checkpoint, err error) error {
	if c.Savepoint != "" {
		return err
	}
	return unlessRetired(ctx, s.job, s.operator, c.ID, err)
}

// Verify reads all of an operator's checkpoint and compares it with its checksums.
func (j *Job) Verify(ctx context.Context, operator string, id uint64) error {
	r, err := j.Describe(ctx, operator, id)
	switch {
	case err != nil:
		return err
	case r.Standing == Incomplete && len(r.Parts) < r.Slots:
		return fmt.Errorf("%w: only %d of its %d parts are in", ErrNoCheckpoint, len(r.Parts), r.Slots)
	case r.Standing == Incomplete && len(j.peers(operator)) > 0:
		return fmt.Errorf("%w: it lacks parts of the operators %q", ErrNoCheckpoint, j.peers(operator))
	case r.Standing == Incomplete:
		return fmt.Errorf("%w: its last slot has not finished", ErrNoCheckpoint)
	}
	return unlessRetired(ctx, j.folder, operator, id, r.verify(ctx))
}

// Latest returns the newest checkpoint that is sound for an operator and its peers, or 0, and an id
// above any that the job has used.
func (j *Job) Latest(ctx context.Context, operator string) (id, nextID uint64, _ error) {
	nextID = 1
	for name, o := range j.entry.Operators {
		nextID = max(nextID, o.Highest+1)
		if c := j.found[name]; c != nil {
			nextID = max(nextID, c.latest.ID+1)
		}
	}
	own := j.entry.Operators[operator]
	if own == nil {
		return 0, nextID, nil
	}
	if own.Doubt != "" {
		return 0, nextID, fmt.Errorf("%w: %s", ErrStateLost, own.Doubt)
	}
	var damage []error
	group := append(j.peers(operator), operator)
	var ids []uint64
	for _, name := range group {
		ids = append(ids, j.IDs(name)...)
	}
	slices.Sort(ids)
	for _, id := range slices.Backward(slices.Compact(ids)) {
		if slices.ContainsFunc(group, func(name string) bool { return id > j.entry.Operators[name].Head || !j.entry.Operators[name].has(id) }) {
			continue
		}
		var err error
		for _, name := range group {
			if _, kept := j.entry.Operators[name].Kept.find(id); kept && err == nil { // or else it joined later
				err = j.Verify(ctx, name, id)
			}
		}
		if err == nil {
			return id, nextID, nil
		} else if !errors.Is(err, archive.ErrCorrupt) {
			return 0, 0, err
		}
		damage = append(damage, err)
	}
	return 0, nextID, errors.Join(damage...)
}
