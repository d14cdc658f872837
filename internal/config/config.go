// Package config is the daemon's settings. Each has one name, used by its flag, by its key in the
// YAML file and, in capitals after ALLOCD_, by its environment variable.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/allocd/allocd/internal/access"
	"github.com/allocd/allocd/internal/policy"
	"github.com/allocd/allocd/internal/rest"
)

// Config is all that the daemon can be told. AddFlags describes each field.
type Config struct {
	access.Options
	File    string
	DataDir string
	Disks   []Disk
	Policy  string
	Seed    uint64

	LeaseTTL, Grace, RelocateAfter time.Duration
	ProbeInterval, DiskTimeout     time.Duration
	FullAbove, UsableBelow         float64
	MaxLeases                      int
	TaskGroup                      string

	NodeName  string
	ZooKeeper ZooKeeper

	LogFormat, LogLevel string
}

// Disk is a directory to lease from. Only the YAML file can give more than its path.
type Disk struct {
	Path string
	// Pattern is set if Path stands for a directory on each mount that it matches. See Config.Dirs.
	Pattern        bool
	Labels         []string
	IOPS           float64
	BytesPerSecond float64
}

// ZooKeeper is off while Connect is empty.
type ZooKeeper struct {
	Connect, Path, Format     string
	Timeout                   time.Duration
	DigestFile                string
	TLS                       bool
	CAFile, CertFile, KeyFile string
}

// Default returns the settings of a daemon that is told nothing.
func Default() Config {
	return Config{
		Options:  access.Options{Listen: []string{rest.DefaultAddr}},
		DataDir:  defaultDataDir(),
		Policy:   policy.RoundRobin,
		LeaseTTL: 30 * time.Second, Grace: time.Hour, RelocateAfter: time.Minute,
		ProbeInterval: 2 * time.Second, DiskTimeout: 5 * time.Second,
		FullAbove: 0.95, UsableBelow: 0.90,
		MaxLeases: 20000,
		ZooKeeper: ZooKeeper{Path: "/allocd/counter", Format: "version", Timeout: 500 * time.Millisecond},
		LogFormat: "text", LogLevel: "info",
	}
}

func defaultDataDir() string {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "allocd")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "allocd")
	}
	return "/var/lib/allocd"
}

// AddFlags binds the settings to flags.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.File, "config", c.File, "YAML `file` with any of these settings; SIGHUP reloads its directories")
	flags.Var((*diskList)(&c.Disks), "dir", "`directory` to lease from, usually one on each disk (repeatable or comma-separated; default DATA-DIR/disk)")
	flags.StringVar(&c.DataDir, "data-dir", c.DataDir, "`directory` for the daemon's own records")
	flags.StringVar(&c.Policy, "policy", c.Policy, "how to choose a disk: round-robin, strict-round-robin, least-load or random")
	flags.Uint64Var(&c.Seed, "seed", c.Seed, "make the random policy repeatable")
	flags.DurationVar(&c.LeaseTTL, "lease-ttl", c.LeaseTTL, "how long a lease stays active after a heartbeat")
	flags.DurationVar(&c.Grace, "grace", c.Grace, "how long an unused directory that is restorable, or empty, waits for its owner")
	flags.DurationVar(&c.RelocateAfter, "relocate-after", c.RelocateAfter, "how long the owner of a restorable lease waits for a missing disk before it gets a fresh directory")
	flags.DurationVar(&c.ProbeInterval, "probe-interval", c.ProbeInterval, "how often each disk's health is probed")
	flags.DurationVar(&c.DiskTimeout, "disk-timeout", c.DiskTimeout, "how long a disk may take to answer before it counts as hung")
	flags.Float64Var(&c.FullAbove, "full-above", c.FullAbove, "`fraction` of its space or inodes at which a disk gets no more leases")
	flags.Float64Var(&c.UsableBelow, "usable-below", c.UsableBelow, "`fraction` under which a full disk gets leases again")
	flags.IntVar(&c.MaxLeases, "max-leases", c.MaxLeases, "the most leases that the node grants")
	flags.StringVar(&c.TaskGroup, "task-group", c.TaskGroup, "`group` whose members share their leases")
	c.Options.AddFlags(flags)

	zk := &c.ZooKeeper
	flags.StringVar(&zk.Connect, "zk", zk.Connect, "ZooKeeper `servers` for the cluster-wide counter: HOST:PORT,…[/CHROOT]")
	flags.StringVar(&zk.Path, "zk-path", zk.Path, "the counter's `znode`")
	flags.StringVar(&zk.Format, "zk-format", zk.Format, "the counter's format: version, or curator to share it with a DistributedAtomicInteger")
	flags.DurationVar(&zk.Timeout, "zk-timeout", zk.Timeout, "how long a grant waits for ZooKeeper")
	flags.StringVar(&zk.DigestFile, "zk-digest-file", zk.DigestFile, "`file` with USER:PASSWORD for ZooKeeper")
	flags.BoolVar(&zk.TLS, "zk-tls", zk.TLS, "talk TLS to ZooKeeper; implied by the three files below")
	flags.StringVar(&zk.CAFile, "zk-ca-file", zk.CAFile, "PEM `file` with the authorities to trust for ZooKeeper")
	flags.StringVar(&zk.CertFile, "zk-cert-file", zk.CertFile, "PEM `file` with a client certificate for ZooKeeper")
	flags.StringVar(&zk.KeyFile, "zk-key-file", zk.KeyFile, "PEM `file` with that certificate's key")
	flags.StringVar(&c.NodeName, "node-name", c.NodeName, "this node's `name` in the cluster (default the host name)")

	flags.StringVar(&c.LogFormat, "log-format", c.LogFormat, "text or json")
	flags.StringVar(&c.LogLevel, "log-level", c.LogLevel, "debug, info, warn or error")
}

