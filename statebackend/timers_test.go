package statebackend_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

var endOfTime = time.Unix(math.MaxInt64, 0)

// The keys are long, so Pebble holds only a few hundred of the timers in memory.
func TestManyTimersFireAlikeOnBothEngines(t *testing.T) {
	t.Parallel()
	run := func(config sb.Config) (fired []string) {
		s, random := open(t, config), rand.New(rand.NewPCG(5, 6))
		timers := timersOf(s)
		change := func(now int) {
			key, at := fmt.Sprint(random.IntN(8), strings.Repeat("k", 900)), time.Unix(int64(now+random.IntN(1<<random.IntN(12))-1), 0)
			if random.IntN(5) == 0 {
				check(timers.Delete(key, at))
			} else {
				check(timers.Set(key, at))
			}
		}
		fire := func(now int, until time.Time) {
			for timer, err := range timers.Fire(until) {
				check(err)
				if fired = append(fired, fmt.Sprint(timer.At.Unix(), " ", timer.Key[:1])); random.IntN(2) == 0 {
					change(now)
				}
			}
		}
		for round := range 12 {
			now := 150*round - 600
			for range 1500 {
				change(now)
			}
			if fire(now, time.Unix(int64(now), 0)); round == 6 {
				save(s, 1)
				check(s.Close())
				s = open(t, config)
				timers = timersOf(s)
			}
		}
		fire(2000, endOfTime)
		return fired
	}
	onHeap := run(heapConfig())
	equal(t, strings.Join(run(pebbleConfig(t)), "\n") == strings.Join(onHeap, "\n") && len(onHeap) > 5000, true)
}

func TestTimersCountAgainstTheHeapsBudgetAndOutgrowPebbles(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Budget = sb.NewBudget(4 << 20)
		timers := timersOf(open(t, config))
		_, _, err := timers.Next()
		set := 0
		for ; err == nil && set < 2000; set++ {
			err = timers.Set(strings.Repeat("k", 4000), time.Unix(int64(-set), 0))
		}
		if config.Engine == nil {
			refused(t, err, sb.ErrOverBudget)
			set, err = set-1, nil
		}
		check(err)
		for timer, err := range timers.Fire(endOfTime) {
			set--
			equal(t, must(timer, err).At.Unix(), int64(-set))
		}
		if equal(t, set, 0); config.Engine == nil {
			equal(t, config.Budget.Used(), 0)
		}
	})
}

func TestFireReadsTheWindowsOfLaterTimersAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const windows = 100
		s, disk := onSlowDisk(t, 1500, func(s *sb.Store) {
			for i := range windows {
				key, end := fmt.Sprint(i), time.Unix(int64(i%3), 0)
				check(errors.Join(windowsOf(s, false).Set(sb.PairOf(key, end), noise(i, 1500)), timersOf(s).Set(key, end)))
			}
		})
		for timer, err := range timersOf(s).Fire(endOfTime) {
			check(err)
			equal(t, len(one(windowsOf(s, false).Get(sb.PairOf(timer.Key, timer.At)))[0]), 1500)
		}
		if disk.count(&disk.most) != 5 || disk.count(&disk.reads) > windows*21/20 {
			t.Errorf("%d reads, at most %d at once", disk.count(&disk.reads), disk.count(&disk.most))
		}
	})
}
