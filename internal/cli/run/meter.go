package run

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs/blockdevice"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/diskload"
	"github.com/allocd/allocd/internal/deadline"
)

const (
	// smallestRequest is a page, the least that the page cache reads or writes.
	smallestRequest = 4 << 10
	// largestRequest is more than nearly any disk takes at once.
	largestRequest = 1 << 20
	sectorBytes    = 512
	// writtenBackWithin is twice the age at which the kernel writes a dirty page back, by default.
	writtenBackWithin = time.Minute
)

// flow is an amount of reading or of writing. For a process, ops are its system calls, whatever
// they were about, and bytes are only those that go to storage.
type flow struct{ ops, bytes uint64 }

func (f flow) plus(g flow) flow { return flow{f.ops + g.ops, f.bytes + g.bytes} }

// beyond is never negative.
func (f flow) beyond(g flow) flow {
	return flow{f.ops - min(f.ops, g.ops), f.bytes - min(f.bytes, g.bytes)}
}

// traffic is what a process or a device has done. Cancelled is what was deleted before it was written out.
type traffic struct{ read, written, cancelled flow }

func (t traffic) plus(u traffic) traffic {
	return traffic{t.read.plus(u.read), t.written.plus(u.written), t.cancelled.plus(u.cancelled)}
}

func (t traffic) beyond(u traffic) traffic {
	return traffic{t.read.beyond(u.read), t.written.beyond(u.written), t.cancelled.beyond(u.cancelled)}
}

// dirtyPages is what a program has written and the device is not yet known to have, oldest first. The
// kernel counts a buffered write at once, but it loads the device only when it is written back.
type dirtyPages []dirtied

type dirtied struct {
	flow
	at time.Time
}

// add also forgets what is too old to wait for write-back, and so must have gone to another disk.
func (d *dirtyPages) add(written flow, now time.Time) {
	*d = slices.DeleteFunc(append(*d, dirtied{written, now}), func(old dirtied) bool { return old.bytes == 0 || now.Sub(old.at) > writtenBackWithin })
}

// take removes up to so many bytes, with their share of the calls.
func (d dirtyPages) take(bytes uint64) (taken flow) {
	for i, old := range d {
		part := flow{bytes: min(old.bytes, bytes-taken.bytes)}
		part.ops = uint64(float64(old.ops) * (float64(part.bytes) / float64(max(old.bytes, 1))))
		d[i].flow, taken = old.beyond(part), taken.plus(part)
	}
	return taken
}

// meter adds up the IO of all processes below this one. The kernel adds a process's counts to its
// parent's when that collects it, so each byte is in one live process or in reaped.
type meter struct {
	devices []string // empty if they are not known

	mu       sync.Mutex
	reaped   traffic // of the children that this process has collected
	atLock   traffic // this process's counts at Lock
	counted  traffic // the tree's counts that total includes
	onDevice traffic // the devices' counts at the last report
	// unclaimed is the devices' traffic before the last report that was not ours then. The two are not
	// read at one instant, so some of it may yet turn out to be.
	unclaimed traffic
	dirty     dirtyPages
	total     client.DirIO
}

func newMeter(lease client.Lease) *meter {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	m := &meter{total: client.DirIO{Disk: lease.Disk}}
	device, err := deadline.Call(ctx, func() (diskload.Device, error) { return diskload.NewMonitor().Resolve(lease.Path) }, nil)
	if err == nil && device.Name != "" {
		m.devices = strings.Split(device.Name, "+")
	}
	m.onDevice = deviceTraffic(m.devices)
	return m
}

// Lock and Unlock surround the collection of a child. What this process gains between them is the child's.
func (m *meter) Lock() {
	m.mu.Lock()
	m.atLock, _ = processTraffic("self") // without the file there is no report
}

func (m *meter) Unlock() {
	now, _ := processTraffic("self")
	m.reaped = m.reaped.plus(now.beyond(m.atLock))
	m.mu.Unlock()
}

