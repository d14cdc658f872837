package allocator

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocd/allocd/internal/lockfile"
)

// keptEverywhere leaves a lease whose directories each have a file that names their first disk.
func (n *node) keptEverywhere(placement Placement) Lease {
	lease := n.grant(Request{Placement: placement, Holder: "first"})
	for _, dir := range lease.Dirs {
		n.must(os.WriteFile(dir.Path+"/origin", []byte(n.dirOf(dir.Path)), 0o600))
	}
	n.must(n.Release(lease.ID, nil, true))
	return lease
}

// origins maps each of those names to the disk where its file is now.
func (n *node) origins(lease Lease) map[string]string {
	found := map[string]string{}
	for _, dir := range lease.Dirs {
		if origin, err := os.ReadFile(dir.Path + "/origin"); err == nil {
			found[string(origin)] += n.dirOf(dir.Path)
		}
	}
	return found
}

func (n *node) drain(dir string, evict bool) *Drain {
	_, err := n.Drain(n.disk(dir).ID, evict)
	n.must(err)
	n.pass(5 * time.Second)
	return n.disk(dir).Drain
}

func (n *node) wantHome(lease Lease, want string) {
	n.t.Helper()
	if origin, _ := os.ReadFile(lease.Path + "/origin"); string(origin) != want || lease.Fresh {
		n.t.Fatalf("the home is that of %q, want %q: %+v", origin, want, lease)
	}
}

func TestUnusedSpreadLeaseFollowsDrainsAsAnnexesUntilItsStoreEmptiesThem(t *testing.T) {
	onNode(t, "strict-round-robin", "a b c", func(n *node) {
		n.keptEverywhere(Spread)
		n.config.Disks = append(n.config.Disks, DiskConfig{Path: n.path("d")})
		n.restart()
		for _, dir := range []string{"a", "b", "c"} {
			if drain := n.drain(dir, false); !drain.Drained {
				t.Fatalf("%s: %+v", dir, drain)
			}
			n.unmount(dir)
		}
		n.loseDataDirectory()
		n.config.Disks = n.config.Disks[3:]
		n.start()
		lease := n.grant(Request{Placement: Spread, Holder: "second"})
		if got := n.origins(lease); !maps.Equal(got, map[string]string{"a": "d", "b": "d", "c": "d"}) {
			t.Fatalf("the directories are at %v", got)
		}
		n.wantHome(lease, "a")

		// The lock of an annex guards the lease like any other.
		lock, err := lockfile.Take(lease.LockPath, 0)
		n.must(err)
		var report []DirIO
		for _, dir := range lease.Dirs {
			if own := dir.Disk == lease.Disk; own == (dir.State == Draining) {
				t.Errorf("advice: %+v", dir)
			}
			report = append(report, DirIO{Disk: dir.Disk})
		}
		for _, want := range []int{2, 1} { // first while the home stays, and then with it moved
			lease, err = n.Heartbeat(lease.ID, nil, report)
			if n.must(err); len(lease.Dirs) != want {
				t.Fatalf("want %d directories: %+v", want, lease)
			}
			report[1].Home = true
		}
		lock.Close()
		n.must(n.Release(lease.ID, nil, false))
		n.pass(5 * time.Second)
		if left, _ := filepath.Glob(n.path("d/[l.][ea]*/*")); len(left) > 0 {
			t.Errorf("left: %v", left)
		}
	})
}

func TestAnnexIsGuardedByItsLockAndCountsAsContent(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		first := n.keptEverywhere(Spread)
		n.must(os.Remove(first.Dirs[1].Path + "/origin"))
		n.drain("a", false)
		n.pass(3 * testGrace)
		lease := n.grant(Request{Placement: Spread, Holder: "second"})
		n.wantHome(lease, "a")
		n.use(lease)
		n.must(n.Release(lease.ID, nil, false))
		n.pass(5 * time.Second)
		n.wantData(lease.Path, true)
	})
}

func TestUnusedMirrorKeepsTwoDisksAndWaitsForOneThatHasTwoOfItsDirectories(t *testing.T) {
	onNode(t, "strict-round-robin", "a b c d", func(n *node) {
		n.keptEverywhere(Mirror)
		n.drain("a", false)
		host := n.origins(n.Leases(Filter{})[0])["a"]
		n.unmount(host)
		n.pass(2 * testRelocate)
		_, err := n.ask(Request{Placement: Mirror})
		n.wantRefusal(err, CodeDiskUnavailable, "not restorable")
		n.mount(host, host)
		if first, second := n.drain("b", false), n.drain("c", false); !first.Drained || second.Drained || !strings.Contains(second.Pins[0].Reason, "too few") {
			t.Errorf("drains: %+v, %+v", first, second)
		}
	})
}

