package daemon_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

// rowStore is a task that adds numbered rows to a Pebble store on a lease.
type rowStore struct {
	operator    string
	placement   client.Placement
	checkpoints checkpoint.Store // if nil, the lease has the only copy
	onHeap      bool

	lease   *client.Handle
	store   *statebackend.Store
	rows    *statebackend.Value[int, string]
	written int
	nextID  uint64
}

func rowOf(n int) string { return strings.Repeat(fmt.Sprint(n, " "), 50) }

func (r *rowStore) open(t *testing.T, daemon *client.Client) {
	var err error
	r.lease, err = daemon.Acquire(t.Context(), client.Request{Job: "job", Operator: r.operator, Placement: r.placement})
	must(t, err)
	config := statebackend.Config{Lease: r.lease, Checkpoints: r.checkpoints}
	if !r.onHeap {
		config.Engine = pebblestate.New(pebblestate.Options{Logger: slog.New(slog.DiscardHandler)})
	}
	r.store, err = statebackend.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { _ = r.close(context.Background()) })
	r.nextID = r.store.Restored().NextID
	r.rows, err = statebackend.NewValue(r.store, "rows", statebackend.Int(), statebackend.String())
	must(t, err)
}

func (r *rowStore) close(ctx context.Context) error {
	return errors.Join(r.store.Close(), r.lease.Keep(ctx))
}

func (r *rowStore) addRows(ctx context.Context) error {
	for range 20 {
		if err := r.rows.Set(r.written, rowOf(r.written)); err != nil {
			return err
		}
		r.written++
	}
	if r.checkpoints == nil {
		return nil
	}
	pending, err := r.store.Checkpoint(ctx, r.nextID, nil)
	if r.nextID++; err == nil {
		_, err = pending.Wait(ctx)
	}
	return err
}

func (r *rowStore) wantAllRows(t *testing.T) {
	t.Helper()
	for n := range r.written {
		if row, _, err := r.rows.Get(n); err != nil || row != rowOf(n) {
			t.Fatalf("%s: row %d of %d is %.20q: %v", r.operator, n, r.written, row, err)
		}
	}
}

func startOnFourDisks(t *testing.T) (*rig.Rig, *node, *client.Client) {
	disks := rigtest.New(t, 4, rig.Spec{Size: 64 << 20})
	n := startNode(t, disks.Paths(), "--probe-interval", probeInterval.String())
	for i := range disks.Disks {
		n.awaitState(i, allocator.Healthy)
	}
	daemon, err := client.New(client.Config{Addr: n.Addr})
	must(t, err)
	t.Cleanup(daemon.Close)
	return disks, n, daemon
}

func TestRunningStoresLetGoOfTheirHomesDisk(t *testing.T) {
	t.Parallel()
	disks, n, daemon := startOnFourDisks(t)
	stores := []*rowStore{
		{operator: "spread", placement: client.Spread},
		{operator: "mirror", placement: client.Mirror},
		{operator: "checkpointed", placement: client.Spread, checkpoints: checkpoint.NewDir(t.TempDir())},
		{operator: "heap", placement: client.Spread, checkpoints: checkpoint.NewDir(t.TempDir()), onHeap: true},
	}
	restart := func() {
		for _, r := range stores {
			must(t, r.close(t.Context()))
		}
		n.Stop(syscall.SIGKILL)
		n.Start()
		for _, r := range stores {
			r.open(t, daemon)
			if r.wantAllRows(t); r.lease.Lease().Fresh {
				t.Errorf("%s got a fresh lease", r.operator)
			}
		}
	}
	for _, r := range stores {
		r.open(t, daemon)
		must(t, r.addRows(t.Context()))
	}
	restart() // so that each has tables

	writing, stop := context.WithCancel(t.Context())
	var writers errgroup.Group
	defer func() { stop(); _ = writers.Wait() }()
	for _, r := range stores {
		writers.Go(func() (err error) {
			for ; err == nil; time.Sleep(100 * time.Millisecond) {
				last := writing.Err() != nil
				if err = r.addRows(t.Context()); last {
					break
				}
			}
			return err
		})
	}
	var pulled []*rig.Disk
	for _, r := range []*rowStore{stores[0], stores[3]} {
		i := slices.IndexFunc(disks.Disks, func(d *rig.Disk) bool { return strings.HasPrefix(r.lease.Path(), d.Path+"/") })
		disk := disks.Disks[i]
		n.wantDrain(true, "may be unmounted and pulled", disk.Path)
		must(t, syscall.Unmount(disk.Path, 0))
		defer func() { must(t, syscall.Mount(disk.Device(), disk.Path, "ext4", 0, "")) }()
		n.awaitState(i, allocator.Pulled)
		pulled = append(pulled, disk)
	}
	n.wantDrain(false, "too few other disks", stores[1].lease.Lease().Disk)
	stop()
	must(t, writers.Wait())
	for _, r := range stores {
		r.wantAllRows(t)
	}

	restart()
	if restored := stores[2].store.Restored(); restored.ReusedBytes == 0 {
		t.Errorf("the store was fetched anew: %+v", restored)
	}
	_, err := os.Stat(filepath.Join(stores[2].lease.Path(), "checkpoints.json"))
	must(t, err)
	for _, disk := range pulled {
		if files, err := os.ReadDir(disk.Path); err != nil || len(files) > 0 {
			t.Errorf("below the mount point %s are %v: %v", disk.Path, files, err)
		}
	}
}

func TestDrainMovesStoresThatNobodyUses(t *testing.T) {
	t.Parallel()
	disks, n, daemon := startOnFourDisks(t)
	stores := []*rowStore{
		{operator: "spread", placement: client.Spread},
		{operator: "mirror", placement: client.Mirror},
		{operator: "checkpointed", placement: client.Spread, checkpoints: checkpoint.NewDir(t.TempDir())},
	}
	for _, r := range stores {
		for range 5 { // each leaves a table
			r.open(t, daemon)
			must(t, errors.Join(r.addRows(t.Context()), r.close(t.Context())))
		}
	}
	pull := func(id string) {
		i := slices.IndexFunc(disks.Disks, func(d *rig.Disk) bool { return n.disk(slices.Index(disks.Disks, d)).ID == id })
		n.wantDrain(true, "may be unmounted and pulled", id)
		must(t, syscall.Unmount(disks.Disks[i].Path, 0))
		t.Cleanup(func() { must(t, syscall.Mount(disks.Disks[i].Device(), disks.Disks[i].Path, "ext4", 0, "")) })
	}
	// The second disk is the one that took the spread store's home from the first.
	for range 2 {
		out, err := n.command("status", "--json").Output()
		must(t, err)
		var status struct{ Leases []allocator.Lease }
		must(t, json.Unmarshal(out, &status))
		pull(status.Leases[slices.IndexFunc(status.Leases, func(l allocator.Lease) bool { return l.Operator == "spread" })].Disk)
	}
	n.Stop(syscall.SIGKILL)
	n.Start()

	for _, r := range stores {
		r.open(t, daemon)
		if r.wantAllRows(t); r.lease.Lease().Fresh || (r.checkpoints != nil && r.store.Restored().ReusedBytes == 0) {
			t.Errorf("%s did not find its files: %+v", r.operator, r.store.Restored())
		}
	}
	for _, r := range stores {
		testenv.Eventually(t, r.operator+" has emptied its annexes", func() bool { return len(r.lease.Lease().Dirs) == 2 })
		must(t, errors.Join(r.addRows(t.Context()), r.close(t.Context())))
		r.open(t, daemon)
		r.wantAllRows(t)
	}
}
