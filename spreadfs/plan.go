package spreadfs

import (
	"math"
	"slices"
	"time"
)

// This file decides where tables go. It does no IO, and knows the store only as a layout.

const (
	// bytesPerRead is how many bytes of sequential IO count as much as one lookup.
	bytesPerRead = 32 << 10
	// idleHeat is the lookups a second that a stored byte counts for, so that an idle store is
	// still spread by size.
	idleHeat = 1.0 / (64 << 20)
)

// fitness says how willing a directory is to take a table.
type fitness int

const (
	unfit     fitness = iota // it hangs, or was never part of the store
	desperate                // failed or full: it is tried only for a table's sole copy
	leaving                  // being drained
	reluctant                // of weight 0
	willing
)

// site is a directory, as planning sees it.
type site struct {
	fitness  fitness
	vacate   bool    // its copies should go elsewhere
	weight   float64 // above 0
	trim     float64 // see gauge
	room     int64
	load     float64 // from the advice; 0 if unknown
	latency  float64 // of this store's lookups, in seconds; 0 if unknown
	written  float64 // see gauge
	writers  int     // tables that the store is writing there now
	rate     float64 // this store's lookups a second
	capacity float64 // see gauge
}

func (s site) share() float64 { return s.weight * s.trim }

// item is a table, as planning sees it.
type item struct {
	size    int64
	heat    float64 // lookups a second
	age     time.Duration
	sound   []int // the sites of copies that can be relied on
	unsound []int
	doomed  bool // a compaction is reading it
	resting bool // it has moved lately
	held    bool // it cannot move now
}

func (it item) has(site int) bool {
	return slices.Contains(it.sound, site) || slices.Contains(it.unsound, site)
}

// pull is the load that a table is expected to put on its disks.
func (it item) pull() float64 {
	pull := it.heat + idleHeat*float64(it.size)
	if it.doomed {
		return pull / 2
	}
	return pull
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

type layout struct {
	sites   []site
	items   []item
	copies  int
	advised bool
	// seconds is the time over which heat was measured.
	seconds float64
	// byteCost turns a site's written bytes into its part of the store's writes, in lookups a second.
	byteCost float64
}

// spread adds a table's heat to the sites that serve it, each by its share.
func (l layout) spread(loads []float64, heat float64, on []int) {
	var total float64
	for _, i := range on {
		total += l.sites[i].share()
	}
	for _, i := range on {
		loads[i] += heat * l.sites[i].share() / total
	}
}

func (l layout) readLoads() []float64 {
	loads := make([]float64, len(l.sites))
	for _, it := range l.items {
		l.spread(loads, it.heat, it.sound)
	}
	return loads
}

// place returns the best site for a further copy of a table, or -1 if none has the fitness. Random
// yields numbers in [0, 1) that break ties, so that stores do not all start on one disk.
func (l layout) place(it item, least fitness, random func() float64) int {
	loads, shared := make([]float64, len(l.sites)), make([]float64, len(l.sites))
	for _, other := range l.items {
		l.spread(loads, other.pull(), other.sound)
		if len(it.sound) > 0 && slices.Contains(other.sound, it.sound[0]) {
			for _, partner := range without(other.sound, it.sound[0]) {
				shared[partner] += other.pull()
			}
		}
	}
	for i, s := range l.sites {
		// Two tables that are written to one disk at once each take twice as long.
		loads[i] += s.written * l.byteCost * float64(1+s.writers)
	}
	// When a disk slows down, its reads go to the disks that share its tables, so all must share alike.
	if all := sum(shared); all > 0 {
		scale := sum(loads) / all
		for i := range loads {
			loads[i] += shared[i] * scale
		}
	}
	own := it.pull() + float64(it.size)*l.byteCost
	best, bestFitness, bestScore := -1, least, math.Inf(1)
	for i, s := range l.sites {
		fit := s.fitness
		if s.room < it.size {
			fit = min(fit, desperate)
		}
		if it.has(i) || fit < bestFitness {
			continue
		}
		score := (loads[i] + own*(0.45+0.1*random())) / s.share()
		if fit > bestFitness || score < bestScore {
			best, bestFitness, bestScore = i, fit, score
		}
	}
	return best
}

// move adds a copy of an item, drops one, or both. A site of -1 means none.
type move struct {
	item, from, to int
	forBalance     bool
}

// repair returns the most urgent move that safety or a drain calls for.
func (l layout) repair(random func() float64) (move, bool) {
	var urgent []int
	for i, it := range l.items {
		vacating := slices.ContainsFunc(it.sound, func(s int) bool { return l.sites[s].vacate })
		if !it.held && (len(it.sound) != l.copies || len(it.unsound) > 0 || vacating) {
			urgent = append(urgent, i)
		}
	}
	slices.SortStableFunc(urgent, func(a, b int) int { return len(l.items[a].sound) - len(l.items[b].sound) })
	for _, i := range urgent {
		it := l.items[i]
		from, least := -1, reluctant
		if vacating := slices.IndexFunc(it.sound, func(s int) bool { return l.sites[s].vacate }); len(it.unsound) > 0 {
			from = it.unsound[0]
		} else if len(it.sound) < l.copies {
			least = leaving
		} else {
			from, least = it.sound[max(vacating, 0)], willing
		}
		if from >= 0 && len(without(it.sound, from)) >= l.copies {
			return move{item: i, from: from, to: -1}, true
		}
		// The copy that stays is the partner of the new one.
		it.sound, it.unsound = without(it.sound, from), append([]int{from}, it.unsound...)
		if slices.ContainsFunc(l.open(least), func(s int) bool { return !it.has(s) && l.sites[s].room >= it.size }) {
			return move{item: i, from: from, to: l.place(it, least, random)}, true
		}
		// A bad copy on a good disk makes way for a new one there.
		if len(l.items[i].unsound) > 0 && len(it.sound) > 0 && l.sites[from].fitness >= leaving {
			return move{item: i, from: from, to: -1}, true
		}
	}
	return move{}, false
}

// open lists the sites that have at least the given fitness.
func (l layout) open(least fitness) []int {
	var sites []int
	for i, s := range l.sites {
		if s.fitness >= least {
			sites = append(sites, i)
		}
	}
	return sites
}
