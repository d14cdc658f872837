package run

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// heritage is what this process was given and must take care to pass on. Limits, the umask, the
// working directory, the process group and the terminal pass by themselves.
type heritage struct {
	descriptors []int
}

// inherit also undoes any signal.Notify, and has this process adopt the orphans below it.
func inherit() (h heritage, err error) {
	signal.Reset()
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return h, fmt.Errorf("%w; mount /proc, without which a program's processes cannot be followed", err)
	}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name()) // the kernel names them
		// Go opens each of its own to be closed on exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			h.descriptors = append(h.descriptors, fd)
		}
	}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // only an emulator lacks it
	return h, nil
}

// filesWith returns a child's descriptors: each inherited one under its own number, and the extra
// ones under the first free numbers from first. At is the number of the last of those.
func (h heritage) filesWith(first int, extra ...uintptr) (files []uintptr, at int) {
	const closed = ^uintptr(0)
	for fd := 0; len(extra) > 0 || fd <= slices.Max(h.descriptors); fd++ {
		switch {
		case slices.Contains(h.descriptors, fd):
			files = append(files, uintptr(fd))
		case fd >= first && len(extra) > 0:
			files, extra, at = append(files, extra[0]), extra[1:], fd
		default:
			files = append(files, closed)
		}
	}
	return files, at
}

// letGo drops our copies of all but standard error, so that a pipe ends when the program closes it.
func (h heritage) letGo() {
	blank(slices.DeleteFunc(slices.Clone(h.descriptors), func(fd int) bool { return fd == syscall.Stderr })...)
}

// blank keeps the numbers taken, since a path such as /dev/fd/3 may still be read.
func blank(descriptors ...int) {
	if null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0); err == nil {
		defer null.Close()
		for _, fd := range descriptors {
			_ = unix.Dup3(int(null.Fd()), fd, 0) // at worst it stays open
		}
	}
}
