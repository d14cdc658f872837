//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend/statemetrics"
)

// An event asks a slot to visit a key or, if it has an id, to take that checkpoint.
type event struct{ checkpoint uint64 }

func runJob(ctx context.Context, o options, registry *prometheus.Registry) error {
	daemon, err := client.New(client.Config{Addr: o.daemon})
	if err != nil {
		return err
	}
	stateMetrics := statemetrics.NewCollector()
	registry.MustRegister(stateMetrics)

	var slots []*slot
	var nextID uint64
	for index := range o.slots {
		s, err := openSlot(ctx, daemon, o, index, registry)
		if err != nil {
			return fmt.Errorf("slot %d: %w", index, err)
		}
		defer s.close()
		defer stateMetrics.Watch(s.store)()
		slots, nextID = append(slots, s), max(nextID, s.store.Restored().NextID)
	}

	slog.Info("running", "slots", o.slots, "rate", o.rate)
	group, ctx := errgroup.WithContext(ctx)
	for index, s := range slots {
		group.Go(func() error { return fmt.Errorf("slot %d: %w", index, s.run(ctx)) })
	}
	group.Go(func() error { return feed(ctx, o, slots, nextID) })
	return group.Wait()
}

// feed is the source. It waits whenever a slot's queue is full, which is back-pressure.
func feed(ctx context.Context, o options, slots []*slot, nextID uint64) error {
	pick := zipf(len(slots))
	pace := rate.NewLimiter(rate.Limit(o.rate), 1+o.rate/10)
	checkpointAt := time.Now().Add(o.checkpointEvery)
	for {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		next, receivers := event{}, []*slot{slots[pick()]}
		if o.checkpoints != "" && time.Now().After(checkpointAt) {
			next, receivers = event{checkpoint: nextID}, slots
			nextID, checkpointAt = nextID+1, time.Now().Add(o.checkpointEvery)
		}
		for _, s := range receivers {
			select {
			case s.events <- next:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// zipf draws i below n with weight 1/(i+1). rand.Zipf cannot: its exponent must exceed 1.
func zipf(n int) func() int {
	bounds := make([]float64, n)
	var sum float64
	for i := range bounds {
		sum += 1 / float64(i+1)
		bounds[i] = sum
	}
	return func() int {
		i, _ := slices.BinarySearch(bounds, rand.Float64()*sum)
		return i
	}
}
