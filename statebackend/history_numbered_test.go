package statebackend_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

// This file has the history's steps on windows, ranked maps and timers.

func ttlIf(expires bool) []sb.Option {
	if expires {
		return []sb.Option{sb.TTL(historyTTL * time.Second)}
	}
	return nil
}

// blob shares its memory with its encoding, as a library's sketch may.
type blob []byte

func (b blob) MarshalBinary() ([]byte, error)     { return b, nil }
func (b *blob) UnmarshalBinary(data []byte) error { *b = data; return nil }

func windowsOf(s *sb.Store, expires bool) *sb.Value[sb.Pair[string, time.Time], blob] {
	return must(sb.NewValue(s, fmt.Sprint("window", expires), sb.Pairs(sb.String(), sb.Time()), sb.Binary[blob](), ttlIf(expires)...))
}

func ranksOf(s *sb.Store, expires bool) *sb.Map[string, int, []byte] {
	return must(sb.NewMap(s, fmt.Sprint("rank", expires), sb.String(), sb.Int(), sb.Bytes(), ttlIf(expires)...))
}

func timersOf(s *sb.Store) *sb.Timers[string] {
	timers := must(sb.NewTimers(s, fmt.Sprint("timer", false), sb.String()))
	timers.LookAhead(4, func(timer sb.Timer[string]) { windowsOf(s, false).Prefetch(sb.PairOf(timer.Key, timer.At)) })
	return timers
}

func (c cell) number() int { return must(strconv.Atoi(c.mapKey)) }

func (c cell) with(number int) cell {
	c.mapKey = strconv.Itoa(number)
	return c
}

// Times lie on both sides of 1970, within and between seconds, and come in any zone.
const tick = 400

func (h *history) timeOf(number int) time.Time {
	return time.UnixMilli(int64(number) * tick).In(time.FixedZone("", 3600*h.rand.IntN(3)))
}

func numberOf(at time.Time) int { return int(at.UnixMilli() / tick) }

func (h *history) number() int { return h.rand.IntN(60) - 30 }

func (h *history) storeOf(key string) *sb.Store {
	return h.slots[must(sb.SlotOf(sb.String(), key, len(h.slots)))].store
}

func (h *history) drop() {
	kinds := []string{"value", "list", "map", "window", "rank", "timer"}
	kind, expires := kinds[h.rand.IntN(len(kinds))], h.rand.IntN(2) == 0
	for _, s := range h.slots {
		check(s.store.Drop(fmt.Sprint(kind, expires)))
	}
	maps.DeleteFunc(h.model, func(c cell, _ []write) bool { return c.kind == kind && c.expires == expires })
}

func (h *history) accessByNumber() {
	c := cell{kind: "rank", expires: h.rand.IntN(3) == 0, key: []string{"", "", "", "a\x00"}[h.rand.IntN(4)]}.with(h.number())
	switch op := h.rand.IntN(20); {
	case op < 2:
		h.walkRanks(c)
	case op < 3:
		h.fire(h.storeOf(h.text(2)))
	case op < 8:
		h.changeTimer(h.text(2))
	case op < 13:
		c.kind, c.key = "window", h.text(1)
		h.change(c.with(c.number() % 3))
	default:
		h.change(c)
	}
}

var errGaveUp = errors.New("gave up")

// change reads or writes a window or a ranked entry.
func (h *history) change(c cell) {
	var get func() ([]byte, bool, error)
	var set func([]byte) error
	var remove func() error
	var modify func(func(*[]byte) error) error
	if s, n := h.storeOf(c.key), c.number(); c.kind == "window" {
		state, key := windowsOf(s, c.expires), sb.PairOf(c.key, h.timeOf(n))
		get, remove = func() ([]byte, bool, error) { return state.Get(key) }, func() error { return state.Clear(key) }
		set = func(v []byte) error { return state.Set(key, v) }
		modify = func(f func(*[]byte) error) error {
			return state.Modify(key, func(v *blob) error { return f((*[]byte)(v)) })
		}
		state.Prefetch(sb.PairOf(c.key, h.timeOf(h.number()%3)))
	} else {
		state := ranksOf(s, c.expires)
		get, remove = func() ([]byte, bool, error) { return state.Get(c.key, n) }, func() error { return state.Delete(c.key, n) }
		set, modify = func(v []byte) error { return state.Set(c.key, n, v) }, func(f func(*[]byte) error) error { return state.Modify(c.key, n, f) }
		if state.Prefetch(c.key, h.number()); h.rand.IntN(8) == 0 {
			state.PrefetchEntries(c.key)
		}
	}
	old, letter := h.live(c), byte('a'+h.rand.IntN(26))
	edit := func(v *[]byte) {
		if *v = append(*v, letter); len(*v) > 1 {
			(*v)[0]++
		}
	}
	edited := []byte(strings.Join(old, ""))
	edit(&edited)
	switch op := h.rand.IntN(10); {
	case op < 4:
		check(modify(func(v *[]byte) error { edit(v); return nil }))
		h.model[c] = []write{{string(edited), h.now}}
	case op < 5:
		refused(h.t, modify(func(v *[]byte) error { edit(v); return errGaveUp }), errGaveUp)
		if old != nil {
			h.model[c] = []write{{string(edited), h.model[c][0].at}}
		}
	case op < 7:
		value := strings.Repeat(string(letter), []int{1, 3, 3, 40_000}[h.rand.IntN(4)]) // a few fill the room for hot values
		check(set([]byte(value)))
		h.model[c] = []write{{value, h.now}}
	case op < 8:
		check(remove())
		delete(h.model, c)
	default:
		value, ok, err := get()
		equal(h.t, one(string(value), ok, err), old)
	}
}