// report returns nil if the kernel keeps no counts, or hides those of a running process.
func (m *meter) report() []client.DirIO {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := processTraffic("self"); err != nil {
		return nil
	}
	// Parents come first, so a child that is collected meanwhile is missed until the next report, and never counted twice.
	tree := m.reaped
	for _, process := range descendants() {
		counts, err := processTraffic(process)
		if errors.Is(err, fs.ErrPermission) && statusOf(process)["VmSize"] != "" { // one that is ending has no memory
			return nil
		}
		tree = tree.plus(counts)
	}
	fresh := tree.beyond(m.counted)
	m.counted = m.counted.plus(fresh)
	own := m.claim(fresh, deviceTraffic(m.devices))
	m.total.ReadOps, m.total.ReadBytes = m.total.ReadOps+own.read.ops, m.total.ReadBytes+own.read.bytes
	m.total.WriteOps, m.total.WriteBytes = m.total.WriteOps+own.written.ops, m.total.WriteBytes+own.written.bytes
	return []client.DirIO{m.total}
}

// claim returns the requests and bytes of the devices that the processes' fresh counts account for.
func (m *meter) claim(fresh, onDevice traffic) (own traffic) {
	if onDevice == (traffic{}) {
		written := fresh.written.beyond(fresh.cancelled)
		return traffic{read: flow{requests(fresh.read, nil), fresh.read.bytes}, written: flow{requests(written, nil), written.bytes}}
	}
	since := onDevice.beyond(m.onDevice)
	recent := since.plus(m.unclaimed)
	own.read = flow{fresh.read.ops, min(fresh.read.bytes, recent.read.bytes)} // the rest came from other disks
	m.dirty.add(fresh.written, time.Now())
	m.dirty.take(fresh.cancelled.bytes)
	own.written = m.dirty.take(recent.written.bytes)
	own.read.ops, own.written.ops = requests(own.read, &recent.read), requests(own.written, &recent.written)
	m.onDevice, m.unclaimed = onDevice, since.beyond(own.beyond(m.unclaimed))
	return own
}

// requests estimates how many requests a process's flow made of the device, whose own flow in that
// time is nil if unknown. The kernel counts them for no process.
func requests(process flow, device *flow) uint64 {
	pages, fewest := (process.bytes+smallestRequest-1)/smallestRequest, (process.bytes+largestRequest-1)/largestRequest
	estimate := max(min(process.ops, pages), fewest)
	if device == nil {
		return estimate
	}
	ours := min(process.bytes, device.bytes)
	if process.ops < fewest && ours > 0 {
		// Mapped files and asynchronous IO make few calls or none, so they get the device's mean size.
		estimate = uint64(float64(device.ops) * float64(ours) / float64(device.bytes))
	}
	// The requests that the other programs' bytes cannot account for are the process's.
	leftOver := device.ops - min(device.ops, (device.bytes-ours)/smallestRequest)
	estimate = max(estimate, min(leftOver, pages))
	return min(estimate, device.ops)
}

func processTraffic(process string) (traffic, error) {
	fields, err := readFields("/proc/" + process + "/io")
	count := func(name string) uint64 {
		n, _ := strconv.ParseUint(fields[name], 10, 64) // zero after an error
		return n
	}
	return traffic{
		read: flow{count("syscr"), count("read_bytes")}, written: flow{count("syscw"), count("write_bytes")},
		cancelled: flow{bytes: count("cancelled_write_bytes")},
	}, err
}

// deviceTraffic is zero if it is not known.
func deviceTraffic(devices []string) (sum traffic) {
	sys, err := blockdevice.NewDefaultFS()
	if err != nil {
		return traffic{}
	}
	for _, name := range devices {
		stat, _, err := sys.SysBlockDeviceStat(name)
		if err != nil {
			return traffic{}
		}
		sum = sum.plus(traffic{read: flow{stat.ReadIOs, stat.ReadSectors * sectorBytes}, written: flow{stat.WriteIOs, stat.WriteSectors * sectorBytes}})
	}
	return sum
}
