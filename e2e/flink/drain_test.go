package flink_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
)

// moves holds the scenarios that mostly wait for a daemon or for a pace. Each has a node of its own, so that
// they can share the time, and together they fit the cluster's slots.
func (s suite) moves(t *testing.T) {
	needDevices(t)
	scenario := func(name string, run func(s suite, t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(s, t)
		})
	}
	scenario("spread cuts up a hot table, and moves at its rate", suite.hotTable)
	scenario("spread empties a slow disk", suite.slowDisk)
	scenario("an evicted single subtask restores elsewhere", func(s suite, t *testing.T) { s.evict(t, "single") })
	scenario("an evicted spread subtask restores elsewhere", func(s suite, t *testing.T) { s.evict(t, "spread") })
	scenario("a job without checkpoints outlives an eviction", suite.evictWithoutCheckpoints)
	if s.hasAsyncState() {
		scenario("a spread ForSt leaves its home as it runs", func(s suite, t *testing.T) { s.leaveHome(t, forSt) })
		scenario("a mirror leaves its home as it runs", func(s suite, t *testing.T) { s.leaveHome(t, mirror) })
	}
}

// onOwnNode returns the suite with a new daemon on three new disks.
func (s suite) onOwnNode(t *testing.T) (suite, *rig.Rig) {
	r := rigtest.New(t, 3, rig.Spec{Size: 2 << 30})
	s.node = startNode(t, r.Paths(), "--lease-ttl", "1h")
	return s, r
}

// pull drains the disk of a lease's home as an operator would, and leaves it unmounted for the rest of the test.
func (n node) pull(t *testing.T, r *rig.Rig, lease client.Lease, flags ...string) {
	t.Helper()
	disk := r.Disks[slices.IndexFunc(r.Disks, func(d *rig.Disk) bool { return strings.HasPrefix(lease.Path, d.Path+"/") })]
	var output string
	await(t, "the drain succeeds", func() bool { // it gives up on a task that a busy machine makes slow to stop
		var err error
		output, err = n.try(t, append([]string{"disk", "drain", disk.Path}, flags...)...)
		return err == nil
	})
	if err := syscall.Unmount(disk.Path, 0); err != nil {
		t.Fatalf("umount: %v, after:\n%s", err, output)
	}
	t.Cleanup(func() { must(t, syscall.Mount(disk.Device(), disk.Path, "ext4", 0, "")) })
}

func (s suite) evict(t *testing.T, placement string) {
	s, r := s.onOwnNode(t)
	j := s.run(t, "CountingJob", smallMemory.with(config{option + "placement": placement, "parallelism.default": "1"}), "4096").awaitRunning()
	j.checkpoint()
	s.node.pull(t, r, s.node.leases(t)[0], "--evict")
	j.awaitRunning()
	await(t, "the failure names the eviction", func() bool { return strings.Contains(strings.Join(j.failures(), ""), "evicted") })
	j.finishExactly(true)
	s.node.awaitEmpty(t, nil)
	if strings.Contains(s.node.Log(), "lease moved") {
		t.Error("the retry had to wait for the daemon to move files that it does not read")
	}
}

func (s suite) evictWithoutCheckpoints(t *testing.T) {
	s.node = startNode(t, []string{t.TempDir(), t.TempDir()}, "--lease-ttl", "1h")
	logs := s.watchLogs()
	j := s.submit(t, "CountingJob", config{option + "address": s.node.Addr, option + "timeout": "1min", "parallelism.default": "1"}, "0").awaitRunning()
	s.node.call(t, http.MethodPost, "/v1/disks/"+s.node.leases(t)[0].Disk+"/drain?evict=true")
	await(t, "the subtask says why it stays", func() bool { return strings.Contains(logs(), "its job takes no checkpoints") })
	j.finishExactly(false)
	s.node.awaitEmpty(t, nil)
}

// leaveHome takes the home disk from under a job that may not restart.
func (s suite) leaveHome(t *testing.T, options config) {
	s, r := s.onOwnNode(t)
	j := s.run(t, "AsyncCountingJob", options.with(config{"parallelism.default": "1", "restart-strategy.type": "none"}), ballast).awaitRunning()
	await(t, "the state is on every disk", func() bool { return s.node.isSpread(t, "*.piece") })
	s.node.pull(t, r, s.node.leases(t)[0], "--evict") // which has no need to stop it
	wantLocked(t, s.node.leases(t)[0])
	j.checkpoint()
	j.finishExactly(false)
	s.node.awaitNoFiles(t, "*.piece")
}

// emptyADisk drains a disk that is not the home, and then gives it back.
func (s suite) emptyADisk(t *testing.T) {
	dir := s.node.leases(t)[0].Dirs[1]
	s.node.call(t, http.MethodPost, "/v1/disks/"+dir.Disk+"/drain")
	defer s.node.call(t, http.MethodPost, "/v1/disks/"+dir.Disk+"/uncordon")

	await(t, "the disk is emptied and let go of", func() bool {
		return len(glob(t, dir.Path, "*.sst")) == 0 && !s.hasOpen(t, filepath.Dir(dir.Path)) &&
			!slices.ContainsFunc(s.node.leases(t)[0].Dirs, func(d client.Dir) bool { return d.Disk == dir.Disk && d.StoredBytes > 0 })
	})
}

// hasOpen says whether a TaskManager has a file open under the folder, deleted or not.
func (c *cluster) hasOpen(t testing.TB, folder string) bool {
	for _, p := range c.taskManagers {
		for _, descriptor := range glob(t, p.proc("fd/*")) {
			if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, folder) {
				return true
			}
		}
	}
	return false
}
