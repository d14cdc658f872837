package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/diskdir"
)

// DiskSet is the node's disks and the directories where they are mounted. It knows nothing of leases.
type DiskSet struct {
	config Config
	out    *Effects
	// mounts is in the order of the configuration. byID also has the disks that have left it.
	mounts []*Mount
	byID   map[string]*disk
}

// Configure replaces the list of directories. If the journal was lost, wasDisk says whether a path
// has been a disk before; otherwise it is nil.
func (s *DiskSet) Configure(list []DiskConfig, wasDisk func(path string) bool, now time.Time) (added, dropped []*Mount) {
	dropped, s.mounts = s.mounts, nil
	for _, config := range list {
		var m *Mount
		if i := slices.IndexFunc(dropped, func(m *Mount) bool { return m.path == config.Path }); i >= 0 {
			m = dropped[i]
			dropped = slices.Delete(dropped, i, i+1)
		} else {
			m = &Mount{path: config.Path, health: health{fault: Faultf(Foreign, "it has not been probed yet")}}
			s.bind(m, s.expectedAt(config.Path, wasDisk, now))
			added = append(added, m)
		}
		m.labels, m.declared = config.Labels, config.Capacity
		s.mounts = append(s.mounts, m)
	}
	for _, m := range dropped {
		s.change(m, now, func() { m.disk.mount = nil })
	}
	return added, dropped
}

// Failed takes a disk out of use until a probe succeeds.
func (s *DiskSet) Failed(m *Mount, fault *Fault, now time.Time) {
	s.change(m, now, func() { m.failed(fault) })
}

// TimedOut makes a disk hung until AnsweredLate, so that blocked calls do not pile up on it.
func (s *DiskSet) TimedOut(m *Mount, now time.Time) {
	m.timeouts++
	s.change(m, now, func() { m.timedOut(now) })
}

// AnsweredLate is the return of a call that had timed out. Its fault may be nil.
func (s *DiskSet) AnsweredLate(m *Mount, fault *Fault, now time.Time) {
	s.change(m, now, func() { m.answeredLate(fault) })
	s.out.Probe = append(s.out.Probe, m)
}

// Probed is the outcome of a probe: a fault, or nil. It is not firm if the next may well differ.
func (s *DiskSet) Probed(m *Mount, fault *Fault, firm bool, now time.Time) {
	m.looked = m.looked || firm
	s.change(m, now, func() { m.probed(fault) })
}

// MountStatus is what the shell may know of a mount.
type MountStatus struct {
	Site
	// New is set if the directory has never been a disk, and so may be made and marked.
	New bool
	// Hung is set if nothing should be started on it. Works is set if its owners can go on.
	Hung, Works bool
	// Sealed is set if it may be unmounted at any moment, which even a look at it would refuse.
	Draining, Sealed bool
	// Siblings are the paths of all mounts.
	Siblings []string
}

// Status describes a mount.
func (s *DiskSet) Status(m *Mount) MountStatus {
	status := MountStatus{m.site(), !m.disk.Marked, m.overdue > 0, m.works(), m.disk.Draining, s.Sealed(m), nil}
	for _, sibling := range s.mounts {
		status.Siblings = append(status.Siblings, sibling.path)
	}
	return status
}

// Sealed reports whether a drain has left the daemon nothing to do on a disk that is still mounted.
func (s *DiskSet) Sealed(m *Mount) bool {
	return m.disk.Emptied && m.mounted() && (m.trash == 0 || !m.works())
}

// SetSpace takes a probe's figures, and reports whether they are of another file system than the last.
func (s *DiskSet) SetSpace(m *Mount, space diskdir.Space, now time.Time) (remounted bool) {
	remounted = space.FileSystem != m.space.FileSystem
	s.change(m, now, func() {
		m.space = space
		m.disk.measured(space.Fill, space.InodeFill, s.config.FullAbove, s.config.UsableBelow)
	})
	return remounted
}

// SetDevice names the device behind a mount, and the physical disks beneath it. If a mounted volume
// has left one of them, its capacity has to be found anew. One that has just arrived may only have a new name.
func (s *DiskSet) SetDevice(m *Mount, device string, members []string, arrived bool, now time.Time) {
	if device == m.device && slices.Equal(members, m.members) {
		return
	}
	if !arrived && m.device != "" && device != "" {
		s.out.info("disk lies on other devices now", "disk", m.path, "device", device, "members", members, "before", m.members)
		if slices.ContainsFunc(m.members, func(member string) bool { return !slices.Contains(members, member) }) {
			s.change(m, now, func() { m.disk.Learned, m.disk.Calibrated = Rate{}, Rate{} })
		}
	}
	m.device, m.members, m.memberLoads = device, members, make([]*Load, len(members))
}

// SetTrash says how many ended leases are still to be removed.
func (s *DiskSet) SetTrash(m *Mount, left int) { m.trash = left }

