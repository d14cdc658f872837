package allocator

import (
	"context"
	"slices"
	"time"

	"github.com/allocd/allocd/internal/deadline"
)

const maxPins = 100

// Cordon keeps new leases and new files off a disk, over restarts too. Its owners stay.
func (a *Allocator) Cordon(id string) (Disk, error) {
	return a.operate(id, func(d *disk) { d.Cordoned = true })
}

// Drain cordons a disk and tells the spread stores to move their files off it.
func (a *Allocator) Drain(id string) (Disk, error) {
	return a.operate(id, func(d *disk) { d.Cordoned, d.Draining = true, true })
}

// Uncordon undoes Cordon and Drain.
func (a *Allocator) Uncordon(id string) (Disk, error) {
	return a.operate(id, func(d *disk) { d.Cordoned, d.Draining, d.drainBytes = false, false, 0 })
}

// Calibrate measures a disk's capacity with a scratch file, and remembers it.
func (a *Allocator) Calibrate(ctx context.Context, id string, duration time.Duration) (Disk, error) {
	a.mu.Lock()
	m, err := a.mountOf(id)
	var leave func()
	switch {
	case err != nil:
	case a.config.Meter == nil:
		err = refuse(CodeDiskConflict, "this allocator measures no devices")
	case !m.disk.present() || m.disk.Full:
		err = refuse(CodeDiskConflict, "disk %s is %s (%s), so it cannot be calibrated", m.path, m.disk.state(), m.disk.reason())
	default:
		if leave, _ = a.tryEnter(m); leave == nil {
			err = refuse(CodeDiskConflict, "disk %s is being calibrated already", m.path)
		}
	}
	a.mu.Unlock()
	if err != nil {
		return Disk{}, err
	}

	ctx, cancel := context.WithTimeout(ctx, duration+2*a.config.DiskTimeout)
	defer cancel()
	capacity, err := deadline.Call(ctx, func() (Rate, error) {
		defer leave()
		dir, err := a.openVerified(site{id, m.path, m})
		if err != nil {
			return Rate{}, err
		}
		defer dir.Close()
		return a.config.Meter.Calibrate(ctx, m.path, duration)
	}, nil)
	if err != nil {
		return Disk{}, refuse(CodeDiskUnavailable, "cannot calibrate %s: %v", m.path, err)
	}
	return a.operate(id, func(d *disk) { d.Calibrated = capacity })
}

func (a *Allocator) operate(id string, apply func(*disk)) (Disk, error) {
	a.mu.Lock()
	m, err := a.mountOf(id)
	if err == nil {
		a.change(m, func() { apply(m.disk) })
		a.saveDisk(m.disk)
	}
	a.mu.Unlock()
	if err != nil {
		return Disk{}, err
	}
	if err := a.sync(); err != nil {
		return Disk{}, err
	}
	return a.disk(id)
}

// addToDrain counts what one lease still has on a draining disk.
func addToDrain(drain *Drain, l *lease, disk string) {
	if slices.Contains(l.Vacated, disk) {
		return
	}
	report, reported := l.usage.of(disk)
	var pin string
	switch {
	case l.state != Active:
		pin = "it is " + string(l.state) + ", so nothing moves its files; release it, or wait for the grace period"
	case l.Placement == Single:
		pin = "it is a single lease; release it, and its owner restores on another disk"
	case l.Disks[0] == disk && l.Placement == Spread:
		pin = "this is the home of its spread store; release it, and its owner restores on other disks"
	case report.PinnedBytes > 0:
		pin = "it has local checkpoints here, until newer ones replace them"
	}
	if l.state == Active && l.Placement != Single {
		drain.RemainingBytes += report.StoredBytes
		if !reported || report.StoredBytes > 0 {
			drain.Moving++
		}
	}
	if pin == "" {
		return
	}
	if drain.Pinned++; len(drain.Pins) < maxPins {
		drain.Pins = append(drain.Pins, Pin{
			Lease: l.ID, Job: l.Job, Operator: l.Operator, Slot: l.Slot, JobName: l.JobName, OperatorName: l.OperatorName, Reason: pin,
		})
	}
}
