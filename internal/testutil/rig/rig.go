// Package rig brings up real ext4 disks with speed limits, for tests and benchmarks on a machine
// that has one disk. Tests use it through package rigtest.
//
// A disk is a loop device stacked on a second, throttled loop device, whose blocks are kept in
// memory. The kernel throttles a request before it accounts for it, so it takes the upper device to
// show the waiting in /proc/diskstats. The result acts like a cloud volume: quick up to its limit
// and queueing past it. Only direct reads feel the limit; others may come from the page cache.
//
// Any number of rigs may be up at once, in any number of processes.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// MinSize is the smallest disk that has room for a journal.
const MinSize = 16 << 20

// Spec describes one disk. The zero value is 256 MiB without limits.
type Spec struct {
	Size   int64 // bytes; memory is taken only as blocks are written
	Inodes int   // ext4 rounds it, and uses 11 itself; 0 leaves the choice to mkfs
	Limits Limits
}

// Rig is a set of mounted disks.
type Rig struct {
	Disks []*Disk

	root  string
	guard *guard
}

// Check says why this machine cannot run a rig, or returns nil.
func Check() error {
	lacks := func(what string) error {
		return fmt.Errorf("the rig of throttled disks needs %s; to measure disks of your own, run \"allocd bench --dir PATH --dir PATH\"", what)
	}
	if os.Geteuid() != 0 {
		return lacks("root")
	}
	if err := checkThrottle(); err != nil {
		return lacks(err.Error())
	}
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return lacks("loop devices")
	}
	control.Close()
	for _, program := range []string{"mkfs.ext4", "fsfreeze", "umount"} {
		if _, err := exec.LookPath(program); err != nil {
			return lacks(program)
		}
	}
	return nil
}

// Up mounts one disk for each spec in a new temporary folder. If the process dies before Close,
// even by SIGKILL, a guard process takes the rig down.
func Up(ctx context.Context, specs ...Spec) (_ *Rig, err error) {
	if err := Check(); err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "allocd-rig-")
	if err != nil {
		return nil, err
	}
	r := &Rig{root: root}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("bring up a rig: %w", err), r.Close())
		}
	}()
	for i, spec := range specs {
		disk, err := newDisk(filepath.Join(root, fmt.Sprint("disk", i)), spec.Size)
		if err != nil {
			return nil, err
		}
		r.Disks = append(r.Disks, disk)
	}
	// Mounts and throttle rules outlive a process, so the guard starts before there are any.
	if r.guard, err = startGuard(root, r.Disks); err != nil {
		return nil, err
	}
	for i, disk := range r.Disks {
		if err := disk.format(ctx, specs[i].Inodes); err != nil {
			return nil, err
		}
		if err := errors.Join(disk.Mount(), disk.SetLimits(specs[i].Limits)); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Paths lists the disks' own mount points.
func (r *Rig) Paths() []string {
	paths := make([]string, len(r.Disks))
	for i, disk := range r.Disks {
		paths[i] = disk.Path
	}
	return paths
}

// Close takes the rig down from any state. A disk with open files leaves the tree at once, and the
// kernel frees its devices when the last file closes.
func (r *Rig) Close() error {
	var errs []error
	for _, disk := range r.Disks {
		errs = append(errs, disk.close())
	}
	if r.guard != nil {
		r.guard.dismiss()
		r.guard = nil
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("take down the rig in %s: %w", r.root, err)
	}
	return os.RemoveAll(r.root)
}
