package allocator

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/holders"
)

const (
	// trashRetry paces the tries at something that could not be removed.
	trashRetry = 30 * time.Second
	// resolveEvery paces the looks at what lies beneath a mount, which pvmove and the like change unannounced.
	resolveEvery = 4 * time.Second
)

// watcher looks after one mount: it probes it and empties its trash. Each has goroutines of its own,
// so no disk delays another's probe.
type watcher struct {
	mount   *core.Mount
	config  Config
	log     *slog.Logger
	state   *state
	io      *diskIO
	flush   func() error
	sandbox sandbox

	probeNow, trashNow bell
	stop               context.CancelFunc
	// place is where the latest probe found the directory. It is nil unless the disk is draining.
	place atomic.Pointer[holders.Place]

	// The rest belongs to the running probe. There is never more than one.
	claim claim
	// arriving is set from when a disk comes until its leases have been read.
	arriving   bool
	resolvedAt time.Time
	// starved is set while the daemon lacks the means to probe.
	starved bool
}

func (w *watcher) status() (status core.MountStatus) {
	w.state.step(func(node *core.Node, _ time.Time) { status = node.Disks.Status(w.mount) })
	return status
}

// watch probes until ctx ends. It sends the first firm outcome to settled.
func (w *watcher) watch(ctx context.Context, settled chan<- error) {
	for ctx.Err() == nil {
		wait := w.config.ProbeInterval
		if status := w.status(); !status.Hung && !w.resting(status) {
			if err := w.io.bounded(w.mount, w.probeAndReport); errors.Is(err, core.ErrUndecided) {
				wait = min(wait, 100*time.Millisecond)
			} else if settled != nil {
				settled <- err
				settled = nil
			}
		}
		select {
		case <-time.After(wait):
		case <-w.probeNow:
		case <-ctx.Done():
		}
	}
	// Dropping the claim lets the next daemon have the disk without a wait. Failure costs only that wait.
	if status := w.status(); status.Works {
		_ = w.io.on(status.Site, func(dir *diskdir.Dir) error { return dir.Probe(diskdir.Claim{}) })
	}
}

// resting reports whether a drained disk is still mounted as it was. Only the table of mounts is
// asked, since any look at the disk itself would make an umount at that instant fail.
func (w *watcher) resting(status core.MountStatus) bool {
	place := w.place.Load()
	return status.Sealed && place != nil && place.StillMounted()
}

func (w *watcher) probeAndReport() error {
	err := w.probe()
	// The disk is not to blame, so it keeps its state.
	wasStarved := w.starved
	if w.starved = diskdir.Starved(err); w.starved {
		if !wasStarved {
			w.log.Error("cannot probe a disk, since the daemon is short of descriptors or memory; raise its limits", "disk", w.mount.Path(), "error", err)
		}
		return err
	}
	var fault *core.Fault
	undecided := errors.Is(err, core.ErrUndecided)
	if undecided || errors.Is(err, errRival) {
		fault = core.Faultf(Foreign, "%v", err)
	} else if err != nil {
		fault = classify(err)
	}
	w.state.step(func(node *core.Node, now time.Time) { node.Disks.Probed(w.mount, fault, !undecided, now) })
	return err
}

func (w *watcher) probe() error {
	status := w.status()
	if !status.Draining {
		w.place.Store(nil)
	} else if place, err := holders.Locate(w.mount.Path()); err == nil {
		defer w.place.Store(&place)
	}
	dir, err := w.open(status)
	if err != nil {
		w.sawMarker("", err)
		return err
	}
	defer dir.Close()
	found, err := dir.Claim()
	if err == nil {
		err = w.claim.check(found, time.Now())
	}
	if err != nil {
		return err
	}
	marker, arrived, err := w.identify(dir)
	if err != nil {
		return err
	}
	w.arriving = w.arriving || arrived
	space, err := dir.Space()
	if err != nil {
		return err
	}
	w.state.step(func(node *core.Node, now time.Time) {
		w.arriving = node.Disks.SetSpace(w.mount, space, now) || w.arriving
	})
	w.resolve()
	if w.arriving {
		if err := w.scan(dir); err != nil {
			return err
		}
		w.arriving = false
	}
	if err := w.sandbox.check(w.mount.Path()); err != nil {
		return err
	}
	if status.Sealed {
		return nil
	}
	if err := w.claim.write(dir); err != nil {
		return err
	}
	if paths := w.status().Siblings; !slices.Equal(marker.Siblings, paths) {
		if err := dir.Mark(marker.ID, paths); err != nil && !diskdir.OutOfSpace(err) {
			return err
		}
	}
	return dir.Prepare()
}

