package main

import (
	"slices"
	"time"

	"github.com/allocd/allocd/internal/cli/bench"
	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
)

// modelled returns the scenarios on one kind of disk whose reads take time.
func modelled(name string) []scenario {
	const roundRobin, spread, mirror = bench.RoundRobin, bench.Spread, bench.Mirror
	model, _ := diskmodel.Named(name)
	allWell, oneTenth := diskCount*model.SmallIOPS(), (diskCount-0.9)*model.SmallIOPS()
	return []scenario{{
		name: name + "-zipf", title: "Modelled " + name + " disks, Zipf keys", iops: allWell,
		placements: []bench.Placement{roundRobin, spread, mirror, ahead(roundRobin), ahead(spread), ahead(mirror)},
		adjust:     func(t *trial) { t.Model, t.Duration = name, 15*time.Second },
		figures: func(r results) []figure {
			return []figure{
				times("spread / round-robin", r.ratio(spread, roundRobin)),
				times("mirror / round-robin", r.ratio(mirror, roundRobin)),
				times("round-robin+ahead / round-robin", r.ratio(ahead(roundRobin), roundRobin)),
				times("spread+ahead / round-robin", r.ratio(ahead(spread), roundRobin)),
				share("spread+ahead / limit", over(r.rates(ahead(spread)), r.limit(allWell))),
			}
		},
	}, {
		name: name + "-uniform", title: "Modelled " + name + " disks, uniform keys", iops: allWell,
		placements: []bench.Placement{roundRobin, spread, ahead(spread)},
		adjust:     func(t *trial) { t.Model, t.Keys, t.Duration = name, bench.Uniform, 15*time.Second },
		figures: func(r results) []figure {
			return []figure{
				times("spread / round-robin", r.ratio(spread, roundRobin)),
				times("spread+ahead / round-robin", r.ratio(ahead(spread), roundRobin)),
				restores(r, spread), restores(r, ahead(spread)),
			}
		},
	}, {
		name: name + "-slowdown", title: "Modelled " + name + " disks, Zipf keys; one drops to 1/10 speed mid-run", iops: oneTenth,
		placements: []bench.Placement{roundRobin, ahead(mirror)},
		adjust:     func(t *trial) { t.Model, t.SlowAt, t.Duration = name, faultAt*time.Second, 20*time.Second },
		figures: func(r results) []figure {
			return []figure{
				share("mirror+ahead / new limit, 1 to 2 s after", over(r.between(ahead(mirror), faultAt+1, faultAt+2), r.limit(oneTenth))),
				share("mirror+ahead / new limit, from 2 s on", over(r.between(ahead(mirror), faultAt+2, 20), r.limit(oneTenth))),
			}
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
