package statebackend_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// setAll gives 40 keys a value, each in its slot.
func setAll(stores []*sb.Store, value string) map[string]string {
	written := map[string]string{}
	for i := range 40 {
		key := fmt.Sprint(i)
		written[key] = value
		check(words(stores[must(sb.SlotOf(sb.String(), key, len(stores)))], "words").Set(key, value))
	}
	return written
}

func wordsOf(t *testing.T, stores []*sb.Store) map[string]string {
	all := map[string]string{}
	for _, s := range stores {
		maps.Copy(all, collect(t, words(s, "words").All()))
	}
	return all
}

func savedWords(t *testing.T, config sb.Config, name string) map[string]string {
	t.Helper()
	config.ReadOnly, config.Savepoint = true, name
	return restoredWords(t, config)
}

func objectsWith(store checkpoint.Store, text string) []string {
	return slices.DeleteFunc(allObjects(store), func(name string) bool { return !strings.Contains(name, text) })
}

func TestAnyJobStartsFromASavepoint(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Budget, config.Savepoints = nil, checkpoint.NewDir(t.TempDir())
		stores := openSlots(t, config, 2)
		setAll(stores, "older")
		saveAll(stores, 6)
		want := setAll(stores, "saved")
		saveAll(stores, 7)
		save(stores[0], 8)
		check(sb.CreateSavepoint(t.Context(), config, "portable", 0))
		native := config
		native.Engine = nil
		check(sb.CreateSavepoint(t.Context(), native, "native", 7))
		refused(t, sb.CreateSavepoint(t.Context(), config, "native", 6), fs.ErrExist)
		refused(t, sb.CreateSavepoint(t.Context(), config, "x", 8), sb.ErrNoCheckpoint, "checkpoint 8")
		refused(t, sb.CreateSavepoint(t.Context(), config, "../x", 0), nil, "A-Z")

		for _, c := range []struct {
			name   string
			engine sb.Engine
			slots  int
		}{{"portable", nil, 3}, {"portable", pebbleEngine(), 1}, {"native", config.Engine, 2}, {"native", config.Engine, 3}} {
			next := heapConfig()
			next.Job, next.Engine, next.Savepoint, next.Savepoints = "next", c.engine, c.name, checkpoint.NewDir(copyOf(t, fmt.Sprint(config.Savepoints)))
			stores := openSlots(t, next, c.slots)
			r := stores[0].Restored()
			equal(t, []any{r.Savepoint, r.ID, r.NextID, string(r.Offset)}, []any{c.name, uint64(7), uint64(8), "7"})
			equal(t, wordsOf(t, stores), want)
			saveAll(stores, 8)
			closeAll(stores...)
			check(sb.DeleteSavepoint(t.Context(), next.Savepoints, c.name))
			equal(t, len(objectsWith(next.Savepoints, c.name)), 0)
			stores = openSlots(t, next, c.slots)
			equal(t, []any{stores[0].Restored().Savepoint, stores[0].Restored().ID}, []any{"", uint64(8)})
			equal(t, wordsOf(t, stores), want)
		}
	})
}

func TestNeitherASavepointNorACheckpointIsPassedOverUnasked(t *testing.T) {
	config := heapConfig()
	refused(t, sb.CreateSavepoint(t.Context(), config, "s", 0), sb.ErrNoCheckpoint)
	stores := openSlots(t, config, 9)
	want := setAll(stores, "saved")
	saveAll(stores, 1)
	check(sb.CreateSavepoint(t.Context(), config, "s", 0))
	setAll(stores, "later")
	saveAll(stores, 2, 3, 4, 5)

	from := config
	from.Savepoint = "s"
	refused(t, errOf(sb.Open(t.Context(), from)), nil, "StartOver")
	from.StartOver, from.Savepoint = true, "typo"
	refused(t, errOf(sb.Open(t.Context(), from)), sb.ErrNoCheckpoint, `"typo"`)
	from.Savepoint = "s"
	refused(t, errOf(sb.Open(t.Context(), asOperator(from, "typo"))), sb.ErrNoCheckpoint, "Peers")
	saveAll(stores, 6) // none of that has disturbed the job

	equal(t, wordsOf(t, openSlots(t, from, 9)), want)
	refused(t, errOf(trySave(stores[0], 7, "")), sb.ErrFenced)
	refused(t, errOf(sb.Open(t.Context(), config)), nil, `savepoint "s"`, "no checkpoint yet")
	from.StartOver = false
	stores = openSlots(t, from, 2)
	equal(t, wordsOf(t, stores), want)
	saveAll(stores, stores[0].Restored().NextID)
	equal(t, keptIDs(config.Checkpoints), []uint64{7})
	equal(t, restoredWords(t, config), want)

	// A slot that began empty must not complete a checkpoint with one that began from the savepoint.
	config.Job, from.Job, config.Slots, from.Slots, from.Slot = "new", "new", 2, 2, 1
	empty := open(t, config)
	open(t, from)
	refused(t, errOf(trySave(empty, 2, "")), sb.ErrFenced)
}

