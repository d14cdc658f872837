package statebackend_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/s3test"
	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/checkpoint/s3store"
)

// One seeded history of writes, reads, checkpoints, savepoints, crashes and rescales must give the same
// results on every backend as on plain maps.
func TestHistoryMatchesPlainMaps(t *testing.T) {
	t.Parallel()
	memory := func(*testing.T) checkpoint.Store { return checkpoint.NewMemory(checkpoint.Limits{}) }
	dir := func(t *testing.T) checkpoint.Store { return checkpoint.NewDir(t.TempDir()) }
	coordinator := func(t *testing.T) checkpoint.Store {
		server := httptest.NewServer(checkpoint.NewCoordinator(checkpoint.NewMemory(checkpoint.Limits{})))
		t.Cleanup(server.Close)
		return must(checkpoint.NewRemote(checkpoint.RemoteConfig{Addr: server.URL}))
	}
	for name, backend := range map[string]struct {
		engines []sb.Engine // taken in turn, one for each start
		store   func(*testing.T) checkpoint.Store
	}{
		"memory":      {[]sb.Engine{nil}, coordinator},
		"filesystem":  {[]sb.Engine{nil}, dir},
		"pebble":      {[]sb.Engine{pebbleEngine()}, memory},
		"alternating": {[]sb.Engine{nil, pebbleEngine()}, memory},
	} {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				runHistory(t, seed, 5000, backend.store(t), backend.engines...)
			})
		}
	}
}

func TestHistoryMatchesPlainMapsInABucket(t *testing.T) {
	t.Parallel()
	server := s3test.Start(t)
	for name, engine := range map[string]sb.Engine{"heap": nil, "pebble": pebbleEngine()} {
		t.Run(name, func(t *testing.T) {
			runHistory(t, 0, 1500, must(s3store.New(s3store.Config{
				Endpoint: server.Endpoint, Bucket: s3test.Bucket, Prefix: name, AccessKey: s3test.AccessKey, SecretKey: s3test.SecretKey,
			})), engine)
		})
	}
}

func runHistory(t *testing.T, seed uint64, steps int, store checkpoint.Store, engines ...sb.Engine) {
	h := &history{
		t: t, rand: rand.New(rand.NewPCG(seed, 1)), root: t.TempDir(), engines: engines, store: store,
		model: model{}, saved: map[uint64]model{},
	}
	h.run(steps)
}

const historyTTL = 700

// cell names a value (whose mapKey is ""), a list or a map entry. For the other kinds of state, the
// mapKey is a number: of a window, a ranked entry or a timer.
type cell struct {
	kind        string
	expires     bool
	key, mapKey string
}

type write struct {
	value string
	at    int64
}

type model map[cell][]write

type slotStates struct {
	store  *sb.Store
	values map[bool]*sb.Value[string, string]
	lists  map[bool]*sb.List[string, string]
	maps   map[bool]*sb.Map[string, string, string]
}

type history struct {
	t       *testing.T
	rand    *rand.Rand
	root    string
	engines []sb.Engine
	store   checkpoint.Store

	now     int64
	starts  int
	slots   []slotStates
	model   model
	saved   map[uint64]model
	kept    []uint64
	nextID  uint64
	pending []*sb.Pending
	coming  []cell // that have been announced

	savepoints []savepoint
	origin     string // the savepoint that the present job came from
	born       int    // the start at which it did
}

func (h *history) run(steps int) {
	h.start(2, 0)
	for range steps {
		h.now++
		switch n := h.rand.IntN(1000); {
		case n < 3:
			h.restart()
		case n < 10:
			h.checkpoint()
		case n < 13:
			check(h.slots[h.rand.IntN(len(h.slots))].store.Expire(h.t.Context()))
		case n < 16:
			h.compareAll()
		case n < 18:
			h.drop()
		case n < 19:
			h.savepoint()
		case n < 500:
			h.accessByNumber()
		default:
			h.access()
		}
	}
	h.savepoint()
	h.restart()
	h.compareAll()
}

