package ledger

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/allocd/allocd/statebackend/internal/archive"
)

// fanIn is how many manifests or lower tallies one tally vouches for.
const fanIn = 8

// span is the slots from first up to, but without, end. A span of one has a manifest, and a longer
// one a tally.
type span struct{ first, end int }

// tally is stored once every part of its span is in. Any slot may store it, always with the same content.
type tally struct {
	// Offsets has one for each slot, or only one if they are all the same.
	Offsets [][]byte `json:"offsets"`
}

func tallyOf(offsets [][]byte) tally {
	if slices.ContainsFunc(offsets, func(offset []byte) bool { return !bytes.Equal(offset, offsets[0]) }) {
		return tally{offsets}
	}
	return tally{offsets[:1]}
}

// family returns the span above one that is up to width slots long, and all that span's children.
func family(slot, width, slots int) (parent span, children []span) {
	parent.first = slot - slot%(width*fanIn)
	parent.end = min(parent.first+width*fanIn, slots)
	for first := parent.first; first < parent.end; first += width {
		children = append(children, span{first, min(first+width, slots)})
	}
	return parent, children
}

// offsetsOf returns the offset of each slot in a span, or ErrMissing if its parts are not known to be in.
func offsetsOf(ctx context.Context, folder archive.Folder, ref archive.Ref, of span) ([][]byte, error) {
	if of.end-of.first == 1 {
		m, err := folder.Manifest(ctx, ref, of.first)
		if err != nil {
			return nil, err
		}
		return [][]byte{m.Offset}, nil
	}
	var t tally
	if err := folder.Read(ctx, ref.Tally(of.first, of.end), &t); err != nil {
		return nil, err
	}
	if len(t.Offsets) == 1 {
		return slices.Repeat(t.Offsets, of.end-of.first), nil
	}
	if len(t.Offsets) != of.end-of.first {
		return nil, archive.ErrCorrupt
	}
	return t.Offsets, nil
}

// count climbs from a stored manifest for as long as the spans beside it are in, and reports whether
// it reached the top. Each slot writes before it reads, so the last of a span always sees the rest.
func count(ctx context.Context, folder archive.Folder, m *archive.Manifest) (bool, error) {
	ref, own, offsets := m.Ref(), span{m.Slot, m.Slot + 1}, [][]byte{m.Offset}
	for width := 1; width < m.Slots; width *= fanIn {
		parent, children := family(m.Slot, width, m.Slots)
		if parent == own {
			continue
		}
		all := make([][]byte, parent.end-parent.first)
		for _, child := range slices.Backward(children) { // slots tend to come in order, so the last is most often missing
			theirs := offsets
			if child != own {
				var err error
				if theirs, err = offsetsOf(ctx, folder, ref, child); err != nil {
					return false, unlessMissing(err)
				}
			}
			copy(all[child.first-parent.first:], theirs)
		}
		if err := folder.Write(ctx, ref.Tally(parent.first, parent.end), tallyOf(all)); err != nil {
			return false, err
		}
		own, offsets = parent, all
	}
	return true, nil
}

// allIn reports whether these operators have counted all their parts of a checkpoint.
func (s *Slot) allIn(ctx context.Context, e *entry, operators []string, id uint64) (bool, error) {
	for _, name := range operators {
		o := e.Operators[name]
		if o.Slots == 0 {
			return false, nil
		}
		if _, err := offsetsOf(ctx, s.job.Sub(name), o.ref(id), span{0, o.Slots}); err != nil {
			return false, unlessMissing(err)
		}
	}
	return true, nil
}

func unlessMissing(err error) error {
	if errors.Is(err, archive.ErrMissing) {
		return nil
	}
	return err
}

// Checkpoint is what one slot needs of a complete checkpoint.
type Checkpoint struct {
	archive.Ref
	// Folder holds its objects, which are those of a Savepoint if that is named.
	Folder    archive.Folder
	Savepoint string
	// Offsets has the offset of each slot that took it.
	Offsets [][]byte
	// Parts is those that may hold keys of the restoring slot, in order.
	Parts []*archive.Manifest
}

// load reads the manifests that the slot needs. It also reads the few beside them, so that the slots
// of a small job all refuse a checkpoint that lacks one.
func (s *Slot) load(ctx context.Context, folder archive.Folder, ref archive.Ref) (*Checkpoint, error) {
	// Key groups are dealt out in order, so a slot's keys lie in the same stretch at any scale.
	need := span{s.Slot * ref.Slots / s.Slots, ((s.Slot+1)*ref.Slots + s.Slots - 1) / s.Slots}
	read := span{need.first - need.first%fanIn, min((need.end+fanIn-1)/fanIn*fanIn, ref.Slots)}
	c := &Checkpoint{Ref: ref, Folder: folder}
	if all := (span{0, ref.Slots}); read != all {
		var err error
		if c.Offsets, err = offsetsOf(ctx, folder, ref, all); unreadable(err) {
			read = all // format 1 has no tallies, and the manifests say the same
		} else if err != nil {
			return nil, err
		}
	}
	parts, err := manifests(ctx, folder, ref, read)
	if err != nil {
		return nil, err
	}
	for i := 0; len(c.Offsets) < ref.Slots; i++ {
		c.Offsets = append(c.Offsets, parts[i].Offset)
	}
	c.Parts = parts[need.first-read.first : need.end-read.first]
	return c, nil
}

// manifests reads those of a span. After an error some are nil.
func manifests(ctx context.Context, folder archive.Folder, ref archive.Ref, of span) ([]*archive.Manifest, error) {
	parts := make([]*archive.Manifest, of.end-of.first)
	return parts, each(len(parts), func(i int) (err error) {
		parts[i], err = folder.Manifest(ctx, ref, of.first+i)
		return folder.Confirm(ctx, ref.Manifest(of.first+i), err)
	})
}
