// Package flink_test runs the Java plug-in in real Flink processes, against the real daemon.
package flink_test

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// installation is a Flink, the plug-in, and the test jobs as built for that Flink.
type installation struct{ version, home, plugin, testJobs string }

// build is shared by all tests, as javac takes seconds.
var build struct {
	sync.Mutex
	dir string
}

func TestMain(m *testing.M) {
	var err error
	if build.dir, err = os.MkdirTemp("", "allocd-flink"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(build.dir)
	m.Run()
}

const oldest, newest = testenv.OldestFlink, testenv.NewestFlink

// versions lists the releases to test. FLINK_HOME, if it is set, stands in for all.
func versions() []string {
	if os.Getenv("FLINK_HOME") != "" {
		return []string{newest}
	}
	return []string{oldest, newest}
}

// install gives every release the same plug-in, which is built against the newest.
func install(t testing.TB, version string) installation {
	t.Helper()
	in := installation{home: cmp.Or(os.Getenv("FLINK_HOME"), testenv.FlinkHome(version))}
	dist := glob(t, in.home, "lib/flink-dist-*.jar")
	if len(dist) == 0 {
		testenv.Missing(t, "Flink "+version+", or another in FLINK_HOME")
	}
	in.version = strings.TrimSuffix(strings.TrimPrefix(filepath.Base(dist[0]), "flink-dist-"), ".jar")
	jobs := filepath.Join(build.dir, "jobs-"+in.version)
	in.plugin, in.testJobs = filepath.Join(build.dir, "allocd-flink.jar"), jobs+".jar"
	base := testenv.FlinkHome(newest)
	if !exists(base) {
		base = in.home
	}
	makeOnce(t, in.plugin, "flink", "FLINK_HOME="+base)
	makeOnce(t, in.testJobs, "flink-test-jobs", "FLINK_HOME="+in.home, "FLINK_JOBS="+jobs)
	return in
}

func (in installation) hasAsyncState() bool { return !strings.HasPrefix(in.version, "1.") }

func makeOnce(t testing.TB, result string, args ...string) {
	t.Helper()
	testenv.Program(t, "javac")
	build.Lock()
	defer build.Unlock()
	if exists(result) {
		return
	}
	args = append(args, "-C", testenv.ModuleRoot(), "FLINK_BUILD="+build.dir)
	if output, err := exec.CommandContext(t.Context(), testenv.Program(t, "make"), args...).CombinedOutput(); err != nil {
		t.Fatalf("make %s: %v\n%s", args[0], err, output)
	}
}

func TestBuildNamesFlinkHomeWhenFlinkIsAbsent(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), testenv.Program(t, "make"), "-C", testenv.ModuleRoot(),
		"flink", "FLINK_HOME="+t.TempDir(), "FLINK_BUILD="+t.TempDir()).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "FLINK_HOME is") {
		t.Errorf("make flink: %v\n%s", err, output)
	}
}

// jvm is a Java process that ends with its test.
type jvm struct {
	cmd     *exec.Cmd
	stdin   io.Writer
	logPath string
	logDir  string // Flink's, to which it moves RocksDB's logs
	exited  chan struct{}
}

// quickStart suits processes that live for seconds, where that counts for more than peak speed.
const quickStart = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:MetaspaceSize=128m"

func javaProgram(t testing.TB) string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return filepath.Join(home, "bin/java")
	}
	return testenv.Program(t, "java")
}

func logSettings() string {
	return filepath.Join(testenv.ModuleRoot(), "e2e/flink/testdata/log4j.properties")
}

// startJVM runs java, or a script that ends by becoming it.
func startJVM(t testing.TB, env []string, program string, args ...string) *jvm {
	t.Helper()
	log, err := os.CreateTemp(t.ArtifactDir(), "jvm-*.log") // "go test -artifacts" keeps it
	must(t, err)
	defer log.Close()
	p := &jvm{cmd: exec.Command(program, args...), logPath: log.Name(), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = t.TempDir(), log, log
	p.cmd.Env = append(env, "LANG=C.UTF-8", "PATH="+os.Getenv("PATH")) // none of the developer's ALLOCD_ variables
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.stdin, err = p.cmd.StdinPipe()
	must(t, err)
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // it ends by a signal
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.stop(syscall.SIGKILL)
		if log := p.log(); t.Failed() {
			t.Logf("the log of %s ends:\n%s", filepath.Base(program), log[max(0, len(log)-6000):])
		}
	})
	return p
}

func (p *jvm) stop(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if the process has ended
	<-p.exited
}

func (p *jvm) log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

func (p *jvm) wantRunning(t testing.TB) {
	t.Helper()
	select {
	case <-p.exited:
		t.Fatal("the JVM has ended")
	default:
	}
}

// awaitLog waits for a pattern in the log, and returns its last group.
func (p *jvm) awaitLog(t testing.TB, pattern string) string {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	var match []string
	await(t, "the log shows "+pattern, func() bool {
		p.wantRunning(t)
		match = wanted.FindStringSubmatch(p.log())
		return match != nil
	})
	return match[len(match)-1]
}

// await is testenv.Eventually for JVMs, which a busy machine slows more and which each poll costs more.
func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(4 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func glob(t testing.TB, elements ...string) []string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(elements...))
	must(t, err)
	return found
}

// proc names a file of the kernel's on the process.
func (p *jvm) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, name) }
