package client_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/lockfile"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, addr string) *client.Client {
	c, err := client.New(client.Config{Addr: addr, Timeout: time.Minute})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func request() client.Request { return client.Request{Job: "job", Operator: "op"} }

func acquire(t *testing.T, c *client.Client) *client.Handle {
	t.Helper()
	h, err := c.Acquire(t.Context(), request())
	must(t, err)
	return h
}

func TestLeaseRidesOutAKilledDaemon(t *testing.T) {
	daemon := testenv.StartDaemon(t, "--lease-ttl", "300ms")
	c := connect(t, daemon.Addr)
	h := acquire(t, c)
	var heartbeats, reads atomic.Uint64
	h.OnAdvice(func(client.Lease) { heartbeats.Add(1) })
	disk := h.Lease().Disk
	h.ReportIO(func() []client.DirIO { return []client.DirIO{{Disk: disk, ReadOps: reads.Add(10)}} })

	daemon.Stop(syscall.SIGKILL)
	before := heartbeats.Load()
	daemon.Start()
	testenv.Eventually(t, "heartbeats go on", func() bool { return heartbeats.Load() > before+3 })
	leases, err := c.Leases(t.Context())
	if err != nil || h.Err() != nil || len(leases) != 1 || leases[0].Path != h.Path() || leases[0].IO.IOPS == 0 {
		t.Fatalf("leases %+v, %v, %v", leases, err, h.Err())
	}

	daemon.Stop(syscall.SIGKILL)
	released := make(chan error)
	go func() { released <- h.Release(t.Context()) }()
	daemon.Start()
	must(t, <-released)
	testenv.Eventually(t, "the directory is gone", func() bool {
		_, err := os.Stat(h.Path())
		return os.IsNotExist(err)
	})
}

func TestNewHolderWaitsForTheOldToLetGo(t *testing.T) {
	c := connect(t, testenv.StartDaemon(t, "--lease-ttl", "300ms").Addr)
	first := acquire(t, c)

	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		<-first.Lost()
		time.AfterFunc(time.Second, giveUp)
	}()
	if _, err := c.Acquire(ctx, request()); !errors.Is(err, client.ErrLocked) || !errors.Is(first.Err(), client.ErrLost) {
		t.Fatalf("the new holder got %v and the old %v", err, first.Err())
	}

	released := make(chan error)
	go func() {
		// It writes only once the next holder has been told that the directory is empty.
		for leases := []client.Lease(nil); len(leases) == 0 || leases[0].Epoch < 3; time.Sleep(50 * time.Millisecond) {
			leases, _ = c.Leases(t.Context())
		}
		released <- errors.Join(os.WriteFile(first.Path()+"/state", nil, 0o600), first.Release(t.Context()))
	}()
	second := acquire(t, c)
	if err := <-released; !errors.Is(err, client.ErrLost) {
		t.Errorf("the old holder's release: %v", err)
	}
	if _, err := os.Stat(second.Path() + "/state"); err != nil || second.Lease().Fresh {
		t.Errorf("%+v, %v", second.Lease(), err)
	}
	must(t, second.Keep(t.Context()))
	if leases, _ := c.Leases(t.Context()); len(leases) != 1 || leases[0].State != "kept" {
		t.Errorf("got %+v", leases)
	}
}

func TestEveryOtherAnswerIsLost(t *testing.T) {
	daemon := testenv.StartDaemon(t)
	transport := &http.Transport{DisableKeepAlives: true}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: daemon.Addr})
	proxy.Transport = transport
	var calls atomic.Int64
	lossy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1)%2 == 1 {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer lossy.Close()

	h := acquire(t, connect(t, lossy.URL))
	if lease := h.Lease(); lease.Epoch != 1 || !lease.Fresh {
		t.Errorf("got %+v", lease)
	}
	must(t, h.Release(t.Context()))
	if grants := strings.Count(daemon.Log(), "lease granted"); grants != 1 {
		t.Errorf("%d grants", grants)
	}
}

func TestRefusalsAreTyped(t *testing.T) {
	c := connect(t, testenv.StartDaemon(t).Addr)
	_, err := c.Acquire(t.Context(), client.Request{Job: "job"})
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Code != "invalid_request" {
		t.Errorf("got %v", err)
	}
	if _, err := c.Acquire(t.Context(), client.Request{Job: "\xff", Operator: "op"}); err == nil || !strings.Contains(err.Error(), "UTF-8") {
		t.Errorf("got %v", err)
	}
	if disks, err := c.Disks(t.Context()); err != nil || len(disks) != 1 || disks[0].State != "healthy" || disks[0].Leases != 0 {
		t.Errorf("got %+v, %v", disks, err)
	}
}

func TestLockThatWasReplacedIsTakenAgain(t *testing.T) {
	h := acquire(t, connect(t, testenv.StartDaemon(t, "--lease-ttl", "300ms").Addr))
	path := h.Lease().LockPath
	must(t, errors.Join(os.WriteFile(path+".new", nil, 0o600), os.Rename(path+".new", path)))
	testenv.Eventually(t, "the holder has the new lock", func() bool {
		lock, err := lockfile.Take(path, 0)
		lock.Close()
		return errors.Is(err, lockfile.ErrHeld)
	})
	must(t, h.Release(t.Context()))
}

func TestReportsThatEndBeforeTheLeaseStillReachTheDaemon(t *testing.T) {
	c := connect(t, testenv.StartDaemon(t).Addr)
	h := acquire(t, c)
	disk := h.Lease().Disk
	h.ReportIO(func() []client.DirIO { return []client.DirIO{{Disk: disk, StoredBytes: 42}} })
	h.ReportIO(nil)
	must(t, h.Keep(t.Context()))
	if leases, err := c.Leases(t.Context()); err != nil || leases[0].Dirs[0].StoredBytes != 42 {
		t.Errorf("got %+v, %v", leases, err)
	}
}
