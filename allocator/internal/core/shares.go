package core

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/shares"
)

// This file puts the node's figures to package shares, and its answers into the advice.

// unreported is how far a device's load may exceed its holders' reports and still be theirs. Reports
// come late, and leave out the file system's own writes.
const unreported = 1.4

// followsShares says whether a lease's holder keeps to shares, as far as its reports have shown.
func (l *lease) followsShares() bool {
	return l.Placement == Spread && (l.usage == nil || l.usage.movesHome())
}

// planShares revises the shares of the running spread stores.
func (n *Node) planShares(elapsed time.Duration) {
	var leases, others []*lease
	for _, l := range n.leases.current {
		switch {
		case l.state != Active || l.usage == nil || l.usage.outdated:
		case l.followsShares():
			leases = append(leases, l)
		default:
			others = append(others, l)
		}
	}
	if len(leases) == 0 {
		return
	}
	ids := slices.Sorted(maps.Keys(n.Disks.byID))
	facts := make([]diskFacts, len(ids))
	for i, id := range ids {
		facts[i] = n.Disks.byID[id].facts()
	}
	patience, work := patienceFor(leases), Rate{}
	for _, l := range leases {
		l.meanRate = l.meanRate.toward(l.usage.ownRate(), 1-math.Exp(-elapsed.Seconds()/max(2*(patience-1), 0.1)))
		work = Rate{work.IOPS + l.meanRate.IOPS, work.BytesPerSecond + l.meanRate.BytesPerSecond}
	}
	measure, disks := scarce(work, facts), make([]shares.Disk, len(ids))
	for i, capacity := range capacities(facts, measure) {
		disks[i] = shares.Disk{ID: ids[i], Capacity: capacity}
		d := &disks[i]
		reported := func(leases []*lease) (load float64) {
			for _, l := range leases {
				dir, _ := l.usage.of(d.ID)
				load += measure(dir.rate)
			}
			return load
		}
		if load := facts[i].load; load != nil {
			d.Other, d.Saturated, d.Queue = reported(others), load.Saturated, load.QueueDepth
			d.Other += max(0, measure(load.rate())-unreported*(d.Other+reported(leases)))
		}
	}
	stores := make([]shares.Store, len(leases))
	for i, l := range leases {
		if l.shares == nil {
			l.shares = l.storedShares()
		}
		// Even idle stores count for something, so that those which must leave a disk do not all go to one other.
		s := shares.Store{Load: max(1, measure(l.meanRate)), Home: slices.Index(ids, l.home())}
		for j, id := range ids {
			dir, _ := l.usage.of(id)
			s.Has, s.Shares, s.Reads = append(s.Has, slices.Contains(l.Disks, id)), append(s.Shares, l.shares[id]), append(s.Reads, dir.reads)
			d := &disks[j]
			d.Reads = shares.Reads{PerSecond: d.Reads.PerSecond + dir.reads.PerSecond, InFlight: d.Reads.InFlight + dir.reads.InFlight}
		}
		stores[i] = s
	}
	n.planner.Update(disks, stores, elapsed, patience)
	for i, l := range leases {
		for j, id := range ids {
			l.shares[id] = stores[i].Shares[j]
		}
	}
}

// patienceFor says how many times as long a change of load must last as for a tiny store. Following
// one that ends before the moves do, such as a checkpoint's, would only add to the load.
func patienceFor(leases []*lease) float64 {
	const bytesPerStep, most = 32 << 20, 60
	patience := 1.0
	for _, l := range leases {
		patience = max(patience, float64(l.usage.stored())/bytesPerStep)
	}
	return min(patience, most)
}

// ownRate leaves out moves, which read, write and read back their bytes in large requests.
func (u *usage) ownRate() Rate {
	const moveRequest = 256 << 10
	rate := u.rate()
	for _, dir := range u.dirs {
		rate = Rate{max(0, rate.IOPS-3*dir.moved/moveRequest), max(0, rate.BytesPerSecond-3*dir.moved)}
	}
	return rate
}

func (r Rate) toward(goal Rate, part float64) Rate {
	return Rate{r.IOPS + part*(goal.IOPS-r.IOPS), r.BytesPerSecond + part*(goal.BytesPerSecond-r.BytesPerSecond)}
}

// storedShares describes a store as it lies, so that a daemon which has just started moves nothing.
func (l *lease) storedShares() map[string]float64 {
	stored, sum := map[string]float64{l.home(): 1}, 1.0
	for _, id := range l.Disks {
		// A store reports one byte for a directory that it merely has open.
		if dir, _ := l.usage.of(id); dir.StoredBytes > 1 {
			stored[dir.Disk] += float64(dir.StoredBytes)
			sum += float64(dir.StoredBytes)
		}
	}
	for id := range stored {
		stored[id] /= sum
	}
	return stored
}

// adviseShares gives a lease's directories their shares. It gives none, and so leaves the store to
// the weights, if a disk's load is unknown: nothing would then tell when the store needs more disks.
func (l *lease) adviseShares(dirs []Dir, facts []diskFacts) {
	if !l.followsShares() || slices.ContainsFunc(facts, func(disk diskFacts) bool { return disk.usable && disk.blind }) {
		return
	}
	planned := l.shares
	if planned == nil {
		planned = l.storedShares()
	}
	for i := range dirs {
		dirs[i].Share = planned[dirs[i].Disk]
	}
}
