// Package shares decides how each spread store divides its IO between the disks of a node.
//
// Every disk that a store uses is one whose death costs it a restore. So a store stays on its home
// disk until reads wait there while another disk has room, and returns when it no longer needs more.
// One store cannot judge that, since it depends on its neighbours. The package is pure.
package shares

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A store is split or moved only for a clear and lasting excess. One that is split already is
	// shifted for less. See strain.
	widenSlack, widenAfter = 0.09, 0.5
	shiftSlack, shiftAfter = 0.025, 0.08
	// Relieving a disk gains nothing while another is much fuller.
	nearTop = 0.9
	// grain is the least load worth shifting, as a part of a disk's fair load.
	grain = 0.015
	// With this many requests in a disk, other disks could be serving some of them meanwhile.
	parallelQueue = 2
	// A store is split if reads take splitGain times as long as on another disk, and a neighbour
	// leaves for less. Differences under latencyNoise seconds do not count.
	splitGain, leaveGain, latencyNoise = 2, 1.2, 0.0002
	// Stores draw back once that would have done no harm for gatherAfter, which is long beside the time
	// that the moves take. No disk may then be above both easyLevel and gatherSlack over the fair level.
	gatherAfter            = 5 * time.Minute
	easyLevel, gatherSlack = 0.5, 0.04
)

// Disk is a disk of the node. Loads and capacities are all in one unit, IOPS or bytes a second.
type Disk struct {
	ID        string
	Capacity  float64 // 0 if it may take no new files
	Other     float64 // the load that none of the stores causes
	Saturated bool
	Queue     float64 // the mean number of requests in it
	Reads     Reads   // of all the stores
}

// Reads describes some reads of one disk.
type Reads struct{ PerSecond, InFlight float64 }

// slowerThan takes a disk that is hardly read to answer at once.
func (r Reads) slowerThan(other Reads, factor float64) bool {
	return r.latency() > factor*other.latency()+latencyNoise
}

func (r Reads) latency() float64 {
	if r.PerSecond < 1 {
		return 0
	}
	return r.InFlight / r.PerSecond
}

// Store is a spread store. Its slices have an entry for each disk.
type Store struct {
	Load   float64 // above 0
	Home   int
	Has    []bool    // it has a directory there
	Shares []float64 // they sum to 1
	Reads  []Reads
}

func (s Store) uses(disk int) bool { return disk == s.Home || s.Shares[disk] > 0 }

// strain adds up, over the seconds, the parts by which a disk's level is over the fair one beyond
// some slack. So a great excess counts at once, a small one in time, and noise never.
type strain struct{ widen, shift float64 }

// Planner remembers how long the shares have been wrong. Its zero value is ready.
type Planner struct {
	strains map[string]strain
	tooWide time.Duration
}

// Update changes the stores' shares in place, after some time has passed. Patience, from 1 up,
// multiplies the time for which an excess must last.
func (p *Planner) Update(disks []Disk, stores []Store, elapsed time.Duration, patience float64) {
	n := newNode(disks, stores)
	strains, top := map[string]strain{}, 0.0
	for _, disk := range n.emptiest() {
		top = min(1, n.level(disk))
	}
	for i, disk := range disks {
		if disk.Capacity == 0 {
			n.vacate(i)
			continue
		}
		s, excess := p.strains[disk.ID], min(1, n.level(i)/n.fair-1)
		if !n.pressed(i) || n.level(i) < nearTop*top {
			excess = min(excess, 0)
		}
		s.widen = max(0, s.widen+(excess-widenSlack)*elapsed.Seconds()/patience)
		s.shift = max(0, s.shift+(excess-shiftSlack)*elapsed.Seconds()/patience)
		if s.shift > shiftAfter {
			n.shed(i, func(store, to int) bool { return stores[store].uses(to) })
			n.shed(i, func(store, to int) bool { return stores[store].Shares[i] < 1 && stores[store].Has[to] })
			s.shift = 0
		}
		if s.widen > widenAfter {
			n.widen(i)
			s.widen = 0
		}
		strains[disk.ID] = s
	}
	p.strains = strains

	if narrower, ok := n.gathered(); !ok {
		p.tooWide = max(0, p.tooWide-2*elapsed)
	} else if p.tooWide += elapsed; p.tooWide >= gatherAfter {
		for i, s := range narrower {
			copy(stores[i].Shares, s.Shares)
		}
		p.tooWide = 0
	}
}

// node is the disks' loads as the shares would have them. The stores take a while to follow, and
// going by the measured loads would shift the same excess again and again.
type node struct {
	disks  []Disk
	stores []Store
	loads  []float64
	fair   float64 // the level of every disk, if the stores' load were divided at best
}

func newNode(disks []Disk, stores []Store) *node {
	n := &node{disks: disks, stores: stores, loads: make([]float64, len(disks))}
	var load, capacity float64
	for i, disk := range disks {
		n.loads[i] = disk.Other
	}
	byOther := n.emptiest()
	for _, s := range stores {
		load += s.Load
		for i, share := range s.Shares {
			n.loads[i] += share * s.Load
		}
	}
	// A disk that others already load beyond that level gets nothing.
	for _, i := range byOther {
		if capacity > 0 && disks[i].Other/disks[i].Capacity > n.fair {
			break
		}
		load, capacity = load+disks[i].Other, capacity+disks[i].Capacity
		n.fair = load / capacity
	}
	return n
}

