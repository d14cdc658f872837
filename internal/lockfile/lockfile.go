// Package lockfile takes fcntl record locks, the kind that the JDK can see as well.
package lockfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// ErrHeld means that someone else has the lock.
var ErrHeld = errors.New("the lock is held")

// Try locks the whole of an open file without waiting. The lock lasts until the file, and every
// copy of it that a child process inherited, is closed.
func Try(file *os.File) error {
	err := syscall.FcntlFlock(file.Fd(), setLock, &syscall.Flock_t{Type: syscall.F_WRLCK})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.EACCES):
		err = ErrHeld
	}
	return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
}

// Take opens and locks a file. Flags are added to those for reading and writing.
func Take(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|syscall.O_NOFOLLOW|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := Try(file); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
