package allocator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// keptOnDrainingDisk leaves an owner's only copy on the disk a, and drains that.
func (n *node) keptOnDrainingDisk() Lease {
	lease := n.grant(Request{Holder: "first"})
	n.write(lease.Path)
	n.must(n.Release(lease.ID, nil, true))
	_, err := n.Drain(lease.Disk, false)
	n.must(err)
	return lease
}

func (n *node) wantOnlyOn(dir string, lease Lease) {
	n.t.Helper()
	again := n.grant(Request{Holder: "last"})
	n.wantData(again.Path, true)
	left, _ := filepath.Glob(n.path("?/[l.][ea]*/*"))
	if again.ID != lease.ID || again.Fresh || !strings.Contains(dir, n.dirOf(again.Path)) || len(left) != 1 {
		n.t.Fatalf("got %+v, and the disks have %v", again, left)
	}
}

func TestDrainMovesWhatNobodyUsesAndThenTheDiskMayGo(t *testing.T) {
	onNode(t, "round-robin", "a b", func(n *node) {
		lease := n.keptOnDrainingDisk()
		n.pass(3 * time.Second)
		if drain := n.disk("a").Drain; !drain.Drained {
			t.Errorf("drain: %+v", drain)
		}
		n.unmount("a")
		n.restart()
		n.wantState("a", Pulled)
		if verdict := n.Verdict(); verdict[0].Tone == "bad" {
			t.Errorf("verdict: %+v", verdict)
		}
		n.loseDataDirectory()
		n.config.Disks = n.config.Disks[1:]
		n.start()
		n.wantOnlyOn("b", lease)
	})
}

func TestDrainStopsARunningHolderOnlyWhenToldToEvict(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		lease := n.grant(Request{Holder: "first"})
		lock := n.use(lease)
		_, err := n.Drain(lease.Disk, false)
		n.must(err)
		for _, words := range []string{"--evict", "still has the lock"} { // while it is active, and once it is silent
			n.pass(testTTL - tick)
			if drain := n.disk("a").Drain; drain.Drained || drain.Pinned != 1 || !strings.Contains(drain.Pins[0].Reason, words) {
				t.Fatalf("drain: %+v", drain)
			}
		}
		_, err = n.Heartbeat(lease.ID, &lease.Epoch, nil)
		n.must(err)

		_, err = n.Drain(lease.Disk, true)
		n.must(err)
		n.pass(time.Second)
		_, err = n.Heartbeat(lease.ID, &lease.Epoch, nil)
		n.wantRefusal(err, CodeStaleEpoch, "evicted")
		_, err = n.ask(Request{Holder: "restarted at once"})
		n.wantRefusal(err, CodeDiskUnavailable, "being moved")
		n.wantData(lease.Path, true)
		lock.Close()
		n.pass(5 * time.Second)
		n.wantOnlyOn("b", lease)
	})
}

func TestDrainLeavesWhatItCannotMoveSafely(t *testing.T) {
	for words, prepare := range map[string]func(n *node){
		"no sign of life": func(n *node) { n.write(n.grant(Request{}).Path) },
		"no healthy disk": func(n *node) {
			_, err := n.Cordon(n.disk("b").ID)
			n.must(err)
			n.use(n.grant(Request{Holder: "h"})).Close()
		},
		"wrote to the directory": func(n *node) {
			n.config.crash = func(step string) error {
				if step == "copy file" {
					return os.WriteFile(n.Leases(Filter{})[0].Path+"/late", []byte("x"), 0o600)
				}
				return nil
			}
			n.restart()
			n.use(n.grant(Request{Holder: "h"})).Close()
		},
	} {
		onNode(t, "strict-round-robin", "a b", func(n *node) {
			prepare(n)
			_, err := n.Drain(n.disk("a").ID, false)
			n.must(err)
			n.pass(2 * testTTL)
			if drain := n.disk("a").Drain; drain.Drained || drain.Pinned != 1 || !strings.Contains(drain.Pins[0].Reason, words) {
				t.Fatalf("want a pin with %q: %+v", words, drain)
			}
			n.wantOnlyOn("a", n.Leases(Filter{})[0])
		})
	}
}

func TestOwnerIsNotKeptOutByADestinationThatFails(t *testing.T) {
	onNode(t, "strict-round-robin", "a b c", func(n *node) {
		var once sync.Once
		n.config.crash = func(step string) error {
			if step == "copy file" {
				once.Do(func() {
					to, _ := filepath.Glob(n.path("[bc]/leases/*"))
					n.unmount(n.dirOf(to[0]))
					time.Sleep(3 * testProbe)
				})
			}
			return nil
		}
		n.restart()
		lease := n.grant(Request{Holder: "first"})
		n.use(lease).Close()
		_, err := n.Drain(lease.Disk, true)
		n.must(err)
		n.pass(10 * time.Second)
		if drain := n.disk("a").Drain; drain.Moving != 0 || drain.Pinned != 1 || !strings.Contains(drain.Pins[0].Reason, "is missing") {
			t.Errorf("drain: %+v", drain)
		}
		n.wantData(n.grant(Request{Holder: "second"}).Path, true)
	})
}

