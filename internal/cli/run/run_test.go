package run

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

var must = testenv.Must

// shell runs scripts in a folder of their own, in which $RUN is "allocd run … --" for one owner.
type shell struct {
	*testing.T
	dir string
	env []string
}

func (s shell) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), "bash", "-c", script)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, s.env, &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (s shell) output(script string) string {
	s.Helper()
	out, err := s.command(script).CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// start returns once the script has written "ready" to the file "events".
func (s shell) start(cmd *exec.Cmd) *exec.Cmd {
	s.Helper()
	must(s, cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait() })
	s.await("ready")
	return cmd
}

func (s shell) write(name, text string) {
	must(s, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o700))
}

func (s shell) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(s.dir, name))
	return strings.Join(strings.Fields(string(text)), " ")
}

func (s shell) await(events string) {
	s.Helper()
	testenv.Eventually(s, "the events are "+events, func() bool { return len(s.read("events")) >= len(events) })
	if got := s.read("events"); got != events {
		s.Fatalf("got the events %q, want %q", got, events)
	}
}

// running counts the live processes among those that the file "pids" names.
func (s shell) running() (count int) {
	for pid := range strings.FieldsSeq(s.read("pids")) {
		if statusOf(pid)["VmSize"] != "" {
			count++
		}
	}
	return count
}

func TestRun(t *testing.T) {
	daemon := testenv.StartDaemon(t, "--lease-ttl", "1s", "--disk-timeout", "1m")
	// As the packages do: the program that other tests share has no symbols.
	binary := filepath.Join(t.TempDir(), "allocd")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-w", "-o", binary, "./cmd/allocd")
	build.Dir, build.Stderr = testenv.ModuleRoot(), os.Stderr
	must(t, build.Run())
	for name, test := range map[string]func(shell){
		"inheritance":       testInheritance,
		"exit":              testExit,
		"signals":           testSignals,
		"terminal":          testTerminal,
		"lost-lease":        testLostLease,
		"killed":            testKilled,
		"left-behind":       testLeftBehind,
		"first-in-a-system": testProcessOne,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(shell{t, t.TempDir(), append(os.Environ(), "ALLOCD_ADDR="+daemon.Addr, "ALLOCD="+binary,
				"RUN="+binary+" run --job j --slot 0 --operator "+name+" --")})
		})
	}
}

