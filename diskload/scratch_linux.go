package diskload

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openScratch(dir string) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE|unix.O_DIRECT, 0o600)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, errors.New("its file system lacks direct IO or unnamed files; declare the capacity instead")
	}
	return file, err
}