func TestNewerCopyWinsOverAJournalThatLostTheMove(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		lease := n.keptOnDrainingDisk()
		before, err := os.ReadFile(n.path("data/journal"))
		n.must(err)
		n.pass(5 * time.Second)
		n.stop()
		n.must(os.WriteFile(n.path("data/journal"), append(before, "a damaged line\n"...), 0o600))
		n.start()
		n.pass(5 * time.Second)
		n.wantOnlyOn("b", lease)
	})
}

func TestDrainDoesNotWaitForEverForAHolderThatSendsNoReports(t *testing.T) {
	onNode(t, "strict-round-robin", "a b", func(n *node) {
		lease := n.grant(Request{Placement: Spread})
		n.report(lease, 5, 5) // as from a store that has since been closed
		_, err := n.Drain(lease.Dirs[1].Disk, false)
		n.must(err)
		for range 6 {
			n.pass(time.Second)
			n.report(lease)
		}
		if drain := n.disk("b").Drain; drain.Moving != 0 || drain.Pinned != 1 {
			t.Errorf("drain: %+v", drain)
		}
	})
}

// crashAt has the daemon, from its next start and once it is armed, fail every step after so many.
func (n *node) crashAt(at int64, after string) (steps *atomic.Int64, armed *atomic.Bool) {
	n.t.Cleanup(func() {
		if n.t.Failed() {
			n.t.Logf("crash at step %d, then %q", at, after)
		}
	})
	steps, armed = new(atomic.Int64), new(atomic.Bool)
	n.config.crash = func(step string) error {
		if armed.Load() && steps.Add(1) > at {
			return errors.New("killed before: " + step)
		}
		return nil
	}
	return steps, armed
}

// After the crash, the owner comes back with one of the disks away, and writes if it is let in.
func TestMoveSurvivesACrashAtEveryStep(t *testing.T) {
	for _, after := range []string{"", "a", "b", "no journal"} {
		for crashAt, crashed := int64(0), true; crashed; crashAt++ {
			onNode(t, "strict-round-robin", "a b", func(n *node) {
				steps, armed := n.crashAt(crashAt, after)
				n.restart()
				lease := n.keptOnDrainingDisk()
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
				latest := "state"
				if back, _, err := n.Grant(context.Background(), Request{Job: "job", Operator: "op", Holder: "second"}); err == nil {
					n.wantData(back.Path, true)
					latest = fmt.Sprint("written after step ", crashAt)
					n.must(errors.Join(os.WriteFile(back.Path+"/data", []byte(latest), 0o600), n.Release(back.ID, nil, true)))
				}
				if len(after) == 1 {
					n.mount(after, after)
				}
				n.pass(10 * time.Second)
				again := n.grant(Request{Holder: "last"})
				if got, _ := os.ReadFile(again.Path + "/data"); string(got) != latest || again.ID != lease.ID {
					n.t.Fatalf("lease %s has %q, want %q", again.ID, got, latest)
				}
				if after != "no journal" { // without it, a partial copy is a folder of no lease, and is left alone
					n.wantOnlyOn("b", lease)
				}
			})
			if !crashed && crashAt < 12 {
				t.Errorf("a move has only %d steps", crashAt)
			}
		}
	}
}

func TestHolderOfASpreadLeaseLetsGoOfADrainedHome(t *testing.T) {
	for _, placement := range []Placement{Spread, Mirror} {
		onNode(t, "strict-round-robin", "a b c", func(n *node) {
			lease := n.grant(Request{Placement: placement, Holder: "h"})
			n.write(lease.Dirs[1].Path)
			_, err := n.Drain(lease.Disk, false)
			n.must(err)
			var advice Lease
			for range 2 {
				advice, err = n.Heartbeat(lease.ID, nil, []DirIO{{Disk: lease.Disk}, {Disk: lease.Dirs[1].Disk, StoredBytes: 5, Home: placement == Spread}})
				n.must(err)
			}
			if n.pass(2 * time.Second); len(advice.Dirs) != 2 || n.dirOf(advice.Path) != "b" || !n.disk("a").Drain.Drained {
				t.Fatalf("%s: advice %+v, drain %+v", placement, advice, n.disk("a").Drain)
			}
			n.unmount("a")
			n.restart()
			if again := n.grant(Request{Placement: placement}); again.Path != advice.Path || again.Fresh {
				t.Errorf("%s: got %+v", placement, again)
			}
		})
	}
}
