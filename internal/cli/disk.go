package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/cli/printable"
	"github.com/allocd/allocd/internal/rest"
)

type diskOptions struct {
	connection
	json, noWait, evict bool
	duration            time.Duration
}

func diskCommand() *cobra.Command {
	var o diskOptions
	cmd := &cobra.Command{
		Use:   "disk",
		Short: "Act on a disk, given by its path, its id or its device",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	o.addFlags(cmd.PersistentFlags())
	cmd.PersistentFlags().BoolVar(&o.json, "json", false, "print the disk as JSON")
	action := func(verb, short string) *cobra.Command {
		sub := &cobra.Command{
			Use:   verb + " DISK",
			Short: short,
			Args:  cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				return o.run(cmd.Context(), verb, args[0], cmd.OutOrStdout(), cmd.ErrOrStderr())
			},
		}
		cmd.AddCommand(sub)
		return sub
	}
	action("cordon", "Keep new leases and new files off a disk")
	action("uncordon", "Undo a cordon or a drain")
	action("adopt", "Accept what is mounted in place of a missing or foreign disk")
	drain := action("drain", "Move everything off a disk, and succeed once it can be unmounted").Flags()
	drain.BoolVar(&o.evict, "evict", false, "tell the running holders that cannot leave the disk, as those of single leases, to stop, so that their leases can be moved too")
	drain.BoolVar(&o.noWait, "no-wait", false, "start the drain and return")
	action("calibrate", "Measure a disk's capacity; this saturates it for a few seconds").
		Flags().DurationVar(&o.duration, "duration", 6*time.Second, "how long to measure")
	return cmd
}

func (o *diskOptions) run(ctx context.Context, verb, name string, out, progress io.Writer) error {
	daemon, err := o.open()
	if err != nil {
		return err
	}
	defer daemon.Close()
	disk, err := findDisk(ctx, daemon, name)
	if err != nil {
		return err
	}
	path, timeout := "/v1/disks/"+disk.ID+"/"+verb, callTimeout
	if verb == "calibrate" {
		path, timeout = path+"?duration="+o.duration.String(), timeout+o.duration.Abs()
	}
	if o.evict {
		path += "?evict=true"
	}
	call, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	disk = allocator.Disk{}
	if err := daemon.Do(call, http.MethodPost, path, nil, &disk); err != nil {
		return err
	}
	if verb == "drain" && !o.noWait {
		if disk, err = awaitDrain(ctx, daemon, disk, progress); err != nil {
			return err
		}
	}

	switch {
	case o.json:
		err = printJSON(out, disk)
	case verb == "calibrate":
		fmt.Fprintf(out, "%s has a capacity of %.0f IOPS and %s/s (%s)\n",
			printable.Text(disk.Path), disk.Capacity.IOPS, humanize.IBytes(uint64(disk.Capacity.BytesPerSecond)), disk.CapacitySource)
	case verb == "drain" && !o.noWait:
		printDrain(out, disk.Drain)
	default:
		fmt.Fprintln(out, describeDisk(disk))
	}
	if err == nil && verb == "drain" && !o.noWait && !disk.Drain.Drained {
		return exitCode(1)
	}
	return err
}

func findDisk(ctx context.Context, daemon *rest.Client, name string) (allocator.Disk, error) {
	var list struct{ Disks []allocator.Disk }
	if err := get(ctx, daemon, "/v1/disks", &list); err != nil {
		return allocator.Disk{}, err
	}
	path, _ := filepath.Abs(name) // fails only without a working directory, and then no path matches
	var near []allocator.Disk
	var all []string
	for _, disk := range list.Disks {
		if disk.ID == name || disk.Path == path {
			return disk, nil
		}
		if disk.Device == strings.TrimPrefix(name, "/dev/") || filepath.Dir(disk.Path) == path {
			near = append(near, disk)
		}
		all = append(all, printable.Text(disk.Path))
	}
	switch len(near) {
	case 0:
		return allocator.Disk{}, fmt.Errorf("there is no disk %q; the daemon has %s", name, strings.Join(all, ", "))
	case 1:
		return near[0], nil
	}
	return allocator.Disk{}, fmt.Errorf("%q has %d of the daemon's directories; give one of %s", name, len(near), strings.Join(all, ", "))
}
