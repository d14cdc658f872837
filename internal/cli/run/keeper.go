package run

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/allocd/allocd/client"
)

const (
	// killAfter is how long processes have to stop once the lease is lost.
	killAfter = 10 * time.Second
	// stragglerWait lets the end of a pipeline finish before the keeper decides to stay behind for it.
	stragglerWait = 250 * time.Millisecond
	// firstLock is past the descriptors that shell scripts use as they please, which would close a lock.
	firstLock = 10
)

// keeper is the state of the process that holds the lease. One goroutine owns it.
type keeper struct {
	Order
	held     *client.Handle
	heritage heritage

	front     int // its process id
	toFront   *gob.Encoder
	fromFront chan syscall.Signal
	frontGone <-chan struct{}
	told      bool // the front has the outcome

	copies chan os.Signal // the signals that this process gets
	relay  relay

	program int                 // its process id
	status  *syscall.WaitStatus // nil until it has ended
}

// Keep is the keeper's main function. Descriptor is the number of its link to the front.
func Keep(descriptor string) error {
	fd, err := strconv.Atoi(descriptor)
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(keeperName), 0) // or it shows as "exe"
	syscall.CloseOnExec(fd)
	link := os.NewFile(uintptr(fd), "front")
	defer link.Close()
	k := &keeper{front: os.Getppid(), toFront: gob.NewEncoder(link), fromFront: make(chan syscall.Signal, 64), copies: make(chan os.Signal, 64)}
	if k.heritage, err = inherit(); err != nil {
		return err
	}
	allSignals.catch(k.copies)
	in := gob.NewDecoder(link)
	if err := in.Decode(&k.Order); err != nil {
		return fmt.Errorf("no order from \"allocd run\": %w", err)
	}
	ctx, frontEnded := context.WithCancel(context.Background())
	defer frontEnded()
	k.frontGone = ctx.Done()
	frontCatches := make(chan struct{})
	go func() {
		defer frontEnded()
		if in.Decode(new(bool)) != nil {
			return
		}
		close(frontCatches)
		for s := syscall.Signal(0); in.Decode(&s) == nil; {
			k.fromFront <- s
		}
	}()

	daemon, err := client.New(client.Config{Addr: k.Addr, TokenFile: k.TokenFile, CAFile: k.CAFile, Timeout: k.Timeout})
	if err != nil {
		return err
	}
	defer daemon.Close()
	if k.held, err = daemon.Acquire(ctx, k.Request); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	_ = k.toFront.Encode(true) // a front that has gone shows below
	select {
	case <-frontCatches:
		k.finish(k.run())
	case <-k.frontGone:
		k.finish(outcome{Code: 1})
	}
	return nil
}

// run returns when the program and all that it started have ended.
func (k *keeper) run() outcome {
	meter := newMeter(k.held.Lease())
	if err := k.start(); err != nil {
		fmt.Fprintf(os.Stderr, "allocd: run %s: %v\n", k.Path, err)
		if errors.Is(err, syscall.ENOENT) {
			return outcome{Code: 127}
		}
		return outcome{Code: 126}
	}
	k.held.ReportIO(meter.report)
	k.heritage.letGo()
	allSignals.catch(k.copies)
	signal.Ignore(syscall.SIGTTOU) // or a terminal could refuse our messages for ever

	changes, allEnded := make(chan syscall.WaitStatus), make(chan struct{})
	go func() {
		defer close(allEnded)
		reap(meter, func(pid int, status syscall.WaitStatus) {
			if pid == k.program {
				changes <- status
			}
		})
	}()

	var notice sync.WaitGroup
	defer notice.Wait()
	var kill, stragglers <-chan time.Time
	for lost := k.held.Lost(); ; {
		select {
		case s := <-k.fromFront:
			k.relay.fromFront(s)
		case s := <-k.copies:
			k.relay.sawCopy(s.(syscall.Signal))
		case <-k.relay.due():
			k.passOn()
		case status := <-changes:
			if k.mirror(status); k.status != nil {
				stragglers = time.After(stragglerWait)
			}
		case <-stragglers:
			if k.front == 1 { // its end would kill them, and us before we had given the lease back
				kill = time.After(0)
			} else if k.held.Err() == nil {
				end := k.outcome()
				end.Lingers, k.frontGone = true, nil
				k.tell(end)
				blank(syscall.Stderr)
			}
		case <-k.frontGone:
			k.frontGone, kill = nil, time.After(0)
		case <-lost:
			// A full pipe must not delay the kill.
			notice.Go(func() { fmt.Fprintf(os.Stderr, "allocd: stopping the program: %v\n", k.held.Err()) })
			signalAll(syscall.SIGTERM, syscall.SIGCONT)
			lost, kill = nil, cmp.Or(kill, time.After(killAfter))
		case <-kill:
			go killAll(allEnded)
		case <-allEnded:
			return k.outcome()
		}
	}
}

