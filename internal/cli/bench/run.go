package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/diskload"
	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
	"github.com/allocd/allocd/internal/config"
	"github.com/allocd/allocd/internal/daemon"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

const (
	// observeTime lets a new daemon see what else loads the disks, as one that has been running would have.
	observeTime = 3 * time.Second
	// leaseTime bounds the wait for a daemon that has no usable disk.
	leaseTime = 30 * time.Second
	// closeTime is how long a run that was stopped may take to close its stores.
	closeTime = 10 * time.Second
	// budgetPerSlot makes up the memory that stores of the engine's own sizes share: its default, for eight.
	budgetPerSlot = 32 << 20
)

// Run measures one placement once, under a daemon of its own, and removes what it wrote. If only the
// removal failed, it returns the result as well as the error.
func Run(ctx context.Context, c Config) (result Result, err error) {
	if err := c.validate(); err != nil {
		return result, err
	}
	disks, err := makeScratch(c.Dirs)
	if err != nil {
		return result, err
	}
	if model, modelled := diskmodel.Named(c.Model); modelled {
		for i, d := range disks {
			d.dir, d.model = fmt.Sprintf("%s-%d", c.Model, i), diskmodel.New(model)
			if c.Modelled != nil {
				c.Modelled(d.dir, d.model)
			}
		}
	}
	defer func() { err = errors.Join(err, removeScratch(disks)) }()
	leased := disks
	if c.Placement == OneDisk {
		leased = disks[:1]
	}
	if err := checkRoom(c, leased); err != nil {
		return result, err
	}
	c.report("starting the daemon", "")
	leases, stop, err := startDaemon(ctx, c, leased)
	if err != nil {
		return result, fmt.Errorf("start the daemon: %w", cmp.Or(context.Cause(ctx), err))
	}
	defer stop()
	if c.Placement == LeastLoad {
		if err := sleep(ctx, observeTime); err != nil {
			return result, err
		}
	}
	if c.FirstStart > 0 {
		first := c
		first.Warmup, first.Duration, first.Fault, first.Seed = 0, c.FirstStart, nil, -c.Seed
		if _, err := runJob(ctx, first, leases, disks); err != nil {
			return result, fmt.Errorf("first start: %w", err)
		}
	}
	return runJob(ctx, c, leases, disks)
}

func startDaemon(ctx context.Context, c Config, disks []*disk) (_ *client.Client, _ func(), err error) {
	settings := config.Default()
	settings.Listen, settings.Policy, settings.Seed = []string{"127.0.0.1:0"}, c.Placement.policy(), uint64(c.Seed)
	settings.Disks = nil
	monitor := diskload.NewMonitor()
	for _, d := range disks {
		if d.model != nil {
			monitor.Attach(d.scratch, d.dir, func() diskload.Counters { return d.model.Counters(time.Now()) })
		}
		settings.Disks = append(settings.Disks, config.Disk{Path: d.scratch})
	}
	if settings.DataDir, err = os.MkdirTemp("", "allocd-bench-"); err != nil {
		return nil, nil, err
	}
	server, err := daemon.StartWith(ctx, settings, monitor, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(settings.DataDir))
	}
	stop := func() {
		server.Close()
		os.RemoveAll(settings.DataDir)
	}
	leases, err := client.New(client.Config{Addr: server.Addr()})
	if err != nil {
		stop()
		return nil, nil, err
	}
	return leases, func() { leases.Close(); stop() }, nil
}

// job is one start of the stream job.
type job struct {
	config      Config
	meter       *meter
	checkpoints string                  // a temporary folder
	stores      []*store                // by slot; nil until the slot has its lease
	fail        context.CancelCauseFunc // ends the job; the first cause is the one reported
}

// runJob returns soon after the job has failed or was interrupted, even if a store is stuck on its disk.
func runJob(ctx context.Context, c Config, leases *client.Client, disks []*disk) (Result, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	closing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	context.AfterFunc(ctx, func() {
		_ = sleep(closing, closeTime)
		giveUp()
	})

	checkpoints, err := os.MkdirTemp("", "allocd-bench-")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(checkpoints)
	j := &job{config: c, meter: newMeter(disks), checkpoints: checkpoints, stores: make([]*store, c.Slots), fail: fail}
	result, err := deadline.Call(closing, func() (Result, error) {
		result, err := j.run(ctx, leases)
		if err != nil {
			fail(err)
		}
		return result, j.close(closing)
	}, nil)
	if ctx.Err() != nil {
		return Result{}, context.Cause(ctx)
	}
	// Every count has been checked, and a disk that was made to fail cannot be closed cleanly.
	if c.Fault != nil {
		err = nil
	}
	return result, err
}

func (j *job) run(ctx context.Context, leases *client.Client) (Result, error) {
	if err := j.acquire(ctx, leases); err != nil {
		return Result{}, err
	}
	j.config.report("filling the stores", "")
	var base vfs.FS
	if !j.config.Buffered {
		base = j.meter
	}
	// A store has checkpoints even if it takes none, or it would keep a journal.
	checkpoints, budget := checkpoint.NewDir(j.checkpoints), statebackend.NewBudget(int64(j.config.Slots)*budgetPerSlot)
	for _, s := range j.stores {
		if err := s.open(ctx, base, checkpoints, budget); err != nil {
			return Result{}, fmt.Errorf("slot %d: %w", s.slot, err)
		}
	}
	if err := j.eachStore(ctx, func(s *store) error { return s.fill(ctx) }); err != nil {
		return Result{}, err
	}
	result, err := j.measure(ctx)
	if err != nil {
		return Result{}, err
	}
	j.config.report("checking the counts", "")
	result.KeysChecked = j.config.Slots * j.config.keysPerSlot()
	return result, j.eachStore(ctx, func(s *store) error { return s.verify(ctx) })
}

func (j *job) acquire(ctx context.Context, leases *client.Client) error {
	order := rand.New(rand.NewPCG(uint64(j.config.Seed), 0)).Perm(j.config.Slots)
	if !j.config.Shuffle {
		slices.Sort(order)
	}
	keys := slotKeys(j.config.Slots, j.config.keysPerSlot())
	for _, slot := range order {
		asking, cancel := context.WithTimeout(ctx, leaseTime)
		lease, err := leases.Acquire(asking, client.Request{Job: "bench", Operator: "count", Slot: slot, Placement: j.config.Placement.lease()})
		cancel()
		if err != nil {
			return fmt.Errorf("slot %d: %w", slot, err)
		}
		j.stores[slot] = &store{slot: slot, config: j.config, lease: lease, keys: keys[slot]}
	}
	return nil
}

func (j *job) failSlot(s *store, err error) { j.fail(fmt.Errorf("slot %d: %w", s.slot, err)) }

// eachStore runs do for all stores at once. The first error ends the job.
func (j *job) eachStore(ctx context.Context, do func(*store) error) error {
	var slots sync.WaitGroup
	for _, s := range j.stores {
		slots.Go(func() {
			if err := do(s); err != nil {
				j.failSlot(s, err)
			}
		})
	}
	slots.Wait()
	return context.Cause(ctx)
}

func (j *job) close(ctx context.Context) error {
	var slots sync.WaitGroup
	errs := make([]error, len(j.stores))
	for slot, s := range j.stores {
		if s != nil {
			slots.Go(func() { errs[slot] = s.close(ctx) })
		}
	}
	slots.Wait()
	return errors.Join(errs...)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