func (h *history) start(slots int, id uint64) {
	engine, budget := h.engines[h.starts%len(h.engines)], sb.NewBudget(12<<20)
	h.starts++
	h.slots = nil
	for slot := range slots {
		s := open(h.t, sb.Config{
			Engine: engine, Budget: budget, Dir: fmt.Sprintf("%s/%d-%d", h.root, slot, h.rand.IntN(4)/3),
			Slot: slot, Slots: slots, Checkpoints: h.store, Keep: 2, RestoreID: id, Job: h.job(), Savepoint: h.origin,
			Now: func() time.Time { return time.Unix(h.now, 0) },
		})
		if restored := s.Restored(); len(h.kept) > 0 {
			if id == 0 {
				equal(h.t, restored.ID, h.kept[len(h.kept)-1])
			}
			equal(h.t, string(restored.Offset), strconv.FormatUint(restored.ID, 10))
		}
		h.nextID = s.Restored().NextID
		h.slots = append(h.slots, slotStates{s, map[bool]*sb.Value[string, string]{}, map[bool]*sb.List[string, string]{}, map[bool]*sb.Map[string, string, string]{}})
	}
	h.model = maps.Collect(maps.All(h.saved[h.slots[0].store.Restored().ID]))
}

// open opens states only when they are used, so that their ids differ from slot to slot and some
// pass through a run unopened.
func (s slotStates) open(c cell) {
	name, opts := fmt.Sprint(c.kind, c.expires), []sb.Option(nil)
	if c.expires {
		opts = append(opts, sb.TTL(historyTTL*time.Second))
	}
	switch c.kind {
	case "value":
		s.values[c.expires] = words(s.store, name, opts...)
	case "list":
		s.lists[c.expires] = must(sb.NewList(s.store, name, sb.String(), sb.String(), opts...))
	case "map":
		s.maps[c.expires] = must(sb.NewMap(s.store, name, sb.String(), sb.String(), sb.String(), opts...))
	}
}

// checkpoint does not wait, so the history goes on while the parts are stored.
func (h *history) checkpoint() {
	id, portable := h.nextID, h.rand.IntN(5) == 0 || len(h.engines) > 1
	for _, s := range h.slots {
		take := s.store.Checkpoint
		if portable {
			take = s.store.PortableCheckpoint
		}
		h.pending = append(h.pending, must(take(h.t.Context(), id, strconv.AppendUint(nil, id, 10))))
	}
	h.saved[id], h.kept = maps.Clone(h.model), append(h.kept, id)
	h.nextID++
}

func (h *history) restart() {
	for _, p := range h.pending {
		check(p.WaitComplete(h.t.Context()))
	}
	h.compareAll()
	cutOff := h.cutOff()
	for _, s := range h.slots {
		check(s.store.Close())
	}
	for _, p := range cutOff {
		refused(h.t, p.WaitComplete(h.t.Context()), sb.ErrClosed)
	}
	h.pending, h.kept = nil, h.kept[max(len(h.kept)-2, 0):]
	equal(h.t, h.keptIDs(), h.kept)
	if len(h.savepoints) > 0 && h.rand.IntN(3) == 0 {
		h.moveToSavepoint()
	}
	slots, id := len(h.slots), uint64(0)
	if h.rand.IntN(2) == 0 {
		slots = 1 + h.rand.IntN(4)
	}
	if len(h.kept) > 0 && h.rand.IntN(4) == 0 {
		id, h.kept = h.kept[0], h.kept[:1] // and the rollback lasts
	}
	h.start(slots, id)
}

func (h *history) text(length int) string {
	var b strings.Builder
	for range h.rand.IntN(length + 1) {
		b.WriteByte("\x00ab\xff"[h.rand.IntN(4)])
	}
	return b.String()
}

func (h *history) live(c cell) (values []string) {
	for _, w := range h.model[c] {
		if !c.expires || h.now < w.at+historyTTL {
			values = append(values, w.value)
		}
	}
	return values
}

func one[V any](value V, ok bool, err error) []V {
	if check(err); !ok {
		return nil
	}
	return []V{value}
}

func (h *history) slotOf(c cell) slotStates {
	s := h.slots[must(sb.SlotOf(sb.String(), c.key, len(h.slots)))]
	s.open(c)
	return s
}

