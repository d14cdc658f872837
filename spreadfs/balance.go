package spreadfs

import (
	"math"
	"slices"
	"time"
)

const (
	// tolerance is how far a disk may exceed its share before tables move off it.
	tolerance = 0.08
	// payback is the time within which a move must shift more IO than it costs. A younger table
	// gets only its age, since it is likely to be compacted away as soon.
	payback = 60 * time.Second
	// slowPayback is that time for an old table on a disk that has under half of another's share.
	slowPayback = 10 * time.Minute
)

// slower says whether this store's lookups queue at site a, but not at b.
func (l layout) slower(a, b int) bool {
	return l.sites[a].latency > 2*l.sites[b].latency+0.0002
}

// relieves says whether shifting IO from a to b would help the node, and not just this store's
// own proportions. It is what lets many stores settle: their errors mostly cancel out.
func (l layout) relieves(a, b int) bool {
	from, to := l.sites[a].load, l.sites[b].load
	if l.advised && from > 0 && to > 0 {
		return from > 0.6 && from > to*(1+tolerance)
	}
	return l.slower(a, b)
}

// pays says whether moving a table would shift more IO than it costs: a read, a write and a read back.
func (l layout) pays(it item, from, to int) bool {
	pass := float64(it.size) / bytesPerRead
	if 2*l.sites[from].share() < l.sites[to].share() {
		// A slow disk sets the job's pace. The other then has time to spare, and compactions are far apart.
		return it.heat*min(max(it.age, payback), slowPayback).Seconds() >= pass
	}
	return it.heat*min(it.age, payback).Seconds() >= 3*pass
}

// targets returns each willing site's part of the lookups that those sites serve.
func (l layout) targets(loads []float64) []float64 {
	var load, shares float64
	for _, i := range l.open(willing) {
		load += loads[i]
		shares += l.sites[i].share()
	}
	targets := make([]float64, len(l.sites))
	for _, i := range l.open(willing) {
		targets[i] = load * l.sites[i].share() / shares
	}
	return targets
}

// balance returns the move that evens out the lookups most for each byte, if one is worth making.
// Every move lowers the sum of load²/share, so under steady heat they come to an end.
func (l layout) balance() (best move, found bool) {
	loads := l.readLoads()
	targets := l.targets(loads)
	change := make([]float64, len(loads))
	var bestGain float64
	sites := l.open(willing)
	for _, from := range sites {
		noise := 2 * math.Sqrt(loads[from]/max(l.seconds, tick.Seconds()))
		if loads[from] <= targets[from]*(1+tolerance)+noise {
			continue
		}
		for _, to := range sites {
			if loads[to] >= targets[to] || !l.relieves(from, to) {
				continue
			}
			for i, it := range l.items {
				if it.held || it.resting || it.doomed || !slices.Contains(it.sound, from) || it.has(to) ||
					l.sites[to].room < it.size || !l.pays(it, from, to) {
					continue
				}
				clear(change)
				l.spread(change, -it.heat, it.sound)
				l.spread(change, it.heat, append(without(it.sound, from), to))
				var gain float64
				for s, c := range change {
					// Overstating the step leaves a margin, so that noise cannot make it worth undoing.
					gain -= c * (2*loads[s] + 1.25*c) / l.sites[s].share()
				}
				if gain /= float64(it.size + chunkSize); gain > bestGain {
					best, bestGain, found = move{item: i, from: from, to: to, forBalance: true}, gain, true
				}
			}
		}
	}
	return best, found
}
