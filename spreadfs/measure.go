package spreadfs

import (
	"context"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	tick = 250 * time.Millisecond
	// heatMemory is the time constant of read counts, and gaugeMemory that of a disk's figures.
	heatMemory  = 8 * time.Second
	gaugeMemory = 2 * time.Second
	// Counts of fewer than enoughLookups are mostly noise, so a store that makes so few remembers for longer.
	enoughLookups, sparseMemory = 1000, time.Minute
	// adviceLife is how long advice stands in for the store's own view of the disks.
	adviceLife = 30 * time.Second
)

// heat is a table's share of the store's lookups: its own, of all that the store made in the
// table's life. A share, unlike a rate, is comparable between tables of different ages.
type heat struct{ own, all float64 }

func (h heat) share() float64 {
	if h.all == 0 {
		return 0
	}
	return h.own / h.all
}

// traffic is what the store as a whole has done lately.
type traffic struct {
	lookups float64 // decaying count
	seconds float64 // the time that it covers
	written float64 // decaying sum of bytes
	// typical is the mean of the live tables from each source, such as flushes.
	typical map[vfs.DiskWriteCategory]typical
}

type typical struct{ size, share float64 }

func (t traffic) rate() float64 {
	if t.seconds == 0 {
		return 0
	}
	return t.lookups / t.seconds
}

// newHeat is a first guess that a hundred lookups will outweigh.
func (t traffic) newHeat(table *table) heat {
	const weight = 100
	like := t.typical[table.category]
	return heat{own: weight * like.share * min(2, float64(table.size)/max(like.size, 1)), all: weight}
}

// gauge is what the store has seen of one disk lately.
type gauge struct {
	lookups, wait float64 // decaying sums; wait is in seconds
	// written is a sum of bytes that decays as the store writes, not as time passes. So it holds the
	// last few tables, whether they took seconds or hours.
	written float64
	// capacity is the lookups a second that the store can get, or 0 if it has never had to queue.
	capacity float64
	// trim scales the disk's weight down while it is slower than the others.
	trim float64

	lastLookups, lastWait int64
	lastWritten           uint64
}

func (g gauge) latency() float64 {
	if g.lookups < 1 {
		return 0
	}
	return g.wait / g.lookups
}

func decay(elapsed, memory time.Duration) float64 {
	return math.Exp(-float64(elapsed) / float64(memory))
}

// measure turns the counters into recent figures.
func (s *FS) measure(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for last := s.now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := s.now()
		s.mu.Lock()
		s.measureTables(now - last)
		s.measureDirs(now - last)
		s.mu.Unlock()
		last = now
	}
}

func (s *FS) measureTables(elapsed time.Duration) {
	keep, all := decay(elapsed, heatMemory), 0.0
	if s.traffic.lookups < enoughLookups {
		keep = decay(elapsed, sparseMemory)
	}
	for _, t := range s.tables {
		lookups := float64(t.lookups.Swap(0))
		t.heat.own = t.heat.own*keep + lookups
		all += lookups
	}
	s.traffic.lookups = s.traffic.lookups*keep + all
	s.traffic.seconds = s.traffic.seconds*keep + elapsed.Seconds()

	sums, counts := map[vfs.DiskWriteCategory]typical{}, map[vfs.DiskWriteCategory]float64{}
	for _, t := range s.tables {
		t.heat.all = t.heat.all*keep + all
		sum := sums[t.category]
		sums[t.category] = typical{sum.size + float64(t.size), sum.share + t.heat.share()}
		counts[t.category]++
	}
	if s.traffic.typical == nil {
		s.traffic.typical = map[vfs.DiskWriteCategory]typical{}
	}
	for category, sum := range sums {
		s.traffic.typical[category] = typical{sum.size / counts[category], sum.share / counts[category]}
	}
}

func (s *FS) measureDirs(elapsed time.Duration) {
	keep := decay(elapsed, gaugeMemory)
	for _, d := range s.allDirs() {
		g := &d.gauge
		lookups, wait := d.lookups.Load(), d.lookupTime.Load()
		g.lookups = g.lookups*keep + float64(lookups-g.lastLookups)
		g.wait = g.wait*keep + time.Duration(wait-g.lastWait).Seconds()
		g.lastLookups, g.lastWait = lookups, wait
		d.usual.Store(int64(g.latency() * float64(time.Second)))
	}
	s.traffic.written *= keep
	l, _ := s.snapshot()
	capacities, trims := l.capacities(elapsed), l.trims()
	for i, d := range s.allDirs() {
		d.gauge.capacity, d.gauge.trim = capacities[i], trims[i]
	}
}

// measureWrites runs before each decision, because several tables may be written within a tick.
func (s *FS) measureWrites() {
	dirs := s.allDirs()
	fresh := make([]float64, len(dirs))
	for i, d := range dirs {
		written := d.writeBytes.Load()
		fresh[i], d.gauge.lastWritten = float64(written-d.gauge.lastWritten), written
	}
	tableSize := float64(chunkSize)
	for _, like := range s.traffic.typical {
		tableSize = max(tableSize, like.size)
	}
	keep := math.Exp(-sum(fresh) / (8 * float64(len(dirs)) * tableSize))
	for i, d := range dirs {
		d.gauge.written = d.gauge.written*keep + fresh[i]
	}
	s.traffic.written += sum(fresh)
}