// SetReadings takes the devices' latest figures.
func (s *DiskSet) SetReadings(read func(device string, members []string) Reading, now time.Time) {
	for _, m := range s.mounts {
		if m.reading = (Reading{}); m.device == "" {
			continue
		}
		m.reading, m.disk.copying = read(m.device, m.members), now.Sub(m.disk.copiedAt) < 2*departedWindow
		m.reading.Load = m.againstCapacity(m.reading.Load)
		if m.unread++; m.reading.Load != nil {
			m.unread = 0
		}
		for i, member := range m.members {
			m.memberLoads[i] = read(member, nil).Load
		}
		s.change(m, now, func() { m.measured(m.reading, now) })
		was, learned := m.disk.Learned, m.reading.Learned
		if next := (Rate{cmp.Or(learned.IOPS, was.IOPS), cmp.Or(learned.BytesPerSecond, was.BytesPerSecond)}); next != was {
			s.change(m, now, func() { m.disk.Learned = next })
		}
	}
}

// Cordon keeps new leases and new files off a disk. Its owners stay.
func (s *DiskSet) Cordon(id string, now time.Time) error { return s.operate(id, now, (*disk).cordon) }

// Uncordon undoes Cordon and Drain.
func (s *DiskSet) Uncordon(id string, now time.Time) error {
	return s.operate(id, now, func(d *disk) {
		d.uncordon()
		d.drainBytes = 0
	})
}

// ToCalibrate returns a disk's site, if it can take a scratch file.
func (s *DiskSet) ToCalibrate(id string) (Site, error) {
	m, err := s.mountOf(id)
	if err != nil {
		return Site{}, err
	}
	if !m.disk.present() || m.disk.Full || m.disk.Draining {
		return Site{}, Refuse(CodeDiskConflict, "disk %s, so it cannot be calibrated", m.disk.describe())
	}
	return m.site(), nil
}

// Calibrated remembers a disk's measured capacity.
func (s *DiskSet) Calibrated(id string, capacity Rate, now time.Time) error {
	return s.operate(id, now, func(d *disk) { d.Calibrated = capacity })
}

func (s *DiskSet) operate(id string, now time.Time, apply func(*disk)) error {
	m, err := s.mountOf(id)
	if err == nil {
		s.change(m, now, func() { apply(m.disk) })
	}
	return err
}

func (s *DiskSet) mountOf(id string) (*Mount, error) {
	if d := s.byID[id]; d != nil && d.mount != nil {
		return d.mount, nil
	}
	return nil, Refuse(CodeDiskNotFound, "there is no disk with the id %.40q; \"allocd status\" lists them", id)
}

// change applies a change to a mount or its disk, and stores and logs what comes of it.
func (s *DiskSet) change(m *Mount, now time.Time, apply func()) {
	d := m.disk
	stored, wasReachable := d.identity, d.reachable()
	was, _ := d.state()
	apply()
	if d.identity != stored {
		s.save(d)
	}
	if wasReachable && !d.reachable() {
		d.goneSince = now
	}
	state, reason := d.state()
	if state == Full || state == OutOfInodes {
		d.fullAt = now
	}
	switch state {
	case was:
	case Healthy:
		s.out.info("disk is healthy", "disk", m.path, "id", d.ID, "device", cmp.Or(m.device, "unknown"))
	case Pulled:
		s.out.info("drained disk has gone", "disk", m.path)
	default:
		s.out.warn("disk takes no new leases", "disk", m.path, "state", state, "reason", reason)
	}
}

func (s *DiskSet) save(d *disk) { s.out.store(diskKey+d.ID, d.identity) }

// sites returns those of the disks that the daemon may work on.
func (s *DiskSet) sites(ids []string) (sites []Site) {
	for _, id := range ids {
		if d := s.byID[id]; d.present() && !d.Emptied {
			sites = append(sites, d.mount.site())
		}
	}
	return sites
}

func (s *DiskSet) anyPresent(ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool { return s.byID[id].present() && !s.byID[id].Emptied })
}

// device is the healthy directories that share hardware, and so one turn and one load.
type device []*Mount

// devices groups the healthy directories that carry all of the labels.
func (s *DiskSet) devices(labels []string) (groups []device) {
	for _, m := range s.mounts {
		if !m.disk.healthy() || slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(m.labels, label) }) {
			continue
		}
		// A volume can bridge two groups that were apart until now.
		first := -1
		for i := 0; i < len(groups); i++ {
			if !slices.ContainsFunc(groups[i], m.sharesHardware) {
				continue
			}
			if first < 0 {
				first = i
				continue
			}
			groups[first] = append(groups[first], groups[i]...)
			groups = slices.Delete(groups, i, i+1)
			i--
		}
		if first < 0 {
			groups = append(groups, device{m})
		} else {
			groups[first] = append(groups[first], m)
		}
	}
	return groups
}
