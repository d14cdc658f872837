package spreadfs

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/spreadfs/internal/tuning"
)

// node is a real daemon over three real disks.
type node struct {
	*rig.Rig
	daemon *testenv.Daemon
	client *client.Client
}

func startNode(t *testing.T) node {
	n := node{Rig: rigtest.New(t, 3, rig.Spec{Size: 64 << 20})}
	args := []string{"--probe-interval", "100ms", "--relocate-after", "1s"}
	for _, path := range n.Paths() {
		args = append(args, "--dir", path)
	}
	n.daemon = testenv.StartDaemon(t, args...)
	var err error
	n.client, err = client.New(client.Config{Addr: n.daemon.Addr})
	must(t, err)
	t.Cleanup(n.client.Close)
	testenv.Eventually(t, "the disks are healthy", func() bool {
		disks, err := n.client.Disks(t.Context())
		return err == nil && !slices.ContainsFunc(disks, func(d client.Disk) bool { return d.State != "healthy" })
	})
	return n
}

func (n node) open(t *testing.T, placement client.Placement) (*client.Handle, *FS) {
	t.Helper()
	var handle *client.Handle
	testenv.Eventually(t, "the lease is granted", func() bool {
		var err error
		handle, err = n.client.Acquire(t.Context(), client.Request{Job: "job", Operator: "count", Placement: placement})
		return err == nil
	})
	s, err := OpenLease(t.Context(), handle, LeaseOptions{Subdir: "db", Options: Options{Logger: slog.New(slog.DiscardHandler)}})
	must(t, err)
	return handle, s
}

func (n node) order(t *testing.T, disk, action string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+n.daemon.Addr+"/v1/disks/"+disk+"/"+action, nil)
	must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode/100 != 2 {
		t.Fatalf("%s: %s: %v", action, response.Status, err)
	}
	return string(answer)
}

func TestLeasedStoreReportsDrainsAndOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	handle, s := n.open(t, client.Spread)
	if _, err := OpenLease(t.Context(), handle, LeaseOptions{Options: Options{Copies: 2}}); err == nil || !strings.Contains(err.Error(), "Copies") {
		t.Errorf("two Copies on a spread lease: %v", err)
	}
	putTables(t, s, 9, tuning.ChunkSize)
	stored := func(i int) uint64 { return handle.Lease().Dirs[i].StoredBytes }
	testenv.Eventually(t, "the daemon knows that the home holds it all", func() bool { return stored(0) == 9*tuning.ChunkSize })
	drained := handle.Lease().Dirs[0]
	n.order(t, drained.Disk, "drain")
	testenv.Eventually(t, "the disk has left the lease", func() bool { return len(handle.Lease().Dirs) == 2 })

	n.daemon.Stop(syscall.SIGKILL)
	put(t, s, tableName(9), contents(9, tuning.ChunkSize))
	n.daemon.Start()
	must(t, errors.Join(s.Close(), handle.Keep(t.Context())))

	must(t, n.Disks[slices.IndexFunc(n.Paths(), func(p string) bool { return strings.HasPrefix(drained.Path, p) })].Unmount())
	handle, s = n.open(t, client.Spread)
	expectTables(t, s, 10, tuning.ChunkSize)
	must(t, errors.Join(s.Close(), handle.Release(t.Context())))
}

func TestMirroredLeaseResumesWithoutItsHome(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	handle, s := n.open(t, client.Mirror)
	putTables(t, s, 6, 1000)
	put(t, s, manifest, []byte("manifest"))
	must(t, errors.Join(s.Close(), handle.Keep(t.Context())))
	home := slices.IndexFunc(n.Paths(), func(p string) bool { return strings.HasPrefix(handle.Path(), p) })
	must(t, n.Disks[home].Unmount())
	testenv.Eventually(t, "the daemon misses the disk", func() bool {
		disks, err := n.client.Disks(t.Context())
		return err == nil && disks[home].State == "missing"
	})

	handle, s = n.open(t, client.Mirror)
	expectTables(t, s, 6, 1000)
	expectFile(t, s, manifest, []byte("manifest"))
	testenv.Eventually(t, "the lost copies are rebuilt", func() bool { return whole(s) })
	must(t, errors.Join(s.Close(), handle.Release(t.Context())))
}

func TestDrainNamesWhatTheCallerPins(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	handle, err := n.client.Acquire(t.Context(), client.Request{Job: "job", Operator: "count", Placement: client.Spread})
	must(t, err)
	pinned := handle.Lease().Dirs[1].Disk
	s, err := OpenLease(t.Context(), handle, LeaseOptions{Pinned: func() map[string]uint64 { return map[string]uint64{pinned: 1} }})
	must(t, err)
	testenv.Eventually(t, "the lease pins the disk", func() bool { return strings.Contains(n.order(t, pinned, "drain"), "local checkpoints") })
	must(t, errors.Join(s.Close(), handle.Release(t.Context())))
}
