package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/config"
	"github.com/allocd/allocd/internal/mounttable"
)

// diskList keeps the allocator's disks in step with the settings, and with the mounts that their patterns match.
type diskList struct {
	allocator *allocator.Allocator

	mu       sync.Mutex
	settings config.Config
	dirs     []config.Disk // what the allocator has
}

// replace starts afresh, and so also drops the matches that are no longer mounted.
func (l *diskList) replace(ctx context.Context, c config.Config) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	dirs, err := findDirs(c, nil)
	if err == nil {
		err = l.allocator.SetDisks(ctx, disks(dirs))
	}
	if err == nil {
		l.settings, l.dirs = c, dirs
	}
	return err
}

// extend adds the disks that have been mounted meanwhile.
func (l *diskList) extend(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	dirs, err := findDirs(l.settings, l.dirs)
	if err != nil || len(dirs) == len(l.dirs) {
		return err
	}
	if err = l.allocator.SetDisks(ctx, disks(dirs)); err == nil {
		l.dirs = dirs
	}
	return err
}

func (l *diskList) watch(ctx context.Context, interval time.Duration, log *slog.Logger) {
	var last error
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		err := l.extend(ctx)
		if err != nil && last == nil {
			log.Warn("cannot add the disks that the patterns match", "error", err)
		}
		last = err
	}
}

func findDirs(c config.Config, earlier []config.Disk) (_ []config.Disk, err error) {
	var mounts mounttable.Table
	if slices.ContainsFunc(c.Disks, func(d config.Disk) bool { return d.Pattern }) {
		if mounts, err = mounttable.Read(mounttable.Own); err != nil {
			return nil, fmt.Errorf("dir: a pattern needs the table of mounts: %w", err)
		}
	}
	return c.Dirs(mounts, earlier), nil
}

func disks(dirs []config.Disk) (list []allocator.DiskConfig) {
	for _, disk := range dirs {
		list = append(list, allocator.DiskConfig{
			Path: disk.Path, Labels: disk.Labels, Capacity: allocator.Rate{IOPS: disk.IOPS, BytesPerSecond: disk.BytesPerSecond},
		})
	}
	return list
}