// walkRanks changes the map in the loop, which must not see that.
func (h *history) walkRanks(c cell) {
	var bounds []sb.Bound[int]
	least, most := -100, 100
	for range h.rand.IntN(4) {
		switch n := h.number(); h.rand.IntN(4) {
		case 0:
			bounds, least = append(bounds, sb.AtLeast(n)), max(least, n)
		case 1:
			bounds, least = append(bounds, sb.Above(n)), max(least, n+1)
		case 2:
			bounds, most = append(bounds, sb.AtMost(n)), min(most, n)
		case 3:
			bounds, most = append(bounds, sb.Below(n)), min(most, n-1)
		}
	}
	var got, want []sb.Entry[int, string]
	for n := least; n <= most; n++ {
		for _, value := range h.live(c.with(n)) {
			want = append(want, sb.Entry[int, string]{Key: n, Value: value})
		}
	}
	walk := ranksOf(h.storeOf(c.key), c.expires).Ascend
	if h.rand.IntN(2) == 0 {
		walk = ranksOf(h.storeOf(c.key), c.expires).Descend
		slices.Reverse(want)
	}
	for e, err := range walk(c.key, bounds...) {
		check(err)
		if got = append(got, sb.Entry[int, string]{Key: e.Key, Value: string(e.Value)}); h.rand.IntN(3) == 0 {
			h.change(c.with(e.Key + h.rand.IntN(7) - 3))
		}
	}
	if !slices.Equal(got, want) {
		equal(h.t, got, want)
	}
}

func (h *history) changeTimer(key string) {
	c := cell{kind: "timer", key: key}.with(h.number() / 2)
	if timers := timersOf(h.storeOf(key)); h.rand.IntN(4) > 0 {
		check(timers.Set(key, h.timeOf(c.number())))
		h.model[c] = []write{{}}
	} else {
		check(timers.Delete(key, h.timeOf(c.number())))
		delete(h.model, c)
	}
}

// earliest returns the number of a store's first timer, or one past any.
func (h *history) earliest(s *sb.Store) int {
	first := 1000
	for c := range h.model {
		if c.kind == "timer" && h.storeOf(c.key) == s {
			first = min(first, c.number())
		}
	}
	return first
}

func (h *history) fire(s *sb.Store) {
	until := -h.rand.IntN(16)
	for timer, err := range timersOf(s).Fire(h.timeOf(until)) {
		check(err)
		c := cell{kind: "timer", key: timer.Key}.with(numberOf(timer.At))
		if h.model[c] == nil || c.number() > min(until, h.earliest(s)) {
			h.t.Fatalf("%+v is not due next", c)
		}
		delete(h.model, c)
		switch h.rand.IntN(12) {
		case 0:
			return
		case 1, 2, 3:
			h.changeTimer(cmp.Or(h.text(1), timer.Key))
		case 4, 5:
			h.change(cell{kind: "window", key: timer.Key, mapKey: c.mapKey})
		}
	}
	at, ok, err := timersOf(s).Next()
	if next := h.earliest(s); next <= until || ok != (next < 1000) || ok && numberOf(at) != next || err != nil {
		h.t.Fatalf("after %d, Next gives %v, %v, %v; want %d", until, at, ok, err, next)
	}
}

func (h *history) findByNumber(s *sb.Store, expires bool, found func(cell, ...string)) {
	for key, value := range collect(h.t, windowsOf(s, expires).All()) {
		found(cell{kind: "window", expires: expires, key: key.First}.with(numberOf(key.Second)), string(value))
	}
	for key, err := range ranksOf(s, expires).Keys() {
		for n, value := range collect(h.t, ranksOf(s, expires).Entries(must(key, err))) {
			found(cell{kind: "rank", expires: expires, key: key}.with(n), string(value))
		}
	}
	if expires {
		return
	}
	var fired []sb.Timer[string]
	for timer, err := range timersOf(s).Fire(h.timeOf(1000)) {
		fired = append(fired, must(timer, err))
		found(cell{kind: "timer", key: timer.Key}.with(numberOf(timer.At)), "")
	}
	for _, timer := range fired {
		check(timersOf(s).Set(timer.Key, timer.At))
	}
}
