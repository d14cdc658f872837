// Package run runs a program under a lease, so that it behaves as it would alone.
//
// That takes two processes above the program, all three in the caller's process group:
//
//	front    the process that the caller started. It passes on each signal, and ends as the program did.
//	keeper   holds the lease, adopts the program's orphans, and outlives all of them.
//	program
//
// If either of the two is killed, the other kills what is left. The keeper also tells a signal that was
// sent to the front alone from one for the whole group, which the program has had already.
package run

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allocd/allocd/client"
)

// KeeperCommand is the hidden subcommand that must call Keep with its one argument.
const KeeperCommand = "keep-lease"

// keeperName does not say "allocd": a signal that both processes get is taken for one to the group.
const keeperName = "lease-keeper"

// Order is what to run, and under which lease. It is the front's first message. The next says that
// the front catches signals, and each later one is a signal.
type Order struct {
	Addr, TokenFile, CAFile string
	Timeout                 time.Duration
	Request                 client.Request
	// Release deletes the directory if the program exits with 0.
	Release bool
	Args    []string

	// Run fills these in. Path is the program's file.
	Path string
	Signals
}

// outcome is the keeper's last message. Its first says that it has the lease.
type outcome struct {
	Code   int
	Signal syscall.Signal // that killed the program, unless that was the keeper's doing
	// Lingers means that the program has left processes running, for which the keeper stays.
	Lingers bool
}

// Run returns the program's exit code, or ends this process with the signal that killed the program.
func Run(order Order) (int, error) {
	// As in a shell: 127 for a program that is not there, 126 for one that cannot be run.
	var err error
	if order.Path, err = exec.LookPath(order.Args[0]); err != nil && !errors.Is(err, exec.ErrDot) {
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return 127, err
		}
		return 126, err
	}
	heritage, err := inherit()
	if err != nil {
		return 1, err
	}
	// Until there is a lease, a signal does to this process what it would to the program: it waits
	// for it, is ignored, or ends it. Then the keeper gives up.
	order.Signals = callersSignals()
	signals := make(chan os.Signal, 64)
	order.Ignored.ignore()
	order.Blocked.catch(signals)
	keeper, link, err := startKeeper(heritage)
	if err != nil {
		return 1, fmt.Errorf("start the process that keeps the lease: %w", err)
	}
	defer link.Close()
	heritage.letGo()
	keeperEnded, allEnded := make(chan syscall.WaitStatus, 1), make(chan struct{})
	go func() {
		defer close(allEnded)
		reap(new(sync.Mutex), func(pid int, status syscall.WaitStatus) {
			if pid == keeper && ended(status) {
				keeperEnded <- status
			}
		})
	}()

	in, out := gob.NewDecoder(link), gob.NewEncoder(link)
	if out.Encode(order) != nil || in.Decode(new(bool)) != nil {
		return shellCode(<-keeperEnded), nil // it has said why
	}
	allSignals.catch(signals)
	go func() {
		for err := out.Encode(true); err == nil; {
			err = out.Encode((<-signals).(syscall.Signal))
		}
	}()
	var end outcome
	if in.Decode(&end) != nil {
		killAll(allEnded)
		if status := <-keeperEnded; status.Signaled() {
			return 1, fmt.Errorf("the process that kept the lease was %v, so the program was too", status.Signal())
		}
		return 1, nil
	}
	if !end.Lingers {
		<-keeperEnded // which adds the program's times to ours
	}
	if end.Signal != 0 {
		dieOf(end.Signal)
	}
	return end.Code, nil
}

func startKeeper(h heritage) (pid int, link *os.File, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, nil, err
	}
	defer syscall.Close(pair[1])
	files, at := h.filesWith(3, uintptr(pair[1]))
	pid, err = syscall.ForkExec("/proc/self/exe", []string{keeperName, KeeperCommand, strconv.Itoa(at)}, &syscall.ProcAttr{Env: os.Environ(), Files: files})
	return pid, os.NewFile(uintptr(pair[0]), "keeper"), err
}

func shellCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// dieOf returns only in a process with id 1, which cannot kill itself. A shell tells such a death
// from an exit code: only then does Ctrl-C end its loop.
func dieOf(s syscall.Signal) {
	runtime.LockOSThread()
	// These fail for no signal that can kill, except SIGKILL, which needs none of them.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // our core would replace the program's
	var defaultAction [4]uint64                      // os/signal would leave Go's own handler in place
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
}
