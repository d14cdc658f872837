package store

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// catalogue lists a store's tables, measures their use, and puts questions to the planner.
//
// No decision looks at every table: it keeps running sums by group. Only a tick in which lookups
// reached a disk goes through them all.
type catalogue struct {
	disks  *disk.Set
	copies int
	even   bool
	isHome func(*disk.Disk) bool

	mu     sync.Mutex
	tables map[string]*table
	groups map[string]*group       // none is empty
	drafts map[*draft][]*disk.Disk // with the disks that each is being written to
	moving *move                   // from when it is planned until it has ended
	random *rand.Rand
	turn   int // the last disk that even placement chose

	measured         time.Duration // when
	lookups, seconds float64       // a decaying count, and the time that it covers
	written, churn   float64       // decaying sums of bytes: all that were written, and those but the moves
	lastMoved        uint64
	fade             float64 // the decay that the tables' counts are owed for idle ticks
	sources          map[vfs.DiskWriteCategory]*source
	hottest          []*table // candidates for balancing; nil until asked for after a tick
	gauges           []gauge  // by disk
}

// draft is a table, or a further copy of one, that is being written. Sweeps spare its files.
type draft struct {
	name     string
	category vfs.DiskWriteCategory
}

// entry is what the catalogue knows of a table. catalogue.mu guards it.
type entry struct {
	// own and all are decaying counts of the lookups in the table's life: its own, and the store's.
	// Their ratio, unlike a rate, is comparable between tables of different ages.
	own, all  float64
	group     *group        // nil unless the table is in the catalogue
	restUntil time.Duration // no move for balance before then
	retryAt   time.Duration // no move at all before then
	failures  int           // of moves
}

func (e entry) share() float64 { return ratio(e.own, e.all) }

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

// tally sums some tables.
type tally struct {
	count       int
	size, share float64
}

// add counts a table in, or with -1 out.
func (s *tally) add(t *table, sign int) {
	s.count += sign
	s.size += float64(sign) * float64(t.size)
	s.share = max(0, s.share+float64(sign)*t.entry.share())
}

// group is the tables that planning need not tell apart: they have the same copies, bad ones too.
type group struct {
	tally
	key        string
	good, bad  []*disk.Disk
	compacting bool
	tables     map[*table]struct{}
}

// source is the live tables that one kind of work made, such as flushes.
type source struct {
	tally
	meanSize, meanShare float64 // they outlast the tables
}

// gauge is what the store has seen of one disk lately. See plan.Site.
type gauge struct {
	lookups, wait            float64 // decaying sums; wait is in seconds
	written, capacity, scale float64
	lastWritten              uint64
}

func (g gauge) latency() float64 {
	if g.lookups < 1 {
		return 0
	}
	return g.wait / g.lookups
}

func newCatalogue(disks *disk.Set, config Config, isHome func(*disk.Disk) bool) *catalogue {
	return &catalogue{
		disks: disks, copies: config.Copies, even: config.Even, isHome: isHome,
		tables: map[string]*table{}, drafts: map[*draft][]*disk.Disk{}, groups: map[string]*group{},
		sources: map[vfs.DiskWriteCategory]*source{}, fade: 1,
		random: rand.New(rand.NewPCG(cmp.Or(config.Seed, rand.Uint64()), 0)),
	}
}

func (c *catalogue) find(name string) *table {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tables[name]
}

func (c *catalogue) all() []*table {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.tables))
}

// add enters a table, in place of any of its name, with the guess that it is as hot as others from its source.
func (c *catalogue) add(t *table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.tables[t.name]; old != nil {
		old.removed.Store(true)
		c.unfileLocked(old)
	}
	like := c.sourceLocked(t.category)
	t.entry = entry{own: tuning.GuessWeight * like.meanShare * min(2, float64(t.size)/max(like.meanSize, 1)), all: tuning.GuessWeight}
	c.tables[t.name] = t
	c.fileLocked(t)
}

