package daemon_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/lockfile"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

func (n *node) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(n.t.Context(), testenv.Binary(n.t), args...)
	cmd.Env = append(os.Environ(), "ALLOCD_ADDR="+n.Addr)
	return cmd
}

func (n *node) run(script string) *exec.Cmd {
	return n.command("run", "--job", "j", "--operator", "o", "--slot", "0", "--", "sh", "-ec", `cd "$ALLOCD_DIR"; `+script)
}

func (n *node) wantDrain(drained bool, words string, args ...string) {
	n.t.Helper()
	if out, err := n.command(append([]string{"disk", "drain"}, args...)...).CombinedOutput(); (err == nil) != drained || !strings.Contains(string(out), words) {
		n.t.Fatalf("want drained %v with %q, got %v:\n%s\n%s", drained, words, err, out, n.Log())
	}
}

func TestDrainedMeansThatUmountSucceedsAndNothingIsLost(t *testing.T) {
	n, disks := onRig(t, small(), small())
	const (
		oddTree = `mkdir -p "a b/sealed" "$(printf 'not\377utf8')"; head -c 600000 /dev/urandom >"a b/sealed/db"; ln "a b/sealed/db" second-name
			truncate -s 200M sparse; echo end >>sparse; ln -s /etc/passwd link; ln -s "$ALLOCD_DIR/second-name" inward; mkfifo pipe; : >empty
			chown 61001:61002 second-name; chmod 2750 "a b"; chmod 500 "a b/sealed"; touch -d 2020-01-01 empty`
		describe = `find . ! -type l -printf '%p %y %m %u:%g %n %T@\n' | sort; readlink link; cksum second-name inward sparse; du -m sparse`
	)
	before, err := n.run(oddTree + "\n" + describe).CombinedOutput()
	must(t, err)
	task := n.run("echo ready; exec sleep 600")
	ready, err := task.StdoutPipe()
	must(t, err)
	must(t, task.Start())
	_, err = ready.Read(make([]byte, 1))
	must(t, err)
	n.wantDrain(false, "--evict", disks[0].Path)

	bystander := exec.CommandContext(t.Context(), "sleep", "600")
	bystander.Dir = disks[0].Path
	must(t, bystander.Start())
	n.wantDrain(false, `("sleep") has "`+disks[0].Path, "--evict", disks[0].Path)
	if task.Wait() == nil {
		t.Error("the evicted task reports success")
	}
	must(t, bystander.Process.Kill())
	_ = bystander.Wait() // it was killed

	n.wantDrain(true, "may be unmounted and pulled", disks[0].Path)
	must(t, syscall.Unmount(disks[0].Path, 0))
	n.awaitState(0, allocator.Pulled)
	must(t, syscall.Mount(disks[0].Device(), disks[0].Path, "ext4", 0, ""))
	if after, err := n.run(describe).CombinedOutput(); err != nil || string(after) != string(before) {
		t.Errorf("%v; before the move:\n%s\nafter it:\n%s", err, before, after)
	}
}

func TestDrainNamesAReleasedHolderThatKeepsItsLock(t *testing.T) {
	n, disks := onRig(t, small(), small())
	lease := n.use(0)
	lock, err := lockfile.Take(lease.LockPath, 0)
	must(t, err)
	must(t, n.command("release", lease.ID).Run())
	n.wantDrain(false, "released, but its holder still has the lock", disks[0].Path)
	lock.Close()
	n.wantDrain(true, "may be unmounted", disks[0].Path)
}

func TestEvictionSparesACallerThatTakesNoLockAndHasAFileOpen(t *testing.T) {
	n, disks := onRig(t, small(), small())
	file, err := os.Create(n.grant(0).Path + "/db")
	must(t, err)
	n.wantDrain(false, file.Name(), "--evict", disks[0].Path)
	must(t, file.Close())
	n.wantDrain(true, "may be unmounted", "--evict", disks[0].Path)
}

func TestDrainOfAFaultyDiskStillNamesItsHolders(t *testing.T) {
	n, disks := onRig(t, small(), small())
	must(t, disks[0].ReadOnly())
	n.awaitState(0, allocator.ReadOnly)
	dir, err := os.Open(disks[0].Path)
	must(t, err)
	defer dir.Close()
	n.wantDrain(false, "something else does", disks[0].Path)
}

