package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// makeScratch makes a folder of the run's own in each directory, and touches nothing else there.
func makeScratch(dirs []string) ([]*disk, error) {
	var disks []*disk
	for _, dir := range dirs {
		scratch, err := os.MkdirTemp(dir, "allocd-bench-")
		if err != nil {
			if cause, ok := errors.AsType[*os.PathError](err); ok {
				err = cause.Err
			}
			err = fmt.Errorf("--dir %q: %w; give a directory that exists and that you may write to", dir, err)
			return nil, errors.Join(err, removeScratch(disks))
		}
		d := &disk{dir: dir, scratch: scratch, direct: allowsDirectReads(scratch)}
		disks = append(disks, d)
		if d.scratch, err = realPath(scratch); err != nil {
			d.scratch = scratch
			return nil, errors.Join(err, removeScratch(disks))
		}
	}
	return disks, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func allowsDirectReads(scratch string) bool {
	probe := filepath.Join(scratch, "probe")
	defer os.Remove(probe)
	if os.WriteFile(probe, nil, 0o600) != nil {
		return false
	}
	file, err := openDirect(probe)
	return err == nil && file.Close() == nil
}

var errLeftBehind = errors.New("left behind")

func removeScratch(disks []*disk) error {
	var errs []error
	for _, d := range disks {
		var err error
		for range 3 { // a store that was given up may still be creating files
			if err = os.RemoveAll(d.scratch); err == nil {
				break
			}
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the scratch folder %q is %w (%w); delete it yourself", d.scratch, errLeftBehind, err))
		}
	}
	return errors.Join(errs...)
}

// checkRoom refuses a run that would fill somebody's disk. Compactions need as much again as the data.
func checkRoom(c Config, disks []*disk) error {
	stores := int64(c.Slots)
	if c.Placement == Mirror {
		stores *= 2
	}
	if c.Placement != Random { // which may put them all in one place
		stores = (stores + int64(len(disks)) - 1) / int64(len(disks))
	}
	need := 2 * stores * (c.StoreSize + 4*c.tableSize())
	for _, d := range disks {
		usage, err := vfs.Default.GetDiskUsage(d.scratch)
		if err == nil && usage.AvailBytes < uint64(need) {
			return fmt.Errorf("--dir %q has %s free and may need %s; free some space or lower --store-size",
				d.dir, bytesText(int64(usage.AvailBytes)), bytesText(need))
		}
	}
	return nil
}
