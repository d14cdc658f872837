package run

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// signalSet has bit N-1 set for signal N.
type signalSet uint64

const allSignals = ^signalSet(0)

// ours are never the program's business: SIGCHLD is about our own children, and Go sends itself SIGURG.
const ours signalSet = 1<<(syscall.SIGCHLD-1) | 1<<(syscall.SIGURG-1)

func (set signalSet) each(do func(syscall.Signal)) {
	for s := syscall.Signal(1); s <= 64; s++ {
		if set&^ours&(1<<(s-1)) != 0 {
			do(s)
		}
	}
}

func (set signalSet) catch(signals chan<- os.Signal) {
	set.each(func(s syscall.Signal) { signal.Notify(signals, s) })
}

func (set signalSet) ignore() { set.each(func(s syscall.Signal) { signal.Ignore(s) }) }

// block makes the set the calling thread's mask, and returns the one before.
func (set signalSet) block() (before signalSet) {
	var mask, old unix.Sigset_t
	mask.Val[0] = uint64(set)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, &old) // it fails only for another first argument
	return signalSet(old.Val[0])
}

// Signals is how the caller of "allocd run" had them set up, and so how the program must find them.
type Signals struct{ Ignored, Blocked signalSet }

// callersSignals must come before any change to them but a signal.Notify that has been reset.
//
// Before any code of ours runs, Go installs its own handlers for most signals and unblocks the fatal
// ones. It notes what it found, but has no call that tells, so that is looked up as a debugger would.
// In a program that is stripped of its symbols, only what Go has left alone is known.
func callersSignals() Signals {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	status := statusOf("thread-self")
	ignored, _ := strconv.ParseUint(status["SigIgn"], 16, 64) // none, if it cannot be read
	blocked, _ := strconv.ParseUint(status["SigBlk"], 16, 64)
	noted, _ := runtimesNotes()
	return Signals{noted.Ignored | signalSet(ignored), noted.Blocked | signalSet(blocked)}
}

func runtimesNotes() (found Signals, err error) {
	const ignoringHandler = 1 // SIG_IGN
	var handlers [65]uint64
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return found, err
	}
	defer program.Close()
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return found, err
	}
	defer memory.Close()
	all, err := program.Symbols()
	symbols := map[string]elf.Symbol{"runtime.Gosched": {}, "runtime.fwdSig": {}, "runtime.initSigmask": {}}
	for _, symbol := range all {
		if _, wanted := symbols[symbol.Name]; wanted {
			symbols[symbol.Name] = symbol
		}
	}
	// The program need not have been loaded where it was linked for.
	shift := uint64(reflect.ValueOf(runtime.Gosched).Pointer()) - symbols["runtime.Gosched"].Value
	read := func(name string, into any) error {
		symbol := symbols[name]
		if symbol.Size != uint64(binary.Size(into)) || symbols["runtime.Gosched"].Value == 0 {
			return errors.New("this runtime has no such " + name)
		}
		return binary.Read(io.NewSectionReader(memory, int64(symbol.Value+shift), int64(symbol.Size)), binary.NativeEndian, into)
	}
	err = errors.Join(err, read("runtime.fwdSig", &handlers), read("runtime.initSigmask", &found.Blocked))
	for i, handler := range handlers[1:] {
		if handler == ignoringHandler {
			found.Ignored |= 1 << i
		}
	}
	return found, err
}
