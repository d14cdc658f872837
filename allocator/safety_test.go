package allocator

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/lockfile"
)

func user(number int) Caller { return Caller{UID: new(61000 + number)} }

func TestNoTimerTakesDataThatIsNotRestorable(t *testing.T) {
	for name, leave := range map[string]func(n *node, lease Lease){
		"kept":    func(n *node, lease Lease) { n.must(n.Release(lease.ID, nil, true)) },
		"expired": func(*node, Lease) {},
		"without the journal": func(n *node, _ Lease) {
			n.loseDataDirectory()
			n.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, "round-robin", "a", func(n *node) {
				// The latest request counts, whatever an earlier holder could do.
				n.use(n.grant(Request{Holder: "earlier", Restorable: true})).Close()
				lease := n.grant(Request{Holder: "later"})
				n.use(lease).Close()
				leave(n, lease)
				n.pass(10 * reclaimedBy)
				n.restart()
				n.pass(time.Second)

				unused, sum := n.Leases(Filter{Unused: true}), n.Stats().Unused[false]
				if len(unused) != 1 || unused[0].Restorable || *unused[0].SizeBytes == 0 || time.Since(unused[0].UnusedSince) < 9*reclaimedBy {
					t.Fatalf("unused leases: %+v", unused)
				}
				if sum.Leases != 1 || sum.Bytes != *unused[0].SizeBytes || sum.OldestSeconds < 9*reclaimedBy.Seconds() {
					t.Errorf("their sum: %+v", sum)
				}
				n.wantData(n.grant(Request{}).Path, true)
				if unused := n.Leases(Filter{Unused: true}); len(unused) > 0 {
					t.Errorf("still unused: %+v", unused)
				}
			})
		})
	}
}

func TestEmptyDirectoryGoesWhetherRestorableOrNot(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		n.must(n.Release(n.grant(Request{Holder: "h"}).ID, nil, true))
		n.pass(reclaimedBy)
		n.wantCounts("[0]")
	})
}

func TestOwnerThatCannotRestoreWaitsForItsDisk(t *testing.T) {
	for name, outage := range map[string]func(n *node) (end func()){
		"unmounted": func(n *node) func() {
			n.unmount("a")
			return func() { n.mount("a", "a") }
		},
		"not configured": func(n *node) func() {
			all := n.config.Disks
			n.config.Disks = all[1:]
			n.restart()
			return func() { n.must(n.SetDisks(context.Background(), all)) }
		},
		"unmounted, and the journal lost": func(n *node) func() {
			n.loseDataDirectory()
			n.unmount("a")
			n.start()
			return func() { n.mount("a", "a") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, "round-robin", "a b", func(n *node) {
				lease := n.grant(Request{Holder: "first"})
				n.use(lease).Close()
				end := outage(n)
				n.pass(10 * reclaimedBy)
				// What a new holder could rebuild says nothing of what the last one left, if the daemon knows of that.
				for _, restorable := range []bool{false, !strings.Contains(name, "journal")} {
					_, err := n.ask(Request{Holder: "second", Restorable: restorable})
					n.wantRefusal(err, CodeDiskUnavailable, "not restorable")
				}
				end()
				n.pass(3 * reclaimedBy)
				n.wantData(n.grant(Request{}).Path, true)
			})
		})
	}
}

func TestCopyOnAReplacedDiskStaysUntilItIsReleased(t *testing.T) {
	onNode(t, "round-robin", "a b", func(n *node) {
		old := n.grant(Request{Holder: "first"})
		n.use(old).Close()
		n.unmount("a")
		n.pass(2 * testProbe)
		_, err := n.Adopt(old.Disk)
		n.must(err)
		if next := n.grant(Request{Restorable: true}); next.ID == old.ID || !next.Fresh {
			t.Fatalf("after the operator's decision: %+v", next)
		}
		n.must(errors.Join(os.Rename(n.path("a"), n.path("replacement")), os.Rename(n.path("a.away"), n.path("a"))))
		n.pass(10 * reclaimedBy)
		n.wantData(old.Path, true)
		if unused := n.Leases(Filter{Unused: true, Disk: old.Disk}); len(unused) != 1 || unused[0].State != Stale {
			t.Fatalf("unused leases: %+v", unused)
		}
		n.must(n.Allocator.Release(Target{ID: old.ID, UnusedSince: time.Now()}, false))
		n.pass(time.Second)
		n.wantData(old.Path, false)
	})
}