func testInheritance(s shell) {
	s.write("show", `
		grep -E '^(SigIgn|Umask|NSpgid|NSsid)' /proc/$$/status; cat /proc/$$/limits; pwd; nice
		for fd in 3 9 10 40; do readlink /proc/$$/fd/$fd; done
		printf '[%s]' "$@"; env | grep -av '^ALLOCD_\|^_=' | sort`)
	s.output(`umask 027; ulimit -Sn 100; trap '' HUP INT TSTP; export ODD=$'a\xff\nb'; exec 3>a 9>b 10>c 40>d
		bash show '' $'\xff' >alone; $RUN bash show '' $'\xff' >under; diff -a alone under`)

	// systemd starts every service with SIGPIPE ignored.
	for _, setUp := range []string{"--ignore-signal=PIPE,TERM,QUIT,USR1,ALRM,XFSZ,40", "--block-signal=HUP,INT,TERM,CHLD,USR2,50", "--default-signal"} {
		const show = ` grep -E '^Sig(Ign|Blk)' /proc/self/status`
		if alone, under := s.output("env "+setUp+show), s.output("env "+setUp+" $RUN"+show); under != alone {
			s.Errorf("%s: got %q, want %q", setUp, under, alone)
		}
	}

	for script, want := range map[string]string{
		`$RUN env --block-signal=USR1 $RUN2 grep SigBlk /proc/self/status`:                                             "SigBlk:\t0000000000000200\n",
		`$RUN sh -c 'cat /proc/$PPID/comm'`:                                                                            "lease-keeper\n",
		`$RUN $RUN2 env | grep -c ^ALLOCD_DIR=`:                                                                        "1\n",
		`exec 10>&- 11>&-; ls -v /proc/self/fd >alone; $RUN ls -v /proc/self/fd | diff alone - | grep '^[<>]' | xargs`: "> 10 > 11\n",
		`echo 'echo $1' >bare; chmod +x bare; PATH=.:$PATH $RUN bare word`:                                             "word\n",
		`LISTEN_PID=$$ exec $RUN sh -c 'test $LISTEN_PID = $$ && echo ours'`:                                           "ours\n",
		`mkfifo f; $RUN sh -c 'exec >&-; cat f >/dev/null' | { cat; echo >f; echo eof; }`:                              "eof\n",
	} {
		if got := s.output(`RUN2="$ALLOCD run --job j --slot 1 --operator inner --"; ` + script); got != want {
			s.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func testExit(s shell) {
	for script, want := range map[string]string{
		"exit 130": "exit status 130", "kill -INT $$": "signal: interrupt", "kill -KILL $$": "signal: killed",
		"ulimit -c 0; kill -QUIT $$": "signal: quit", "kill -USR1 $$": "signal: user defined signal 1",
	} {
		if out, err := s.command("exec $RUN sh -c '" + script + "'").CombinedOutput(); fmt.Sprint(err) != want || len(out) > 0 {
			s.Errorf("%s: got %v and %q, want %s", script, err, out, want)
		}
	}
}

// listener notes each signal. It has no children, which a signal to the group would hit.
const listener = `mkfifo never; for s in HUP INT QUIT TERM USR1 USR2 ALRM WINCH PIPE ABRT XCPU PWR 40; do trap "echo $s >>events" $s; done
	echo $$ >pids; echo ready >>events; while :; do read -t 0.05 <>never; done`

func testSignals(s shell) {
	s.write("listen", listener)
	front := s.start(s.command("exec $RUN bash listen")).Process.Pid
	events := "ready"
	for name := range strings.FieldsSeq("HUP INT QUIT TERM USR1 ALRM WINCH PIPE ABRT XCPU PWR 40") {
		for _, target := range []int{-front, front} {
			s.output(fmt.Sprint("kill -", name, " -- ", target))
			events += " " + name
			s.await(events)
			// Signals are passed on in order, so one too many would come before this. And once this has
			// come, the next cannot merge with one that still waits in the front.
			must(s, syscall.Kill(front, syscall.SIGUSR2))
			events += " USR2"
			s.await(events)
		}
	}
}

func testTerminal(s shell) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s, err)
	defer keyboard.Close()
	must(s, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(s, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s, err)
	defer terminal.Close()

	s.write("listen", listener)
	cmd := s.command(`set -m; $RUN bash listen; echo suspended >>events; read; fg; echo ended >>events`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	s.start(cmd)
	program := s.read("pids")
	front, err := strconv.Atoi(statusOf(statusOf(program)["PPid"])["PPid"])
	must(s, err)
	defer func() { _ = syscall.Kill(front, syscall.SIGKILL) }()

	fmt.Fprint(keyboard, "\x03")
	s.await("ready INT")
	must(s, syscall.Kill(front, syscall.SIGINT))
	s.await("ready INT INT")
	fmt.Fprint(keyboard, "\x1a")
	s.await("ready INT INT suspended")
	time.Sleep(1500 * time.Millisecond) // longer than the lease's life
	s.output(`$ALLOCD status | grep 'terminal.*active'`)
	fmt.Fprint(keyboard, "\n")
	must(s, syscall.Kill(front, syscall.SIGUSR2))
	s.await("ready INT INT suspended USR2")
}

// writers starts processes that are hard to find: an orphan in a session of its own, and one that is stopped.
const writers = `(setsid sh -c 'echo $$ >>pids; exec sleep 300' 10>&- 11>&- &)
	sh -c 'echo $$ >>pids; kill -STOP $$' &
	echo $$ >>pids; until [ $(wc -l <pids) -ge $1 ]; do sleep 0.02; done; echo ready >>events; sleep 300`

func testLostLease(s shell) {
	s.write("writers", `sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 300' 10>&- 11>&- &`+"\n"+writers)
	old := s.start(s.command("exec $RUN sh writers 4"))
	s.output(`$RUN sh -c 'for pid in $(cat pids); do ! test -e /proc/$pid || exit; done'`)
	if err := old.Wait(); fmt.Sprint(err) != "exit status 143" {
		s.Fatalf("the first run ended with %v", err)
	}
}

func testKilled(s shell) {
	s.write("writers", "echo $PPID >keeper\n"+writers)
	for _, victim := range []string{"front", "keeper"} {
		s.output("rm -f pids events")
		s.start(s.command("echo $$ >front; exec $RUN sh writers 3"))
		s.output("kill -KILL $(cat " + victim + ")")
		testenv.Eventually(s, "nothing is left without the "+victim, func() bool { return s.running() == 0 })
	}
}

func testLeftBehind(s shell) {
	s.output(`$RUN sh -c 'setsid sleep 300 >/dev/null 2>&1 & echo $! >pids'`)
	time.Sleep(1500 * time.Millisecond) // longer than the lease's life
	s.output(`$ALLOCD status | grep 'left-behind.*active'`)
	if s.running() != 1 {
		s.Fatal("the process has not outlived the program")
	}
	if s.output("$RUN true"); s.running() != 0 {
		s.Fatal("the process has outlived its lease")
	}
}

func testProcessOne(s shell) {
	if s.command("unshare -Urpf --mount-proc true").Run() != nil {
		testenv.Missing(s, "namespaces")
	}
	s.write("orphans", `for i in 1 2 3 4 5; do (true & echo $! >>pids); done
		for pid in $(cat pids); do while test -e /proc/$pid; do sleep 0.02; done; done; sleep 300 & kill -TERM $$`)
	if got := s.output(`timeout 60 unshare -Urpf --kill-child --mount-proc $RUN sh orphans; echo $?`); got != "143\n" {
		s.Fatalf("got %q", got)
	}
	s.output(`$ALLOCD status | grep 'first-in-a-system.*kept'`)

	// The same with the outer /proc, whose ids are not the namespace's.
	s.output(`timeout 60 unshare -Urpf --kill-child $RUN sh -c 'sleep 300 &'`)
}
