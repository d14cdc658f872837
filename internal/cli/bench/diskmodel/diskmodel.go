// Package diskmodel times requests as a disk of some kind would, so that a benchmark needs no such disk.
package diskmodel

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/diskload"
)

// MaxRequest is the most bytes that count as one request.
const MaxRequest = 256 << 10

// Model is a kind of disk. Reads and writes share its limits.
type Model struct {
	// Latency is the time of a request that waits for no other.
	Latency time.Duration
	// IOPS and BytesPerSecond each cap a disk that serves any number of requests at once. With IOPS 0
	// it serves one at a time, and the transfer adds to the latency.
	IOPS, BytesPerSecond float64
	// Burst is how much unused time a capped disk can save up.
	Burst time.Duration
}

// Named returns a model by the name that users give.
func Named(name string) (Model, bool) {
	model, ok := map[string]Model{
		// A volume of 3,000 IOPS, 125 MB/s and 1 ms, slowed four times so that two cores can fill four.
		"cloud":    {Latency: 4 * time.Millisecond, IOPS: 750, BytesPerSecond: 125e6 / 4, Burst: 100 * time.Millisecond},
		"spinning": {Latency: 5 * time.Millisecond, BytesPerSecond: 150e6},
	}[name]
	return model, ok
}

// SmallIOPS is how many requests of one page the disk can serve in a second.
func (m Model) SmallIOPS() float64 {
	turn, _ := m.times(4096)
	return 1 / turn.Seconds()
}

// times returns what a request uses up of the disk's turns and of its bandwidth.
func (m Model) times(bytes int) (turn, transfer time.Duration) {
	transfer = time.Duration(float64(bytes) / m.BytesPerSecond * float64(time.Second))
	if m.IOPS == 0 {
		return m.Latency + transfer, m.Latency + transfer
	}
	return time.Duration(float64(time.Second) / m.IOPS), transfer
}

// Disk is one modelled disk. It starts requests in the order of their arrival, and is safe for concurrent use.
type Disk struct {
	model Model

	mu       sync.Mutex
	slowness time.Duration // a factor
	// A request starts once the turns and the bandwidth of those before it have been paid for.
	turnsPaid, bytesPaid time.Time
	pending              []request // in the order in which they end
	busyFrom             time.Time // since when its busy time has not been counted
	counters             diskload.Counters
}

type request struct {
	write      bool
	bytes      int
	began, end time.Time
}

// New returns an idle disk.
func New(model Model) *Disk { return &Disk{model: model, slowness: 1} }

// SlowDown makes everything take so many times as long from now on.
func (d *Disk) SlowDown(factor int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.slowness = time.Duration(factor)
}

// Submit starts a read or a write, and returns when it will end.
func (d *Disk) Submit(now time.Time, write bool, bytes int) (end time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.countLocked(now); len(d.pending) == 0 {
		d.busyFrom = now
	}
	for first := true; first || bytes > 0; first, bytes = false, bytes-MaxRequest {
		size := min(bytes, MaxRequest)
		turn, transfer := d.model.times(size)
		saved := now.Add(-d.model.Burst)
		d.turnsPaid, d.bytesPaid = latest(d.turnsPaid, saved), latest(d.bytesPaid, saved)
		end = latest(now, latest(d.turnsPaid, d.bytesPaid)).Add(max(d.model.Latency, transfer) * d.slowness)
		d.turnsPaid, d.bytesPaid = d.turnsPaid.Add(turn*d.slowness), d.bytesPaid.Add(transfer*d.slowness)
		at, _ := slices.BinarySearchFunc(d.pending, end, func(r request, end time.Time) int { return r.end.Compare(end) })
		d.pending = slices.Insert(d.pending, at, request{write, size, now, end})
	}
	return end
}

// Counters are those that the kernel would keep.
func (d *Disk) Counters(now time.Time) diskload.Counters {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countLocked(now)
	counters := d.counters
	counters.InFlight = len(d.pending)
	return counters
}

func (d *Disk) countLocked(now time.Time) {
	for ; len(d.pending) > 0 && !d.pending[0].end.After(now); d.pending = d.pending[1:] {
		r, c := d.pending[0], &d.counters
		if r.write {
			c.Writes, c.WriteBytes, c.WriteTime = c.Writes+1, c.WriteBytes+uint64(r.bytes), c.WriteTime+r.end.Sub(r.began)
		} else {
			c.Reads, c.ReadBytes, c.ReadTime = c.Reads+1, c.ReadBytes+uint64(r.bytes), c.ReadTime+r.end.Sub(r.began)
		}
		c.BusyTime, d.busyFrom = c.BusyTime+r.end.Sub(d.busyFrom), r.end
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Wait blocks its thread until a request has ended, as a real one does. Go's timers would add up to
// a millisecond.
func Wait(end time.Time) {
	for left := time.Until(end); left > 0; left = time.Until(end) {
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(left)))) // a signal only ends it early
	}
}
