// Package kubernetes_test runs the Helm chart, the CSI driver and the example manifests on a real kubelet.
package kubernetes_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// patience only ends a test that has already failed.
const patience = 4 * time.Minute

// cluster is one node whose network, mounts, processes and control groups are its own, and end with the test.
type cluster struct {
	t   *testing.T
	pid int
	env []string
}

// tool returns a path under the folder of scripts/setup, and skips the test without it.
func tool(t *testing.T, path string) string {
	t.Helper()
	if _, err := os.Stat(filepath.Join(testenv.ToolsDir(), path)); err != nil {
		testenv.Missing(t, path+" from scripts/setup")
	}
	return filepath.Join(testenv.ToolsDir(), path)
}

// startCluster returns once the API answers. It shows no other test's disks than those in the folder disks.
func startCluster(t *testing.T, disks string) cluster {
	testenv.NeedRoot(t)
	tool(t, "cni/usr/lib/cni/ptp")
	c := cluster{t: t, env: []string{
		// None of the user's variables, which could name another cluster.
		fmt.Sprintf("PATH=%s:%s:/usr/sbin:/usr/bin:/sbin:/bin", tool(t, "kubernetes/bin"), tool(t, "engine/usr/bin")),
		"HOME=/run/node/home", "KUBECONFIG=/run/node/kubeconfig", "TMPDIR=" + os.TempDir(),
		"TOOLS=" + testenv.ToolsDir(), "GOARCH=" + runtime.GOARCH,
	}}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testenv.Must(t, err)
	defer log.Close()
	// The groups come first, since a namespace of control groups starts where its process is.
	const enter = `for group in $CGROUPS; do echo $$ >"$group/cgroup.procs"; done
		exec unshare --cgroup --net --mount --uts --ipc --pid --fork --kill-child bash testdata/node.sh "$0"`
	node := exec.Command("sh", "-ec", enter, disks)
	node.Env = append(slices.Clip(c.env), "CGROUPS="+strings.Join(newCgroups(t), " "))
	node.Stdout, node.Stderr = log, log
	node.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	testenv.Must(t, node.Start())
	ended := make(chan struct{})
	go func() {
		_ = node.Wait() // it ends by being killed
		close(ended)
	}()
	t.Cleanup(func() {
		if t.Failed() && c.pid != 0 {
			state, _ := c.try(`set +e; kubectl get pods -A -o wide; kubectl events -A --types Warning | grep -v DNS; tail -n 3 /run/node/log/*; tail -n 25 /var/log/pods/*/*/*.log | cut -c-400`)
			t.Log(state)
		}
		_ = node.Process.Kill() // the kernel then kills the rest of the namespace
		<-ended
	})

	// Until the script has set the namespaces up, a command in them could reach the machine's own files.
	for deadline := time.Now().Add(patience); c.pid == 0; time.Sleep(100 * time.Millisecond) {
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/root/run/node/started", node.Process.Pid)); err == nil {
			c.pid = node.Process.Pid
		}
		select {
		case <-ended:
		default:
			if time.Now().Before(deadline) {
				continue
			}
		}
		text, _ := os.ReadFile(log.Name())
		api, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root/run/node/log/kube-apiserver", node.Process.Pid))
		t.Fatalf("the node did not start:\n%s%s", text, api[max(0, len(api)-3000):])
	}
	return c
}

// newCgroups makes a group below this process's own in each hierarchy.
func newCgroups(t *testing.T) (groups []string) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	testenv.Must(t, err)
	if !strings.Contains(string(memberships), ":blkio:") {
		testenv.Missing(t, "cgroup v1, for the kubelet")
	}
	name := "allocd-kubernetes-" + rand.Text()
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if fields[1] == "" {
			continue
		}
		parent := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2])
		group := filepath.Join(parent, name)
		testenv.Must(t, os.Mkdir(group, 0o755))
		t.Cleanup(func() { testenv.Eventually(t, group+" is gone", func() bool { return removeCgroup(group) }) })
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(parent, file)); err == nil {
				testenv.Must(t, os.WriteFile(filepath.Join(group, file), value, 0))
			}
		}
		if slices.Contains(strings.Split(fields[1], ","), "cpu") {
			// By default the whole cluster would count as one thread beside the other tests'.
			testenv.Must(t, os.WriteFile(filepath.Join(group, "cpu.shares"), []byte("4096"), 0))
		}
		groups = append(groups, group)
	}
	return groups
}

func removeCgroup(group string) (gone bool) {
	var found []string
	_ = filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			found = append(found, path)
		}
		return nil
	})
	for _, path := range slices.Backward(found) {
		_ = os.Remove(path) // fails while its processes are still ending
	}
	return len(found) == 0
}

// in returns the same cluster for a subtest.
func (c cluster) in(t *testing.T) cluster {
	c.t = t
	return c
}

// try runs a script on the node, at the top of the source tree.
func (c cluster) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nsenter", "--target", fmt.Sprint(c.pid), "--mount", "--net", "--uts", fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", c.pid),
		"bash", "-euo", "pipefail", "-c", "cd \"$0\"\n"+script, testenv.ModuleRoot())
	var stderr strings.Builder
	cmd.Env, cmd.Stderr, cmd.WaitDelay = c.env, &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s\n%w: %s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (c cluster) run(script string) string {
	c.t.Helper()
	out, err := c.try(script)
	testenv.Must(c.t, err)
	return out
}

func (c cluster) want(script, want string) {
	c.t.Helper()
	if got := c.run(script); got != want {
		c.t.Errorf("%s\ngave %q, want %q", script, got, want)
	}
}

// await repeats a script until it succeeds, and returns what it then printed.
func (c cluster) await(script string) string {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		out, err := c.try(script)
		if err == nil {
			return out
		} else if time.Now().After(deadline) {
			c.t.Fatal("timed out: ", err)
		}
	}
}

// write makes a file on the node.
func (c cluster) write(path, content string) {
	c.t.Helper()
	testenv.Must(c.t, os.WriteFile(fmt.Sprintf("/proc/%d/root%s", c.pid, path), []byte(content), 0o644))
}
