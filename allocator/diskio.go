package allocator

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/internal/deadline"
)

// maxCalls bounds the work that is in progress on one disk. Each call holds a thread and a few
// descriptors while the disk is slow, and a Go program that is refused a thread dies.
const maxCalls = 32

// diskIO runs work on disks with a deadline, so that a hung disk holds up only those who need it,
// and tells the core what each outcome says of the disk's health.
type diskIO struct {
	config Config
	state  *state
	// flushers has a *diskdir.Flusher for each disk's id.
	flushers sync.Map
	// gates has a channel with room for maxCalls for each *core.Mount.
	gates sync.Map
}

// onEach runs f on every site at once, so that they share one deadline.
func (d *diskIO) onEach(sites []core.Site, f func(i int, dir *diskdir.Dir) error) []error {
	errs := make([]error, len(sites))
	var all sync.WaitGroup
	for i, site := range sites {
		all.Go(func() { errs[i] = d.on(site, func(dir *diskdir.Dir) error { return f(i, dir) }) })
	}
	all.Wait()
	return errs
}

// on runs f on a disk. If the disk is at fault, it is taken out of use until a probe succeeds, and
// the error is a *core.Fault.
func (d *diskIO) on(site core.Site, f func(*diskdir.Dir) error) error {
	err := d.bounded(site.Mount, func() error { return d.unbounded(site, f) })
	fault := diskFault(err)
	if fault == nil {
		return err
	}
	if fault.State != Hung {
		d.state.step(func(node *core.Node, now time.Time) { node.Disks.Failed(site.Mount, fault, now) })
	}
	return fault
}

// unbounded runs f once the marker shows that the disk is still the one that is mounted there, unless
// it has been drained since the work was planned.
func (d *diskIO) unbounded(site core.Site, f func(*diskdir.Dir) error) error {
	entry, _ := d.gates.LoadOrStore(site.Mount, make(chan struct{}, maxCalls))
	gate := entry.(chan struct{})
	gate <- struct{}{}
	defer func() { <-gate }()

	var sealed bool
	if d.state.step(func(node *core.Node, _ time.Time) { sealed = node.Disks.Sealed(site.Mount) }); sealed {
		return core.ErrChanged
	}
	dir, err := diskdir.Open(site.Mount.Path(), d.config.crash)
	if err != nil {
		return markerFault(site.Mount.Path(), err)
	}
	defer dir.Close()
	switch marker, err := dir.Marker(); {
	case err != nil:
		return markerFault(site.Mount.Path(), err)
	case marker.ID != site.Disk:
		return core.Faultf(Foreign, "it now has the marker of disk %s", marker.ID)
	}
	return f(dir)
}

// bounded waits for f for at most DiskTimeout. The disk is hung from then until f returns.
func (d *diskIO) bounded(m *core.Mount, f func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d.config.DiskTimeout)
	defer cancel()
	noted := make(chan struct{})
	outcome, late := deadline.Call(ctx, func() (outcome, _ error) { return f(), nil }, func(outcome error) {
		<-noted
		d.state.step(func(node *core.Node, now time.Time) { node.Disks.AnsweredLate(m, diskFault(outcome), now) })
	})
	if late == nil {
		return outcome
	}
	d.state.step(func(node *core.Node, now time.Time) { node.Disks.TimedOut(m, now) })
	close(noted)
	return core.Faultf(Hung, "%s did not answer within %s", m.Path(), d.config.DiskTimeout)
}

func (d *diskIO) create(dir *diskdir.Dir, site core.Site, record core.Record) error {
	return dir.Create(record.Name, record, d.sharing(record), d.flusher(site))
}

func (d *diskIO) sharing(record core.Record) diskdir.Sharing {
	if record.MountedAt != "" {
		return diskdir.Sharing{User: record.User}
	}
	return diskdir.Sharing{User: record.User, Group: d.config.TaskGroup}
}

func (d *diskIO) flusher(site core.Site) *diskdir.Flusher {
	flusher, _ := d.flushers.LoadOrStore(site.Disk, new(diskdir.Flusher))
	return flusher.(*diskdir.Flusher)
}

// diskFault tells a disk's faults from those of one lease's folder, which must not take the disk
// out of use. For the latter it returns nil.
func diskFault(err error) *core.Fault {
	_, fault := errors.AsType[*core.Fault](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	if fault || slices.Contains([]syscall.Errno{
		syscall.EIO, syscall.EROFS, syscall.ENOSPC, syscall.EDQUOT, syscall.EUCLEAN, syscall.EBADMSG,
		syscall.ENXIO, syscall.ENODEV, syscall.ESTALE, syscall.ENOTCONN,
	}, errno) {
		return classify(err)
	}
	return nil
}

// classify names the state of a disk that is to blame for an error.
func classify(err error) *core.Fault {
	if fault, ok := errors.AsType[*core.Fault](err); ok {
		return fault
	}
	switch {
	case diskdir.OutOfSpace(err):
		return core.Faultf(Full, "%v", err)
	case errors.Is(err, syscall.EROFS):
		return core.Faultf(ReadOnly, "its file system is read-only; look for errors in the kernel's log, and under systemd at ReadWritePaths")
	case errors.Is(err, fs.ErrPermission):
		return core.Faultf(ReadOnly, "the daemon's user may not write to it: %v", err)
	}
	return core.Faultf(Failing, "%v", err)
}

// blame is classify for an error that may also be the daemon's own fault. That one stays as it is.
func blame(err error) error {
	if diskdir.Starved(err) {
		return err
	}
	return classify(err)
}

func markerFault(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return core.MarkerMissing(path)
	case errors.Is(err, diskdir.ErrCorrupt):
		return core.Faultf(Foreign, "%v; if this is the right disk, run \"allocd disk adopt %s\"", err, path)
	case errors.Is(err, diskdir.ErrNewer):
		return core.Faultf(Foreign, "%v", err)
	}
	return blame(err)
}
