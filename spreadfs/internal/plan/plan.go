// Package plan decides where tables go. It is pure: it does no IO, reads no clock, and knows the
// store only as a [Layout].
package plan

import (
	"math"
	"slices"
	"time"

	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// Fitness says how willing a disk is to take a table.
type Fitness int

// The degrees of fitness, from worst to best.
const (
	Unusable   Fitness = iota // it hangs, or is not yet part of the store
	LastResort                // it has failed or is full, and is tried only for a table's sole copy
	Draining
	Unweighted // its weight is 0
	Spare      // the store has no need of it
	Preferred
)

// Site is a disk, as planning sees it.
type Site struct {
	Fitness     Fitness
	Drain       bool    // its copies should go elsewhere
	Weight      float64 // above 0
	Scale       float64 // lowers the weight while the disk is slower than the others; see [Layout.Scales]
	Room        int64   // bytes that tables may take
	Utilization float64 // from the advice; 0 if unknown
	Latency     float64 // of this store's lookups, in seconds; 0 if unknown
	Rate        float64 // this store's lookups a second
	Capacity    float64 // the lookups a second that the store can get; 0 if it has never had to queue
	// Written is a sum of bytes that decays as the store writes, not as time passes. So it holds the
	// last few tables, whether they took seconds or hours.
	Written float64
	Writers int // tables that the store is writing there now
}

// Share is the part of the IO that the site should get, relative to the others.
func (s Site) Share() float64 { return s.Weight * s.Scale }

// Table is a table, as planning sees it, or the sum of several that lie on the same sites.
type Table struct {
	Size           int64
	Heat           float64 // lookups a second
	Age            time.Duration
	Sound, Unsound []int // the sites of the copies that can be relied on, and of the others
	Compacting     bool  // a compaction is reading it, so it will soon be gone
	Resting        bool  // it has moved lately
}

// Has says whether the table has a copy at a site.
func (t Table) Has(site int) bool {
	return slices.Contains(t.Sound, site) || slices.Contains(t.Unsound, site)
}

// load is the lookups a second that a table is expected to put on its disks.
func (t Table) load() float64 {
	load := t.Heat + tuning.IdleHeat*float64(t.Size)
	if t.Compacting {
		return load / 2
	}
	return load
}

// Layout is a store at one moment.
type Layout struct {
	Sites []Site
	// Tables make up the load. Summed by their sites, they are few however large the store is.
	Tables  []Table
	Copies  int
	Advised bool    // the weights are fresh, and are taken as they are
	Planned bool    // the weights are shares, which were planned with the whole node in view
	Seconds float64 // the time over which heat was measured
	// Turnover is the seconds in which the store writes as much as it holds, and so about a new table's life.
	Turnover float64
	// ByteCost turns a site's written bytes into its part of the store's writes, in lookups a second.
	ByteCost float64
}

// Decay is the part of a figure that is still remembered after some time.
func Decay(elapsed, memory time.Duration) float64 {
	return math.Exp(-float64(elapsed) / float64(memory))
}

func without(sites []int, site int) []int {
	return slices.DeleteFunc(slices.Clone(sites), func(s int) bool { return s == site })
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// spread adds a table's heat to the sites that serve it, each by its share.
func (l Layout) spread(loads []float64, heat float64, on []int) {
	var total float64
	for _, i := range on {
		total += l.Sites[i].Share()
	}
	for _, i := range on {
		loads[i] += heat * l.Sites[i].Share() / total
	}
}

func (l Layout) readLoads() []float64 {
	loads := make([]float64, len(l.Sites))
	for _, t := range l.Tables {
		l.spread(loads, t.Heat, t.Sound)
	}
	return loads
}

// Place returns the best site for a further copy of a table, or -1 if none has the fitness. Random
// yields numbers in [0, 1) that break ties, so that stores do not all start on one disk.
func (l Layout) Place(t Table, least Fitness, random func() float64) int {
	loads, shared := make([]float64, len(l.Sites)), make([]float64, len(l.Sites))
	for _, other := range l.Tables {
		l.spread(loads, other.load(), other.Sound)
		if len(t.Sound) > 0 && slices.Contains(other.Sound, t.Sound[0]) {
			for _, partner := range without(other.Sound, t.Sound[0]) {
				shared[partner] += other.load()
			}
		}
	}
	for i, s := range l.Sites {
		// Two tables that are written to one disk at once each take twice as long.
		loads[i] += s.Written * l.ByteCost * float64(1+s.Writers)
	}
	// When a disk slows down, its reads go to the disks that share its tables, so all must share alike.
	if all := sum(shared); all > 0 {
		scale := sum(loads) / all
		for i := range loads {
			loads[i] += shared[i] * scale
		}
	}
	own := t.load() + float64(t.Size)*l.ByteCost
	best, bestFitness, bestScore := -1, least, math.Inf(1)
	for i, s := range l.Sites {
		fit := s.Fitness
		if s.Room < t.Size {
			fit = min(fit, LastResort)
		}
		if t.Has(i) || fit < bestFitness {
			continue
		}
		score := (loads[i] + own*(0.45+0.1*random())) / s.Share()
		if fit > bestFitness || score < bestScore {
			best, bestFitness, bestScore = i, fit, score
		}
	}
	return best
}

// Move adds a copy of a table, drops one, or both. A site of -1 means none. If both are the same, the
// copy is replaced where it is.
type Move struct{ From, To int }

// Repair returns the move that safety or a drain calls for, if there is one and it can be made.
func (l Layout) Repair(t Table, random func() float64) (Move, bool) {
	draining := slices.IndexFunc(t.Sound, func(s int) bool { return l.Sites[s].Drain })
	from, least, unsound := -1, Unweighted, len(t.Unsound) > 0
	switch {
	case unsound:
		from = slices.MaxFunc(t.Unsound, func(a, b int) int { return int(l.Sites[a].Fitness - l.Sites[b].Fitness) })
	case len(t.Sound) < l.Copies:
		least = Draining
	case len(t.Sound) > l.Copies || draining >= 0:
		from, least = t.Sound[max(draining, 0)], Preferred
	default:
		return Move{}, false
	}
	if from >= 0 && len(without(t.Sound, from)) >= l.Copies {
		return Move{From: from, To: -1}, true
	}
	// The copy that stays is the partner of the new one.
	t.Sound, t.Unsound = without(t.Sound, from), append([]int{from}, t.Unsound...)
	if slices.ContainsFunc(l.open(least), func(s int) bool { return !t.Has(s) && l.Sites[s].Room >= t.Size }) {
		return Move{From: from, To: l.Place(t, least, random)}, true
	}
	if !unsound || l.Sites[from].Fitness < Draining {
		return Move{}, false
	}
	// A bad copy on a good disk is replaced there, or makes way first if there is no room for both.
	if l.Sites[from].Room < t.Size && len(t.Sound) > 0 {
		return Move{From: from, To: -1}, true
	}
	return Move{From: from, To: from}, true
}

// open lists the sites that have at least the given fitness.
func (l Layout) open(least Fitness) []int {
	var sites []int
	for i, s := range l.Sites {
		if s.Fitness >= least {
			sites = append(sites, i)
		}
	}
	return sites
}
