package allocator

import (
	"context"
	"strings"
	"testing"
	"time"
)

// report says that a lease stores these amounts in its directories, and returns the advice.
func (n *node) report(lease Lease, stored ...uint64) Lease {
	n.t.Helper()
	var dirs []DirIO
	for i, bytes := range stored {
		dirs = append(dirs, DirIO{Disk: lease.Dirs[i].Disk, StoredBytes: bytes})
	}
	lease, err := n.Heartbeat(lease.ID, nil, dirs)
	n.must(err)
	return lease
}

func TestSpreadLeaseGetsEachHealthyDeviceAndThoseThatJoin(t *testing.T) {
	onNode(t, "round-robin", "a1 a2 b c", func(n *node) {
		_, err := n.Cordon(n.disk("c").ID)
		n.must(err)
		lease := n.grant(Request{Placement: Spread})
		n.wantCounts("[1 0 1 0]")
		_, err = n.Uncordon(n.disk("c").ID)
		n.must(err)
		n.must(n.SetDisks(context.Background(), append(n.config.Disks, DiskConfig{Path: n.path("d")})))
		n.pass(2 * time.Second)
		n.wantCounts("[1 0 1 1 1]")
		for _, dir := range n.report(lease).Dirs {
			n.write(dir.Path)
			if dir.Weight != 0.25 {
				t.Errorf("%s has weight %v", dir.Path, dir.Weight)
			}
		}
		_, err = n.ask(Request{})
		n.wantRefusal(err, CodePlacementMismatch, "has placement spread, not single")
	})
}

func TestSpreadNeedsEveryDiskAndMirrorAllButOne(t *testing.T) {
	onNode(t, "strict-round-robin", "a b c d", func(n *node) {
		mirror, spread := n.grant(Request{Slot: 0, Placement: Mirror}), n.grant(Request{Slot: 1, Placement: Spread})
		for _, dir := range mirror.Dirs {
			n.write(dir.Path)
		}
		n.unmount("a")
		_, err := n.ask(Request{Slot: 1, Placement: Spread})
		n.wantRefusal(err, CodeDiskUnavailable, n.path("a"))
		if moved := n.grant(Request{Slot: 1, Placement: Spread, Relocate: true}); moved.ID == spread.ID || !moved.Fresh || len(moved.Dirs) != 3 {
			t.Errorf("spread: %+v", moved)
		}
		rehomed := n.grant(Request{Placement: Mirror, Relocate: true})
		if gone := rehomed.Dirs[1]; rehomed.ID != mirror.ID || rehomed.Fresh || n.dirOf(rehomed.Path) != "b" || gone.State != Missing || gone.Weight != 0 {
			t.Fatalf("mirror: %+v", rehomed)
		}

		n.unmount("c")
		_, err = n.ask(Request{Placement: Mirror})
		n.wantRefusal(err, CodeDiskUnavailable, "missing")
		// Once its copies have been rebuilt elsewhere, the first disk no longer counts.
		n.report(rehomed, 5, 0, 5, 5)
		n.report(rehomed, 5, 0, 5, 5)
		if again := n.grant(Request{Placement: Mirror}); again.ID != mirror.ID {
			t.Errorf("mirror: %+v", again)
		}
	})
}

func TestDrainShowsProgressNamesItsPinsAndCanBeCancelled(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		n.grant(Request{Job: "single"})
		spread := n.grant(Request{Job: "spread", Placement: Spread})
		kept := n.grant(Request{Job: "kept", JobName: "Shown", Placement: Mirror})
		n.must(n.Release(kept.ID, nil, true))
		pinning := n.grant(Request{Job: "with checkpoints", Placement: Spread})
		_, err := n.Heartbeat(pinning.ID, nil, []DirIO{{Disk: kept.Disk, PinnedBytes: 1}})
		n.must(err)
		n.report(spread, 100, 100)

		_, err = n.Drain(kept.Disk, false)
		n.must(err)
		if dir := n.report(spread, 160, 40).Dirs[1]; dir.State != Draining || dir.Weight != 0 {
			t.Fatalf("advice: %+v", dir)
		}
		drain := n.disk("a").Drain
		if drain.RemainingBytes != 40 || drain.TotalBytes != 100 || drain.Moving != 1 || drain.Pinned != 3 {
			t.Fatalf("drain: %+v", drain)
		}
		for i, words := range []string{"too few other disks", "single lease", "local checkpoints"} {
			if !strings.Contains(drain.Pins[i].Reason, words) {
				t.Errorf("pin %+v does not say %q", drain.Pins[i], words)
			}
		}
		if pin := drain.Pins[0]; pin.Job != kept.Job || pin.JobName != kept.JobName {
			t.Errorf("pin %+v names its owner otherwise than the lease does", pin)
		}
		if n.report(spread, 200, 0); n.disk("a").Drain.Moving != 0 {
			t.Errorf("drain: %+v", n.disk("a").Drain)
		}

		n.restart()
		n.wantState("a", Draining)
		disk, err := n.Uncordon(kept.Disk)
		if dir := n.report(spread).Dirs[1]; err != nil || disk.Drain != nil || dir.Weight == 0 {
			t.Errorf("after uncordon: %+v, %+v, %v", disk, dir, err)
		}
	})
}

func TestMirrorWithOneDiskLeftWaitsForTheOther(t *testing.T) {
	for _, drained := range []bool{false, true} {
		onNode(t, "strict-round-robin", "a b", func(n *node) {
			lease := n.grant(Request{Placement: Mirror})
			if drained {
				_, err := n.Drain(lease.Dirs[1].Disk, false)
				n.must(err)
				n.report(lease, 5, 0)
				n.report(lease, 5, 0)
				_, err = n.Uncordon(lease.Dirs[1].Disk)
				n.must(err)
			}
			n.unmount("a")
			_, err := n.ask(Request{Placement: Mirror})
			n.wantRefusal(err, CodeDiskUnavailable, n.path("a"))
			if next, err := n.ask(Request{Placement: Mirror, Relocate: true}); drained {
				n.wantRefusal(err, CodeNoUsableDisk, "two devices") // nothing is left of it, and no new one can start
			} else if next.ID != lease.ID || n.dirOf(next.Path) != "b" {
				t.Errorf("got %+v, %v", next, err)
			}
		})
	}
}

func TestStaleSpreadCopyGoesAlthoughItsHomeNeverReturns(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		old := n.grant(Request{Placement: Spread, Restorable: true})
		n.write(old.Dirs[1].Path)
		n.unmount("a")
		n.grant(Request{Placement: Spread, Relocate: true})
		n.pass(reclaimedBy)
		n.wantData(old.Dirs[1].Path, false)
	})
}
