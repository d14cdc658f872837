// Package upgrade_test takes a node that is at work from release 1 to this tree, by the changelog's steps.
package upgrade_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

const release1 = "28a28a792312c4fe5d22d17786b9cb8b5c1f27a8"

var must = testenv.Must

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// buildRelease1 returns a folder with its allocd and its build of the task.
func buildRelease1(t *testing.T) string {
	source, err := exec.CommandContext(t.Context(), testenv.Program(t, "git"), "-C", testenv.ModuleRoot(), "archive", release1).Output()
	if err != nil {
		testenv.Missing(t, "release 1 in git's history")
	}
	tree, bin := t.TempDir(), t.TempDir()
	unpack := exec.CommandContext(t.Context(), "tar", "-xC", tree)
	unpack.Stdin = bytes.NewReader(source)
	must(t, unpack.Run())
	must(t, os.CopyFS(tree+"/task", os.DirFS("testdata/task")))
	run(t, tree, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", bin, "./cmd/allocd", "./task")
	return bin
}

// task prints its lease and a count that only grows, a line at a time, until its input ends.
type task struct {
	t     *testing.T
	cmd   *exec.Cmd
	input io.Closer
	log   string
}

func startTask(t *testing.T, args []string) *task {
	k := &task{t: t, cmd: exec.CommandContext(t.Context(), args[0], args[1:]...), log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(k.log)
	must(t, err)
	defer log.Close()
	k.cmd.Stdout, k.cmd.Stderr = log, os.Stderr
	k.input, err = k.cmd.StdinPipe()
	must(t, err)
	must(t, k.cmd.Start())
	t.Cleanup(func() { _ = k.cmd.Wait() }) // the test's context has ended it
	return k
}

func (k *task) lines() []string {
	text, err := os.ReadFile(k.log)
	must(k.t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func (k *task) awaitProgress() {
	before := len(k.lines())
	testenv.Eventually(k.t, fmt.Sprint(k.cmd, " goes on"), func() bool { return len(k.lines()) > before+2 })
}

func (k *task) stop() (last string) {
	k.input.Close()
	if err := k.cmd.Wait(); err != nil {
		k.t.Fatalf("%s: %v", k.cmd, err)
	}
	lines := k.lines()
	return lines[len(lines)-1]
}

// appendLines has its only copy in the lease.
const appendLines = `cd "$ALLOCD_DIR"; touch lines; count() { echo "$ALLOCD_LEASE $(wc -l <lines)"; }
	count; while read -t 0.2; [ $? -gt 128 ]; do echo line >>lines; count; done`

func TestLoadedNodeLosesNothing(t *testing.T) {
	disks := rigtest.New(t, 3, rig.Spec{}).Paths()
	old, today, checkpoints, newTask := buildRelease1(t), testenv.Binary(t), t.TempDir(), filepath.Join(t.TempDir(), "task")
	run(t, ".", "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", newTask, "./testdata/task")
	startAll := func(allocd, program string) (tasks []*task) {
		for _, kind := range [][2]string{{"single", "heap"}, {"single", "pebble"}, {"spread", "pebble"}, {"mirror", "pebble"}} {
			tasks = append(tasks, startTask(t, []string{program, kind[0] + "-" + kind[1], kind[0], kind[1], checkpoints}))
		}
		return append(tasks, startTask(t, []string{allocd, "run", "--job", "shell", "--operator", "o", "--slot", "0", "--", "bash", "-c", appendLines}))
	}
	awaitProgress := func(tasks []*task) {
		for _, k := range tasks {
			k.awaitProgress()
		}
	}

	// The link stands for /usr/bin/allocd, which the package replaces.
	installed := filepath.Join(t.TempDir(), "allocd")
	must(t, os.Symlink(old+"/allocd", installed))
	daemon := testenv.StartBuild(t, installed, "--dir", disks[0], "--dir", disks[1], "--dir", disks[2])
	t.Setenv("ALLOCD_ADDR", daemon.Addr)
	tasks := startAll(old+"/allocd", old+"/task")
	const idle = "run --job idle --operator o --slot 0 -- sh -c"
	run(t, ".", append(strings.Fields(old+"/allocd "+idle), "echo state >$ALLOCD_DIR/file")...)
	awaitProgress(tasks)

	t.Run("a new client is told to upgrade the daemon", func(t *testing.T) {
		for _, args := range []string{"run --job j --operator o --slot 0 -- true", "status", "release --job idle --yes"} {
			out, err := exec.CommandContext(t.Context(), today, strings.Fields(args)...).CombinedOutput()
			if err == nil || !strings.Contains(string(out), "the daemon is older than this client") {
				t.Errorf("allocd %s: %v: %s", args, err, out)
			}
		}
	})

	t.Log("the daemon goes first, and the old tasks work on and renew their leases")
	daemon.Stop(syscall.SIGTERM)
	must(t, os.Remove(installed))
	must(t, os.Symlink(today, installed))
	daemon.Start()
	api, err := rest.New(rest.Config{})
	must(t, err)
	defer api.Close()
	active := func() (leases []client.Lease) {
		var list struct{ Leases []client.Lease }
		must(t, api.Do(t.Context(), http.MethodGet, "/v1/leases", nil, &list))
		for _, lease := range list.Leases {
			if lease.State == "active" {
				leases = append(leases, lease)
			}
		}
		return leases
	}
	restored := active()
	if len(restored) != len(tasks) {
		t.Fatalf("the active leases are %+v", restored)
	}
	for i, lease := range restored {
		testenv.Eventually(t, lease.Job+" is heard from", func() bool { return active()[i].ExpiresAt.After(lease.ExpiresAt) })
	}
	awaitProgress(tasks)

	t.Log("each new task starts on the lease and at the count where the old one stopped")
	var last []string
	for _, k := range tasks {
		last = append(last, k.stop())
	}
	tasks = startAll(installed, newTask)
	awaitProgress(tasks)
	for i, k := range tasks {
		if k.stop(); k.lines()[0] != last[i] {
			t.Errorf("%s stopped at %q and started at %q", k.cmd, last[i], k.lines()[0])
		}
	}
	if got := run(t, ".", append(strings.Fields(installed+" "+idle), "cat $ALLOCD_DIR/file")...); got != "state" {
		t.Errorf("the unused lease has %q", got)
	}
}
