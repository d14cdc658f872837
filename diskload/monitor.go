package diskload

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/internal/mounttable"
)

// Monitor tracks the load of block devices. It is safe for concurrent use.
type Monitor struct {
	mountinfo, sys string // tests move both

	mu       sync.Mutex          // held while sysfs is read, but never while a disk is touched
	devices  map[string]Device   // the latest answer for each path that was resolved
	trackers map[string]*tracker // by the names and members of devices
}

// NewMonitor returns a Monitor that tracks nothing yet.
func NewMonitor() *Monitor {
	return &Monitor{mountinfo: mounttable.Own, sys: "/sys", devices: map[string]Device{}, trackers: map[string]*tracker{}}
}

// Resolve finds the device behind path, and tracks it and its members in place of those that the
// path had before. A file system with no device that can be found gives the zero Device and no
// error. With an error it returns the path's last device, which stays tracked.
//
// It looks up path, so it blocks if that file system hangs. No other file system can hold it up.
func (m *Monitor) Resolve(path string) (Device, error) {
	device, counters, err := m.find(path)
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.trackers[m.devices[path].Name]; t != nil && t.attached != nil {
		return m.devices[path], nil
	}
	if err != nil {
		return m.devices[path], fmt.Errorf("find the device of %s: %w", path, err)
	}
	m.devices[path] = device
	for name, files := range counters {
		members := []string{name}
		if name == device.Name {
			members = device.Members
		}
		m.trackers[name] = cmp.Or(m.trackers[name], &tracker{})
		m.trackers[name].watch(files, members)
	}
	m.dropUnusedLocked()
	return device, nil
}

func (m *Monitor) find(path string) (Device, map[string][]string, error) {
	w := walk{sys: m.sys}
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil {
		w.mounts, err = mounttable.Read(m.mountinfo)
	}
	if err != nil {
		return Device{}, nil, err
	}
	device, counters := w.deviceOf(path)
	return device, counters, w.err
}

func (m *Monitor) dropUnusedLocked() {
	used := map[string]bool{}
	for _, device := range m.devices {
		used[device.Name] = true
		for _, member := range device.Members {
			used[member] = true
		}
	}
	for name, t := range m.trackers {
		if !used[name] {
			t.watch(nil, nil)
			delete(m.trackers, name)
		}
	}
}

// Close forgets every path and closes the kernel's files. The Monitor can be used again.
func (m *Monitor) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.devices)
	m.dropUnusedLocked()
}

// Sample reads the kernel's counters: one small file in sysfs for each tracked device. A device
// that cannot be read becomes unknown, and the others go on. One that is gone is not an error.
func (m *Monitor) Sample(now time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var errs []error
	for name, t := range m.trackers {
		readings, err := t.read()
		if err != nil && !gone(err) {
			errs = append(errs, fmt.Errorf("read the counters of %s: %w", name, err))
		}
		t.update(readings, now)
	}
	return errors.Join(errs...)
}

// Load returns the load of a device or a member. It reports false while that is unknown, as it is
// until the second sample.
func (m *Monitor) Load(name string) (Load, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.trackers[name]
	if t == nil || !t.known {
		return Load{}, false
	}
	return t.load(), true
}

// Capacity returns what a device did when it was last saturated, or has since shown that it can do.
// It reports false until it has been saturated. IOPS and bandwidth are learned apart, from small
// and from large requests, so one of the two may still be zero.
func (m *Monitor) Capacity(name string) (Capacity, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.trackers[name]
	if t == nil {
		return Capacity{}, false
	}
	capacity := Capacity{IOPS: t.learner.iops.estimate, BytesPerSecond: t.learner.bandwidth.estimate}
	return capacity, capacity != Capacity{}
}

// Peak returns the best rates that a device has kept up for two samples. Unless it has slowed down
// since, they are a lower bound of its capacity.
func (m *Monitor) Peak(name string) Capacity {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.trackers[name]
	if t == nil {
		return Capacity{}
	}
	return Capacity{IOPS: t.learner.iops.peak, BytesPerSecond: t.learner.bandwidth.peak}
}

// Laggard returns the member that holds a striped device back: the saturated one where requests
// pile up, while those on a typical other member pass in a third of the time or less.
func (m *Monitor) Laggard(device Device) (member string, ok bool) {
	const slower = 3
	type memberLoad struct {
		name string
		Load
	}
	var working []memberLoad
	for _, name := range device.Members {
		// An idle member, as in a concatenated volume, gives nothing to compare with.
		if load, known := m.Load(name); known && load.Latency > 0 {
			working = append(working, memberLoad{name, load})
		}
	}
	if len(working) < 2 {
		return "", false
	}
	slices.SortFunc(working, func(a, b memberLoad) int { return cmp.Compare(b.QueueDepth, a.QueueDepth) })
	worst, typical := working[0], working[(len(working)+1)/2]
	if worst.Saturated && worst.Latency >= slower*typical.Latency {
		return worst.name, true
	}
	return "", false
}
