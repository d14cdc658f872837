package soak

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/internal/testutil/zktest"
)

var (
	seed       = flag.Uint64("seed", 1, "seeds the faults and the requests")
	wantFaults = flag.Int64("faults", 60, "run until there have been this many faults")
	wantGrants = flag.Int64("grants", 1000, "and this many new leases")
	bound      = flag.Duration("bound", 5*time.Minute, "fail if that takes longer")
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(taskVariable); spec != "" {
		os.Exit(runTask(spec))
	}
	os.Exit(rig.Isolate(m.Run))
}

// run is what all parts of one fault run share.
type run struct {
	t                           *testing.T
	faults, grants, checkpoints atomic.Int64

	mu         sync.Mutex
	violations []string
	kinds      map[string]int
	slowest    time.Duration
	streams    uint64
}

func (r *run) violate(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.violations = append(r.violations, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (r *run) found() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.violations)
}

// random gives each actor its own stream, so that a seed fixes what each does, though not how they interleave.
func (r *run) random() *rand.Rand {
	r.streams++
	return rand.New(rand.NewPCG(*seed, r.streams))
}

// crowd is a set of actors that stop together.
type crowd struct {
	ctx    context.Context
	cancel context.CancelFunc
	actors sync.WaitGroup
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	t.Cleanup(c.stop)
	return c
}

func (c *crowd) add(actor func(context.Context)) { c.actors.Go(func() { actor(c.ctx) }) }

func (c *crowd) stop() {
	c.cancel()
	c.actors.Wait()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func TestSoak(t *testing.T) {
	r := &run{t: t, kinds: map[string]int{}}
	ensemble := zktest.Start(t, zktest.Options{Servers: 3})
	var proxies []*zktest.Proxy
	var connect []string
	for _, server := range ensemble.Servers {
		proxy := zktest.NewProxy(t, server.Addr)
		proxies, connect = append(proxies, proxy), append(connect, proxy.Addr)
	}
	var nodes []*node
	for i, policy := range []string{"round-robin", "strict-round-robin", "least-load"} {
		nodes = append(nodes, r.startNode(testenv.Binary(t), "--policy", policy, "--zk", strings.Join(connect, ","), "--node-name", fmt.Sprint(i)))
	}
	tasks := r.newTasks(nodes)

	work, trouble := newCrowd(t), newCrowd(t)
	for _, task := range tasks {
		work.add(task.supervise)
	}
	for i, n := range nodes {
		n.addHolders(work)
		// A restart would hide leaked goroutines and descriptors, so one daemon lives through it all.
		trouble.add(r.lane(n.daemonFaults(i != int(*seed%3))))
		trouble.add(r.lane(n.diskFaults(n.disks[:2])))
		trouble.add(r.lane(n.diskFaults(n.disks[2:])))
	}
	trouble.add(r.lane(zooKeeperFaults(ensemble, proxies)))
	trouble.add(r.lane(taskFaults(tasks)))
	for _, task := range tasks {
		if task.spec.Pebble {
			trouble.add(r.lane(task.storeFaults()))
		}
	}

	start := time.Now()
	for r.faults.Load() < *wantFaults || r.grants.Load() < *wantGrants || slices.ContainsFunc(tasks, (*task).wasSpared) {
		if len(r.found()) > 0 || t.Failed() {
			break
		}
		if time.Since(start) > *bound {
			r.violate("only %d faults and %d grants within %s, or a store was spared", r.faults.Load(), r.grants.Load(), *bound)
		}
		time.Sleep(100 * time.Millisecond)
	}
	trouble.stop()
	took := time.Since(start)

	if len(r.found()) == 0 {
		var recovering sync.WaitGroup
		for _, task := range tasks {
			recovering.Go(task.awaitProgress)
		}
		recovering.Wait()
	}
	if len(r.found()) > 0 {
		for _, task := range tasks {
			t.Logf("the stacks of task %s:\n%s", task.spec.Job, task.stacks())
		}
	}
	work.stop()
	for _, n := range nodes {
		if len(r.found()) == 0 {
			n.checkNothingLeaked()
		}
	}

	t.Logf("seed %d: %d faults, %d grants and %d checkpoints restored in %s; the slowest grant took %s",
		*seed, r.faults.Load(), r.grants.Load(), r.checkpoints.Load(), took.Round(time.Second), r.slowest.Round(time.Millisecond))
	for _, kind := range slices.Sorted(maps.Keys(r.kinds)) {
		t.Logf("%5d %s", r.kinds[kind], kind)
	}
	for _, violation := range r.found() {
		t.Error(violation)
	}
}

// TestCheckerCatchesADaemonThatIgnoresLocks builds allocd with one safeguard taken out.
func TestCheckerCatchesADaemonThatIgnoresLocks(t *testing.T) {
	const safeguard = "err = lockfile.Try(file)"
	dir, target := t.TempDir(), filepath.Join(testenv.ModuleRoot(), "allocator", "internal", "diskdir", "lock.go")
	source, err := os.ReadFile(target)
	if err != nil || !strings.Contains(string(source), safeguard) {
		t.Fatalf("%s lacks %q: %v", target, safeguard, err)
	}
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{target: dir + "/lock.go"}})
	must(t, err)
	must(t, os.WriteFile(dir+"/overlay.json", overlay, 0o600))
	must(t, os.WriteFile(dir+"/lock.go", []byte(strings.Replace(string(source), safeguard, "_ = lockfile.Try(file)", 1)), 0o600))
	needRig(t)
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-w", "-overlay", dir+"/overlay.json", "-o", dir+"/allocd", "./cmd/allocd")
	build.Dir = testenv.ModuleRoot()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	r := &run{t: t}
	r.startNode(dir + "/allocd").addHolders(newCrowd(t))
	testenv.Eventually(t, "the checker reports a deleted directory", func() bool {
		return strings.Contains(strings.Join(r.found(), "\n"), "was deleted under its holder")
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