func (k *keeper) start() (err error) {
	lease := k.held.Lease()
	env := os.Environ()
	for _, variable := range []string{"ALLOCD_DIR=" + lease.Path, "ALLOCD_LEASE=" + lease.ID, "ALLOCD_FRESH=" + strconv.FormatBool(lease.Fresh)} {
		name := variable[:strings.IndexByte(variable, '=')+1]
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name) }), variable)
	}
	var locks []uintptr
	for _, file := range k.held.LockFiles() {
		locks = append(locks, file.Fd())
	}
	files, _ := k.heritage.filesWith(firstLock, locks...)
	// The signal, for when front and keeper are killed together, comes when the starting thread ends.
	runtime.LockOSThread()
	attributes := &syscall.ProcAttr{Env: env, Files: files, Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}}
	// What came before the program was there has not reached it, whoever else got it.
	for len(k.copies) > 0 {
		<-k.copies
	}

	k.Ignored.ignore()
	ownMask := k.Blocked.block()
	defer ownMask.block()

	path, args := k.Path, k.Args
	if os.Getenv("LISTEN_PID") == strconv.Itoa(k.front) {
		// systemd's sockets are for the process with this id, which only that process can know.
		path, args = "/bin/sh", slices.Concat([]string{"sh", "-c", `LISTEN_PID=$$ exec "$@"`, "sh"}, args)
	}
	k.program, err = syscall.ForkExec(path, args, attributes)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no "#!" line, as execvp(3) takes it
		k.program, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", path}, args[1:]), attributes)
	}
	return err
}

func (k *keeper) passOn() {
	s, toGroup := k.relay.next()
	if k.status != nil {
		return
	}
	group, _ := syscall.Getpgid(k.program) // fails only if it has ended, as does the kill
	if !toGroup || group != syscall.Getpgrp() || (s == syscall.SIGCONT && k.relay.stopped) {
		_ = syscall.Kill(k.program, s)
	}
}

// mirror stops and resumes the front along with the program, since a shell watches the front.
// The keeper runs on, so a suspended program keeps its lease.
func (k *keeper) mirror(status syscall.WaitStatus) {
	if ended(status) {
		k.status = &status
	}
	stopped := !ended(status) && !status.Continued()
	if os.Getppid() != k.front || (!stopped && !k.relay.stopped) {
		return
	}
	k.relay.setStopped(stopped)
	s := syscall.SIGSTOP
	if !stopped {
		s = syscall.SIGCONT
		k.relay.sawCopy(s) // the front will pass it back
	}
	_ = syscall.Kill(k.front, s) // fails only if it has just ended
}

func (k *keeper) outcome() outcome {
	end := outcome{Code: shellCode(*k.status)}
	if k.status.Signaled() {
		end.Signal = k.status.Signal()
	}
	return end
}

// finish gives the lease back, with a last report, and tells the front.
func (k *keeper) finish(end outcome) {
	giveBack := k.held.Keep
	if k.Release && end.Code == 0 {
		giveBack = k.held.Release
	}
	// The program is over, so a daemon that is down must not hold up its exit code for long.
	ctx, cancel := context.WithTimeout(context.Background(), min(k.Timeout, 5*time.Second))
	defer cancel()
	if err := giveBack(ctx); errors.Is(err, client.ErrLost) {
		end = outcome{Code: cmp.Or(end.Code, 1)} // a service manager would take SIGTERM for a clean stop
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "allocd: the lease is left to expire: %v\n", err)
	}
	k.tell(end)
}

func (k *keeper) tell(end outcome) {
	if !k.told {
		k.told = true
		_ = k.toFront.Encode(end) // fails only if the front has gone
	}
}
