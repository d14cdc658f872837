package spreadfs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/store"
)

// Dir is one of a store's directories, with advice on how to use it.
type Dir struct {
	// ID names the disk in statistics and logs. The default is Path.
	ID string
	// Path is for this store alone. It is created if its parent exists, so let the parent be a folder
	// on the disk and not its mount point: then a disk that is not mounted counts as missing.
	Path string
	// Weight is the directory's share of the IO, relative to the others. A directory of weight 0
	// gets no new tables, unless no other can take them. If all weights are 0 they count as equal.
	Weight float64
	// Share keeps a store of one copy on some of its directories. If any has one, the shares take the
	// place of the weights while those directories work and have room, and the others are emptied.
	Share float64
	// Utilization is the disk's IO from all programs, as a fraction of its capacity. 0 means unknown.
	Utilization float64
	// Drain moves the directory's tables and home to the others, and then lets go of it. See DirStats.Released.
	Drain bool
	// Failed says not to rely on the disk: its copies are rebuilt on the others.
	Failed bool
}

// Options configure a store. Only Dirs is required.
type Options struct {
	// Dirs should each be on a disk of their own. The first is the home, if it works and is not drained.
	Dirs []Dir
	// Copies is the number of disks that hold each file: 1, the default, or 2.
	Copies int
	// Discard starts an empty store, and deletes the store that Dirs hold.
	Discard bool
	// AllowStale opens a mirror although the disks that are away may hold a newer state. Without it,
	// Open refuses when a home and at least half of the directories are away, as with one disk of two.
	AllowStale bool
	// Even gives tables to the directories in turn, whatever their weight and load, and moves none
	// for balance. It is a baseline for benchmarks.
	Even bool
	// MoveRate limits moves, drains and rebuilds together, in bytes a second. The default is 8 MiB.
	MoveRate int64
	// Timeout is how long a disk may take over one call, when another could do its work, before it
	// counts as failed. The default is 10 s.
	Timeout time.Duration
	// Base does the IO. It must be vfs.Default, which is the default, or a wrapper of it.
	Base vfs.FS
	// Logger is told of disks that fail and return. The default is slog.Default().
	Logger *slog.Logger

	leased bool // see store.Config
	seed   uint64
}

// check fills in the defaults, and returns the options in the terms of the parts.
func (o Options) check() (*disk.Set, store.Config, error) {
	config := store.Config{Copies: cmp.Or(o.Copies, 1), Discard: o.Discard, AllowStale: o.AllowStale, Even: o.Even, MoveRate: cmp.Or(o.MoveRate, 8<<20), Leased: o.leased, Seed: o.seed}
	base := cmp.Or(o.Base, vfs.Default)
	dirs, err := checkDirs(o.Dirs)
	switch {
	case len(o.Dirs) == 0:
		err = errors.New("no Dirs are given; name a directory on each disk")
	case config.Copies != 1 && config.Copies != 2:
		err = fmt.Errorf("the number of Copies is %d; use 1 or 2", o.Copies)
	case o.Copies > len(o.Dirs) && !o.leased:
		err = errors.New("two Copies need two Dirs; add a directory on another disk")
	case o.MoveRate < 0 || o.Timeout < 0:
		err = errors.New("a MoveRate or Timeout is negative; use 0 for the default")
	case vfs.Root(base) != vfs.Default:
		err = errors.New("the Base must be vfs.Default or wrap it, because a store needs symbolic links")
	}
	return disk.NewSet(base, cmp.Or(o.Timeout, 10*time.Second), cmp.Or(o.Logger, slog.Default()), dirs), config, err
}

func checkDirs(given []Dir) (dirs []disk.Advice, err error) {
	for _, d := range given {
		if d.Path == "" {
			return nil, errors.New("a directory has no Path")
		}
		if d.Path, err = filepath.Abs(d.Path); err != nil {
			return nil, err
		}
		d.ID = cmp.Or(d.ID, d.Path)
		if sum := d.Weight + d.Share + d.Utilization; d.Weight < 0 || d.Share < 0 || d.Utilization < 0 || math.IsNaN(sum) || math.IsInf(sum, 0) {
			return nil, fmt.Errorf("directory %s has weight %v, share %v and utilization %v; use finite numbers from 0 up", d.Path, d.Weight, d.Share, d.Utilization)
		}
		for _, other := range dirs {
			if other.Path == d.Path || other.ID == d.ID {
				return nil, fmt.Errorf("directory %s repeats the path or ID of %s; list each once", d.Path, other.Path)
			}
		}
		dirs = append(dirs, disk.Advice(d))
	}
	return dirs, nil
}

type (
	// RestoreNeededError says that part of the store is, or may be, on no disk that answers. Open has
	// changed none of the store's files. Bring the disk back, or open with Discard and restore a checkpoint.
	RestoreNeededError = store.RestoreNeededError
	// Stats describe a store. Counts run from Open.
	Stats = store.Stats
	// DirStats describe one directory.
	DirStats = store.DirStats
)