func TestASavepointHasEveryOperatorOfAJobOfFormat1(t *testing.T) {
	config := sb.Config{Job: "job", Engine: pebbleEngine(), Dir: t.TempDir(), Checkpoints: checkpoint.NewDir(copyOf(t, "testdata/job-v1"))}
	before := allObjects(config.Checkpoints)
	check(sb.CreateSavepoint(t.Context(), config, "s", 0))
	equal(t, objectsWith(config.Checkpoints, "job/"), before)

	config.Job, config.Engine, config.Savepoint = "next", nil, "s"
	for range 2 {
		var stores []*sb.Store
		for _, name := range []string{"added", "op", "peer"} {
			stores = append(stores, open(t, elsewhere(t, asOperator(config, name, "added", "op", "peer"))))
		}
		equal(t, len(wordsOf(t, stores[:1])), 0)
		equal(t, wordsOf(t, stores[1:2]), map[string]string{"a": "2", "b": "1"})
		equal(t, wordsOf(t, stores[2:]), map[string]string{"a": "2", "b": "1"})
		saveAll(stores, stores[0].Restored().NextID)
	}
	equal(t, keptIDs(config.Checkpoints), []uint64{1, 2, 1, 2, 3, 4, 3, 4, 3, 4})
}

// creating is a hookedStore that keeps the conditional write.
type creating struct{ hookedStore }

func (s creating) Create(ctx context.Context, name string, content []byte) error {
	if err := s.hook(ctx, "put", name); err != nil {
		return err
	}
	return s.Store.(checkpoint.Creator).Create(ctx, name, content)
}

// killedAfter returns a store that fails from some call on, as if its user had been killed there.
func killedAfter(store checkpoint.Store, calls int) (_ checkpoint.Store, killed func() bool) {
	var made atomic.Int64
	killed = func() bool { return made.Load() > int64(calls) }
	return creating{hookedStore{store, func(context.Context, string, string) error {
		if made.Add(1); killed() {
			return errors.New("killed")
		}
		return nil
	}}}, killed
}

func TestAKillLeavesASavepointWholeOrAbsent(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Budget = nil
		stores := openSlots(t, config, 2)
		want := setAll(stores, "saved")
		saveAll(stores, 1)
		saver := config
		saver.Engine = nil
		isWhole := func() bool {
			err := sb.VerifySavepoint(t.Context(), config.Checkpoints, "s")
			if err != nil {
				refused(t, err, sb.ErrNoCheckpoint)
			}
			equal(t, slices.ContainsFunc(must(sb.ListSavepoints(t.Context(), config.Checkpoints)), func(c sb.CheckpointInfo) bool { return c.Complete }), err == nil)
			return err == nil
		}
		for calls, killed := 0, func() bool { return true }; killed(); calls++ {
			saver.Checkpoints, killed = killedAfter(config.Checkpoints, calls)
			if err := sb.CreateSavepoint(t.Context(), saver, "s", 0); !isWhole() {
				refused(t, err, nil, "killed")
				saver.Checkpoints = config.Checkpoints
				check(sb.CreateSavepoint(t.Context(), saver, "s", 0))
			}
			listed := must(sb.ListSavepoints(t.Context(), config.Checkpoints))[0]
			equal(t, len(objectsWith(config.Checkpoints, ".savepoint/")), 3+listed.Parts[0].Files+listed.Parts[1].Files)
			if !killed() {
				equal(t, savedWords(t, config, "s"), want)
			}

			dying, _ := killedAfter(config.Checkpoints, calls)
			if sb.DeleteSavepoint(t.Context(), dying, "s") != nil {
				isWhole()
				check(sb.DeleteSavepoint(t.Context(), config.Checkpoints, "s"))
			}
			equal(t, len(objectsWith(config.Checkpoints, ".savepoint/")), 0)
		}
		refused(t, sb.DeleteSavepoint(t.Context(), config.Checkpoints, "s"), sb.ErrNoCheckpoint)
	})
}

