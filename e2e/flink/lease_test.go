package flink_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/lockfile"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

// probe is a JVM that takes and closes leases on command, without a cluster. See Probe.java.
type probe struct {
	*jvm
	commands int
}

type command struct {
	Number                        int
	Do, Job, JobName, Scope, Path string
	Config, TaskManager, Env      config
}

func startProbe(t *testing.T) *probe {
	in := install(t, newest)
	classPath := strings.Join([]string{in.plugin, in.testJobs, filepath.Join(in.home, "lib/*")}, ":")
	args := append(strings.Fields(quickStart), "-Dlog4j.configurationFile="+logSettings(), "-cp", classPath, "allocd.flink.Probe")
	return &probe{jvm: startJVM(t, nil, javaProgram(t), args...)}
}

func (p *probe) try(t *testing.T, c command) (answer string, ok bool) {
	t.Helper()
	p.commands++
	c.Number = p.commands
	must(t, json.NewEncoder(p.stdin).Encode(c))
	return strings.CutPrefix(p.awaitLog(t, fmt.Sprintf(`answer %d: (.*)\n`, c.Number)), "ok ")
}

func (p *probe) do(t *testing.T, c command) string {
	t.Helper()
	answer, ok := p.try(t, c)
	if !ok {
		t.Fatalf("%+v: %s", c, answer)
	}
	return answer
}

// acquire takes the lease of one fixed owner, and puts a file in it as RocksDB would.
func (p *probe) acquire(t *testing.T, n node) (lease client.Lease, file string) {
	t.Helper()
	path := p.do(t, command{Do: "acquire", Job: "job", Config: at(n.Addr)})
	leases := n.leases(t)
	if len(leases) != 1 || leases[0].Path != path {
		t.Fatalf("the daemon lists %+v, want only %s", leases, path)
	}
	return leases[0], write(t, path, "state")
}

func at(address string) config {
	return config{option + "address": address, option + "timeout": "1min"}
}

func write(t *testing.T, dir, content string) string {
	t.Helper()
	file, err := os.CreateTemp(dir, "file")
	must(t, err)
	_, err = file.WriteString(content)
	must(t, errors.Join(err, file.Close()))
	return file.Name()
}

func wantLocked(t *testing.T, lease client.Lease) {
	t.Helper()
	if file, err := lockfile.Take(lease.LockPath, 0); !errors.Is(err, lockfile.ErrHeld) {
		file.Close()
		t.Errorf("taking %s gave %v, want it held by the JVM", lease.LockPath, err)
	}
}

