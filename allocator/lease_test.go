package allocator

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocd/allocd/allocator/internal/core"
)

const reclaimedBy = testTTL + testGrace + 2*time.Second

func TestAskingTwiceGivesTheSameDirectory(t *testing.T) {
	onNode(t, "round-robin", "a b", func(n *node) {
		ids := make([]string, 8)
		var all sync.WaitGroup
		for i := range ids {
			all.Go(func() {
				lease, _ := n.ask(Request{})
				ids[i] = lease.ID
			})
		}
		all.Wait()
		first := n.grant(Request{})
		n.write(first.Path)
		n.restart()
		again, created, err := n.Grant(context.Background(), Request{Job: "job", Operator: "op"})
		n.must(err)
		if created || again.Path != first.Path || !first.Fresh || again.Fresh || strings.Count(strings.Join(ids, " "), first.ID) != 8 {
			t.Errorf("ids %v, then %+v, then %+v", ids, first, again)
		}
	})
}

func TestAnyTextIsASafeAndDistinctOwner(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		texts := []string{"a", "A", "a/b", "a%2Fb", "..", "../../x", "-rf", "a\x00b", "a\nb", " ", "é", "e\u0301", "a-0", strings.Repeat("世", 341) + "x"}
		owners := map[string]Request{}
		for _, job := range texts {
			for _, operator := range []string{"b", "b/a", texts[len(texts)-1]} {
				r := Request{Job: job, Operator: operator}
				owners[n.grant(r).Path] = r
			}
		}
		if len(owners) != 3*len(texts) {
			t.Fatalf("%d owners share %d directories", 3*len(texts), len(owners))
		}
		n.loseDataDirectory()
		n.start()
		for path, r := range owners {
			if got := n.grant(r).Path; got != path || filepath.Dir(filepath.Dir(path)) != n.path("a/leases") {
				t.Errorf("%q: %s, then %s", r.Job, path, got)
			}
		}
		_, err := n.ask(Request{Job: strings.Repeat("x", 1025)})
		n.wantRefusal(err, CodeInvalidRequest, "job is 1025 bytes long; the limit is 1024")
	})
}

func TestLateReleaseOfAnEarlierAttemptLeavesTheRetryAlone(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		first := n.grant(Request{Holder: "first"})
		n.use(first).Close()
		retry := n.grant(Request{Holder: "retry"})
		if repeat := n.grant(Request{Holder: "retry"}); retry.Epoch != first.Epoch+1 || repeat.Epoch != retry.Epoch {
			t.Fatalf("epochs %d, %d, %d", first.Epoch, retry.Epoch, repeat.Epoch)
		}
		for _, event := range []func(){func() {}, n.restart, func() { n.loseDataDirectory(); n.start() }} {
			event()
			n.wantRefusal(n.Release(first.ID, &first.Epoch, false), CodeStaleEpoch, "epoch 2, not 1")
			_, err := n.Heartbeat(first.ID, &first.Epoch, nil)
			n.wantRefusal(err, CodeStaleEpoch, "taken it over")
			n.pass(time.Second)
			n.wantData(retry.Path, true)
		}
	})
}

func TestReleaseWaitsForTheLockAndThenLeavesNothing(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{})
		lock := n.use(lease)
		outside := n.path("outside")
		n.must(os.MkdirAll(filepath.Join(lease.Path, "deep", "sealed"), 0o700))
		n.write(filepath.Join(lease.Path, "deep", "sealed"))
		n.must(os.Chmod(filepath.Join(lease.Path, "deep", "sealed"), 0o500))
		n.must(os.Mkdir(outside, 0o700))
		n.write(outside)
		n.must(os.Symlink(outside, filepath.Join(lease.Path, "link")))

		n.must(n.Release(lease.ID, nil, false))
		n.pass(time.Minute)
		n.wantData(lease.Path, true)
		if next := n.grant(Request{}); next.ID == lease.ID || !next.Fresh || n.disk("a").Leftovers != 1 {
			t.Fatalf("after the release: %+v on %+v", next, n.disk("a"))
		}
		lock.Close()
		n.pass(testGrace + time.Second)
		n.wantData(lease.Path, false)
		n.wantData(outside, true)
		if trash, _ := os.ReadDir(n.path("a/.allocd-trash")); len(trash) > 0 || n.disk("a").Leftovers+n.disk("a").Trash > 0 {
			t.Errorf("left over: %v, %+v", trash, n.disk("a"))
		}
	})
}

