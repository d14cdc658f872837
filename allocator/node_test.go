package allocator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
	"github.com/allocd/allocd/internal/holders"
	"github.com/allocd/allocd/internal/lockfile"
)

const (
	testTTL      = 3 * time.Second
	testGrace    = 10 * time.Second
	testRelocate = 6 * time.Second
	testProbe    = time.Second
	tick         = core.TickEvery
)

// node is an allocator under test, with directories named after their devices: "a1" and "a2" lie on "a".
type node struct {
	*Allocator
	t      *testing.T
	root   string
	config Config
	meter  *fakeMeter
}

// onNode runs a test on a fake clock.
func onNode(t *testing.T, policy string, dirs string, test func(n *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir(), policy, dirs)
		n.start()
		test(n)
	})
}

func newNode(t *testing.T, root, policy, dirs string) *node {
	n := &node{t: t, root: root, meter: &fakeMeter{readings: map[string]Reading{}, members: map[string][]string{}}}
	n.config = Config{
		DataDir: n.path("data"), Policy: policy, Meter: n.meter,
		LeaseTTL: testTTL, Grace: testGrace, RelocateAfter: testRelocate, ProbeInterval: testProbe, DiskTimeout: 5 * time.Second,
		FullAbove: 1, UsableBelow: 1, MaxLeases: 1000,
		findHolders: func(context.Context, holders.Place) (holders.Found, error) { return holders.Found{OnRoot: true}, nil },
	}
	for dir := range strings.FieldsSeq(dirs) {
		n.config.Disks = append(n.config.Disks, DiskConfig{Path: n.path(dir)})
	}
	t.Cleanup(n.stop)
	return n
}

func (n *node) path(name string) string { return filepath.Join(n.root, name) }

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) start() {
	n.t.Helper()
	var err error
	n.Allocator, err = Open(context.Background(), n.config)
	n.must(err)
}

func (n *node) stop() {
	if n.Allocator != nil {
		n.Close()
		n.Allocator = nil
	}
}

func (n *node) restart() {
	n.t.Helper()
	n.stop()
	n.start()
}

func (n *node) loseDataDirectory() {
	n.t.Helper()
	n.stop()
	n.must(os.RemoveAll(n.config.DataDir))
}

// pass lets fake time go by, and the background work that it sets off finish.
func (n *node) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *node) ask(r Request) (Lease, error) {
	if r.Job == "" {
		r.Job = "job"
	}
	if r.Operator == "" {
		r.Operator = "op"
	}
	lease, _, err := n.Grant(context.Background(), r)
	return lease, err
}

func (n *node) grant(r Request) Lease {
	n.t.Helper()
	lease, err := n.ask(r)
	n.must(err)
	return lease
}

// Heartbeat and Release act as an operator who, without an epoch, overrides the holder.
func (n *node) Heartbeat(id string, epoch *uint64, report []DirIO) (Lease, error) {
	return n.Allocator.Heartbeat(Target{ID: id, Epoch: epoch, Force: true, Caller: Caller{Operator: true}}, Report{Dirs: report})
}

func (n *node) Release(id string, epoch *uint64, keep bool) error {
	return n.Allocator.Release(Target{ID: id, Epoch: epoch, Force: true, Caller: Caller{Operator: true}}, keep)
}

// use does what a task does: it locks, heartbeats and writes. It returns the lock.
func (n *node) use(lease Lease) *os.File {
	n.t.Helper()
	lock, err := lockfile.Take(lease.LockPath, 0)
	n.must(err)
	n.t.Cleanup(func() { lock.Close() })
	_, err = n.Heartbeat(lease.ID, &lease.Epoch, nil)
	n.must(err)
	n.write(lease.Path)
	return lock
}

func (n *node) write(dir string) {
	n.t.Helper()
	n.must(os.WriteFile(filepath.Join(dir, "data"), []byte("state"), 0o600))
}

func (n *node) wantData(dir string, want bool) {
	n.t.Helper()
	if _, err := os.Stat(filepath.Join(dir, "data")); (err == nil) != want {
		n.t.Fatalf("data in %s: want %v, got error %v", dir, want, err)
	}
}

func (n *node) wantRefusal(err error, code Code, words string) {
	n.t.Helper()
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Detail, words) {
		n.t.Fatalf("want %s with %q, got %#v", code, words, err)
	}
}

// dirOf names the directory that holds a lease's path.
func (n *node) dirOf(path string) string {
	return strings.Split(strings.TrimPrefix(path, n.root+"/"), "/")[0]
}

func (n *node) disk(dir string) Disk {
	n.t.Helper()
	for _, disk := range n.Disks() {
		if disk.Path == n.path(dir) {
			return disk
		}
	}
	n.t.Fatalf("no disk %s", dir)
	return Disk{}
}

func (n *node) wantState(dir string, want DiskState) {
	n.t.Helper()
	if disk := n.disk(dir); disk.State != want {
		n.t.Fatalf("disk %s is %s (%s), want %s", dir, disk.State, disk.Reason, want)
	}
}

func (n *node) wantCounts(want string) {
	n.t.Helper()
	var counts []int
	for _, disk := range n.Disks() {
		counts = append(counts, disk.Leases)
	}
	if got := fmt.Sprint(counts); got != want {
		n.t.Fatalf("leases on each disk: %s, want %s", got, want)
	}
}

// unmount leaves an empty mount point in a disk's place.
func (n *node) unmount(dir string) {
	n.t.Helper()
	n.must(os.Rename(n.path(dir), n.path(dir+".away")))
	n.must(os.Mkdir(n.path(dir), 0o700))
}

// mount fails if anything was written to the mount point.
func (n *node) mount(dir, at string) {
	n.t.Helper()
	n.must(os.Remove(n.path(at)))
	n.must(os.Rename(n.path(dir+".away"), n.path(at)))
}

// fakeMeter shows idle devices until it is told otherwise.
type fakeMeter struct {
	mu       sync.Mutex
	readings map[string]Reading
	members  map[string][]string
}

func (m *fakeMeter) Resolve(path string) (string, []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	device := filepath.Base(path)[:1]
	if members := m.members[device]; members != nil {
		return device, members
	}
	return device, []string{device}
}

func (m *fakeMeter) Sample(time.Time) {}

func (m *fakeMeter) Read(device string, _ []string) Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	if reading, ok := m.readings[device]; ok {
		return reading
	}
	return Reading{Load: &Load{}}
}

func (m *fakeMeter) Calibrate(_ context.Context, dir string, _ time.Duration) (Rate, error) {
	return m.Read(filepath.Base(dir)[:1], nil).Peak, nil
}

func (n *node) show(device string, reading Reading) {
	n.meter.mu.Lock()
	n.meter.readings[device] = reading
	n.meter.mu.Unlock()
	n.pass(tick)
}
