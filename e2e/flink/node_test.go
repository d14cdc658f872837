package flink_test

import (
	"io/fs"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

// node is a daemon and its disks.
type node struct {
	*testenv.Daemon
	disks []string
}

func startNode(t testing.TB, disks []string, args ...string) node {
	t.Helper()
	for _, disk := range disks {
		args = append(args, "--dir", disk)
	}
	return node{testenv.StartDaemon(t, args...), disks}
}

// disksFor gives separate devices where the machine can, and else folders.
func disksFor(t testing.TB, count int) (paths []string) {
	if rig.Check() == nil {
		return rigtest.New(t, count, rig.Spec{Size: 2 << 30}).Paths()
	}
	for range count {
		paths = append(paths, t.TempDir())
	}
	return paths
}

// needDevices skips a test that spreads, since folders on one device count as one disk.
func needDevices(t testing.TB) {
	t.Helper()
	if err := rig.Check(); err != nil {
		testenv.Missing(t, "separate devices: "+err.Error())
	}
}

// command runs the CLI against the daemon.
func (n node) command(t testing.TB, args ...string) string {
	t.Helper()
	output, err := n.try(t, args...)
	if err != nil {
		t.Fatalf("allocd %v: %v\n%s", args, err, output)
	}
	return output
}

func (n node) try(t testing.TB, args ...string) (string, error) {
	output, err := exec.CommandContext(t.Context(), testenv.Binary(t), append(args, "--addr", n.Addr)...).CombinedOutput()
	return string(output), err
}

// call uses the daemon's API, and expects it to agree.
func (n node) call(t testing.TB, method, path string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+n.Addr+path, nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		t.Fatalf("%s %s: %s", method, path, response.Status)
	}
}

// awaitNoFiles waits until no disk has a file whose name matches.
func (n node) awaitNoFiles(t testing.TB, pattern string) {
	t.Helper()
	for _, disk := range n.disks {
		await(t, disk+" has no "+pattern, func() bool { return len(find(disk, pattern)) == 0 })
	}
}

func (n node) leases(t testing.TB) []client.Lease {
	t.Helper()
	c, err := client.New(client.Config{Addr: n.Addr})
	must(t, err)
	defer c.Close()
	leases, err := c.Leases(t.Context())
	must(t, err)
	return leases
}

// awaitEmpty waits until the daemon has no lease and the directories of these are gone.
func (n node) awaitEmpty(t testing.TB, leases []client.Lease) {
	t.Helper()
	testenv.Eventually(t, "every lease has ended", func() bool { return len(n.leases(t)) == 0 })
	for _, lease := range leases {
		testenv.Eventually(t, lease.Path+" is removed", func() bool { return !exists(lease.Path) })
	}
}

// stores lists the folders of a job's RocksDB instances under root. It asks the file system, not the
// daemon, so it also sees where stock Flink puts them.
func stores(root, jobID string) []string { return find(root, "job_"+jobID+"*") }

// find lists everything under root whose name matches. Folders may come and go meanwhile.
func find(root, pattern string) (found []string) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if match, _ := filepath.Match(pattern, filepath.Base(path)); match && err == nil {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func storesPerDisk(disks []string, jobID string) (counts []int) {
	for _, disk := range disks {
		counts = append(counts, len(stores(disk, jobID)))
	}
	return counts
}
