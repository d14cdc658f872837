package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/diskload"
	"github.com/allocd/allocd/internal/access"
	"github.com/allocd/allocd/internal/config"
)

// Check returns every mistake that would stop Start, and the disks as it would find them. It writes
// nothing, opens no port and calls nobody.
func Check(ctx context.Context, c config.Config, log *slog.Logger) ([]allocator.Disk, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	dirs, err := findDirs(c, nil)
	if err != nil {
		return nil, err
	}
	monitor := diskload.NewMonitor()
	defer monitor.Close()
	group, groupErr := lookupGroup(c.TaskGroup)
	disks, disksErr := allocator.Check(ctx, allocatorConfig(c, dirs, group, monitor, log))
	return disks, errors.Join(groupErr, access.Check(c.Options, log), checkZooKeeper(c, log), disksErr)
}

func checkZooKeeper(c config.Config, log *slog.Logger) error {
	files, err := watchZooKeeper(c.ZooKeeper, log)
	if err != nil || c.ZooKeeper.Connect == "" {
		return err
	}
	if err := counterConfig(c.ZooKeeper, files.Get(), c.DataDir, log).Check(); err != nil {
		return fmt.Errorf("zk: %w", err)
	}
	return nil
}
