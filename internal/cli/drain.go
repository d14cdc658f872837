package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/cli/printable"
	"github.com/allocd/allocd/internal/deadline"
	"github.com/allocd/allocd/internal/holders"
	"github.com/allocd/allocd/internal/rest"
)

const (
	drainPoll = 250 * time.Millisecond
	// letGoWithin is how long an obstacle must last to count. Holders let go at their next heartbeat,
	// and the daemon sees that at its next search.
	letGoWithin = 4 * time.Second
)

// awaitDrain shows progress until the disk is drained, or stays as it is.
func awaitDrain(ctx context.Context, daemon *rest.Client, disk allocator.Disk, progress io.Writer) (allocator.Disk, error) {
	for shown, busyAt := "", time.Now(); disk.Drain != nil; {
		drain := disk.Drain
		if drain.Drained {
			searchHere(ctx, disk)
		}
		if drain.Moving > 0 || (drain.Holders == nil && drain.Pinned == 0) {
			busyAt = time.Now()
		}
		if drain.Drained || time.Since(busyAt) > letGoWithin {
			return disk, nil
		}
		if line := drainProgress(drain) + "; " + printable.Text(drain.Summary); line != shown && drain.Moving > 0 {
			fmt.Fprintln(progress, line)
			shown = line
		}
		select {
		case <-ctx.Done():
			return disk, fmt.Errorf("stopped waiting; the drain goes on until \"allocd disk uncordon %s\"", printable.Text(disk.Path))
		case <-time.After(drainPoll):
		}
		var err error
		if disk, err = findDisk(ctx, daemon, disk.ID); err != nil {
			return disk, err
		}
	}
	return disk, errors.New("the drain was cancelled")
}

// searchHere looks for holders as this process, which under sudo sees what a sandboxed daemon cannot,
// and can ask the kernel for the last word.
// It changes nothing if the disk is not to be seen from here.
func searchHere(ctx context.Context, disk allocator.Disk) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := deadline.Call(ctx, func() (holders.Found, error) {
		if marker, _ := os.ReadFile(filepath.Join(disk.Path, "allocd-disk.json")); !strings.Contains(string(marker), strconv.Quote(disk.ID)) {
			return holders.Found{}, os.ErrNotExist
		}
		place, err := holders.Locate(disk.Path)
		if err != nil {
			return holders.Found{}, err
		}
		found, err := holders.Find(ctx, place)
		if found.Partial = found.Partial && disk.Drain.Partial; err != nil || found.OnRoot || len(found.Holders) > 0 {
			return found, err
		}
		if place.Busy() {
			found.Holders = []string{"the kernel has it in use, as for an NFS export or a deleted file behind a loop device"}
		}
		return found, nil
	}, nil)
	if err == nil && !found.OnRoot {
		disk.Drain.Conclude(disk.Path, allocator.Holders(found))
	}
}

func printDrain(out io.Writer, drain *allocator.Drain) {
	fmt.Fprintln(out, printable.Text(drain.Summary))
	if len(drain.Pins) > 0 {
		t := newTable(out, "JOB", "OPERATOR", "SLOT", "LEASE", "WHY")
		for _, pin := range drain.Pins {
			t.row(shorten(cmp.Or(pin.JobName, pin.Job)), shorten(cmp.Or(pin.OperatorName, pin.Operator)), strconv.Itoa(pin.Slot), pin.Lease, pin.Reason)
		}
		t.end()
	}
	for _, holder := range drain.Holders {
		fmt.Fprintln(out, " ", printable.Text(holder))
	}
}

func drainProgress(drain *allocator.Drain) string {
	return fmt.Sprintf("%s of %s moved", humanize.IBytes(drain.TotalBytes-drain.RemainingBytes), humanize.IBytes(drain.TotalBytes))
}
