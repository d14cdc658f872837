package main

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

// runOurs runs a workload on the heap or on Pebble, with its files in dir.
func runOurs(ctx context.Context, dir, engine string, w workload) (m measured, err error) {
	config := statebackend.Config{Keep: 1, Checkpoints: checkpoint.NewDir(filepath.Join(dir, "checkpoints")), CloseTimeout: time.Minute}
	if engine == "pebble" {
		config.Engine, config.Dir, config.Budget = pebblestate.New(pebblestate.Options{}), filepath.Join(dir, "store"), statebackend.NewBudget(memoryBytes)
	}
	store, err := statebackend.Open(ctx, config)
	if err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	h, err := w.job.open(store, w.keys, &m.checksum)
	if err != nil {
		return m, err
	}
	for key := range w.keys {
		if err := h.event(key, key); err != nil {
			return m, err
		}
	}
	checkpoints := checkpointer{store: store, pause: w.pause}
	for round := range warmUpRounds + w.rounds {
		first, began, before := w.keys+int64(round)*w.events, w.now(), store.Stats().Checkpoints
		checkpoints.startRound()
		for event := first; event < first+w.events && err == nil; event++ {
			if err = h.event(event, mix(event)%w.keys); err == nil && event%1024 == 0 {
				err = checkpoints.poll(ctx)
			}
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return m, err
		}
		if round >= warmUpRounds {
			m.state = append(m.state, float64(w.now()-began)/float64(w.events))
			m.checkpoints += store.Stats().Checkpoints - before
		}
	}
	if h.end != nil {
		err = h.end()
	}
	return m, err
}

// checkpointer starts each checkpoint a pause after the last has ended, as Flink does.
type checkpointer struct {
	store   *statebackend.Store
	pause   time.Duration // 0 for none
	due     time.Time
	owed    bool
	id      uint64
	pending *statebackend.Pending
}

// startRound skips the pause. Or else a round that is shorter could get by without a checkpoint.
func (c *checkpointer) startRound() { c.owed = true }

func (c *checkpointer) poll(ctx context.Context) (err error) {
	if c.pending != nil {
		select {
		case <-c.pending.Done():
			err = c.pending.WaitComplete(ctx)
			c.pending, c.due = nil, time.Now().Add(c.pause)
		default:
		}
	} else if c.pause > 0 && (c.owed || time.Now().After(c.due)) {
		c.id, c.owed = c.id+1, false
		c.pending, err = c.store.Checkpoint(ctx, c.id, nil)
	}
	return err
}

// now reads the workload's clock. CPU time is the whole process's, background work included.
func (w workload) now() time.Duration {
	if !w.cpuTime {
		return time.Duration(time.Now().UnixNano())
	}
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
