package plan

import (
	"math"
	"slices"

	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// slower says whether this store's lookups queue at site a, but not at b.
func (l Layout) slower(a, b int) bool {
	return l.Sites[a].Latency > 2*l.Sites[b].Latency+0.0002
}

// relieves says whether shifting IO from a to b would help the node, and not just this store's
// own proportions. It is what lets many stores settle: their errors mostly cancel out.
func (l Layout) relieves(a, b int) bool {
	from, to := l.Sites[a].Utilization, l.Sites[b].Utilization
	if l.Planned {
		return true
	}
	if l.Advised && from > 0 && to > 0 {
		return from > tuning.Busy && from > to*(1+tuning.Tolerance)
	}
	return l.slower(a, b)
}

// pays says whether moving a table would shift more IO than it costs: a read, a write and a read back.
func (l Layout) pays(t Table, from, to int) bool {
	pass := float64(t.Size) / tuning.BytesPerRead
	if t.Heat*max(t.Age.Seconds(), l.Turnover) < 3*pass {
		return false // a compaction will replace it first
	}
	if l.Planned || 2*l.Sites[from].Share() < l.Sites[to].Share() {
		// The first disk sets the job's pace. The other has time to spare, so only the read counts.
		return t.Heat*min(max(t.Age, tuning.Payback), tuning.SlowPayback).Seconds() >= pass
	}
	return t.Heat*min(t.Age, tuning.Payback).Seconds() >= 3*pass
}

// targets returns each weighted site's part of the lookups that those sites serve.
func (l Layout) targets(loads []float64) []float64 {
	var load, shares float64
	for _, i := range l.open(Spare) {
		load += loads[i]
		shares += l.Sites[i].Share()
	}
	targets := make([]float64, len(l.Sites))
	for _, i := range l.open(Spare) {
		targets[i] = load * l.Sites[i].Share() / shares
	}
	return targets
}

// Balance returns the move that evens out the lookups most for each byte, if one is worth making.
// Every move lowers the sum of load²/share, so under steady heat they come to an end.
// It asks for the tables that may move only if a site has too much, and returns an index into those.
func (l Layout) Balance(candidates func() []Table) (table int, best Move, found bool) {
	loads := l.readLoads()
	targets := l.targets(loads)
	change := make([]float64, len(loads))
	var bestGain float64
	tolerance := tuning.Tolerance
	if l.Planned {
		tolerance = tuning.PlannedTolerance
	}
	for _, from := range l.open(Spare) {
		noise := 2 * math.Sqrt(loads[from]/max(l.Seconds, tuning.Tick.Seconds()))
		if loads[from] <= targets[from]*(1+tolerance)+noise {
			continue
		}
		for _, to := range l.open(Preferred) {
			if loads[to] >= targets[to] || !l.relieves(from, to) {
				continue
			}
			for i, t := range candidates() {
				if t.Resting || t.Compacting || !slices.Contains(t.Sound, from) || t.Has(to) ||
					l.Sites[to].Room < t.Size || !l.pays(t, from, to) {
					continue
				}
				clear(change)
				l.spread(change, -t.Heat, t.Sound)
				l.spread(change, t.Heat, append(without(t.Sound, from), to))
				var gain float64
				for s, c := range change {
					// Overstating the step leaves a margin, so that noise cannot make it worth undoing.
					gain -= c * (2*loads[s] + 1.25*c) / l.Sites[s].Share()
				}
				if gain /= float64(t.Size + tuning.ChunkSize); gain > bestGain {
					table, best, bestGain, found = i, Move{From: from, To: to}, gain, true
				}
			}
		}
	}
	return table, best, found
}