func TestLease(t *testing.T) {
	p := startProbe(t)

	t.Run("a retry overlaps the first attempt in one JVM", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()})
		first, firstFile := p.acquire(t, n)
		retry, retryFile := p.acquire(t, n)
		wantLocked(t, first)

		if got := p.do(t, command{Do: "close", Path: first.Path}); got != "interrupted=true" {
			t.Errorf("close: %s; the task must still see its interrupt", got)
		}
		wantLocked(t, first) // Flink has not deleted its files yet
		must(t, os.Remove(firstFile))
		testenv.Eventually(t, "the first directory is removed", func() bool { return !exists(first.Path) })

		wantLocked(t, retry)
		must(t, os.Remove(retryFile))
		p.do(t, command{Do: "close", Path: retry.Path})
		if left := n.leases(t); len(left) != 0 {
			t.Errorf("close returned with leases left: %+v", left)
		}
	})

	t.Run("a retry neither waits for a frozen JVM nor takes its files", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()})
		frozen := startProbe(t)
		first, file := frozen.acquire(t, n)
		must(t, frozen.cmd.Process.Signal(syscall.SIGSTOP))
		retry, _ := p.acquire(t, n)
		wantLocked(t, first)
		if retry.Path == first.Path || !exists(file) {
			t.Errorf("the retry got %s, and the first attempt's file exists: %t", retry.Path, exists(file))
		}
		frozen.stop(syscall.SIGKILL)
		testenv.Eventually(t, "the first directory is removed, long before the grace period ends", func() bool { return !exists(file) })
		p.do(t, command{Do: "close", Path: retry.Path})
	})

	t.Run("two clusters with one job id each keep their lease", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()})
		var held []string
		for _, scope := range []string{"one", "two"} {
			held = append(held, p.do(t, command{Do: "acquire", Job: "job", Scope: scope, Config: at(n.Addr)}))
		}
		p.do(t, command{Do: "close", Path: held[1]})
		if left := paths(n.leases(t)); len(left) != 1 || left[0] != held[0] {
			t.Errorf("the daemon lists %v, want only %s", left, held[0])
		}
		p.do(t, command{Do: "close", Path: held[0]})
	})

	t.Run("heartbeats move the expiry", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()}, "--lease-ttl", "1s")
		lease, _ := p.acquire(t, n)
		testenv.Eventually(t, "the lease is renewed past a second TTL", func() bool {
			return n.leases(t)[0].ExpiresAt.After(lease.ExpiresAt.Add(time.Second))
		})
		p.do(t, command{Do: "close", Path: lease.Path})
	})

	t.Run("a release reaches a daemon that was down", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()}, "--lease-ttl", "1h")
		lease, file := p.acquire(t, n)
		n.Stop(syscall.SIGKILL)
		must(t, os.Remove(file))
		p.do(t, command{Do: "close", Path: lease.Path})
		n.Start()
		n.awaitEmpty(t, []client.Lease{lease})
	})

	t.Run("any job name is accepted", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()})
		path := p.do(t, command{Do: "acquire", Job: "job", JobName: "INSERT\r\n\t\"x\"\x1b" + strings.Repeat("😀", 5000), Config: at(n.Addr)})
		if got, want := n.leases(t)[0].JobName, `INSERT "x" `+strings.Repeat("😀", 47); got != want {
			t.Errorf("the name is %q, want %q", got, want)
		}
		p.do(t, command{Do: "close", Path: path})

		path = p.do(t, command{Do: "acquire", Job: "job", JobName: "insert-into_default_catalog.default_database.sales", Config: at(n.Addr)})
		if got := n.leases(t)[0].JobName; got != "insert into sales" {
			t.Errorf("a SQL job's name is %q", got)
		}
		p.do(t, command{Do: "close", Path: path})
	})

	t.Run("a frozen daemon costs one timeout, and keeps no lease", func(t *testing.T) {
		n := startNode(t, []string{t.TempDir()}, "--lease-ttl", "1h")
		const timeout, chained = 5 * time.Second, 3
		options := at(n.Addr).with(config{option + "timeout": timeout.String()})
		var paths []string
		for i := range chained {
			paths = append(paths, p.do(t, command{Do: "acquire", Job: fmt.Sprint(i), Config: options.with(config{option + "required": "true"})}))
		}
		n.Signal(syscall.SIGSTOP)
		start := time.Now()
		for _, path := range paths {
			p.do(t, command{Do: "close", Path: path})
		}
		for i := range chained {
			if answer, ok := p.try(t, command{Do: "acquire", Job: fmt.Sprint("retry", i), Config: options}); ok {
				t.Fatalf("a frozen daemon granted %s", answer)
			}
		}
		if took := time.Since(start); took > chained*timeout-timeout/2 {
			t.Errorf("the failover took %v, so its calls did not share a timeout of %v", took, timeout)
		}
		n.Signal(syscall.SIGCONT)
		testenv.Eventually(t, "the daemon has served the late requests", func() bool {
			return strings.Count(n.Log(), "lease released") == 2*chained
		})
		n.awaitEmpty(t, nil)
	})

	t.Run("a renewed token is picked up", func(t *testing.T) {
		tokenFile := write(t, t.TempDir(), token)
		n := startNode(t, []string{t.TempDir()}, "--token-file", tokenFile, "--lease-ttl", "1h")
		path := p.do(t, command{Do: "acquire", Job: "job", Config: at(n.Addr).with(config{option + "token-file": tokenFile})})
		n.Stop(syscall.SIGTERM)
		must(t, os.WriteFile(tokenFile, []byte(strings.ToUpper(token)), 0o600))
		n.Start()
		p.do(t, command{Do: "close", Path: path})
		testenv.Eventually(t, "the release is accepted", func() bool { return !exists(path) })
	})

	t.Run("every way to reach the daemon", p.connections)
	t.Run("errors name the cause", p.refusals)

	t.Run("parsers survive random input", func(t *testing.T) {
		if got := p.do(t, command{Do: "fuzz"}); got != "accepted some of each: true" {
			t.Error(got)
		}
	})
}

const token = "0123456789abcdef0123456789abcdef"

