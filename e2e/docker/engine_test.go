package docker_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// engineScript starts dockerd in new namespaces. $1 is its folder, $2 its cgroup and $3 the rig to keep.
const engineScript = `
# A copy of another test's mount would keep that test's disk busy.
for mount in $(findmnt -rn -o TARGET | grep /allocd-rig- | grep -vF "$3/"); do umount -l "$mount" || true; done
# The engine writes to these whatever it is told.
mount -t tmpfs tmpfs /run
[ ! -d /opt ] || mount -t tmpfs tmpfs /opt
ip link set lo up
echo "{\"deprecated-key-path\": \"$1/key.json\"}" >"$1/daemon.json"
exec dockerd --config-file "$1/daemon.json" --host "unix://$1/socket" --data-root "$1/data" --exec-root /run/docker --cgroup-parent "$2"
`

// engine is a Docker engine with a network, mounts and process ids of its own. They all end with it.
type engine struct {
	t    *testing.T
	root string // of Debian's unpacked packages
	env  []string
	pid  int
	// patience bounds each command.
	patience time.Duration
}

func engineRoot(t *testing.T) string {
	t.Helper()
	testenv.NeedRoot(t)
	root := filepath.Join(testenv.ToolsDir(), "engine")
	if _, err := os.Stat(filepath.Join(root, ".unpacked")); err != nil {
		testenv.Missing(t, "a Docker engine")
	}
	return root
}

func startEngine(t *testing.T, rigRoot string) *engine {
	t.Helper()
	e := &engine{t: t, root: engineRoot(t), patience: 6 * time.Minute}
	dir := t.TempDir()
	// None of the user's variables, which could name another engine or fill in the compose file.
	e.env = []string{
		fmt.Sprintf("PATH=%s/usr/bin:%[1]s/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin", e.root),
		"HOME=" + dir, "DOCKER_HOST=unix://" + dir + "/socket",
	}
	cgroup := "allocd-test-" + rand.Text()
	t.Cleanup(func() {
		testenv.Eventually(t, "the engine's cgroups are gone", func() bool { return removeCgroups(cgroup) })
	})

	cmd := exec.Command(testenv.Program(t, "unshare"), "--net", "--mount", "--pid", "--mount-proc", "--kill-child",
		"sh", "-ec", engineScript, "sh", dir, cgroup, rigRoot)
	cmd.Env = e.env
	waitForLog(t, background(t, cmd), `(API listen on)`)
	e.pid = cmd.Process.Pid
	return e
}

// removeCgroups removes the groups of that name, and reports whether none is left.
func removeCgroups(name string) bool {
	var found []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, name) {
			found = append(found, path)
		}
		return nil // other groups come and go meanwhile
	})
	for _, path := range slices.Backward(found) {
		_ = os.Remove(path) // fails while its processes are still ending
	}
	return len(found) == 0
}

func (e *engine) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(e.t.Context(), e.patience)
	e.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = e.env
	return cmd
}

func (e *engine) docker(args ...string) string {
	e.t.Helper()
	return output(e.t, e.command(filepath.Join(e.root, "usr/bin/docker"), args...))
}

// published returns the server behind a port that a container publishes on the engine's loopback.
func (e *engine) published(port int) server {
	s := newServer(fmt.Sprint("127.0.0.1:", port))
	s.client.Transport = &http.Transport{DisableKeepAlives: true, DialContext: e.dial}
	return s
}

func (e *engine) dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", e.pid))
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		own, openErr := os.Open("/proc/thread-self/ns/net")
		if err = openErr; err != nil {
			return
		}
		defer own.Close()
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		}
		// The thread should live on: if it started a process, that would be killed with it.
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return conn, err
}
