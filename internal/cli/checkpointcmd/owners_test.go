package checkpointcmd

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// start runs a coordinator with no token until stop is called.
func start(t *testing.T, args ...string) (addr string, stop func()) {
	t.Setenv("ALLOCD_CHECKPOINT_TOKEN", "")
	t.Setenv("ALLOCD_CHECKPOINT_TOKEN_FILE", "")
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		done <- execute(ctx, io.Discard, log, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, errors.Join(<-done, log.Close()))
	})
	t.Cleanup(stop)
	testenv.Eventually(t, "the coordinator listens", func() bool {
		text, _ := os.ReadFile(log.Name())
		addr = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(string(text))
		return addr != ""
	})
	return addr, stop
}

func TestCheckpointsOutliveTheCoordinatorOrTheirLossIsAnError(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	for _, args := range [][]string{nil, {"--memory-only"}} {
		config := statebackend.Config{Dir: t.TempDir()}
		for run := range uint64(2) {
			addr, stop := start(t, args...)
			remote, err := checkpoint.NewRemote(checkpoint.RemoteConfig{Addr: addr})
			must(t, err)
			config.Checkpoints = remote
			s, err := statebackend.Open(t.Context(), config)
			if run == 1 && args != nil {
				if !errors.Is(err, statebackend.ErrStateLost) {
					t.Fatalf("got %v", err)
				}
				break
			}
			if must(t, err); s.Restored().ID != run {
				t.Fatalf("it restored %d", s.Restored().ID)
			}
			_, err = s.Checkpoint(t.Context(), run+1, nil)
			must(t, errors.Join(err, s.Close(), remote.Close()))
			if args == nil {
				expect(t, `error: .*another coordinator`, "serve", "--listen", "127.0.0.1:0")
			}
			stop()
		}
	}
	must(t, filepath.WalkDir(defaultDataDir(), func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		if info, err := entry.Info(); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s has %v, %v", path, info.Mode(), err)
		}
		return nil
	}))
}

func TestOnlyAJobsOwnerReachesIt(t *testing.T) {
	testenv.NeedRoot(t)
	const root, alice, bob = 0, 61001, 61002
	curl, dataDir := testenv.Program(t, "curl"), t.TempDir()
	addr, stop := start(t, "--data-dir", dataDir)
	as := func(uid uint32, method, path, want string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), curl, "-qs", "--noproxy", "*", "-w", " %{http_code}", "-X", method, "http://"+addr+"/v1/objects"+path)
		if cmd.SysProcAttr = (&syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}); method == http.MethodPut {
			cmd.Args = append(cmd.Args, "-d", "secret")
		}
		if out, err := cmd.Output(); err != nil || !regexp.MustCompile("(?s)"+want+"$").Match(out) {
			t.Errorf("user %d, %s %s: %s, %v; want %s", uid, method, path, out, err, want)
		}
	}
	as(alice, "PUT", "/hers/a", "204")
	for range 2 {
		as(alice, "GET", "/hers/a", "secret 200")
		as(root, "GET", "/hers/a", "secret 200")
		as(root, "PUT", "/hers/a", "204")
		as(root, "PUT", "/hers/job.ledger/hold.1.1.x", "204")
		as(alice, "DELETE", "/hers/job.ledger/hold.1.1.x", "204")
		as(alice, "GET", "", `"hers/a".* 200`)
		for _, request := range []string{"GET /hers/a", "GET ?prefix=hers/", "PUT /hers/a", "PUT /hers/b", "PUT /hers", "DELETE /hers/a", "GET /hers%2Fa"} {
			method, path, _ := strings.Cut(request, " ")
			as(bob, method, path, "another user.* 403")
		}
		as(bob, "GET", "?prefix=h", `\{"objects":\[\]\}\n 200`)
		stop()
		addr, stop = start(t, "--data-dir", dataDir)
	}

	as(bob, "PUT", "/roots/first", "204")
	as(root, "PUT", "/roots/state", "204")
	as(bob, "GET", "/roots/state", "403")

	as(alice, "DELETE", "/hers/a", "204")
	as(bob, "PUT", "/hers/a", "204")
}

func TestAReadOnlyTokenSeesNoCheckpoints(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(file, []byte("reader"), 0o600))
	addr, _ := start(t, "--memory-only", "--read-token-file", file)
	for path, want := range map[string]int{"/metrics": 200, "/healthz": 200, "/v1/usage": 403, "/v1/objects": 403, "/v1/objects/a": 403} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+addr+path, nil)
		must(t, err)
		request.Header.Set("Authorization", "Bearer reader")
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("%s: %s", path, response.Status)
		}
	}
}