func (n *node) level(disk int) float64 { return n.loads[disk] / n.disks[disk].Capacity }

// room is negative on a disk with more than its fair load.
func (n *node) room(disk int) float64 { return n.fair*n.disks[disk].Capacity - n.loads[disk] }

func (n *node) grain(disk int) float64 { return grain * n.fair * n.disks[disk].Capacity }

// emptiest lists the disks that may take files, from the lowest level up.
func (n *node) emptiest() (disks []int) {
	for i, disk := range n.disks {
		if disk.Capacity > 0 {
			disks = append(disks, i)
		}
	}
	slices.SortStableFunc(disks, func(a, b int) int { return cmp.Compare(n.level(a), n.level(b)) })
	return disks
}

func (n *node) part(store, disk int) float64 {
	return n.stores[store].Shares[disk] * n.stores[store].Load
}

// busiest lists the stores on a disk, from the one that loads it most.
func (n *node) busiest(disk int) (stores []int) {
	for i, s := range n.stores {
		if s.Shares[disk] > 0 {
			stores = append(stores, i)
		}
	}
	slices.SortStableFunc(stores, func(a, b int) int { return cmp.Compare(n.part(b, disk), n.part(a, disk)) })
	return stores
}

// pressed says whether requests wait at a disk. The device's figures miss a limit that is imposed
// above it, as by a container's cgroup, but the stores' own reads show that.
func (n *node) pressed(disk int) bool {
	d := n.disks[disk]
	return d.Saturated || d.Reads.InFlight >= 0.5 && n.lags(disk)
}

// lags says whether reads take much longer on a disk than on some other.
func (n *node) lags(disk int) bool {
	return slices.ContainsFunc(n.disks, func(other Disk) bool {
		return other.Capacity > 0 && n.disks[disk].Reads.slowerThan(other.Reads, splitGain)
	})
}

// shift moves up to so much of a store's load.
func (n *node) shift(store, from, to int, load float64) {
	s := n.stores[store]
	share := min(load/s.Load, s.Shares[from])
	s.Shares[from], s.Shares[to] = s.Shares[from]-share, s.Shares[to]+share
	n.loads[from], n.loads[to] = n.loads[from]-share*s.Load, n.loads[to]+share*s.Load
}

// shed brings a disk down to the fair level. The busiest store gives way first, because it has the
// fewest bytes to move for it.
func (n *node) shed(from int, may func(store, to int) bool) {
	for _, store := range n.busiest(from) {
		for _, to := range n.emptiest() {
			if load := min(-n.room(from), n.room(to)); load > n.grain(from) && n.part(store, from) > n.grain(from)/2 && may(store, to) {
				n.shift(store, from, to, load)
			}
		}
	}
}

// widen relieves a disk by giving its stores further disks.
func (n *node) widen(from int) {
	d := n.disks[from]
	if d.Queue >= parallelQueue || n.lags(from) {
		n.shed(from, func(store, to int) bool { return n.stores[store].Has[to] })
		return
	}
	// A store that makes one read at a time would wait as long on any disk. It gains if it has this one to itself.
	stores := n.busiest(from)
	for _, store := range stores[min(1, len(stores)):] {
		s, part := n.stores[store], n.part(store, from)
		if to, ok := n.refuge(s); ok && part > n.grain(from) && -n.room(from) > part/2 &&
			n.room(to) > part/2 && s.Reads[from].slowerThan(n.disks[to].Reads, leaveGain) {
			n.shift(store, from, to, s.Load)
		}
	}
}

// refuge returns the emptiest disk that a store may use.
func (n *node) refuge(s Store) (disk int, ok bool) {
	for _, disk := range n.emptiest() {
		if s.Has[disk] {
			return disk, true
		}
	}
	return 0, false
}

// vacate takes every share off a disk.
func (n *node) vacate(from int) {
	for _, store := range n.busiest(from) {
		s := n.stores[store]
		if to, ok := n.refuge(s); ok {
			if n.disks[s.Home].Capacity > 0 && s.Shares[s.Home] > 0 {
				to = s.Home
			}
			n.shift(store, from, to, s.Load)
		}
	}
}

// gathered plans afresh, with every store at home and no disk that it does not use now. It says
// whether the stores would then use fewer disks, and be no slower.
func (n *node) gathered() ([]Store, bool) {
	used := disksUsed(n.stores)
	if used == len(n.stores) {
		return nil, false
	}
	stores := slices.Clone(n.stores)
	for i, s := range stores {
		if stores[i].Shares = slices.Clone(s.Shares); n.disks[s.Home].Capacity > 0 {
			clear(stores[i].Shares)
			stores[i].Shares[s.Home] = 1
		}
	}
	trial := newNode(n.disks, stores)
	for _, disk := range trial.emptiest() {
		limit := max(easyLevel, n.fair*(1+gatherSlack), n.level(disk))
		if trial.level(disk) > limit {
			trial.shed(disk, func(store, to int) bool { return n.stores[store].uses(to) })
		}
		if trial.level(disk) > limit*(1+grain) {
			return nil, false
		}
	}
	return stores, disksUsed(stores) < used
}

func disksUsed(stores []Store) (count int) {
	for _, s := range stores {
		for disk := range s.Shares {
			if s.uses(disk) {
				count++
			}
		}
	}
	return count
}
