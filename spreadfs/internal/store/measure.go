package store

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/plan"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// This file has the catalogue's figures for the disks and the tables.

// sitesLocked returns a layout with no tables.
func (c *catalogue) sitesLocked() plan.Layout {
	disks := c.disks.All()
	c.measureWritesLocked(disks)
	l := plan.Layout{Copies: c.copies, Seconds: c.seconds, Planned: c.keepsToShares(tuning.NarrowRoom), Turnover: c.turnoverLocked()}
	l.Advised = l.Planned || c.disks.Advised()
	// A store that soon replaces its tables gathers them by placing the new ones.
	gathers := l.Planned && l.Turnover > tuning.Payback.Seconds() && c.keepsToShares(tuning.GatherRoom)
	weighted := slices.ContainsFunc(disks, func(d *disk.Disk) bool { return d.Advice().Weight > 0 })
	for i, d := range disks {
		advice, g := d.Advice(), c.gauges[i]
		site := plan.Site{
			Fitness: plan.Preferred, Drain: advice.Drain, Weight: cmp.Or(advice.Weight, 1/float64(len(disks))), Scale: g.scale,
			Room: d.Room(), Utilization: advice.Utilization, Latency: g.latency(), Written: g.written,
			Rate: g.lookups / tuning.GaugeMemory.Seconds(), Capacity: g.capacity,
		}
		switch health := d.Health(); {
		case health == disk.Hung || health == disk.Joining || health == disk.Left:
			site.Fitness = plan.Unusable
		case health == disk.Failed:
			site.Fitness = plan.LastResort
		case advice.Drain:
			site.Fitness = plan.Draining
		case weighted && advice.Weight == 0:
			site.Fitness = plan.Unweighted
		case l.Planned && advice.Share > 0:
			site.Weight = advice.Share
		case l.Planned:
			// The store needs its home in any case, so only tables that are worth it leave that.
			site.Fitness, site.Weight, site.Drain = plan.Spare, site.Weight*tuning.SpareWeight, gathers && !c.isHome(d)
		}
		l.Sites = append(l.Sites, site)
	}
	return l
}

// turnoverLocked returns the seconds in which the store writes as much as it holds. Its writes come
// in bursts, so they are remembered for longer than a gauge would.
func (c *catalogue) turnoverLocked() float64 {
	var stored float64
	for _, g := range c.groups {
		stored += g.size
	}
	return stored / max(1, c.churn/tuning.HeatMemory.Seconds())
}

// keepsToShares says whether there are shares, and their disks can take tables and are not crowded.
func (c *catalogue) keepsToShares(roomPart int64) bool {
	shared := filter(c.disks.All(), func(d *disk.Disk) bool { return d.Advice().Share > 0 })
	return c.copies == 1 && !c.even && len(shared) > 0 && !slices.ContainsFunc(shared, func(d *disk.Disk) bool {
		roomier := func(other *disk.Disk) bool { return other.Advice().Weight > 0 && other.Room()/2 > d.Room() }
		return d.Health() != disk.Healthy || d.Advice().Drain || d.Advice().Weight == 0 ||
			d.Room() < d.Size.Load()/roomPart && slices.ContainsFunc(c.disks.All(), roomier)
	})
}

// measureWritesLocked runs before each decision, because several tables may be written within a tick.
func (c *catalogue) measureWritesLocked(disks []*disk.Disk) {
	tableSize, total, fresh := float64(tuning.ChunkSize), 0.0, make([]float64, len(disks))
	for _, like := range c.sources {
		tableSize = max(tableSize, like.meanSize)
	}
	for i, d := range disks {
		if i == len(c.gauges) {
			c.gauges = append(c.gauges, gauge{scale: 1})
		}
		written := d.WriteBytes.Load()
		fresh[i], c.gauges[i].lastWritten = float64(written-c.gauges[i].lastWritten), written
		total += fresh[i]
	}
	keep := math.Exp(-total / (8 * float64(len(disks)) * tableSize))
	for i := range disks {
		c.gauges[i].written = c.gauges[i].written*keep + fresh[i]
	}
	c.written += total
	var moved uint64
	for _, d := range disks {
		moved += d.MovedBytes.Load()
	}
	c.churn, c.lastMoved = c.churn+total-float64(moved-c.lastMoved), moved
}

// measureLocked turns the counters into recent figures.
func (c *catalogue) measureLocked(l plan.Layout, elapsed time.Duration) {
	keep, all := plan.Decay(elapsed, tuning.GaugeMemory), 0.0
	capacities, scales := l.Capacities(elapsed), l.Scales()
	for i := range l.Sites {
		d, g := c.disks.All()[i], &c.gauges[i]
		lookups := float64(d.Lookups.Swap(0))
		g.lookups = g.lookups*keep + lookups
		g.wait = g.wait*keep + time.Duration(d.LookupTime.Swap(0)).Seconds()
		g.capacity, g.scale = capacities[i], scales[i]
		d.Usual.Store(int64(g.latency() * float64(time.Second)))
		all += lookups
	}
	c.written, c.churn = c.written*keep, c.churn*plan.Decay(elapsed, tuning.HeatMemory)

	if keep = plan.Decay(elapsed, tuning.HeatMemory); c.lookups < tuning.EnoughLookups {
		keep = plan.Decay(elapsed, tuning.SparseMemory)
	}
	c.lookups = c.lookups*keep + all
	c.seconds = c.seconds*keep + elapsed.Seconds()
	if c.fade *= keep; all == 0 {
		return // no table's share has changed
	}
	now := c.disks.Now()
	for _, t := range c.tables {
		c.countLocked(t, -1)
		t.entry.own = t.entry.own*c.fade + float64(t.lookups.Swap(0))
		t.entry.all = t.entry.all*c.fade + all
		if c.countLocked(t, 1); compacting(t, now) != t.entry.group.compacting {
			c.refileLocked(t)
		}
	}
	c.fade, c.hottest = 1, nil
}
