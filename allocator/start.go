package allocator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/allocator/internal/diskdir"
	"github.com/allocd/allocd/allocator/internal/journal"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/holders"
	"github.com/allocd/allocd/internal/policy"
)

// startTimeout is long: a machine that is booting may be slow, and that is no reason to give up.
const startTimeout = 3 * time.Minute

func newID() string { return strings.ToLower(rand.Text()[:core.IDLength]) }

// Open recovers the leases and starts to watch the disks. It waits until each disk has answered or
// timed out, and fails if another daemon is using one.
func Open(ctx context.Context, config Config) (_ *Allocator, err error) {
	if config, err = config.checked(ctx); err != nil {
		return nil, err
	}
	if config.findHolders == nil {
		config.findHolders = holders.Find
	}
	host, _ := os.Hostname() // an empty name only makes a refusal less helpful
	a := &Allocator{
		config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		turns: &turns{taken: map[any]chan struct{}{}}, daemon: host + ":" + config.DataDir, process: newID(),
	}
	if a.sandbox, err = readSandbox(); err != nil {
		return nil, err
	}
	if a.journal, err = journal.Open(config.DataDir, config.crash); err != nil {
		return nil, err
	}
	a.state = &state{log: a.log, journal: a.journal, watchers: map[*core.Mount]*watcher{}, node: newCore(config)}
	a.io = &diskIO{config: config, state: a.state}
	a.sweeper = &sweeper{state: a.state, io: a.io, turns: a.turns, meter: config.Meter, flush: a.flush, sweepNow: newBell()}
	a.background, a.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := a.start(ctx); err != nil {
		a.Close()
		return nil, err
	}
	a.sweeper.measure()
	a.workers.Go(func() { a.sweeper.run(a.background) })
	return a, nil
}

// checked returns the configuration with its paths absolute.
func (config Config) checked(ctx context.Context) (_ Config, err error) {
	if err := policy.Check(config.Policy); err != nil {
		return config, err
	}
	if min(config.LeaseTTL, config.Grace, config.RelocateAfter, config.ProbeInterval, config.DiskTimeout) <= 0 ||
		min(config.FullAbove, config.UsableBelow) <= 0 || config.MaxLeases <= 0 {
		return config, errors.New("every duration, fill mark and limit in the configuration must be positive")
	}
	if config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
		return config, err
	}
	if config.Disks, err = checkDisks(ctx, config.Disks, config.DiskTimeout); err != nil {
		return config, err
	}
	return config, nil
}

func newCore(config Config) *core.Node {
	return core.New(core.Config{
		Policy: config.Policy, Seed: cmp.Or(config.Seed, mathrand.Uint64()), ClusterCounter: config.Counter != nil,
		LeaseTTL: config.LeaseTTL, Grace: config.Grace, RelocateAfter: config.RelocateAfter,
		FullAbove: config.FullAbove, UsableBelow: config.UsableBelow, MaxLeases: config.MaxLeases,
		DataDir: config.DataDir, DaemonUID: os.Geteuid(), NewID: newID,
	})
}

func (a *Allocator) start(ctx context.Context) (err error) {
	a.state.step(func(node *core.Node, now time.Time) { err = node.Restore(a.journal.All, a.journal.Whole, now) })
	if err != nil {
		return fmt.Errorf("data directory %s: %w", a.config.DataDir, err)
	}
	wasDisk := formerDisks(ctx, a.config, a.journal.Whole, a.log)
	settled := a.configure(a.config.Disks, wasDisk)

	ctx, cancel := context.WithTimeout(ctx, startTimeout+a.config.DiskTimeout)
	defer cancel()
	// Only a running daemon can release the lease that has filled the disk.
	if err := a.journal.Sync(ctx); diskdir.OutOfSpace(err) {
		a.log.Error("the data directory is full; no lease is granted until one is released", "data_dir", a.config.DataDir)
	} else if err != nil {
		return fmt.Errorf("cannot write to the data directory %s: %w", a.config.DataDir, err)
	}
	for path, outcome := range settled {
		select {
		case err := <-outcome:
			if errors.Is(err, errRival) {
				return fmt.Errorf("disk %s: %w", path, err)
			}
		case <-ctx.Done():
			return fmt.Errorf("disk %s: %w", path, ctx.Err())
		}
	}
	return nil
}

// formerDisks says which paths have been disks of this node, by the markers. With a whole journal it is nil.
func formerDisks(ctx context.Context, config Config, journalWhole bool, log *slog.Logger) func(path string) bool {
	if journalWhole {
		return nil
	}
	siblings := slices.Concat(forEachDisk(ctx, config.Disks, config.DiskTimeout, func(path string) []string {
		// A disk that cannot be read has nothing to add; its probe will say why.
		dir, err := diskdir.Open(path, nil)
		if err != nil {
			return nil
		}
		defer dir.Close()
		marker, _ := dir.Marker()
		return marker.Siblings
	})...)
	if len(siblings) > 0 {
		log.Warn("the data directory is new or damaged; rebuilding leases from the disks", "data_dir", config.DataDir)
	}
	return func(path string) bool { return slices.Contains(siblings, path) }
}

// forEachDisk looks at directories that have no watcher yet. One that hangs gives the zero value.
func forEachDisk[T any](ctx context.Context, disks []DiskConfig, timeout time.Duration, look func(path string) T) []T {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := make([]T, len(disks))
	var all sync.WaitGroup
	for i, disk := range disks {
		all.Go(func() { results[i], _ = deadline.Call(ctx, func() (T, error) { return look(disk.Path), nil }, nil) })
	}
	all.Wait()
	return results
}
