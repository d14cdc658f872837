package daemon

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"time"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/httpapi"
	"github.com/allocd/allocd/internal/access"
	"github.com/allocd/allocd/internal/config"
	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/internal/textfile"
	"github.com/allocd/allocd/zkcounter"
)

// announceInterval bounds how often a busy node writes its record to ZooKeeper. Making the record takes
// a look at every lease, so a crowded node waits announceGap for each.
const announceInterval, announceGap = 2 * time.Second, 2 * time.Millisecond

// credentialsInterval is how often ZooKeeper's files are looked at. Unlike a request, a session would never ask.
const credentialsInterval = time.Second

// zooKeeperCredentials are never changed in place, so a new pointer means new files.
type zooKeeperCredentials struct {
	digest string
	tls    *tls.Config
}

func watchZooKeeper(c config.ZooKeeper, log *slog.Logger) (*textfile.Watched[*zooKeeperCredentials], error) {
	if c.Connect == "" {
		c = config.ZooKeeper{}
	}
	return textfile.Watch(func() (_ *zooKeeperCredentials, err error) {
		var read zooKeeperCredentials
		if c.DigestFile != "" {
			if read.digest, err = textfile.ReadSecret(c.DigestFile); err != nil {
				return nil, fmt.Errorf("zk-digest-file: %w", err)
			}
		}
		read.tls, err = zooKeeperTLS(c)
		return &read, err
	}, log, c.DigestFile, c.CAFile, c.CertFile, c.KeyFile)
}

// connect returns nil if ZooKeeper is not configured.
func connect(c config.ZooKeeper, with *zooKeeperCredentials, dataDir string, log *slog.Logger) (*zkcounter.Counter, error) {
	if c.Connect == "" {
		return nil, nil
	}
	counter, err := zkcounter.New(counterConfig(c, with, dataDir, log))
	if err != nil {
		return nil, fmt.Errorf("zk: %w", err)
	}
	return counter, nil
}

func counterConfig(c config.ZooKeeper, with *zooKeeperCredentials, dataDir string, log *slog.Logger) zkcounter.Config {
	return zkcounter.Config{
		Connect: c.Connect, Path: c.Path, Format: c.Format, Timeout: c.Timeout, Digest: with.digest, TLS: with.tls, Instance: dataDir, Logger: log,
	}
}

// renewCredentials hands the counter each change of its files, until ctx ends.
func renewCredentials(ctx context.Context, cluster *zkcounter.Counter, files *textfile.Watched[*zooKeeperCredentials], inUse *zooKeeperCredentials, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(credentialsInterval):
		}
		if next := files.Get(); next != inUse {
			inUse = next
			if err := cluster.SetCredentials(next.digest, next.tls); err != nil {
				log.Warn("cannot use the changed zk-digest-file; the earlier credentials stay in force", "error", err)
			}
		}
	}
}

func zooKeeperTLS(c config.ZooKeeper) (*tls.Config, error) {
	identified := c.CertFile != "" || c.KeyFile != ""
	if !c.TLS && c.CAFile == "" && !identified {
		return nil, nil
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		var err error
		if secure, err = rest.Trusting(c.CAFile); err != nil {
			return nil, fmt.Errorf("zk-ca-file: %w", err)
		}
	}
	if identified {
		certificate, err := access.KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("zk-cert-file and zk-key-file: %w", err)
		}
		secure.Certificates = []tls.Certificate{certificate}
	}
	return secure, nil
}

// announce keeps this node's record in ZooKeeper current, until ctx ends.
func announce(ctx context.Context, cluster *zkcounter.Counter, api httpapi.Config, addrs []string) {
	addr := announcedAddr(api.Node, addrs)
	for {
		node := zkcounter.Node{Name: api.Node, Addr: addr, Version: api.Version, Policy: api.Policy}
		finding := api.Allocator.Verdict()[0]
		node.Verdict, node.Tone = fmt.Sprintf("%.200s", finding.Title), string(finding.Tone)
		for _, disk := range api.Allocator.DiskLoads() {
			if node.Disks++; disk.State == allocator.Healthy {
				node.UsableDisks++
			}
		}
		for _, count := range api.Allocator.Stats().Leases {
			node.Leases += count
		}
		cluster.Announce(node)
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(announceInterval, time.Duration(node.Leases)*announceGap)):
		}
	}
}

// announcedAddr picks the address that another node has the best chance to reach. A server that
// listens on all of its addresses goes by its name.
func announcedAddr(name string, addrs []string) string {
	for _, addr := range addrs {
		hostPort := strings.TrimPrefix(addr, "https://")
		switch tcp, err := netip.ParseAddrPort(hostPort); {
		case err != nil || tcp.Addr().IsLoopback():
		case tcp.Addr().IsUnspecified():
			return fmt.Sprintf("%s%s:%d", strings.TrimSuffix(addr, hostPort), name, tcp.Port())
		default:
			return addr
		}
	}
	return addrs[0]
}