func TestRestorableLeaseIsReclaimedWithoutTheJournal(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		flink, nameless := n.grant(Request{Slot: 0, Holder: "h", Relocate: true}), n.grant(Request{Slot: 1, Restorable: true})
		alive, pathOnly := n.grant(Request{Slot: 2, Holder: "h", Restorable: true}), n.grant(Request{Slot: 3, Relocate: true})
		n.use(flink).Close()
		n.use(nameless).Close()
		n.use(alive)
		n.write(pathOnly.Path)
		n.pass(time.Second)
		n.loseDataDirectory()
		n.start()
		n.pass(reclaimedBy)
		n.wantData(flink.Path, false)
		n.wantData(nameless.Path, false)
		n.wantData(alive.Path, true)
		n.wantData(pathOnly.Path, true)
	})
}

func TestRecordWaitsForAFirstHeartbeatOnlyWhileTheLeaseIsActive(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		slow, silent := n.grant(Request{Holder: "h", Restorable: true}), n.grant(Request{Slot: 1, Holder: "h", Restorable: true})
		n.write(silent.Path)
		record, long := filepath.Join(slow.Path, "..", "lease.json"), time.Unix(1, 0)
		n.must(os.Chtimes(record, long, long))
		n.pass(testTTL / 2)
		n.use(slow)
		n.pass(testTTL)
		if info, err := os.Stat(record); err != nil || !info.ModTime().Equal(long) {
			t.Errorf("a late first heartbeat had the record written again (%v)", err)
		}

		n.loseDataDirectory()
		n.start()
		n.pass(testTTL + 2*testGrace)
		n.wantData(silent.Path, true)
	})
}

func TestHolderCanChangeItsWordInAHeartbeat(t *testing.T) {
	for _, restorable := range []bool{true, false} {
		for _, loseJournal := range []bool{true, false} {
			onNode(t, "round-robin", "a", func(n *node) {
				lease := n.grant(Request{Holder: "h", Restorable: !restorable})
				n.use(lease).Close()
				_, err := n.Allocator.Heartbeat(Target{ID: lease.ID}, Report{Restorable: &restorable})
				n.must(err)
				n.restart() // before the record on the disk has been rewritten
				if n.pass(time.Second); loseJournal {
					n.loseDataDirectory()
				}
				n.restart()
				n.pass(reclaimedBy)
				n.wantData(lease.Path, !restorable)
			})
		}
	}
}

// A state backend gives its word only after the request, so the request says nothing.
func TestRestorableOwnerIsRelocatedAfterAWaitWhateverItsRequestSays(t *testing.T) {
	onNode(t, "round-robin", "a b", func(n *node) {
		old := n.grant(Request{Holder: "first", Restorable: true})
		n.unmount("a")
		_, err := n.ask(Request{Holder: "second"})
		n.wantRefusal(err, CodeDiskUnavailable, "ask again")
		n.pass(testRelocate)
		if next := n.grant(Request{Holder: "second"}); next.ID == old.ID || next.Restorable {
			t.Errorf("got %+v", next)
		}
	})
}

func TestSilentHolderWithItsLockIsNotUnused(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{Holder: "h"})
		lock := n.use(lease)
		n.pass(time.Minute)
		n.wantRefusal(n.Allocator.Release(Target{ID: lease.ID, UnusedSince: time.Now()}, false), CodeLeaseInUse, lease.ID)
		lock.Close()
		n.pass(15 * time.Second)
		if unused := n.Leases(Filter{Unused: true}); len(unused) != 1 || time.Since(unused[0].UnusedSince) > 30*time.Second {
			t.Errorf("unused leases: %+v", unused)
		}
	})
}