// Validate names every setting whose value makes no sense.
func (c *Config) Validate() error {
	var errs []error
	check := func(ok bool, name string, value any, want string) {
		if !ok {
			errs = append(errs, fmt.Errorf("%s is %v; it must be %s", name, value, want))
		}
	}
	if err := policy.Check(c.Policy); err != nil {
		errs = append(errs, fmt.Errorf("policy: %w", err))
	}
	for _, d := range []struct {
		name  string
		value time.Duration
	}{
		{"lease-ttl", c.LeaseTTL}, {"grace", c.Grace}, {"relocate-after", c.RelocateAfter},
		{"probe-interval", c.ProbeInterval}, {"disk-timeout", c.DiskTimeout}, {"zk-timeout", c.ZooKeeper.Timeout},
	} {
		check(d.value >= time.Millisecond, d.name, d.value, "at least 1ms")
	}
	check(c.DataDir != "", "data-dir", "empty", "a path")
	check(c.FullAbove > 0 && c.FullAbove <= 1, "full-above", c.FullAbove, "a fraction above 0 and at most 1")
	check(c.UsableBelow > 0 && c.UsableBelow <= c.FullAbove, "usable-below", c.UsableBelow, "a fraction above 0 and at most full-above")
	check(c.MaxLeases > 0, "max-leases", c.MaxLeases, "positive")
	check(c.LogFormat == "text" || c.LogFormat == "json", "log-format", fmt.Sprintf("%q", c.LogFormat), "text or json")
	check(new(slog.Level).UnmarshalText([]byte(c.LogLevel)) == nil, "log-level", fmt.Sprintf("%q", c.LogLevel), "debug, info, warn or error")
	return errors.Join(errs...)
}

// Name is the node's name in the cluster.
func (c *Config) Name() string {
	host, _ := os.Hostname() // without one, the last choice serves
	return cmp.Or(c.NodeName, host, "allocd")
}

// diskList is the --dir flag. Unlike pflag's own lists, it leaves commas to splitDisks.
type diskList []Disk

func (l *diskList) Type() string   { return "path" }
func (l *diskList) String() string { return "" }

func (l *diskList) Set(path string) error { return l.Append(path) }

func (l *diskList) Append(path string) error {
	if path == "" {
		return errors.New("the path is empty")
	}
	*l = append(*l, Disk{Path: path})
	return nil
}

func (l *diskList) Replace(paths []string) error {
	*l = nil
	for _, path := range paths {
		if err := l.Append(path); err != nil {
			return err
		}
	}
	return nil
}

func (l *diskList) GetSlice() (paths []string) {
	for _, disk := range *l {
		paths = append(paths, disk.Path)
	}
	return paths
}