func (w *watcher) resolve() {
	if w.config.Meter == nil || !w.arriving && time.Since(w.resolvedAt) < resolveEvery {
		return
	}
	w.resolvedAt = time.Now()
	device, members := w.config.Meter.Resolve(w.mount.Path())
	w.state.step(func(node *core.Node, now time.Time) { node.Disks.SetDevice(w.mount, device, members, w.arriving, now) })
}

// sawMarker notes what came of a look at the marker, unless the daemon could not look.
func (w *watcher) sawMarker(id string, err error) {
	if !diskdir.Starved(err) {
		w.state.step(func(node *core.Node, _ time.Time) { node.Disks.SawMarker(w.mount, id) })
	}
}

// open makes the directory only if it has never been a disk.
func (w *watcher) open(status core.MountStatus) (*diskdir.Dir, error) {
	path := w.mount.Path()
	if status.New {
		if err := cmp.Or(checkNew(path, status.Siblings), w.sandbox.check(path)); err != nil {
			return nil, err
		}
		if err := os.MkdirAll(path, 0o711); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	dir, err := diskdir.Open(path, w.config.crash)
	if err != nil {
		return nil, markerFault(path, err)
	}
	return dir, nil
}

// identify finds out which disk is mounted, and marks it if the directory is new. It reports whether
// the disk has come since the last probe.
func (w *watcher) identify(dir *diskdir.Dir) (marker diskdir.Marker, arrived bool, err error) {
	marker, err = dir.Marker()
	w.sawMarker(marker.ID, err)
	if status := w.status(); errors.Is(err, fs.ErrNotExist) && status.New {
		marker = diskdir.Marker{ID: status.Disk, Siblings: status.Siblings}
		// The id is durable first, so that after a crash the marker is not taken for a stranger's.
		if err = w.flush(); err == nil {
			err = dir.Mark(marker.ID, marker.Siblings)
		}
	} else if err != nil {
		err = markerFault(w.mount.Path(), err)
	}
	if err == nil {
		arrived, err = ask(w.state, func(node *core.Node, now time.Time) (bool, error) {
			return node.Disks.Identify(w.mount, marker.ID, now)
		})
	}
	return marker, arrived, err
}

// scan takes in the leases on a disk that the journal does not know.
func (w *watcher) scan(dir *diskdir.Dir) error {
	names, err := dir.Leases()
	if err != nil {
		return err
	}
	w.state.step(func(node *core.Node, _ time.Time) { names = node.ToRead(w.mount, names) })
	strays := 0
	for _, name := range names {
		var record core.Record
		err := dir.ReadRecord(name, &record)
		if err == nil && (!record.Valid() || record.Name != name) {
			err = diskdir.ErrCorrupt
		}
		if diskFault(err) != nil || diskdir.Starved(err) {
			return err
		}
		known := err == nil
		w.state.step(func(node *core.Node, now time.Time) {
			if known {
				node.Found(w.mount, record, now)
			} else {
				known = node.Unreadable(name, now)
			}
		})
		unfinished := errors.Is(err, fs.ErrNotExist) || errors.Is(err, diskdir.ErrCorrupt)
		if !known && (!unfinished || !core.IsFolderName(name) || !dir.DropStub(name)) {
			strays++
			w.log.Warn("found a folder that is no lease; it is left alone", "path", filepath.Join(w.mount.Path(), "leases", name), "record", err)
		}
	}
	w.state.step(func(node *core.Node, now time.Time) { node.Disks.Scanned(w.mount, strays, now) })
	return nil
}

// emptyTrash removes ended leases until ctx ends. It is not waited for at Close, since it may be
// stuck on a hung disk, and the next start finishes its work.
func (w *watcher) emptyTrash(ctx context.Context) {
	var retry <-chan time.Time
	for lastError := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-w.trashNow:
		case <-retry:
		}
		retry = time.After(w.config.ProbeInterval) // stands if the disk is not there
		_ = w.io.unbounded(w.status().Site, func(dir *diskdir.Dir) error {
			err := dir.EmptyTrash(ctx)
			left, _ := dir.Trashed()
			w.state.step(func(node *core.Node, _ time.Time) { node.Disks.SetTrash(w.mount, len(left)) })
			if retry = nil; err != nil && len(left) > 0 && ctx.Err() == nil {
				if retry = time.After(trashRetry); err.Error() != lastError {
					lastError = err.Error()
					w.log.Error("cannot empty the trash", "disk", w.mount.Path(), "error", err)
				}
			}
			return nil
		})
	}
}
