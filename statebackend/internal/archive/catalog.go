package archive

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/allocd/allocd/statebackend/checkpoint"
)

// Catalog is what one listing showed of an archive.
type Catalog struct {
	Archive Archive
	// Checkpoints has the newest first.
	Checkpoints []Checkpoint
	objects     map[string]object
}

type object struct {
	name
	size int64
}

// Checkpoint says which parts of a checkpoint are in.
type Checkpoint struct {
	ID      uint64
	Slots   int
	Present []int
}

// Complete reports whether every slot's part is in.
func (c Checkpoint) Complete() bool { return len(c.Present) == c.Slots }

// Scan lists the archive.
func (a Archive) Scan(ctx context.Context) (*Catalog, error) {
	catalogs, err := scan(ctx, a.store, a.path(""))
	if err != nil || len(catalogs) == 0 {
		return &Catalog{Archive: a, objects: map[string]object{}}, err
	}
	return catalogs[0], nil
}

// ScanAll lists every archive in a store.
func ScanAll(ctx context.Context, store checkpoint.Store) ([]*Catalog, error) {
	return scan(ctx, store, "")
}

func scan(ctx context.Context, store checkpoint.Store, prefix string) ([]*Catalog, error) {
	listed, err := store.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("list checkpoints: %w", err)
	}
	var catalogs []*Catalog
	for _, o := range listed { // sorted, so each archive's objects are together
		path := strings.SplitN(o.Name, "/", 3)
		n, ok := parseName(path[len(path)-1])
		if !ok {
			continue
		}
		if last := len(catalogs) - 1; last < 0 || catalogs[last].Archive.job != path[0] || catalogs[last].Archive.operator != path[1] {
			catalogs = append(catalogs, &Catalog{Archive: Archive{store, path[0], path[1]}, objects: map[string]object{}})
		}
		catalogs[len(catalogs)-1].objects[path[2]] = object{n, o.Size}
	}
	for _, c := range catalogs {
		c.group()
	}
	return catalogs, nil
}

// group gathers manifests into checkpoints. An id can have parts for several slot counts, if an
// attempt was abandoned before a rescale; the set that is nearest to complete stands for it.
func (c *Catalog) group() {
	c.Checkpoints = nil
	present := map[name][]int{}
	for _, o := range c.objects {
		if o.manifest {
			key := name{id: o.id, slots: o.slots}
			present[key] = append(present[key], o.slot)
		}
	}
	for key, slots := range present {
		slices.Sort(slots)
		c.Checkpoints = append(c.Checkpoints, Checkpoint{key.id, key.slots, slots})
	}
	slices.SortFunc(c.Checkpoints, func(a, b Checkpoint) int {
		return cmp.Or(cmp.Compare(b.ID, a.ID), cmp.Compare(a.Slots-len(a.Present), b.Slots-len(b.Present)), cmp.Compare(a.Slots, b.Slots))
	})
	c.Checkpoints = slices.CompactFunc(c.Checkpoints, func(a, b Checkpoint) bool { return a.ID == b.ID })
}

// Find returns the checkpoint with an id, if any part of it is in.
func (c *Catalog) Find(id uint64) (Checkpoint, bool) {
	for _, found := range c.Checkpoints {
		if found.ID == id {
			return found, true
		}
	}
	return Checkpoint{}, false
}

// Has reports whether a file is stored, at its full size.
func (c *Catalog) Has(f File) bool {
	o, ok := c.objects[f.Object]
	return ok && o.size == f.Size
}

// Complete returns the ids, newest first, that are complete here and for each of the peers.
func (c *Catalog) Complete(ctx context.Context, peers []string) ([]uint64, error) {
	var ids []uint64
	for _, found := range c.Checkpoints {
		if found.Complete() {
			ids = append(ids, found.ID)
		}
	}
	for _, peer := range peers {
		theirs, err := c.Archive.Peer(peer).Scan(ctx)
		if err != nil {
			return nil, err
		}
		ids = slices.DeleteFunc(ids, func(id uint64) bool {
			found, ok := theirs.Find(id)
			return !ok || !found.Complete()
		})
	}
	return ids, nil
}
