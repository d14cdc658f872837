// Package daemon wires the allocator to its disks, to ZooKeeper and to the network.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/user"
	"strconv"
	"sync"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/diskload"
	"github.com/allocd/allocd/httpapi"
	"github.com/allocd/allocd/internal/access"
	"github.com/allocd/allocd/internal/config"
	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/internal/textfile"
	"github.com/allocd/allocd/internal/version"
)

// Daemon is a running allocd.
type Daemon struct {
	allocator      *allocator.Allocator
	disks          *diskList
	server         *access.Server
	zooKeeperFiles *textfile.Watched[*zooKeeperCredentials]
	addrs          []string
	stop           context.CancelFunc
	done           chan struct{}
	err            error
}

// Start returns once the daemon is ready for requests. The context bounds only the start.
// A nil logger discards.
func Start(ctx context.Context, c config.Config, log *slog.Logger) (*Daemon, error) {
	return StartWith(ctx, c, diskload.NewMonitor(), log)
}

// StartWith is Start with a monitor of the caller's, which the daemon takes over.
func StartWith(ctx context.Context, c config.Config, monitor *diskload.Monitor, log *slog.Logger) (_ *Daemon, err error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	group, err := lookupGroup(c.TaskGroup)
	if err = errors.Join(err, c.Validate()); err != nil {
		return nil, err
	}
	zooKeeperFiles, err := watchZooKeeper(c.ZooKeeper, log)
	if err != nil {
		return nil, err
	}
	dirs, err := findDirs(c, nil)
	if err != nil {
		return nil, err
	}
	// The port comes first, so that a mistake in it leaves no marker behind.
	server, err := access.Listen(c.Options, log)
	if err != nil {
		return nil, err
	}
	server.Public = rest.Public
	settings := allocatorConfig(c, dirs, group, monitor, log)
	api := httpapi.Config{Node: c.Name(), Version: version.String(), Policy: c.Policy, TaskGroup: group, Logger: log}
	credentials := zooKeeperFiles.Get()
	cluster, err := connect(c.ZooKeeper, credentials, c.DataDir, log)
	closeAll := func() {
		server.Close()
		monitor.Close()
		if cluster != nil {
			cluster.Close()
		}
	}
	if cluster != nil {
		settings.Counter, api.Cluster = cluster, cluster
	}
	if err == nil {
		api.Allocator, err = allocator.Open(ctx, settings)
	}
	if err != nil {
		closeAll()
		return nil, err
	}

	d := &Daemon{allocator: api.Allocator, server: server, zooKeeperFiles: zooKeeperFiles, addrs: server.Addrs(), done: make(chan struct{})}
	d.disks = &diskList{allocator: api.Allocator, settings: c, dirs: dirs}
	ctx, d.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(d.done)
		var background sync.WaitGroup
		background.Go(func() { d.disks.watch(ctx, c.ProbeInterval, log) })
		if cluster != nil {
			background.Go(func() { announce(ctx, cluster, api, d.addrs) })
			background.Go(func() { renewCredentials(ctx, cluster, zooKeeperFiles, credentials, log) })
		}
		err := server.Serve(ctx, httpapi.New(ctx, api))
		d.stop()
		background.Wait()
		closeAll()
		d.err = errors.Join(err, d.allocator.Close())
	}()
	return d, nil
}

// Addr is the first address that it listens on, in the form that clients take.
func (d *Daemon) Addr() string { return d.addrs[0] }

// Reload applies the list of disks in c.
func (d *Daemon) Reload(ctx context.Context, c config.Config) error {
	return d.disks.replace(ctx, c)
}

// ReloadCredentials reads the tokens, the certificate and ZooKeeper's files now. It logs what it finds.
func (d *Daemon) ReloadCredentials() {
	d.server.Reload()
	d.zooKeeperFiles.Reload()
}

// Done is closed when the daemon has ended.
func (d *Daemon) Done() <-chan struct{} { return d.done }

// Close ends the daemon. Its leases stay as they are.
func (d *Daemon) Close() error {
	d.stop()
	<-d.done
	return d.err
}

func allocatorConfig(c config.Config, dirs []config.Disk, group *int, monitor *diskload.Monitor, log *slog.Logger) allocator.Config {
	return allocator.Config{
		DataDir: c.DataDir, Disks: disks(dirs), Policy: c.Policy, Seed: c.Seed,
		LeaseTTL: c.LeaseTTL, Grace: c.Grace, RelocateAfter: c.RelocateAfter,
		ProbeInterval: c.ProbeInterval, DiskTimeout: c.DiskTimeout,
		FullAbove: c.FullAbove, UsableBelow: c.UsableBelow, MaxLeases: c.MaxLeases, TaskGroup: group,
		Meter: meter{monitor}, Logger: log,
	}
}

// lookupGroup also takes a number, since a container often lacks the host's names.
func lookupGroup(name string) (*int, error) {
	if name == "" {
		return nil, nil
	}
	if id, err := strconv.ParseUint(name, 10, 31); err == nil {
		return new(int(id)), nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return nil, fmt.Errorf("task-group: %w", err)
	}
	return lookupGroup(group.Gid)
}
