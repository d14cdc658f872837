package pebblestate

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/statebackend/internal/engine"
)

func openDB(t *testing.T, budget *engine.Budget) *db {
	memory := must(join(budget, 1, 0))
	d := must(open(Options{Logger: slog.Default()}, memory, newStoreFS(folder{vfs.NewMem(), "db"}), false))
	t.Cleanup(func() {
		check(d.Close(false))
		memory.leave()
	})
	return d
}

func TestWritesInKeyOrderNeverWaitForACompactionThatWillNotCome(t *testing.T) {
	d := openDB(t, nil)
	for i := range byte(d.maxSublevels + 2) {
		check(d.Set([]byte{i}, nil))
		check(d.Set([]byte{i + 1}, nil))
		check(d.flush(t.Context()))
	}
	if sublevels := int(d.pebble.Metrics().Levels[0].Sublevels); sublevels < d.maxSublevels || d.measure() {
		t.Errorf("with %d sublevels, writes wait: %v", sublevels, d.measure())
	}
}

func TestAPrefixThatEndsInFFIsScannedWhole(t *testing.T) {
	d := openDB(t, nil)
	keys := []string{"\xfe", "\xfe\xff\x01", "\xff", "\xff\x00", "\xff\x10"}
	for _, key := range keys {
		check(d.Cached().Set([]byte(key), nil))
	}
	for prefix, want := range map[string][]string{"\xff": keys[2:], "\xfe": keys[:2], "\xfe\xff": keys[1:2], "\xff\xff": nil} {
		var got []string
		check(d.Cached().Scan([]byte(prefix), nil, func(key, _ []byte) bool {
			got = append(got, string(key))
			return true
		}))
		if !slices.Equal(got, want) {
			t.Errorf("prefix %q: got %q, want %q", prefix, got, want)
		}
	}
}

func TestTheCacheMatchesAMapWhileItEvictsAndShrinks(t *testing.T) {
	budget := &engine.Budget{Limit: 8 << 20}
	d := openDB(t, budget)
	random, want := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	const steps = 40_000
	for step := range steps {
		if step == steps/2 {
			openDB(t, budget)
		}
		key := fmt.Sprint(random.IntN(1 << random.IntN(14)))
		switch n := random.IntN(10); {
		case n < 5:
			want[key] = strings.Repeat(fmt.Sprint(step%10), random.IntN(1<<random.IntN(13)))
			check(d.cache.Set([]byte(key), []byte(want[key])))
		case n < 6:
			delete(want, key)
			check(d.cache.Delete([]byte(key)))
		default:
			value, ok, err := d.cache.Get([]byte(key))
			if expected, has := want[key]; err != nil || ok != has || string(value) != expected {
				t.Fatalf("step %d: key %s has %d bytes (%v, %v), want %d", step, key, len(value), ok, err, len(expected))
			}
		}
	}
	held := 0
	for i := range d.cache.shards {
		held += d.cache.shards[i].bytes()
	}
	if half := int(d.memory.writeBackBytes() / 2); held > half || held < half/2 {
		t.Errorf("the cache holds %d bytes, and its part is %d", held, half)
	}
	got := map[string]string{}
	check(d.cache.Scan(nil, nil, func(key, value []byte) bool {
		got[string(key)] = string(value)
		return true
	}))
	if !maps.Equal(got, want) {
		t.Error("Pebble does not hold what was written")
	}
}
