package allocator

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/deadline"
)

// Cordon keeps new leases and new files off a disk, over restarts too. Its owners stay.
func (a *Allocator) Cordon(id string) (Disk, error) {
	return a.operate(id, func(node *core.Node, now time.Time) error { return node.Disks.Cordon(id, now) })
}

// Drain cordons a disk and empties it: running spread stores move their own files, and the daemon
// the leases that nobody uses. With evict, it tells the holders that cannot leave the disk to stop.
func (a *Allocator) Drain(id string, evict bool) (Disk, error) {
	return a.operate(id, func(node *core.Node, now time.Time) error { return node.Drain(id, evict, now) })
}

// Uncordon undoes Cordon and Drain.
func (a *Allocator) Uncordon(id string) (Disk, error) {
	return a.operate(id, func(node *core.Node, now time.Time) error { return node.Disks.Uncordon(id, now) })
}

func (a *Allocator) operate(id string, action func(*core.Node, time.Time) error) (_ Disk, err error) {
	a.state.step(func(node *core.Node, now time.Time) { err = action(node, now) })
	if err == nil {
		err = a.dataDirError(a.flush())
	}
	if err != nil {
		return Disk{}, err
	}
	return a.disk(id)
}

func (a *Allocator) disk(id string) (Disk, error) {
	for _, disk := range a.Disks() {
		if disk.ID == id {
			return disk, nil
		}
	}
	return Disk{}, core.Refuse(CodeDiskNotFound, "disk %s has just left the configuration", id)
}

// Calibrate measures a disk's capacity with a scratch file, and remembers it.
func (a *Allocator) Calibrate(ctx context.Context, id string, duration time.Duration) (Disk, error) {
	site, err := ask(a.state, func(node *core.Node, _ time.Time) (core.Site, error) { return node.Disks.ToCalibrate(id) })
	if err != nil {
		return Disk{}, err
	}
	if a.config.Meter == nil {
		return Disk{}, core.Refuse(CodeDiskConflict, "this allocator measures no devices")
	}
	done, _ := a.turns.try(site.Mount)
	if done == nil {
		return Disk{}, core.Refuse(CodeDiskConflict, "disk %s is being calibrated already", site.Mount.Path())
	}
	ctx, cancel := context.WithTimeout(ctx, duration+2*a.config.DiskTimeout)
	defer cancel()
	capacity, err := deadline.Call(ctx, func() (capacity Rate, err error) {
		defer done()
		err = a.io.unbounded(site, func(*diskdir.Dir) (err error) {
			capacity, err = a.config.Meter.Calibrate(ctx, site.Mount.Path(), duration)
			return err
		})
		return capacity, err
	}, nil)
	if errors.Is(err, errors.ErrUnsupported) {
		return Disk{}, core.Refuse(CodeDiskConflict, "%v", err)
	} else if err != nil {
		return Disk{}, core.Refuse(CodeDiskUnavailable, "cannot calibrate %s: %v", site.Mount.Path(), err)
	}
	return a.operate(id, func(node *core.Node, now time.Time) error { return node.Disks.Calibrated(id, capacity, now) })
}

// Adopt accepts what is mounted at a missing or foreign disk's path. The owners of the disk that
// it replaces are relocated on their next request. Nothing is deleted.
func (a *Allocator) Adopt(id string) (Disk, error) {
	a.admin.Lock()
	defer a.admin.Unlock()
	m, err := ask(a.state, func(node *core.Node, _ time.Time) (*core.Mount, error) { return node.Disks.ToAdopt(id) })
	if err != nil {
		return Disk{}, err
	}
	var w *watcher
	a.state.step(func(*core.Node, time.Time) { w = a.state.watchers[m] })
	if err := a.io.bounded(m, w.adopt); err != nil {
		return Disk{}, core.Refuse(CodeDiskConflict, "cannot adopt %s: %v", m.Path(), err)
	}
	// Give the probe a moment, so that the answer shows the outcome.
	w.probeNow.ring()
	for giveUp := time.Now().Add(a.config.DiskTimeout); !w.status().Works && time.Now().Before(giveUp); {
		time.Sleep(10 * time.Millisecond)
	}
	return a.disk(w.status().Disk)
}

func (w *watcher) adopt() error {
	// The daemon has held back from making a new directory, and the operator says that it is right.
	if w.status().New {
		if err := os.MkdirAll(w.mount.Path(), 0o711); err != nil {
			return err
		}
	}
	dir, err := diskdir.Open(w.mount.Path(), w.config.crash)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the directory does not exist; mount the new disk, then create the directory on it")
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	marker, err := dir.Marker()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, diskdir.ErrCorrupt) {
		marker.ID = ""
	} else if err != nil {
		return err
	}
	folders, err := dir.Leases()
	if err != nil {
		return err
	}
	id, err := ask(w.state, func(node *core.Node, now time.Time) (string, error) {
		return node.Adopt(w.mount, marker.ID, folders, now)
	})
	if err == nil {
		err = w.flush()
	}
	if err != nil {
		return err
	}
	w.log.Info("disk adopted", "disk", w.mount.Path(), "id", id)
	if marker.ID == "" {
		return dir.Mark(id, w.status().Siblings)
	}
	return nil
}
