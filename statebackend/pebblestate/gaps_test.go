package pebblestate

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

func TestRangeMatchesAMapWhileItLearnsGaps(t *testing.T) {
	d, random, want := openDB(t, nil), rand.New(rand.NewPCG(3, 4)), map[string]bool{}
	randomKey := func() []byte { return []byte{byte(random.IntN(40)), 0, 0}[:1+random.IntN(3)] }
	write := func() {
		key := randomKey()
		if check(d.Set(key, nil)); random.IntN(6) == 0 {
			want[string(key)] = true
		} else {
			check(d.Delete(key))
			delete(want, string(key))
		}
	}
	var walk func(depth int)
	walk = func(depth int) {
		span, descending := engine.Span{Lower: randomKey(), Upper: randomKey()}, random.IntN(2) == 0
		expected := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(key string) bool { return !span.Has([]byte(key)) })
		if descending {
			slices.Reverse(expected)
		}
		var got []string
		check(d.Range(nil, []engine.Span{span}, descending, func(key, _ []byte) bool {
			switch got = append(got, string(key)); random.IntN(10) {
			case 0, 1:
				write()
			case 2:
				if depth < 2 {
					walk(depth + 1)
				}
			}
			return true
		}))
		if !slices.Equal(got, expected) {
			t.Fatalf("%q, descending %v: got %q, want %q", span, descending, got, expected)
		}
	}
	for range 2000 {
		write()
		write()
		walk(0)
	}
	if d.gaps.learned < 100 {
		t.Errorf("only %d gaps were learned", d.gaps.learned)
	}
}

// The best three of a ranking, whose entries each move up again and again, and a queue's oldest entry.
func TestChurnDoesNotSlowARange(t *testing.T) {
	const events = 3000
	keyOf := func(score, id int) []byte { return []byte{1, byte(score >> 8), byte(score), byte(id)} }
	for name, descending := range map[string]bool{"ranking": true, "queue": false} {
		d, scores, steps := openDB(t, nil), [3]int{}, 0
		for event := range events {
			id := []int{0, 1, 0, 2, 0, 1}[event%6]
			check(d.Delete(keyOf(scores[id], id)))
			scores[id]++
			check(d.Set(keyOf(scores[id], id), nil))
			var stats pebble.IteratorStats
			check(d.Range(nil, []engine.Span{{Lower: []byte{1}, Upper: []byte{2}}}, descending, func(_, _ []byte) bool {
				stats = d.gaps.walks[0].it.Stats()
				return true
			}))
			kind := pebble.InternalIterCall
			steps += stats.ForwardStepCount[kind] + stats.ReverseStepCount[kind] + stepsPerSeek*(stats.ForwardSeekCount[kind]+stats.ReverseSeekCount[kind])
		}
		if t.Logf("%s: %d steps for each event", name, steps/events); steps > 200*events { // without gaps, over 2,000
			t.Fail()
		}
	}
}