func TestRetentionWaitsForASavepoint(t *testing.T) {
	onEachEngineInABubble(t, func(t *testing.T, config sb.Config) {
		config.Keep, config.Budget = 1, nil
		stores, id := openSlots(t, config, 2), uint64(0)
		advance := func() {
			id++
			setAll(stores, fmt.Sprint(id))
			saveAll(stores, id)
		}
		advance()
		saver, first := config, true
		saver.Engine, saver.Checkpoints = nil, hookedStore{config.Checkpoints, func(_ context.Context, op, name string) error {
			switch {
			case op != "put":
			case strings.Contains(name, "/hold.") && first: // so that hold comes too late
				first = false
				advance()
			case strings.HasSuffix(name, ".json"):
				time.Sleep(6 * time.Minute) // longer than one hold lasts
				advance()
			}
			return nil
		}}
		check(sb.CreateSavepoint(t.Context(), saver, "s", 0))
		equal(t, savedWords(t, config, "s")["7"], "2")
		check(sb.DeleteSavepoint(t.Context(), config.Checkpoints, "s"))
		advance()
		equal(t, keptIDs(config.Checkpoints), []uint64{id})
		holdsOnlyWhatIsKept(t, config.Checkpoints)
	})
}

func TestTheHoldOfAKilledSaveEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := heapConfig()
		config.Keep = 1
		s, saver := open(t, config), config
		save(s, 1)
		saver.Checkpoints, _ = killedAfter(config.Checkpoints, 2)
		refused(t, sb.CreateSavepoint(t.Context(), saver, "s", 0), nil, "killed")
		saveAll([]*sb.Store{s}, 2, 3)
		equal(t, keptIDs(config.Checkpoints), []uint64{1, 3})
		time.Sleep(6 * time.Minute)
		save(s, 4)
		equal(t, keptIDs(config.Checkpoints), []uint64{4})
		equal(t, len(objectsWith(config.Checkpoints, "hold")), 0)
	})
}

func TestOfTwoSavepointsOfOneNameOneWins(t *testing.T) {
	config := heapConfig()
	stores := openSlots(t, config, 1)
	want := setAll(stores, "first")
	saveAll(stores, 1)
	setAll(stores, "second")
	saveAll(stores, 2)
	for _, overtakenAt := range []string{".state", "index.json"} {
		loser := config
		loser.Savepoints = creating{hookedStore{config.Checkpoints, func(ctx context.Context, op, name string) error {
			if op == "put" && strings.HasSuffix(name, overtakenAt) {
				check(sb.CreateSavepoint(ctx, config, "s", 1))
			}
			return nil
		}}}
		refused(t, sb.CreateSavepoint(t.Context(), loser, "s", 2), fs.ErrExist)
		equal(t, savedWords(t, config, "s"), want)
		equal(t, len(objectsWith(config.Checkpoints, ".savepoint/")), 3)
		check(sb.DeleteSavepoint(t.Context(), config.Checkpoints, "s"))
	}
}

func TestDamageNeitherEntersNorLeavesASavepoint(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		config.Budget = nil
		stores := openSlots(t, config, 1)
		setAll(stores, "v")
		saveAll(stores, 1)
		check(sb.CreateSavepoint(t.Context(), config, "s", 0))
		next := elsewhere(t, config)
		next.Job, next.Savepoint = "next", "s"
		for _, name := range objectsWith(config.Checkpoints, ".savepoint/") {
			flipBit(config.Checkpoints, name)
			refused(t, sb.VerifySavepoint(t.Context(), config.Checkpoints, "s"), sb.ErrCorrupt)
			refused(t, errOf(sb.Open(t.Context(), next)), sb.ErrCorrupt, `savepoint "s"`)
			flipBit(config.Checkpoints, name)
		}
		flipBit(config.Checkpoints, object(config.Checkpoints, "default/default/", map[bool]string{true: ".state", false: ".sst"}[config.Engine == nil]))
		refused(t, sb.CreateSavepoint(t.Context(), config, "t", 0), sb.ErrCorrupt, "checkpoint 1")
		equal(t, len(objectsWith(config.Checkpoints, "t.savepoint/")), 0)
	})
}