func (c *catalogue) remove(t *table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tables, t.name)
	c.unfileLocked(t)
}

// setCopies changes a table's copies. The caller holds table.mu.
func (c *catalogue) setCopies(t *table, copies []*replica) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.copies.Store(&copies)
	c.refileLocked(t)
}

// markBad has a copy rebuilt, and says whether that is news.
func (c *catalogue) markBad(t *table, r *replica) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !r.bad.Swap(true) && c.refileLocked(t)
}

func (c *catalogue) sourceLocked(category vfs.DiskWriteCategory) *source {
	if c.sources[category] == nil {
		c.sources[category] = new(source)
	}
	return c.sources[category]
}

// countLocked adds a table to the sums of its group and its source, or with -1 takes it out.
func (c *catalogue) countLocked(t *table, sign int) {
	t.entry.group.add(t, sign)
	s := c.sourceLocked(t.category)
	if s.add(t, sign); s.count > 0 {
		s.meanSize, s.meanShare = s.size/float64(s.count), s.share/float64(s.count)
	}
}

func compacting(t *table, now time.Duration) bool {
	return now < time.Duration(t.scannedUntil.Load())
}

func (c *catalogue) fileLocked(t *table) {
	g := &group{compacting: compacting(t, c.disks.Now()), tables: map[*table]struct{}{}}
	for _, r := range t.replicas() {
		if r.bad.Load() {
			g.bad = append(g.bad, r.disk)
		} else {
			g.good = append(g.good, r.disk)
		}
	}
	if g.key = fmt.Sprint(indexes(g.good), indexes(g.bad), g.compacting); c.groups[g.key] == nil {
		c.groups[g.key] = g
	}
	t.entry.group = c.groups[g.key]
	t.entry.group.tables[t] = struct{}{}
	c.countLocked(t, 1)
}

func (c *catalogue) unfileLocked(t *table) {
	g := t.entry.group
	c.countLocked(t, -1)
	if delete(g.tables, t); g.count == 0 {
		delete(c.groups, g.key)
	}
	t.entry.group = nil
}

// refileLocked moves a table to the group where it now belongs, and says whether it is in the catalogue.
func (c *catalogue) refileLocked(t *table) bool {
	if t.entry.group == nil {
		return false
	}
	c.unfileLocked(t)
	c.fileLocked(t)
	return true
}

// begin enters a draft, which the caller must end.
func (c *catalogue) begin(name string, category vfs.DiskWriteCategory) *draft {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := &draft{name, category}
	c.drafts[d] = nil
	return d
}

func (c *catalogue) end(d *draft) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.drafts, d)
}

// uses says whether a table is on a disk or on its way there.
func (c *catalogue) uses(d *disk.Disk) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usesLocked(d)
}

func (c *catalogue) usesLocked(d *disk.Disk) bool {
	for _, g := range c.groups {
		if slices.Contains(g.good, d) || slices.Contains(g.bad, d) {
			return true
		}
	}
	for _, disks := range c.drafts {
		if slices.Contains(disks, d) {
			return true
		}
	}
	return c.moving != nil && c.moving.to == d
}

// excludeIfUnused does both in one step, so that no table is placed on the disk in between.
func (c *catalogue) excludeIfUnused(d *disk.Disk) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.usesLocked(d) {
		return false
	}
	d.Exclude()
	return true
}

// wants says whether a file belongs on a disk.
func (c *catalogue) wants(name string, d *disk.Disk, isHome bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	kind := KindOf(name)
	for draft, disks := range c.drafts {
		if name == draft.name && (isHome || slices.Contains(disks, d)) || kind == temporary && strings.HasPrefix(name, draft.name+".") {
			return true
		}
	}
	t := c.tables[name]
	return kind == Foreign || kind == Extra || kind == HomeFile && isHome || t != nil && (isHome || t.copyOn(d) != nil)
}
