package cow

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func contents(t *testing.T, table Table[int, int]) map[int]int {
	got, visits := map[int]int{}, 0
	table.Each(func(key, value int) bool {
		got[key] = value
		visits++
		return true
	})
	if visits != len(got) || visits != table.Len() {
		t.Fatalf("%d visits to %d keys of %d", visits, len(got), table.Len())
	}
	return got
}

func TestSnapshotsStayAsTheyWereWhileTheTableGrowsAndShrinks(t *testing.T) {
	type snapshot struct {
		table  Table[int, int]
		want   map[int]int
		pinned bool
	}
	random, clock := rand.New(rand.NewPCG(1, 2)), NewClock()
	var table Table[int, int]
	var snapshots []snapshot
	want := map[int]int{}
	for step := range 120_000 {
		key, deletes := random.IntN(5000), []int{10, 0, 100, 50}[step/20_000%4]
		value, has := want[key]
		if found := table.Find(clock, key); has != (found != nil) || has && *found != value {
			t.Fatalf("step %d: key %d is wrong", step, key)
		}
		if random.IntN(100) < deletes {
			table.Delete(clock, key)
			delete(want, key)
		} else if want[key] = step; has {
			*table.Modify(clock, key) = step
		} else {
			table.Insert(clock, key, step)
		}
		switch n := random.IntN(3000); {
		case n == 0:
			clock.Pin()
			snapshots = append(snapshots, snapshot{table, maps.Clone(want), true})
		case n == 1:
			snapshots = append(snapshots, snapshot{table.View(), maps.Clone(want), false})
		case n < 5 && len(snapshots) > 0:
			s := snapshots[0]
			if !maps.Equal(contents(t, s.table), s.want) {
				t.Fatalf("step %d: a snapshot has changed", step)
			}
			if snapshots = snapshots[1:]; s.pinned {
				clock.Unpin()
			}
		}
	}
	if !maps.Equal(contents(t, table), want) {
		t.Fatal("the table is wrong")
	}
}

func TestStepsSeeEveryKeyOnceWhileTheTableGrows(t *testing.T) {
	const keys = 5000
	clock, next := NewClock(), 0
	var table Table[int, int]
	add := func(n int) {
		for range n {
			table.Insert(clock, next, 0)
			next++
		}
	}
	add(keys)
	seen := map[int]int{}
	for cursor, started := uint64(0), false; cursor != 0 || !started; started = true {
		cursor = table.Step(cursor, func(key, _ int) bool { seen[key]++; return true })
		add(100)
	}
	for key := range keys {
		if seen[key] != 1 {
			t.Fatalf("key %d was seen %d times", key, seen[key])
		}
	}
}
