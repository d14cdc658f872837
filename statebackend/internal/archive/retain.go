package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Retire deletes what neither the checkpoints in keep, which are complete, nor later ones need.
//
// It takes no lock. Each slot stores its parts in order, so nothing up to the newest complete id is
// still being written. A part in progress uses only files named for a higher id than that, and
// files that its slot's part of the newest complete checkpoint uses.
func (c *Catalog) Retire(ctx context.Context, keep []uint64) error {
	newest := slices.Max(keep)
	live := func(o object) bool { return o.id > newest || slices.Contains(keep, o.id) }
	// Manifests go first, so that a crash never leaves one whose files are gone.
	if err := c.deleteIf(ctx, func(_ string, o object) bool { return o.manifest && !live(o) }); err != nil {
		return err
	}
	if err := c.deleteIf(ctx, func(_ string, o object) bool { return !o.shared && !live(o) }); err != nil {
		return err
	}
	return c.deleteUnused(ctx, func(o object) bool { return o.id <= newest }, func(object) bool { return true })
}

// Owner is a slot.
type Owner struct {
	Slot, Slots int
	Peers       []string
	// FirstID is above every checkpoint that was complete when the slot started.
	FirstID uint64
}

// Withdraw deletes a slot's parts of the checkpoints after the newest complete one, but for so many
// of the latest. The slot must not be storing a part.
func (c *Catalog) Withdraw(ctx context.Context, owner Owner, spare int) error {
	complete, err := c.Complete(ctx, owner.Peers)
	if err != nil {
		return err
	}
	first := owner.FirstID
	if len(complete) > 0 {
		first = max(first, complete[0]+1)
	}
	ours := func(o object) bool { return o.slot == owner.Slot && o.slots == owner.Slots && o.id >= first }
	var ids []uint64
	for _, o := range c.objects {
		if o.manifest && ours(o) {
			ids = append(ids, o.id)
		}
	}
	if len(ids) <= spare && spare > 0 {
		return nil
	}
	slices.Sort(ids)
	for _, id := range ids[:len(ids)-spare] {
		if err := c.withdrawPart(ctx, owner, name{id: id, slot: owner.Slot, slots: owner.Slots, manifest: true}); err != nil {
			return err
		}
	}
	return c.deleteUnused(ctx, ours, ours)
}

const putBackTimeout = 10 * time.Second

// withdrawPart deletes a manifest, and puts it back if the other slots turn out to have completed its
// checkpoint meanwhile: one of them may have seen that, and retired the one before.
func (c *Catalog) withdrawPart(ctx context.Context, owner Owner, part name) error {
	m, err := c.Archive.manifest(ctx, part)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return err
	}
	path := manifestName(part.id, part.slot, part.slots)
	completed := false
	if err = c.Archive.Delete(ctx, path); err == nil && m != nil {
		completed, err = c.Archive.completeWith(ctx, part, owner.Peers)
	}
	if m != nil && (completed || err != nil) {
		// Giving up here could leave no complete checkpoint at all.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), putBackTimeout)
		defer cancel()
		return errors.Join(err, c.Archive.Commit(ctx, m))
	}
	delete(c.objects, path)
	return err
}

// completeWith reports whether a checkpoint would be complete with one more part.
func (a Archive) completeWith(ctx context.Context, part name, peers []string) (bool, error) {
	c, err := a.Scan(ctx)
	if err != nil {
		return false, err
	}
	c.objects[manifestName(part.id, part.slot, part.slots)] = object{name: part}
	c.group()
	complete, err := c.Complete(ctx, peers)
	return slices.Contains(complete, part.id), err
}

// deleteUnused deletes those of the files that none of the manifests names.
func (c *Catalog) deleteUnused(ctx context.Context, files, manifests func(object) bool) error {
	used := map[string]bool{}
	for _, o := range c.objects {
		if !o.manifest || !manifests(o) {
			continue
		}
		m, err := c.Archive.manifest(ctx, o.name)
		if errors.Is(err, ErrCorrupt) {
			return nil // what it uses is unknown, so files stay until it is retired itself
		} else if err != nil {
			return err
		}
		for _, f := range m.Files {
			used[f.Object] = true
		}
	}
	return c.deleteIf(ctx, func(path string, o object) bool { return !o.manifest && files(o) && !used[path] })
}

func (c *Catalog) deleteIf(ctx context.Context, dead func(path string, o object) bool) error {
	for path, o := range c.objects {
		if dead(path, o) {
			if err := c.Archive.Delete(ctx, path); err != nil {
				return fmt.Errorf("delete %s: %w", c.Archive.path(path), err)
			}
			delete(c.objects, path)
		}
	}
	return nil
}
