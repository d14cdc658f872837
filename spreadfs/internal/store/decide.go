package store

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/plan"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// This file has the catalogue's questions to the planner.

// place chooses the disk for a draft's next copy, and returns nil if none is left to try.
func (c *catalogue) place(d *draft, tried []*disk.Disk) *disk.Disk {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, _ := c.layoutLocked()
	t, least := c.expectLocked(d), plan.Draining
	t.Unsound = indexes(tried)
	if len(t.Sound) == 0 {
		least = plan.LastResort
	}
	i := l.Place(t, least, c.random.Float64)
	if i < 0 {
		return nil
	}
	for n := 0; c.even && n < len(l.Sites); n++ {
		c.turn = (c.turn + 1) % len(l.Sites)
		if site := l.Sites[c.turn]; site.Fitness >= plan.Unweighted && site.Room >= t.Size && !t.Has(c.turn) {
			i = c.turn
			break
		}
	}
	c.drafts[d] = append(c.drafts[d], c.disks.All()[i])
	return c.disks.All()[i]
}

func (c *catalogue) unplace(d *draft, from ...*disk.Disk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drafts[d] = without(c.drafts[d], from...)
}

func indexes(disks []*disk.Disk) (sites []int) {
	for _, d := range disks {
		sites = append(sites, d.Index)
	}
	return sites
}

// expectLocked guesses what a draft will become.
func (c *catalogue) expectLocked(d *draft) plan.Table {
	like := c.sourceLocked(d.category)
	return plan.Table{Size: max(int64(like.meanSize), tuning.ChunkSize), Heat: like.meanShare * ratio(c.lookups, c.seconds), Sound: indexes(c.drafts[d])}
}

// layoutLocked describes the store for planning. The layout has the groups returned, and then drafts.
func (c *catalogue) layoutLocked() (plan.Layout, []*group) {
	l := c.sitesLocked()
	if now := c.disks.Now(); now-c.measured >= tuning.Tick/2 {
		c.measureLocked(l, now-c.measured)
		c.measured, l = now, c.sitesLocked()
	}
	groups := slices.Collect(maps.Values(c.groups))
	for _, g := range groups {
		good := working(g.good)
		l.Tables = append(l.Tables, plan.Table{
			Size: int64(g.size), Heat: g.share * ratio(c.lookups, c.seconds), Compacting: g.compacting,
			Sound: indexes(good), Unsound: indexes(append(without(g.good, good...), g.bad...)),
		})
	}
	for d, disks := range c.drafts {
		t := c.expectLocked(d)
		l.Tables = append(l.Tables, t)
		for _, d := range disks {
			l.Sites[d.Index].Written += float64(t.Size)
			l.Sites[d.Index].Writers++
		}
	}
	written := float64(tuning.ChunkSize)
	for _, site := range l.Sites {
		written += site.Written
	}
	l.ByteCost = c.written / tuning.GaugeMemory.Seconds() / tuning.BytesPerRead / written
	return l, groups
}

func (c *catalogue) describeLocked(t *table) plan.Table {
	now := c.disks.Now()
	p := plan.Table{
		Size: t.size, Heat: t.entry.share() * ratio(c.lookups, c.seconds), Age: time.Since(t.created),
		Compacting: compacting(t, now), Resting: now < t.entry.restUntil || !c.movableLocked(t),
	}
	for _, r := range t.replicas() {
		if r.sound() {
			p.Sound = append(p.Sound, r.disk.Index)
		} else {
			p.Unsound = append(p.Unsound, r.disk.Index)
		}
	}
	return p
}

func (c *catalogue) movableLocked(t *table) bool {
	return t.entry.group != nil && !t.open.Load() && c.disks.Now() >= t.entry.retryAt
}

// nextMove returns the move that is most worth making, or nil.
func (c *catalogue) nextMove() *move {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, groups := c.layoutLocked()
	t, planned := c.nextRepairLocked(l, groups)
	m := &move{table: t, forBalance: t == nil}
	if m.forBalance {
		i, best, found := l.Balance(sync.OnceValue(c.candidatesLocked))
		if !found || c.even {
			return nil
		}
		m.table, planned = c.hottest[i], best
	}
	if planned.From >= 0 {
		m.from = c.disks.All()[planned.From]
		m.drains = !m.forBalance && t.copyOn(m.from).sound() && m.from.Advice().Drain
	}
	if planned.To >= 0 {
		m.to, m.toDraining = c.disks.All()[planned.To], c.disks.All()[planned.To].Advice().Drain
	}
	c.moving = m
	return m
}

// nextRepairLocked finds a move that safety or a drain calls for, first among the tables that have
// the fewest sound copies.
func (c *catalogue) nextRepairLocked(l plan.Layout, groups []*group) (*table, plan.Move) {
	var needy []int
	for i, like := range l.Tables[:len(groups)] {
		like.Size = 1 // if the smallest table cannot be helped, none of the group can
		if _, ok := l.Repair(like, rand.Float64); ok {
			needy = append(needy, i)
		}
	}
	slices.SortFunc(needy, func(a, b int) int { return len(l.Tables[a].Sound) - len(l.Tables[b].Sound) })
	for _, i := range needy {
		tries := 0
		for t := range groups[i].tables { // in a new order each time
			if tries++; tries > tuning.RepairTries {
				break
			}
			if planned, ok := l.Repair(c.describeLocked(t), rand.Float64); ok && c.movableLocked(t) {
				return t, planned
			}
		}
	}
	return nil, plan.Move{}
}

// candidatesLocked describes hottest, which it first fills with the tables on each disk that get the
// most lookups for their size.
func (c *catalogue) candidatesLocked() (candidates []plan.Table) {
	if c.hottest == nil {
		density := func(t *table) float64 { return t.entry.share() / float64(t.size+tuning.ChunkSize) }
		now, taken := c.disks.Now(), map[*disk.Disk]int{}
		warm := filter(slices.Collect(maps.Values(c.tables)), func(t *table) bool { return t.entry.own > 0 && now >= t.entry.restUntil })
		slices.SortFunc(warm, func(a, b *table) int { return cmp.Compare(density(b), density(a)) })
		c.hottest = append([]*table{}, filter(warm, func(t *table) (wanted bool) {
			for _, r := range t.replicas() {
				taken[r.disk]++
				wanted = wanted || taken[r.disk] <= tuning.Candidates
			}
			return wanted
		})...)
	}
	for _, t := range c.hottest {
		candidates = append(candidates, c.describeLocked(t))
	}
	return candidates
}

// moved notes how a move ended, and returns how many of the table's moves have failed.
func (c *catalogue) moved(m *move, done, failed bool) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moving = nil
	e := &m.table.entry
	if m.forBalance {
		e.restUntil = c.disks.Now() + tuning.MoveRest
	}
	if !done {
		e.retryAt = c.disks.Now() + tuning.MoveRetry<<min(e.failures, 6)
	}
	if failed {
		e.failures++
	}
	return e.failures
}

// layout returns the layout, and the number of tables in each of its groups.
func (c *catalogue) layout() (l plan.Layout, counts []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, groups := c.layoutLocked()
	for _, g := range groups {
		counts = append(counts, g.count)
	}
	return l, counts
}
