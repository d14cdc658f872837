package main

import (
	"slices"
	"time"

	"github.com/allocd/allocd/internal/cli/bench"
	"github.com/allocd/allocd/internal/testutil/rig"
)

// Each of the four disks has a third of the speed of a common cloud volume.
const (
	diskCount     = 4
	diskIOPS      = 1000
	diskBandwidth = 40 << 20

	// faultAt is the second of the measurement in which a disk slows down or dies.
	faultAt = 5
)

func slowed(by int) rig.Limits {
	return rig.Limits{IOPS: diskIOPS / by, BytesPerSecond: diskBandwidth / int64(by)}
}

// scenario is a kind of work, and the figures that are reported for it.
type scenario struct {
	name, title string
	placements  []bench.Placement
	byName      bool         // it is left out unless it is asked for
	runs        int          // if the scenario fixes their number
	iops        float64      // of all disks together, after any fault; zero if IOPS are not the bound
	adjust      func(*trial) // from Zipf keys on four equal disks
	figures     func(results) []figure
}

// charted lists the placements that the chart compares.
func charted() []bench.Placement {
	return []bench.Placement{bench.Random, bench.RoundRobin, bench.Even, bench.Spread, bench.Mirror}
}

func scenarios() []scenario {
	const (
		oneDisk, random, roundRobin, leastLoad = bench.OneDisk, bench.Random, bench.RoundRobin, bench.LeastLoad
		even, spread, mirror                   = bench.Even, bench.Spread, bench.Mirror

		allWell    = diskCount * diskIOPS
		oneQuarter = allWell - diskIOPS + diskIOPS/4
		oneTenth   = allWell - diskIOPS + diskIOPS/10
	)
	return slices.Concat(modelled("cloud"), modelled("spinning"), []scenario{{
		name: "uniform", title: "Uniform keys", placements: append(charted(), oneDisk), iops: allWell,
		adjust: func(t *trial) { t.Keys = bench.Uniform },
		figures: func(r results) []figure {
			return []figure{
				times("round-robin / mean of random over ten seeds", over(r.rates(roundRobin), mean(r.rates(random)))),
				times("round-robin / one-disk", r.ratio(roundRobin, oneDisk)),
				times("spread / round-robin", r.ratio(spread, roundRobin)),
				restores(r, spread),
			}
		},
	}, {
		name: "neighbour", title: "Uniform keys; another process keeps 16 reads in flight on one disk",
		placements: []bench.Placement{roundRobin, leastLoad},
		adjust: func(t *trial) {
			t.Keys, t.neighbour = bench.Uniform, true
			t.Duration = 40 * time.Second // until even round robin has flushed and compacted
		},
		figures: func(r results) []figure {
			return []figure{times("least-load / round-robin", r.ratio(leastLoad, roundRobin))}
		},
	}, {
		name: "zipf", title: "Zipf keys", placements: charted(), iops: allWell,
		adjust:  func(*trial) {},
		figures: func(r results) []figure { return skewFigures(r, allWell) },
	}, {
		name: "second-start", title: "Zipf keys, a job's second start, ten arrival orders", runs: 10, iops: allWell,
		placements: []bench.Placement{roundRobin, leastLoad},
		adjust:     func(t *trial) { t.Shuffle, t.FirstStart = true, 10*time.Second },
		figures: func(r results) []figure {
			return []figure{times("mean of least-load / mean of round-robin", over(mean(r.rates(leastLoad)), mean(r.rates(roundRobin))))}
		},
	}, {
		name: "slow-disk", title: "Zipf keys, one disk at 1/4 speed", placements: charted(), iops: oneQuarter,
		adjust: func(t *trial) {
			t.disks[diskCount-1].Limits = slowed(4)
			if t.moves() {
				t.Warmup = 20 * time.Second
			}
		},
		figures: func(r results) []figure {
			return []figure{
				times("spread / even, seconds 20 to 30", r.ratio(spread, even)),
				share("spread / limit, seconds 20 to 30", over(r.rates(spread), r.limit(oneQuarter))),
			}
		},
	}, {
		name: "slowdown", title: "Zipf keys; one disk drops to 1/10 speed mid-run",
		placements: []bench.Placement{roundRobin, even, spread, mirror},
		adjust: func(t *trial) {
			t.Duration = 20 * time.Second
			t.fault = func(r *rig.Rig) error { return r.Disks[diskCount-1].SetLimits(slowed(10)) }
		},
		figures: func(r results) []figure {
			soon := func(p bench.Placement) []float64 { return r.between(p, faultAt+1, faultAt+2) }
			later := func(p bench.Placement) []float64 { return r.between(p, faultAt+2, 20) }
			return []figure{
				share("mirror / new limit, 1 to 2 s after", over(soon(mirror), r.limit(oneTenth))),
				times("mirror / even, 1 to 2 s after", over(soon(mirror), soon(even))),
				share("mirror / new limit, from 2 s on", over(later(mirror), r.limit(oneTenth))),
				times("mirror / even, from 2 s on", over(later(mirror), later(even))),
			}
		},
	}, {
		name: "write-heavy", title: "Zipf keys, blind writes of 2 KiB, disks of 8 MiB/s",
		placements: []bench.Placement{roundRobin, spread, mirror},
		adjust:     func(t *trial) { t.writeHeavy(1<<20, 8<<20, 0) },
		figures:    writeFigures,
	}, {
		name: "write-mixed", title: "The same at half the size and speed; one event in ten also reads",
		placements: []bench.Placement{roundRobin, spread, mirror},
		adjust:     func(t *trial) { t.writeHeavy(512<<10, 4<<20, 10) },
		figures:    writeFigures,
	}, {
		name: "settled", title: "Zipf keys, after 30 s of steady load", placements: []bench.Placement{spread, mirror},
		adjust: func(t *trial) { t.Warmup, t.Duration = 30*time.Second, 20*time.Second },
		figures: func(r results) []figure {
			return []figure{
				share("spread: moves / all bytes", bench.Each(r[spread], moveShare)),
				share("mirror: moves / all bytes", bench.Each(r[mirror], moveShare)),
			}
		},
	}, {
		name: "disk-failure", title: "Zipf keys; each disk in turn fails mid-run", runs: diskCount,
		placements: []bench.Placement{mirror},
		adjust: func(t *trial) {
			t.Duration = 15 * time.Second
			t.fault = func(r *rig.Rig) error { return r.Disks[t.index].Fail() }
		},
		figures: func(r results) []figure {
			// A failed read or a wrong count ends a run, and leaves it no rate.
			atEnd := r.between(mirror, 13, 15)
			survived := slices.DeleteFunc(slices.Clone(atEnd), func(rate float64) bool { return rate == 0 })
			return []figure{
				share("runs that go on, with no failed read and no lost key", over([]float64{float64(len(survived))}, []float64{diskCount})),
				share("rate at the end / rate before", over(atEnd, r.between(mirror, 0, faultAt))),
			}
		},
	}, {
		name: "large", title: "Zipf keys, ten times the data, tables of 4 MiB", iops: allWell,
		placements: []bench.Placement{roundRobin, spread},
		adjust: func(t *trial) {
			t.StoreSize, t.TableSize = 10*t.StoreSize, 4<<20
			t.Warmup, t.Duration = 10*time.Second, time.Minute // long enough for flushes and compactions
		},
		figures: func(r results) []figure { return skewFigures(r, allWell) },
	}, {
		name: "full-size", title: "Zipf keys, 4 GiB, the engine's own sizes, buffered reads, checkpoints; run it with 1 GiB of memory",
		byName: true, runs: 1, iops: allWell, placements: []bench.Placement{roundRobin, spread},
		adjust: func(t *trial) {
			t.StoreSize, t.TableSize, t.ValueSize, t.Buffered = 512<<20, 0, 1<<10, true
			t.Warmup, t.Duration, t.CheckpointEvery = 3*time.Minute, time.Minute, 20*time.Second
			for i := range t.disks {
				t.disks[i].Size = 6 << 30
			}
		},
		figures: func(r results) []figure { return skewFigures(r, allWell) },
	}})
}

func skewFigures(r results, iops float64) []figure {
	return []figure{
		times("spread / round-robin", r.ratio(bench.Spread, bench.RoundRobin)),
		share("spread / limit", over(r.rates(bench.Spread), r.limit(iops))),
	}
}

// writeHeavy gives the disks a limit on bandwidth alone, and the job enough writes to reach it.
func (t *trial) writeHeavy(tableSize, bandwidth int64, readPercent int) {
	t.StoreSize, t.TableSize, t.ValueSize, t.ReadPercent = 16*tableSize, tableSize, 2<<10, readPercent
	t.Warmup, t.Duration = 15*time.Second, 30*time.Second // until the compactions' backlog is steady
	for i := range t.disks {
		t.disks[i].Limits = rig.Limits{BytesPerSecond: bandwidth}
	}
}

func writeFigures(r results) []figure {
	return []figure{
		times("spread / round-robin", r.ratio(bench.Spread, bench.RoundRobin)),
		times("mirror / spread", r.ratio(bench.Mirror, bench.Spread)),
	}
}
