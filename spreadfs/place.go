package spreadfs

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Advise replaces the advice on the store's directories, which it knows by their paths. A new one
// joins the store. One that is left out is drained, and so is one whose path has changed, until the
// next Open. For 30 s after a call the store takes the weights as they are; otherwise it lowers
// those of disks that it finds slow. Advise does no IO.
func (s *FS) Advise(dirs []Dir) error {
	dirs, err := checkedDirs(dirs)
	if err != nil {
		return fmt.Errorf("spreadfs: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := slices.Clone(s.allDirs())
	for _, d := range known {
		d.advice = Dir{Drain: true, Failed: d.advice.Failed}
	}
	for _, advice := range dirs {
		i := slices.IndexFunc(known, func(d *dir) bool { return d.path == advice.Path })
		if i < 0 && slices.ContainsFunc(known, func(d *dir) bool { return d.id == advice.ID }) {
			continue
		}
		if i < 0 {
			i, known = len(known), append(known, newDir(advice))
			known[i].broken.Store(true) // until it has been admitted
		}
		known[i].advice = advice
		if advice.Failed {
			known[i].broken.Store(true) // so that it is probed and swept when the advice changes
		}
		if known[i].shunned.Swap(advice.Failed) != advice.Failed {
			s.wake()
		}
	}
	s.dirs.Store(&known)
	s.advisedAt = time.Now()
	return nil
}

func newTieBreaker(seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(cmp.Or(seed, rand.Uint64()), 0))
}

// room is the space that tables may take in d. The rest is for the homes' files.
func (s *FS) room(d *dir) int64 {
	if s.now() < time.Duration(d.fullUntil.Load()) {
		return 0
	}
	if d.size.Load() == 0 {
		return toEnd
	}
	return d.free.Load() - min(d.size.Load()/20, 1<<30)
}

// snapshot describes the store for planning. The first items are the tables returned, and the rest
// are drafts. The caller holds mu.
func (s *FS) snapshot() (layout, []*table) {
	s.measureWrites()
	dirs, now := s.allDirs(), s.now()
	l := layout{copies: s.copies, seconds: s.traffic.seconds, advised: time.Since(s.advisedAt) < adviceLife}
	weighted := slices.ContainsFunc(dirs, func(d *dir) bool { return d.advice.Weight > 0 })
	for _, d := range dirs {
		site := site{
			fitness: willing, vacate: d.advice.Drain, weight: d.advice.Weight, trim: d.gauge.trim, room: s.room(d),
			load: d.advice.Utilization, latency: d.gauge.latency(), written: d.gauge.written,
			rate: d.gauge.lookups / gaugeMemory.Seconds(), capacity: d.gauge.capacity,
		}
		switch {
		case d.stuck.Load() > 0 || !d.member.Load():
			site.fitness = unfit
		case d.failed():
			site.fitness = desperate
		case d.advice.Drain:
			site.fitness = leaving
		case weighted && site.weight == 0:
			site.fitness = reluctant
		}
		if site.weight == 0 {
			site.weight = 1 / float64(len(dirs))
		}
		l.sites = append(l.sites, site)
	}

	rate := s.traffic.rate()
	tables := make([]*table, 0, len(s.tables))
	for _, t := range s.tables {
		it := item{
			size: t.size, heat: t.heat.share() * rate, age: now - t.created.Sub(s.started),
			doomed: now < time.Duration(t.doomedUntil.Load()), resting: now < t.restUntil, held: now < t.retryAt,
		}
		for _, r := range t.replicas() {
			if i := slices.Index(dirs, r.dir); r.sound() {
				it.sound = append(it.sound, i)
			} else {
				it.unsound = append(it.unsound, i)
			}
		}
		tables, l.items = append(tables, t), append(l.items, it)
	}
	for draft := range s.drafts {
		if it := s.expect(draft); len(it.sound) > 0 {
			l.items = append(l.items, it)
			for _, i := range it.sound {
				l.sites[i].written += float64(it.size)
				l.sites[i].writers++
			}
		}
	}
	written := float64(chunkSize)
	for _, site := range l.sites {
		written += site.written
	}
	l.byteCost = s.traffic.written / gaugeMemory.Seconds() / bytesPerRead / written
	return l, tables
}

// expect guesses what a draft will become.
func (s *FS) expect(draft *draft) item {
	like := s.traffic.typical[draft.category]
	it := item{size: max(int64(like.size), chunkSize), heat: like.share * s.traffic.rate(), held: true}
	for _, d := range draft.dirs {
		it.sound = append(it.sound, slices.Index(s.allDirs(), d))
	}
	return it
}

// place chooses the directory for a draft's next copy, and returns nil if none is left to try.
func (s *FS) place(draft *draft, tried []*dir) *dir {
	tried = slices.Concat(tried, s.dirsWithStray(draft.name))
	s.mu.Lock()
	defer s.mu.Unlock()
	dirs := s.allDirs()
	l, _ := s.snapshot()
	it := s.expect(draft)
	for _, d := range tried {
		it.unsound = append(it.unsound, slices.Index(dirs, d))
	}
	least := leaving
	if len(draft.dirs) == 0 {
		least = desperate
	}
	i := l.place(it, least, s.random.Float64)
	if i < 0 {
		return nil
	}
	if s.even {
		for range dirs {
			s.turn = (s.turn + 1) % len(dirs)
			if site := l.sites[s.turn]; site.fitness >= reluctant && site.room >= it.size && !it.has(s.turn) {
				i = s.turn
				break
			}
		}
	}
	draft.dirs = append(draft.dirs, dirs[i])
	return dirs[i]
}

func (s *FS) unplace(draft *draft, d *dir) {
	s.mu.Lock()
	defer s.mu.Unlock()
	draft.dirs = without(draft.dirs, d)
}