func TestPlainOverloadIsNotAHang(t *testing.T) {
	n, disks := onRig(t, rig.Spec{Size: rig.MinSize, Limits: rig.Limits{IOPS: 50}}, small(), "--disk-timeout", "3s")
	rigtest.Saturate(t, disks[0].Path, 300)
	n.awaitState(0, allocator.Overloaded)
	if strings.Contains(n.Log(), "state=hung") {
		t.Errorf("the log has:\n%s", n.Log())
	}
}

// The kernel marks a mount at the first MNT_EXPIRE, and unmounts it at the second only if nothing has
// so much as looked at it in between.
func TestDaemonDoesNotTouchADrainedDisk(t *testing.T) {
	n, disks := onRig(t, small(), small())
	vacated := []client.DirIO{{Disk: n.disk(0).ID}, {Disk: n.disk(1).ID, Home: true}}
	daemon, err := client.New(client.Config{Addr: n.Addr})
	must(t, err)
	defer daemon.Close()
	lease, err := daemon.Acquire(t.Context(), client.Request{Job: "j", Operator: "o", Placement: client.Spread})
	must(t, err)
	lease.ReportIO(func() []client.DirIO { return vacated })
	n.wantDrain(true, "may be unmounted", disks[0].Path)

	if err := syscall.Unmount(disks[0].Path, syscall.MNT_EXPIRE); !errors.Is(err, syscall.EAGAIN) {
		t.Fatalf("marking the mount gave %v", err)
	}
	must(t, lease.Release(t.Context()))
	time.Sleep(2500 * time.Millisecond) // for many probes, two searches and the lease's removal
	must(t, syscall.Unmount(disks[0].Path, syscall.MNT_EXPIRE))
	n.awaitState(0, allocator.Pulled)
	must(t, syscall.Mount(disks[0].Device(), disks[0].Path, "ext4", 0, ""))
	must(t, n.command("disk", "uncordon", disks[0].Path).Run())
	testenv.Eventually(t, "the released lease is removed", func() bool {
		left, err := os.ReadDir(disks[0].Path + "/leases")
		return err == nil && len(left) == 0
	})
}

func TestMoveLeavesRoomForTheStoresThatRunWhereItGoes(t *testing.T) {
	n, disks := onRig(t, small(), small(), "--full-above", "0.5", "--usable-below", "0.5")
	third := fmt.Sprint(n.disk(0).SizeBytes / 3)
	must(t, n.run("head -c "+third+" /dev/urandom >db").Run())
	must(t, exec.CommandContext(t.Context(), "fallocate", "-l", third, disks[1].Path+"/other").Run())
	testenv.Eventually(t, "the daemon sees the other file", func() bool { return n.disk(1).Fill > 0.3 })
	n.wantDrain(false, "without becoming full", disks[0].Path)
	must(t, os.Remove(disks[1].Path+"/other"))
	n.wantDrain(true, "may be unmounted", disks[0].Path)
}

func TestSlowMoveShowsItsProgressAndOwnsUpToItsLoad(t *testing.T) {
	n, disks := onRig(t, rig.Spec{Size: 64 << 20}, rig.Spec{Size: 64 << 20, Limits: rig.Limits{BytesPerSecond: 4 << 20}}, "--policy", "strict-round-robin")
	must(t, n.run("head -c 24M /dev/urandom >db").Run())
	must(t, n.command("disk", "drain", "--no-wait", disks[0].Path).Run())
	testenv.Eventually(t, "a part has moved, and the verdict says who loads the other disk", func() bool {
		drain := n.disk(0).Drain
		out, err := n.command("status").Output()
		must(t, err)
		return drain.RemainingBytes < drain.TotalBytes && drain.Moving == 1 && strings.Contains(string(out), "copy that allocd is making")
	})
	n.wantDrain(true, "may be unmounted", disks[0].Path)
}

func TestDrainFindsHoldersThatHaveNoFileOpen(t *testing.T) {
	n, disks := onRig(t, small(), small())
	folder, err := os.Open(disks[0].Path)
	must(t, err)
	// A message that nobody has received holds a descriptor in no process's name.
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	must(t, errors.Join(syscall.Sendmsg(pair[0], []byte{0}, syscall.UnixRights(int(folder.Fd())), nil, 0), folder.Close()))
	listener, err := net.Listen("unix", disks[0].Path+"/s")
	must(t, err)
	n.wantDrain(false, "is a socket in use", disks[0].Path)
	must(t, listener.Close())
	n.wantDrain(false, "the kernel has it in use", disks[0].Path)
	must(t, errors.Join(syscall.Close(pair[0]), syscall.Close(pair[1])))
	n.wantDrain(true, "may be unmounted", disks[0].Path)
}