func TestOnlyTheDeadTasksDirectoryGoesAfterALongOutage(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		killed, silent := n.grant(Request{Restorable: true, Slot: 0}), n.grant(Request{Restorable: true, Slot: 1})
		n.use(killed).Close()
		n.use(silent)
		n.stop()
		n.pass(1000 * time.Hour)
		n.start()
		n.pass(testTTL + testGrace - time.Second)
		n.wantData(killed.Path, true)
		n.pass(5 * testGrace)
		n.wantData(killed.Path, false)
		n.wantData(silent.Path, true)
		if lease, err := n.Lease(silent.ID); err != nil || lease.State != Expired {
			t.Fatalf("the silent task's lease: %+v, %v", lease, err)
		}
		if lease, err := n.Heartbeat(silent.ID, &silent.Epoch, nil); err != nil || lease.State != Active {
			t.Errorf("after a heartbeat: %+v, %v", lease, err)
		}
	})
}

func TestLeaseWithoutAHeartbeatIsReclaimedOnlyWhileEmpty(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		used, empty := n.grant(Request{Restorable: true, Slot: 0}), n.grant(Request{Restorable: true, Slot: 1})
		n.write(used.Path)
		n.pass(5 * reclaimedBy)
		n.wantData(used.Path, true)
		_, err := n.Lease(empty.ID)
		n.wantRefusal(err, CodeLeaseNotFound, empty.ID)
	})
}

func TestKeptDirectoryWaitsForItsOwnerUntilTheGracePeriodEnds(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{Restorable: true})
		n.write(lease.Path)
		n.must(n.Release(lease.ID, nil, true))
		n.restart()
		n.pass(testGrace - time.Second)
		if kept, _ := n.Lease(lease.ID); kept.State != Kept {
			t.Fatalf("state is %q", kept.State)
		}
		if back := n.grant(Request{Restorable: true}); back.Path != lease.Path || back.State != Active || back.Fresh {
			t.Fatalf("got %+v", back)
		}
		n.must(n.Release(lease.ID, nil, true))
		n.pass(testGrace + 2*time.Second)
		n.wantData(lease.Path, false)
	})
}

func TestJumpOfTheClockDeletesNothing(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{Restorable: true, Holder: "h"})
		n.use(lease).Close()
		const year = 365 * 24 * time.Hour
		for _, jump := range []time.Duration{year, -2 * year, 3 * year} {
			n.state.step(func(node *core.Node, now time.Time) {
				if chores := node.Tick(now.Add(jump), jump); len(chores) > 0 {
					t.Errorf("a jump of %s sets off %+v", jump, chores)
				}
			})
		}
		n.pass(time.Second)
		n.wantData(lease.Path, true)
	})
}

func TestGraceKeepsTimeOnACrowdedNodeThatSweepsSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const crowd, sweep, grace = 1100, 1500 * time.Millisecond, time.Minute
		n := newNode(t, t.TempDir(), "round-robin", "a")
		n.config.MaxLeases, n.config.LeaseTTL, n.config.Grace = 2*crowd, time.Hour, grace
		n.start()
		for slot := range crowd {
			n.grant(Request{Slot: slot})
		}
		lease := n.grant(Request{Slot: crowd, Holder: "h", Restorable: true})
		n.use(lease).Close()
		n.must(n.Release(lease.ID, nil, true))
		n.pass(grace - sweep)
		n.wantData(lease.Path, true)
		n.pass(3 * sweep)
		n.wantData(lease.Path, false)
	})
}

