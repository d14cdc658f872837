//go:build linux

package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/spreadfs"
	"github.com/allocd/allocd/spreadfs/spreadmetrics"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

// The state is kept small, so the memory and the tables are small too: most reads then miss the
// cache, and a spread store has enough files to spread.
const (
	valueBytes  = 1 << 10
	budgetBytes = 4 << 20
	tableBytes  = 512 << 10

	visitsPerWrite = 20
	queueLength    = 64
)

type slot struct {
	lease    *client.Handle
	store    *statebackend.Store
	sessions *statebackend.Value[uint64, []byte]
	keys     []uint64
	events   chan event
}

func openSlot(ctx context.Context, daemon *client.Client, o options, index int, registry *prometheus.Registry) (_ *slot, err error) {
	s := &slot{events: make(chan event, queueLength)}
	s.lease, err = daemon.Acquire(ctx, client.Request{Job: o.job, Operator: o.operator, Slot: index, Placement: client.Placement(o.placement)})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	slog.Info("leased", "slot", index, "path", s.lease.Path())

	config := statebackend.Config{
		Lease: s.lease, Slots: o.slots, Budget: statebackend.NewBudget(budgetBytes),
		Engine: pebblestate.New(pebblestate.Options{
			FS: uncachedFS{vfs.Default},
			Tune: func(tuned *pebble.Options) {
				for level := range tuned.TargetFileSizes {
					tuned.TargetFileSizes[level] = tableBytes
				}
			},
			Watch: func(fs *spreadfs.FS) (stop func()) {
				collector := spreadmetrics.NewCollector(fs, fmt.Sprintf("%s/%s/%d", o.job, o.operator, index))
				registry.MustRegister(collector)
				return func() { registry.Unregister(collector) }
			},
		}),
	}
	if o.checkpoints != "" {
		config.Checkpoints = checkpoint.NewDir(o.checkpoints)
	}
	if s.store, err = statebackend.Open(ctx, config); err != nil {
		return nil, err
	}
	if s.sessions, err = statebackend.NewValue(s.store, "sessions", statebackend.Uint64(), statebackend.Bytes()); err != nil {
		return nil, err
	}
	for key := uint64(0); len(s.keys) < o.keys; key++ {
		owner, err := statebackend.SlotOf(statebackend.Uint64(), key, o.slots)
		if err != nil {
			return nil, err
		}
		if owner == index {
			s.keys = append(s.keys, key)
		}
	}
	return s, nil
}

// run returns only with an error.
func (s *slot) run(ctx context.Context) error {
	if s.store.Restored().ID == 0 {
		for _, key := range s.keys {
			if err := errors.Join(ctx.Err(), s.write(key)); err != nil {
				return err
			}
		}
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.lease.Lost():
			return s.lease.Err()
		case next := <-s.events:
			if err := s.handle(ctx, next); err != nil {
				return err
			}
		}
	}
}

func (s *slot) handle(ctx context.Context, next event) error {
	if next.checkpoint != 0 {
		// The part is stored in the background. If that fails, the metrics show it.
		_, err := s.store.Checkpoint(ctx, next.checkpoint, nil)
		return err
	}
	key := s.keys[rand.N(len(s.keys))]
	if _, _, err := s.sessions.Get(key); err != nil || rand.N(visitsPerWrite) > 0 {
		return err
	}
	return s.write(key)
}

// write stores random bytes, which Pebble cannot compress.
func (s *slot) write(key uint64) error {
	value := make([]byte, valueBytes)
	_, _ = cryptorand.Read(value) // never fails
	return s.sessions.Set(key, value)
}

func (s *slot) close() {
	var err error
	if s.store != nil {
		err = s.store.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := errors.Join(err, s.lease.Release(ctx)); err != nil {
		slog.Warn("the slot did not close cleanly", "path", s.lease.Path(), "error", err)
	}
}
