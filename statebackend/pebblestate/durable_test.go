package pebblestate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	sb "github.com/allocd/allocd/statebackend"
)

// Step i sets one of many values to i, appends i to a list, and notes i in a map. So the state shows
// which step was the last, and whether anything before it is missing or doubled.
type steps struct {
	values *sb.Value[int, string]
	list   *sb.List[int, int]
	last   *sb.Map[int, int, int]
}

const stepKeys = 5000

func openSteps(t *testing.T, config sb.Config) (*sb.Store, steps) {
	s, values := openValues(t, config)
	return s, steps{values, must(sb.NewList(s, "list", sb.Int(), sb.Int())), must(sb.NewMap(s, "last", sb.Int(), sb.Int(), sb.Int()))}
}

func stepValue(i int) string { return fmt.Sprint(i, strings.Repeat(" ", []int{100, 100, 3000}[i%3])) } // some bypass the cache

func (s steps) take(i int) {
	check(errors.Join(s.values.Set(i%stepKeys, stepValue(i)), s.list.Append(i%7, i), s.last.Set(0, 0, i+1)))
}

// whole returns how many steps the state has. It may also have the first writes of the next.
func (s steps) whole(t *testing.T) int {
	n, _, err := s.last.Get(0, 0)
	check(err)
	for i := max(n-stepKeys+1, 0); i < n; i++ {
		if got, _, _ := s.values.Get(i % stepKeys); got != stepValue(i) {
			t.Fatalf("after %d steps, step %d's value is %.10q", n, i, got)
		}
	}
	appended := 0
	for key := range 7 {
		for place, i := range must(s.list.Get(key)) {
			if appended++; i != key+7*place {
				t.Fatalf("after %d steps, list %d has %d at %d", n, key, i, place)
			}
		}
	}
	if appended != n && appended != n+1 {
		t.Fatalf("after %d steps, %d are in the lists", n, appended)
	}
	return n
}

// crashing returns a store's config, and a call that returns what power cuts would have left of its disk: one
// at every so many steps, and one at the end.
func crashing(t *testing.T, every int64) (sb.Config, func() []vfs.FS) {
	disk := vfs.NewCrashableMem()
	var mu sync.Mutex
	var crashes []vfs.FS
	var syncs atomic.Int64
	config := configOn(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		isStep := op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpRemove || op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		if isStep && (syncs.Add(1)%every == 0 || strings.Contains(op.Path, journalPrefix) && op.Kind != errorfs.OpFileSyncData) {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{})) // as in a power cut
		}
		return nil
	})))
	config.Checkpoints, config.Budget = nil, sb.NewBudget(4<<20)
	home := filepath.Join(config.Dir, "pebble")
	check(errors.Join(os.Mkdir(home, 0o700), disk.MkdirAll(home, 0o700))) // the lock is a real file
	for dir := home; dir != "/"; dir = filepath.Dir(dir) {
		check(must(disk.OpenDir(filepath.Dir(dir))).Sync())
	}
	return config, func() []vfs.FS { return append(crashes, disk.CrashClone(vfs.CrashCloneCfg{})) }
}

func TestWithoutCheckpointsACrashLeavesAStateThatDidExist(t *testing.T) {
	t.Parallel()
	config, cuts := crashing(t, 29)
	s, state := openSteps(t, config)
	const total = 10_000 // enough for a second journal
	for i := range total {
		state.take(i)
	}
	check(s.Close())

	reached, crashes := 0, cuts()
	for _, crashed := range crashes {
		config.Engine = configOn(t, crashed).Engine
		s, state := openSteps(t, config)
		reached = state.whole(t)
		check(s.Close())
	}
	if reached != total || len(crashes) < 10 {
		t.Fatalf("%d steps were saved, with %d crashes", reached, len(crashes))
	}
}

func TestACrashDuringADropBringsNoPartOfTheStateBack(t *testing.T) {
	t.Parallel()
	config, cuts := crashing(t, 1)
	s, state := openSteps(t, config)
	for i := range 6 {
		state.take(i)
	}
	check(s.Drop("values"))
	heir := func(s *sb.Store) *sb.Value[int, string] { return must(sb.NewValue(s, "heir", sb.Int(), sb.String())) }
	check(errors.Join(heir(s).Set(9, stepValue(2)), s.Close())) // under the same id
	count := func(values *sb.Value[int, string]) (n int) {
		for _, err := range values.All() {
			check(err)
			n++
		}
		return n
	}
	var got [2]int
	for _, crashed := range cuts() {
		config.Engine = configOn(t, crashed).Engine
		s, state := openSteps(t, config)
		got = [2]int{count(state.values), count(heir(s))}
		if steps, _, _ := state.last.Get(0, 0); steps == 6 && got != [2]int{6, 0} && got != [2]int{} && got != [2]int{0, 1} {
			t.Fatalf("the old and the new state have %d values", got)
		}
		check(s.Close())
	}
	if got != [2]int{0, 1} {
		t.Fatalf("in the end, the old and the new state have %d values", got)
	}
}

// idleCrash returns a copy of a store's directory from one second after its last write.
func idleCrash(t *testing.T) sb.Config {
	config := configOn(t, nil)
	config.Checkpoints = nil
	crashed := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		_, state := openSteps(t, config)
		for i := range 100 {
			state.take(i)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		check(os.CopyFS(crashed, os.DirFS(config.Dir)))
	})
	config.Dir = crashed
	return config
}

func TestAnIdleStoreSavesItsLastWritesWithinASecond(t *testing.T) {
	if _, state := openSteps(t, idleCrash(t)); state.whole(t) != 100 {
		t.Fatal("writes were lost")
	}
}

func TestADamagedJournalIsNotTakenForOneThatWasCutOff(t *testing.T) {
	config := idleCrash(t)
	path := must(filepath.Glob(filepath.Join(config.Dir, "*", journalPrefix+"*")))[0]
	sound := must(os.ReadFile(path))
	for _, at := range []int{0, 5, len(sound) / 2} {
		damaged := append([]byte(nil), sound...)
		damaged[at] ^= 1
		check(os.WriteFile(path, damaged, 0o600))
		expectRefusal(t, config, "is damaged at byte")
	}
	check(os.WriteFile(path, append(sound, "torn"...), 0o600))
	if _, state := openSteps(t, config); state.whole(t) != 100 {
		t.Fatal("writes were lost")
	}
}

func TestCloseGivesUpOnADiskThatHangsDuringAnUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hung atomic.Bool
		thaw := make(chan struct{})
		config := configOn(t, errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileRead && strings.HasSuffix(op.Path, ".sst") && hung.Load() {
				<-thaw
			}
			return nil
		})))
		s, values := openValues(t, config)
		check(values.Set(0, "safe"))
		must(must(s.Checkpoint(t.Context(), 1, nil)).Wait(t.Context()))
		hung.Store(true)
		check(values.Set(0, "lost"))
		pending, began := must(s.Checkpoint(t.Context(), 2, nil)), time.Now()
		if err := s.Close(); !errors.Is(err, sb.ErrClosed) || time.Since(began) > 30*time.Second {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
		if _, err := pending.Wait(t.Context()); !errors.Is(err, sb.ErrClosed) {
			t.Fatalf("got %v", err)
		}
		hung.Store(false)
		_, values = openValues(t, config) // in the same directory
		close(thaw)
		synctest.Wait()
		expect(t, values, "safe")
	})
}