func TestOwnerThatRacesTheSweeperGetsAllOrNothing(t *testing.T) {
	outcomes := map[bool]int{}
	for offset := range 12 {
		onNode(t, "round-robin", "a b c", func(n *node) {
			first := n.grant(Request{Restorable: true, Placement: Spread})
			n.use(first).Close()
			for _, dir := range first.Dirs {
				n.write(dir.Path)
			}
			// Several of these wake at the very instant of the sweep that reclaims.
			time.Sleep(testTTL + testGrace + time.Duration(offset%4)*tick)
			again := n.grant(Request{Restorable: true, Placement: Spread})
			n.pass(time.Second)
			outcomes[again.Fresh]++
			for _, dir := range again.Dirs {
				n.wantData(dir.Path, again.ID == first.ID)
			}
			if again.Fresh == (again.ID == first.ID) {
				t.Errorf("fresh is %v for %s after %s", again.Fresh, again.ID, first.ID)
			}
		})
	}
	if len(outcomes) != 2 {
		t.Errorf("the requests did not straddle the reclaim: %v", outcomes)
	}
}

func TestLeaseLimit(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		n.config.MaxLeases = 2
		n.restart()
		n.grantSlots(2)
		_, err := n.ask(Request{Slot: 2})
		n.wantRefusal(err, CodeTooManyLeases, "limit of 2")
		n.must(n.Release(n.grant(Request{Slot: 1}).ID, nil, false))
		n.grant(Request{Slot: 2})
	})
}

func TestRecordThatAPowerCutEmptiedIsWrittenAgain(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{})
		n.write(lease.Path)
		n.must(os.Truncate(filepath.Join(filepath.Dir(lease.Path), "lease.json"), 0))
		n.restart()
		n.grant(Request{})
		n.loseDataDirectory()
		n.start()
		n.wantData(n.grant(Request{}).Path, true)
	})
}

func TestFolderThatSomeoneRemovedIsMadeAgainAndFresh(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		lease := n.grant(Request{})
		n.use(lease).Close()
		n.must(os.RemoveAll(filepath.Dir(lease.Path)))
		again := n.grant(Request{})
		if !again.Fresh {
			t.Error("an empty directory is not fresh")
		}
		n.use(again)
	})
}

func TestRepeatedRequestIsToldTheTruthAboutItsDirectory(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		n.grant(Request{Holder: "h"})
		n.restart()
		empty := n.grant(Request{Holder: "h"})
		n.write(empty.Path)
		if used := n.grant(Request{Holder: "h"}); !empty.Fresh || used.Fresh {
			t.Errorf("fresh is %v while empty and %v with data", empty.Fresh, used.Fresh)
		}
	})
}

func TestCallerThatOnlyAsksKeepsADirectoryThatAnotherHeldBefore(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		n.use(n.grant(Request{Restorable: true, Holder: "earlier"})).Close()
		lease := n.grant(Request{Restorable: true})
		n.restart()
		n.pass(3 * reclaimedBy)
		n.wantData(lease.Path, true)
	})
}

func TestFailingDataDirectoryShowsAndLeavesNoPileOfFolders(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		onNode(t, "round-robin", "a", func(n *node) {
			var broken atomic.Bool
			n.config.crash = func(step string) error {
				for strings.HasPrefix(step, "journal") && broken.Load() {
					if !hangs {
						return errors.New("no space")
					}
					time.Sleep(time.Second)
				}
				return nil
			}
			n.restart()
			broken.Store(true)
			for slot := range 5 {
				_, err := n.ask(Request{Slot: slot})
				n.wantRefusal(err, CodeDataDirUnavailable, n.config.DataDir)
			}
			n.wantRefusal(n.Ready(), CodeDataDirUnavailable, n.config.DataDir)
			if left := n.disk("a").Leftovers; left > 1 {
				t.Errorf("%d folders are left over", left)
			}
			broken.Store(false)
			n.grant(Request{})
			n.must(n.Ready())
		})
	}
}

func TestRepeatedReleaseIsNotFoundOnlyOnceTheFirstIsDurable(t *testing.T) {
	onNode(t, "round-robin", "a", func(n *node) {
		var broken atomic.Bool
		n.config.crash = func(step string) error {
			if strings.HasPrefix(step, "journal") && broken.Load() {
				return errors.New("no space")
			}
			return nil
		}
		n.restart()
		lease := n.grant(Request{})
		broken.Store(true)
		for range 2 {
			n.wantRefusal(n.Release(lease.ID, nil, false), CodeDataDirUnavailable, n.config.DataDir)
		}
		broken.Store(false)
		n.wantRefusal(n.Release(lease.ID, nil, false), CodeLeaseNotFound, lease.ID)
	})
}
