package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/allocd/allocd/internal/cli/bench"
	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
)

// ahead names a placement whose slots look so many events ahead.
func ahead(p bench.Placement, events int) bench.Placement {
	return bench.Placement(fmt.Sprintf("%s+%d", p, events))
}

// modelled returns the scenarios on one kind of disk whose reads take time.
func modelled(name string) []scenario {
	const roundRobin, spread, mirror = bench.RoundRobin, bench.Spread, bench.Mirror
	model, _ := diskmodel.Named(name)
	allWell, oneTenth := diskCount*model.SmallIOPS(), (diskCount-0.9)*model.SmallIOPS()
	return []scenario{{
		name: name + "-zipf", title: "Modelled " + name + " disks, Zipf keys", iops: allWell,
		placements: []bench.Placement{roundRobin, spread, mirror, ahead(roundRobin, 16), ahead(spread, 16), ahead(spread, 32)},
		adjust:     func(t *trial) { t.Model, t.Warmup, t.Duration = name, 15*time.Second, 15*time.Second },
		figures: func(r results) []figure {
			var figures []figure
			for _, p := range []bench.Placement{spread, mirror, ahead(roundRobin, 16), ahead(spread, 16), ahead(spread, 32)} {
				figures = append(figures, times(string(p)+" / round-robin", r.ratio(p, roundRobin)))
			}
			for _, p := range []bench.Placement{ahead(spread, 16), ahead(spread, 32)} {
				figures = append(figures, share(string(p)+" / limit", over(r.rates(p), r.limit(allWell))))
			}
			return figures
		},
	}, {
		name: name + "-uniform", title: "Modelled " + name + " disks, uniform keys", iops: allWell,
		placements: []bench.Placement{roundRobin, spread, ahead(spread, 16)},
		adjust: func(t *trial) {
			t.Model, t.Keys, t.Warmup, t.Duration = name, bench.Uniform, 15*time.Second, 15*time.Second
		},
		figures: func(r results) []figure {
			return []figure{
				times("spread / round-robin", r.ratio(spread, roundRobin)),
				times("spread+16 / round-robin", r.ratio(ahead(spread, 16), roundRobin)),
				restores(r, spread), restores(r, ahead(spread, 16)),
			}
		},
	}, {
		name: name + "-slowdown", title: "Modelled " + name + " disks, Zipf keys; one drops to 1/10 speed mid-run", iops: oneTenth,
		placements: []bench.Placement{roundRobin, ahead(mirror, 16), ahead(mirror, 32)},
		adjust:     func(t *trial) { t.Model, t.SlowAt, t.Duration = name, faultAt*time.Second, 20*time.Second },
		figures: func(r results) (figures []figure) {
			for _, p := range []bench.Placement{ahead(mirror, 16), ahead(mirror, 32)} {
				figures = append(figures,
					share(string(p)+" / new limit, 1 to 2 s after", over(r.between(p, faultAt+1, faultAt+2), r.limit(oneTenth))),
					share(string(p)+" / new limit, from 2 s on", over(r.between(p, faultAt+2, 20), r.limit(oneTenth))))
			}
			return figures
		},
	}}
}

// restores counts the stores that the worst disk would take with it at the end of a run.
func restores(r results, p bench.Placement) figure {
	return figure{string(p) + ": stores to restore if one disk dies", bench.Each(r[p], func(run bench.Result) float64 {
		counts := []int{0}
		for _, d := range run.Disks {
			counts = append(counts, len(d.NeededBy))
		}
		return float64(slices.Max(counts))
	}), whole}
}