func TestWhoMayUseALease(t *testing.T) {
	member := func(number int) Caller { return Caller{UID: user(number).UID, InTaskGroup: true} }
	root, unknown := Caller{UID: new(0), Operator: true}, Caller{}
	for _, c := range []struct {
		name              string
		maker, other      Caller
		mayAsk, mayChange bool
	}{
		{"the same user", user(1), user(1), true, true},
		{"another user", user(1), user(2), false, false},
		{"an operator", user(1), root, false, true},
		{"a user after root", root, user(1), false, false},
		{"two members of the group", member(1), member(2), true, true},
		{"a member after a stranger", user(1), member(2), false, false},
		{"a stranger after a member", member(1), user(2), false, false},
		{"two holders of the token", Caller{UID: new(1), HasToken: true}, Caller{HasToken: true}, true, true},
		{"another host after a user", user(1), unknown, false, false},
		{"a user after another host", unknown, user(1), false, false},
		{"a member after another host", unknown, member(1), false, false},
		{"root after another host", unknown, root, false, true},
		{"two other hosts", unknown, unknown, true, true},
		// Release 1 did not note who called over TCP, and neither can a daemon for a token from another host.
		{"a user after no known user", Caller{HasToken: true}, user(1), false, false},
		{"a member after no known user", Caller{HasToken: true}, member(1), true, true},
		{"root after no known user", Caller{HasToken: true}, Caller{UID: new(0)}, true, true},
	} {
		for _, loseJournal := range []bool{false, true} {
			onNode(t, "round-robin", "a", func(n *node) {
				lease := n.grant(Request{Caller: c.maker})
				if n.stop(); loseJournal {
					n.loseDataDirectory()
				}
				n.start()
				target := Target{ID: lease.ID, Caller: c.other, Force: true}
				_, asked := n.ask(Request{Caller: c.other})
				_, renewed := n.Allocator.Heartbeat(target, Report{})
				released := n.Allocator.Release(target, false)
				if (asked == nil) != c.mayAsk || (renewed == nil) != c.mayChange || (released == nil) != c.mayChange {
					t.Errorf("%s: asking: %v; heartbeat: %v; release: %v", c.name, asked, renewed, released)
				}
			})
		}
	}
}

func TestLookUpCannotCallAHoldersStateRestorable(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{Holder: "h"})
		n.grant(Request{Relocate: true})
		n.use(lease).Close()
		n.pass(3 * reclaimedBy)
		n.wantData(lease.Path, true)
	})
}

func TestReleaseOfAnUnusedLeaseSparesOneThatHasBeenUsedMeanwhile(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		n.write(n.grant(Request{}).Path)
		n.pass(2 * testTTL)
		listed := n.Leases(Filter{Unused: true})[0]
		n.grant(Request{})
		n.pass(2 * testTTL)
		n.wantRefusal(n.Allocator.Release(Target{ID: listed.ID, UnusedSince: listed.UnusedSince}, false), CodeLeaseInUse, "meanwhile")
	})
}

func TestReplacedHolderCannotActWithoutAnEpoch(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		n.must(n.Allocator.Release(Target{ID: n.grant(Request{Holder: "only"}).ID}, false))
		n.grant(Request{Holder: "first"})
		lease := n.grant(Request{Holder: "second"})
		n.write(lease.Path)
		_, renewed := n.Allocator.Heartbeat(Target{ID: lease.ID}, Report{})
		for _, err := range []error{renewed, n.Allocator.Release(Target{ID: lease.ID}, true), n.Allocator.Release(Target{ID: lease.ID}, false)} {
			n.wantRefusal(err, CodeStaleEpoch, "force=true")
		}
		n.pass(time.Second)
		n.wantData(lease.Path, true)
		n.must(n.Allocator.Release(Target{ID: lease.ID, Force: true}, false))
	})
}

func TestMirrorNeedsTwoDevicesToStart(t *testing.T) {
	onNode(t, "round-robin", "a1 a2 b", func(n *node) {
		lease := n.grant(Request{Placement: Mirror})
		n.unmount("b")
		n.pass(testRelocate + 2*testProbe)
		_, err := n.ask(Request{Slot: 1, Placement: Mirror})
		n.wantRefusal(err, CodeNoUsableDisk, "needs two devices")
		if again := n.grant(Request{Placement: Mirror}); again.ID != lease.ID {
			t.Errorf("the mirror that lost a disk got %+v", again)
		}
	})
}

func TestLockThatACleanerRemovedStillExcludes(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{Holder: "first", Restorable: true})
		n.use(lease)
		n.must(os.Remove(lease.LockPath))
		n.pass(3 * reclaimedBy)
		n.wantData(lease.Path, true)
		n.must(os.Remove(lease.LockPath))
		if _, err := lockfile.Take(n.grant(Request{Holder: "second"}).LockPath, 0); !errors.Is(err, lockfile.ErrHeld) {
			t.Errorf("the second holder's lock: %v", err)
		}
	})
}

func TestLockOnTheDirectoryGuardsItWhenEveryFileBesideItIsGone(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{Holder: "first", Restorable: true})
		n.use(lease)
		dir, err := lockfile.TakeDir(lease.Path)
		n.must(err)
		files, _ := filepath.Glob(filepath.Join(filepath.Dir(lease.Path), "l*"))
		for _, file := range files {
			n.must(os.Remove(file))
		}
		n.pass(3 * reclaimedBy)
		n.wantData(lease.Path, true)
		dir.Close()
		n.pass(reclaimedBy)
		n.wantData(lease.Path, false)
	})
}
