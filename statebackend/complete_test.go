package statebackend_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	sb "github.com/allocd/allocd/statebackend"
)

// stored returns a part once it is stored.
func stored(s *sb.Store, id uint64) *sb.Pending {
	p := must(s.Checkpoint(context.Background(), id, nil))
	must(p.Wait(context.Background()))
	return p
}

func completeWithin(p *sb.Pending, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return p.WaitComplete(ctx)
}

func TestWaitCompleteWaitsForEverySlotAndPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := heapConfig()
		config.Keep = 1
		stores := append(openSlots(t, asOperator(config, "a", "b"), 10), open(t, asOperator(config, "b", "a")))
		var parts []*sb.Pending
		for _, s := range stores[:10] {
			parts = append(parts, stored(s, 1))
		}
		refused(t, completeWithin(parts[9], time.Minute), context.DeadlineExceeded, "checkpoint 1", "other slots")
		time.AfterFunc(20*time.Millisecond, func() { stored(stores[10], 1) })
		for _, p := range parts {
			check(completeWithin(p, 50*time.Millisecond))
		}

		unwatched := stored(stores[0], 2)
		saveAll(stores[1:], 2)
		saveAll(stores, 3, 4) // which retire it
		closeAll(stores...)
		check(unwatched.WaitComplete(t.Context()))
	})
}

func TestWaitCompleteNeverVouchesForWhatARestoreWouldLack(t *testing.T) {
	// Each is given two slots, of which the first has stored its part of checkpoint 2.
	for name, c := range map[string]struct {
		then func(*testing.T, sb.Config, []*sb.Store)
		want error
	}{
		"a later one covers it": {func(_ *testing.T, _ sb.Config, s []*sb.Store) { saveAll(s, 3) }, nil},
		"the other restarts":    {func(t *testing.T, c sb.Config, _ []*sb.Store) { c.Slot = 1; save(open(t, c), 2) }, nil},
		"closed":                {func(_ *testing.T, _ sb.Config, s []*sb.Store) { closeAll(s[0]) }, sb.ErrClosed},
		"given up":              {func(_ *testing.T, _ sb.Config, s []*sb.Store) { saveAll(s[:1], 3, 4, 5, 6, 7, 8, 9, 10) }, sb.ErrNoCheckpoint},
		"rescaled":              {func(t *testing.T, c sb.Config, _ []*sb.Store) { saveAll(openSlots(t, c, 3), 2) }, sb.ErrFenced},
		"rolled back":           {func(t *testing.T, c sb.Config, _ []*sb.Store) { c.Slot, c.StartOver = 1, true; open(t, c) }, sb.ErrFenced},
		"replaced":              {func(t *testing.T, c sb.Config, _ []*sb.Store) { open(t, c) }, sb.ErrFenced},
		"its id is used again":  {func(t *testing.T, c sb.Config, _ []*sb.Store) { saveAll(openSlots(t, c, 2), 2) }, sb.ErrFenced},
	} {
		synctest.Test(t, func(t *testing.T) {
			config := heapConfig()
			config.Slots = 2
			stores := openSlots(t, config, 2)
			saveAll(stores, 1)
			p := stored(stores[0], 2)
			c.then(t, config, stores)
			if err := completeWithin(p, time.Minute); !errors.Is(err, c.want) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		})
	}
}
