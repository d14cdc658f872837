package allocator

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestMountedLeaseStaysInPlaceUntilItIsReleased(t *testing.T) {
	onNode(t, "round-robin", "a b", func(n *node) {
		driver, task := Caller{UID: new(os.Getuid()), HasToken: true}, Caller{UID: new(os.Getuid() + 1), HasToken: true, InTaskGroup: true}
		lease := n.grant(Request{MountedAt: "/pod", Caller: driver})
		_, err := n.ask(Request{MountedAt: "/pod", Caller: task})
		n.wantRefusal(err, CodeForbidden, "belongs to")
		n.wantRefusal(n.Allocator.Release(Target{ID: lease.ID, Caller: task}, false), CodeForbidden, "belongs to")
		_, err = n.ask(Request{Caller: driver})
		n.wantRefusal(err, CodePlacementMismatch, "mounted_at")
		n.wantRefusal(n.Release(lease.ID, nil, false), CodeLeaseInUse, "delete the pod")

		// It is empty, unlocked and silent, and its disk is to be emptied.
		n.loseDataDirectory()
		n.start()
		_, err = n.Drain(lease.Disk, true)
		n.must(err)
		n.pass(3 * testGrace)
		if now, err := n.Lease(lease.ID); err != nil || now.State != Active || now.Path != lease.Path {
			t.Fatalf("the lease is %+v, %v", now, err)
		}
		if drain := n.disk("a").Drain; drain.Pinned != 1 || !strings.Contains(drain.Pins[0].Reason, "delete the pod") {
			t.Errorf("drain: %+v", drain)
		}
		n.write(lease.Path)
		n.must(n.Release(lease.ID, nil, false))
		n.pass(time.Second)
		n.wantData(lease.Path, false)
	})
}
