package spreadfs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/allocd/allocd/client"
)

// LeaseOptions configure a store on a lease. The zero value suits most.
type LeaseOptions struct {
	// Options are as for Open, except that Dirs and Copies come from the lease and must be left out.
	Options
	// Subdir puts the store in a folder of this name in each of the lease's directories.
	Subdir string
	// Pinned returns, by disk id, the bytes that the caller keeps beside the store and that a
	// drain cannot move. It is called for each heartbeat, and must return promptly.
	Pinned func() map[string]uint64
}

// OpenLease opens the store in a lease's directories, with two copies if its placement is mirror.
// Until Close, the store follows the daemon's advice and reports its IO and its home, which takes the handle's
// OnAdvice and ReportIO. So the lease's Path changes when the home moves. While the daemon is down it goes by its own measurements. On a lease of
// placement single it only reports.
func OpenLease(ctx context.Context, handle *client.Handle, options LeaseOptions) (*FS, error) {
	if sub := options.Subdir; sub != "" && (!filepath.IsLocal(sub) || filepath.Base(sub) != sub) {
		return nil, fmt.Errorf("spreadfs: Subdir is %q; use a plain folder name", sub)
	}
	if options.Dirs != nil || options.Copies != 0 {
		return nil, errors.New("spreadfs: the lease sets Dirs and Copies; leave them out, and ask for the placement in the request")
	}
	lease := handle.Lease()
	o := options.Options
	o.Dirs, o.Copies, o.leased = leaseDirs(lease, options.Subdir), 1, true
	if lease.Placement == client.Mirror {
		o.Copies = 2
	}
	s, err := Open(ctx, o)
	if err != nil {
		return nil, err
	}
	handle.OnAdvice(func(lease client.Lease) {
		if len(lease.Dirs) == 0 {
			return
		}
		if err := s.Advise(leaseDirs(lease, options.Subdir)); err != nil {
			s.disks.Warn("ignoring the daemon's advice", err, "lease", lease.ID)
		}
	})
	handle.ReportIO(func() []client.DirIO { return s.report(options.Pinned) })
	s.detach = func() {
		handle.OnAdvice(func(client.Lease) {})
		handle.ReportIO(nil)
	}
	return s, nil
}

func leaseDirs(lease client.Lease, subdir string) []Dir {
	var dirs []Dir
	for _, d := range lease.Dirs {
		if d.Path == "" {
			continue // its disk is missing
		}
		dir := Dir{ID: d.Disk, Path: filepath.Join(d.Path, subdir), Weight: d.Weight, Share: d.Share, Utilization: d.Utilization}
		switch d.State {
		case "draining":
			dir.Drain = true
		case "read-only", "failing", "hung", "missing", "foreign", "pulled":
			dir.Failed = true
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

func (s *FS) report(pinned func() map[string]uint64) []client.DirIO {
	var pins map[string]uint64
	if pinned != nil {
		pins = pinned()
	}
	var report []client.DirIO
	home := s.store.FirstHome()
	for i, d := range s.Stats().Dirs {
		// The daemon takes 0 to mean that the disk may go. One that it has failed need not answer first.
		if !d.Released && (d.Home || !s.disks.All()[i].Advice().Failed) {
			d.StoredBytes = max(d.StoredBytes, 1)
		}
		report = append(report, client.DirIO{
			Disk: d.ID, ReadOps: d.Reads, ReadBytes: d.ReadBytes, ReadMicros: uint64(d.ReadTime.Microseconds()), WriteOps: d.Writes, WriteBytes: d.WriteBytes,
			MovedBytes: d.MovedBytes, StoredBytes: d.StoredBytes, PinnedBytes: pins[d.ID], Home: d.ID == home,
		})
	}
	return report
}
