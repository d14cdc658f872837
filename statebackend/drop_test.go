package statebackend_test

import (
	"errors"
	"testing"

	sb "github.com/allocd/allocd/statebackend"
)

func TestADroppedStateIsGoneAndItsNameIsFree(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		s := open(t, config)
		old := words(s, "blobs")
		check(errors.Join(old.Set("a", "old"), words(s, "kept").Set("a", "kept"), words(s, "unopened").Set("a", "old")))
		save(s, 1)
		check(old.Set("b", "old"))
		old.Prefetch("a")
		check(errors.Join(s.Drop("blobs"), s.Drop("never there")))
		_, _, err := old.Get("a")
		refused(t, err, sb.ErrDropped)
		refused(t, old.Update("a", func(v string) string { return v }), sb.ErrDropped)
		equal(t, one(words(s, "same id").Get("a")), nil)
		check(blobsOf(s).Set(1, []byte("new")))
		save(s, 2)

		s = open(t, elsewhere(t, config))
		check(s.Drop("unopened"))
		equal(t, collect(t, blobsOf(s).All()), map[int][]byte{1: []byte("new")})
		equal(t, collect(t, words(s, "kept").All()), map[string]string{"a": "kept"})
		equal(t, len(collect(t, words(s, "same id").All()))+len(collect(t, words(s, "unopened").All())), 0)
	})
}

func TestDroppingOnOnlySomeSlotsLosesNothingElse(t *testing.T) {
	onEachEngine(t, func(t *testing.T, config sb.Config) {
		start := func(slot, slots int) (*sb.Store, error) {
			config := elsewhere(t, config)
			config.Slot, config.Slots = slot, slots
			s, err := sb.Open(t.Context(), config)
			if err == nil {
				t.Cleanup(func() { check(s.Close()) })
			}
			return s, err
		}
		stores := []*sb.Store{must(start(0, 2)), must(start(1, 2))}
		for slot, s := range stores {
			check(errors.Join(words(s, "words").Set(keyOf(slot, 2), "v"), words(s, "blobs").Set(keyOf(slot, 2), "v")))
		}
		check(errors.Join(stores[0].Drop("words"), stores[0].Drop("blobs")))
		blobsOf(stores[0])
		save(stores[0], 1)
		save(stores[1], 1)
		closeAll(stores...)
		refused(t, errOf(start(0, 1)), sb.ErrMismatch, `"blobs"`, "2 Slots again", "Drop")

		stores = []*sb.Store{must(start(0, 2)), must(start(1, 2))}
		check(stores[1].Drop("blobs"))
		save(stores[0], 2)
		save(stores[1], 2)
		closeAll(stores...)
		equal(t, collect(t, words(must(start(0, 1)), "words").All()), map[string]string{keyOf(1, 2): "v"})
	})
}