func (p *probe) connections(t *testing.T) {
	dir := t.TempDir()
	tokenFile := write(t, dir, token)
	sockets, err := os.MkdirTemp("", "sock") // a socket's path must be short
	must(t, err)
	defer os.RemoveAll(sockets)
	socket := filepath.Join(sockets, "allocd")
	n := startNode(t, []string{t.TempDir()}, "--token-file", tokenFile, "--listen", "unix://"+socket)
	secure, cert := behindTLS(t, n)

	utf16 := "\xff\xfe" + strings.Join(strings.Split(token+"\r\n", ""), "\x00") + "\x00"
	wrong := at("unix:///absent").with(config{option + "token": "wrong"})
	for name, c := range map[string]command{
		"token":        {Config: at(n.Addr).with(config{option + "token": token})},
		"URL":          {Config: at(" http://" + n.Addr + "/ ").with(config{option + "token-file": tokenFile})},
		"BOM and CRLF": {Config: at(n.Addr).with(config{option + "token-file": write(t, dir, "\ufeff"+token+" \r\n")})},
		"UTF-16":       {Config: at(n.Addr).with(config{option + "token-file": write(t, dir, utf16)})},
		"socket":       {Config: at("unix://" + socket).with(config{option + "token": token})},
		"TLS":          {Config: at(secure).with(config{option + "ca-file": cert, option + "token": token})},
		"environment":  {Config: at(""), Env: config{"ALLOCD_ADDR": n.Addr, "ALLOCD_TOKEN_FILE": tokenFile}},
		"the TaskManager's options before the job's": {
			Config: wrong, TaskManager: config{option + "address": n.Addr, option + "token-file": tokenFile},
		},
	} {
		c.Do, c.Job = "acquire", name
		path, ok := p.try(t, c)
		switch {
		case ok:
			p.do(t, command{Do: "close", Path: path})
			testenv.Eventually(t, name+": the directory is removed", func() bool { return !exists(path) })
		case name != "socket" || !strings.Contains(path, "needs Java 16"):
			t.Errorf("%s: %s", name, path)
		}
	}
}

func (p *probe) refusals(t *testing.T) {
	dir := t.TempDir()
	guarded := startNode(t, []string{t.TempDir()}, "--token-file", write(t, dir, token))
	secure, _ := behindTLS(t, guarded)
	frozen := startNode(t, []string{t.TempDir()})
	frozen.Signal(syscall.SIGSTOP)
	answering := func(status int, body string) config {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}))
		t.Cleanup(server.Close)
		return at(server.URL)
	}
	set := func(name, value string) config { return at(guarded.Addr).with(config{option + name: value}) }

	for want, options := range map[string]config{
		"allocd.addr is not an option":       set("addr", "x"),
		"want host:port":                     at("ftp://host"),
		"mirror needs":                       set("placement", "mirror"),
		"'state.backend.allocd.placement'":   set("placement", "striped"),
		"of 64kb or more":                    set("move-rate", "0"),
		"between 1 ms and 1 h":               set("timeout", "0"),
		"'state.backend.allocd.required'":    set("required", "maybe"),
		"check state.backend.allocd.token":   set("token", "wrong"),
		"one line of ASCII":                  set("token-file", write(t, dir, "two\nlines")),
		"No such file":                       set("token-file", filepath.Join(dir, "absent")),
		"larger than 4 MiB":                  set("token-file", write(t, dir, strings.Repeat("x", 5<<20))),
		"holds no PEM certificate":           set("ca-file", write(t, dir, "text")),
		"check state.backend.allocd.ca-file": at(secure),
		"did not answer within":              at(frozen.Addr).with(config{option + "timeout": "200ms"}),
		"is not a lease":                     answering(http.StatusOK, "<html>"),
		"answered 404":                       answering(http.StatusNotFound, ""),
		"under the same paths":               answering(http.StatusCreated, `{"id":"a","path":"/absent/a","dirs":[{"lock_path":"/absent/lock"}]}`),
	} {
		if got, ok := p.try(t, command{Do: "acquire", Job: "job", Config: options}); ok || !strings.Contains(got, want) {
			t.Errorf("got %q, want an error with %q", got, want)
		}
	}
}

// behindTLS serves the daemon over HTTPS, and returns the address and a file with the certificate.
func behindTLS(t *testing.T, n node) (address, caFile string) {
	server := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Addr}))
	t.Cleanup(server.Close)
	return server.URL, write(t, t.TempDir(), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
}
