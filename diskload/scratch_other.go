//go:build !linux

package diskload

import (
	"errors"
	"os"
)

func openScratch(string) (*os.File, error) {
	return nil, errors.New("calibration needs Linux; declare the capacity instead")
}
