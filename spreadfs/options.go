package spreadfs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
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
	// Utilization is the disk's IO from all programs, as a fraction of its capacity. 0 means unknown.
	Utilization float64
	// Drain moves the directory's tables to the others.
	Drain bool
	// Failed says not to rely on the disk: its copies are rebuilt on the others.
	Failed bool
}

// Options configure a store. Only Dirs is required.
type Options struct {
	// Dirs should each be on a disk of their own. The first is the home, if it works.
	Dirs []Dir
	// Copies is the number of disks that hold each file: 1, the default, or 2.
	Copies int
	// Discard starts an empty store, and deletes the store that Dirs hold.
	Discard bool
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

	// leased says that the directories have one owner, so an older store in them is obsolete.
	leased bool

	// seed makes the ties in placement fall the same way each time, unless it is zero.
	seed uint64
}

// checked returns the options with their defaults filled in.
func (o Options) checked() (Options, error) {
	o.Copies = cmp.Or(o.Copies, 1)
	o.MoveRate = cmp.Or(o.MoveRate, 8<<20)
	o.Timeout = cmp.Or(o.Timeout, 10*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.Base == nil {
		o.Base = vfs.Default
	}
	var err error
	switch {
	case len(o.Dirs) == 0:
		err = errors.New("no Dirs are given; name a directory on each disk")
	case o.Copies != 1 && o.Copies != 2:
		err = fmt.Errorf("the number of Copies is %d; use 1 or 2", o.Copies)
	case o.Copies > len(o.Dirs) && !o.leased:
		err = errors.New("two Copies need two Dirs; add a directory on another disk")
	case o.MoveRate < 0 || o.Timeout < 0:
		err = errors.New("a MoveRate or Timeout is negative; use 0 for the default")
	case vfs.Root(o.Base) != vfs.Default:
		err = errors.New("the Base must be vfs.Default or wrap it, because a store needs symbolic links")
	default:
		o.Dirs, err = checkedDirs(o.Dirs)
	}
	return o, err
}

func checkedDirs(given []Dir) ([]Dir, error) {
	var dirs []Dir
	for _, d := range given {
		if d.Path == "" {
			return nil, errors.New("a directory has no Path")
		}
		var err error
		if d.Path, err = filepath.Abs(d.Path); err != nil {
			return nil, err
		}
		d.ID = cmp.Or(d.ID, d.Path)
		if sum := d.Weight + d.Utilization; d.Weight < 0 || d.Utilization < 0 || math.IsNaN(sum) || math.IsInf(sum, 0) {
			return nil, fmt.Errorf("directory %s has weight %v and utilization %v; use finite numbers from 0 up", d.Path, d.Weight, d.Utilization)
		}
		for _, other := range dirs {
			if other.Path == d.Path || other.ID == d.ID {
				return nil, fmt.Errorf("directory %s repeats the path or ID of %s; list each once", d.Path, other.Path)
			}
		}
		dirs = append(dirs, d)
	}
	return dirs, nil
}

// RestoreNeededError says that part of the store is on no disk that answers. Open has changed none
// of the store's files. Bring the disk back, or open with Discard and restore a checkpoint.
type RestoreNeededError struct {
	// Tables have no copy. It is empty if the newest manifest is what is missing.
	Tables []string
	// Dirs did not answer, or are where the tables were last seen.
	Dirs []string
}

func (e *RestoreNeededError) Error() string {
	what := "the newest manifest is missing"
	if n := len(e.Tables); n == 1 {
		what = fmt.Sprintf("table %s is missing", e.Tables[0])
	} else if n > 1 {
		what = fmt.Sprintf("%d tables are missing, among them %s", n, e.Tables[0])
	}
	if len(e.Dirs) > 0 {
		what += " (look for " + strings.Join(e.Dirs, ", ") + ")"
	}
	return "restore needed: " + what + "; bring the disk back, or discard the store and restore a checkpoint"
}