func TestEvictionMovesASpreadHomeThatItsStoreCannot(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		n.keptEverywhere(Spread)
		lease := n.grant(Request{Placement: Spread, Holder: "second"})
		_, err := n.Heartbeat(lease.ID, nil, []DirIO{{Disk: lease.Disk}, {Disk: lease.Dirs[1].Disk}})
		n.must(err)
		disk, err := n.Drain(lease.Disk, false)
		if n.must(err); disk.Drain.Pinned != 1 || !strings.Contains(disk.Drain.Pins[0].Reason, "--evict") {
			t.Fatalf("drain: %+v", disk.Drain)
		}
		n.drain("a", true)
		_, err = n.Heartbeat(lease.ID, &lease.Epoch, nil)
		n.wantRefusal(err, CodeStaleEpoch, "evicted")
		n.unmount("a")
		n.wantHome(n.grant(Request{Placement: Spread, Holder: "third"}), "a")
	})
}

// After the crash, the owner comes back with one of the disks away, and writes if it is let in.
func TestMoveToAnAnnexSurvivesACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, after := range []string{"a", "b", "no journal"} {
		for crashAt, crashed := int64(0), true; crashed; crashAt++ {
			onNode(t, "strict-round-robin", "a b c", func(n *node) {
				steps, armed := n.crashAt(crashAt, after)
				n.restart()
				lease := n.keptEverywhere(Spread)
				_, err := n.Cordon(n.disk("c").ID)
				n.must(err)
				_, err = n.Drain(lease.Disk, false)
				n.must(err)
				armed.Store(true)
				n.pass(3 * time.Second)
				n.stop()
				synctest.Wait()
				crashed = armed.Swap(false) && steps.Load() > crashAt

				if after == "no journal" {
					n.loseDataDirectory()
				} else if after != "" {
					n.unmount(after)
				}
				n.start()
				var latest string
				if back, err := n.ask(Request{Placement: Spread, Holder: "second"}); err == nil {
					n.wantHome(back, "a")
					latest = "later"
					n.must(errors.Join(os.WriteFile(back.Path+"/origin", []byte(latest), 0o600), n.Release(back.ID, nil, true)))
				}
				if len(after) == 1 {
					n.mount(after, after)
				}
				_, err = n.Cordon(n.disk("c").ID)
				n.must(err)
				n.pass(5 * time.Second)
				if drain := n.drain("a", false); !drain.Drained {
					n.t.Fatalf("drain: %+v", drain)
				}
				again := n.grant(Request{Placement: Spread, Holder: "last"})
				n.wantHome(again, cmp.Or(latest, "a"))
				copies, _ := filepath.Glob(n.path("?/leases/*/annex-*"))
				if got := n.origins(again); again.ID != lease.ID || len(copies) != 1 || !maps.Equal(got, map[string]string{cmp.Or(latest, "a"): "b", "b": "b", "c": "c"}) {
					n.t.Fatalf("the directories are at %v, with the annexes %v", got, copies)
				}
			})
			if !crashed && crashAt < 12 {
				t.Errorf("a move has only %d steps", crashAt)
			}
		}
	}
}

func TestSecondDrainMovesWhatAHolderWroteWithoutReportingIt(t *testing.T) {
	for _, sameHolder := range []bool{true, false} {
		onNode(t, "strict-round-robin", "a b", func(n *node) {
			lease := n.grant(Request{Placement: Spread, Holder: "first"})
			_, err := n.Drain(lease.Dirs[1].Disk, false)
			n.must(err)
			n.report(lease, 5, 0)
			n.report(lease, 5, 0)
			_, err = n.Uncordon(lease.Dirs[1].Disk)
			if n.must(err); sameHolder {
				n.report(lease)
			} else {
				n.grant(Request{Placement: Spread, Holder: "second"})
			}
			n.must(errors.Join(os.WriteFile(lease.Dirs[1].Path+"/origin", []byte("b"), 0o600), n.Release(lease.ID, nil, true)))
			n.drain("b", false)
			if got := n.origins(n.grant(Request{Placement: Spread, Holder: "last"})); got["b"] != "a" {
				t.Errorf("the directories are at %v", got)
			}
		})
	}
}