// nextCell returns a cell that was drawn some steps ago, and most likely announced then.
func (h *history) nextCell() cell {
	for len(h.coming) < 16 {
		c := cell{kind: []string{"value", "list", "map"}[h.rand.IntN(3)], expires: h.rand.IntN(2) == 0, key: h.text(3)}
		if c.kind == "map" {
			c.mapKey = h.text(2)
		}
		switch h.coming = append(h.coming, c); {
		case h.rand.IntN(4) == 0:
		case c.kind == "value":
			h.slotOf(c).values[c.expires].Prefetch(c.key)
		case c.kind == "list":
			h.slotOf(c).lists[c.expires].Prefetch(c.key)
		default:
			h.slotOf(c).maps[c.expires].Prefetch(c.key, c.mapKey)
			h.slotOf(c).maps[c.expires].PrefetchEntries(c.key)
		}
	}
	c := h.coming[0]
	h.coming = h.coming[1:]
	return c
}

func (h *history) access() {
	c := h.nextCell()
	s := h.slotOf(c)
	value := strings.Repeat(h.text(4), []int{1, 1, 5, 900}[h.rand.IntN(4)]) // some too large to cache
	written, op := []write{{value, h.now}}, h.rand.IntN(10)
	switch v, l, m := s.values[c.expires], s.lists[c.expires], s.maps[c.expires]; {
	case c.kind == "value" && op < 3:
		check(v.Set(c.key, value))
		h.model[c] = written
	case c.kind == "value" && op < 6:
		check(v.Update(c.key, func(old string) string { return old + "+" }))
		h.model[c] = []write{{strings.Join(h.live(c), "") + "+", h.now}}
	case c.kind == "value" && op < 7:
		check(v.Clear(c.key))
		delete(h.model, c)
	case c.kind == "value":
		equal(h.t, one(v.Get(c.key)), h.live(c))
	case c.kind == "list" && op < 5:
		check(l.Append(c.key, value, "next"))
		h.model[c] = slices.Concat(h.model[c], written, []write{{"next", h.now}})
	case c.kind == "list" && op < 6:
		check(l.Set(c.key, []string{value}))
		h.model[c] = written
	case c.kind == "list" && op < 7:
		check(l.Clear(c.key))
		delete(h.model, c)
	case c.kind == "list":
		equal(h.t, must(l.Get(c.key)), h.live(c))
	case op < 1:
		check(m.Clear(c.key))
		maps.DeleteFunc(h.model, func(o cell, _ []write) bool { return o.kind == c.kind && o.expires == c.expires && o.key == c.key })
	case op < 7:
		check(m.Set(c.key, c.mapKey, value))
		h.model[c] = written
	case op < 8:
		check(m.Delete(c.key, c.mapKey))
		delete(h.model, c)
	default:
		equal(h.t, one(m.Get(c.key, c.mapKey)), h.live(c))
	}
}

func (h *history) compareAll() { h.compare(h.findAll) }

// compare checks that find comes upon just what the model has.
func (h *history) compare(find func(found func(cell, ...string))) {
	got, want := map[string][]string{}, map[string][]string{}
	for c := range h.model {
		if values := h.live(c); values != nil {
			want[fmt.Sprintf("%#v", c)] = values
		}
	}
	find(func(c cell, values ...string) {
		name := fmt.Sprintf("%#v", c)
		got[name] = append(got[name], values...) // so that a key in two slots shows
	})
	if !maps.EqualFunc(got, want, slices.Equal) {
		equal(h.t, got, want)
	}
}

func (h *history) findAll(found func(cell, ...string)) {
	for _, s := range h.slots {
		for _, expires := range []bool{false, true} {
			for _, kind := range []string{"value", "list", "map"} {
				s.open(cell{kind: kind, expires: expires})
			}
			for key, value := range collect(h.t, s.values[expires].All()) {
				found(cell{"value", expires, key, ""}, value)
			}
			for key, values := range collect(h.t, s.lists[expires].All()) {
				found(cell{"list", expires, key, ""}, values...)
			}
			h.findByNumber(s.store, expires, found)
			for key, err := range s.maps[expires].Keys() {
				for mapKey, value := range collect(h.t, s.maps[expires].Entries(must(key, err))) {
					found(cell{"map", expires, key, mapKey}, value)
				}
			}
		}
	}
}
