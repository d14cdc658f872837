package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allocd/allocd/allocator"
	"github.com/allocd/allocd/internal/cli/printable"
	"github.com/allocd/allocd/internal/config"
	"github.com/allocd/allocd/internal/daemon"
	"github.com/allocd/allocd/internal/version"
)

func serveCommand() *cobra.Command {
	var checkOnly bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the node's daemon",
		Long: `Run the node's daemon.

Each flag but --check is also a key of the YAML file and an environment variable: --lease-ttl is
"lease-ttl" and ALLOCD_LEASE_TTL. A flag beats a variable, which beats the file.`,
		Example: "  allocd serve --dir /mnt/d1/allocd --dir /mnt/d2/allocd --policy least-load",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if checkOnly {
				return check(cmd.Context(), cmd.Flags(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			}
			return serve(cmd.Context(), cmd.Flags(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&checkOnly, "check", false, "check the settings and the disks, change nothing, and exit")
	new(config.Default()).AddFlags(cmd.Flags())
	return cmd
}

func serve(ctx context.Context, flags *pflag.FlagSet, stderr io.Writer) error {
	hangup := make(chan os.Signal, 1)
	signal.Notify(hangup, syscall.SIGHUP)
	defer signal.Stop(hangup)

	settings, log, err := loadSettings(flags, stderr)
	if err != nil {
		return err
	}
	log.Info("starting", "version", version.String(), "policy", settings.Policy, "data_dir", settings.DataDir)
	d, err := daemon.Start(ctx, settings, log)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	if err := notifyReady(); err != nil {
		log.Warn("cannot tell systemd that the daemon is ready", "error", err)
	}
	for {
		select {
		case <-hangup:
			d.ReloadCredentials()
			if err := reload(ctx, d, flags, &settings, log); err != nil {
				log.Error("reload failed; nothing has changed", "error", err)
			}
		case <-d.Done():
			return d.Close()
		case <-ctx.Done():
			log.Info("stopping; running tasks keep their leases")
			return d.Close()
		}
	}
}

func loadSettings(flags *pflag.FlagSet, stderr io.Writer) (config.Config, *slog.Logger, error) {
	settings, unknown, err := config.Load(flags, os.Environ())
	if err != nil {
		return settings, nil, err
	}
	log := newLogger(settings, stderr)
	for _, variable := range unknown {
		log.Warn("ignoring an environment variable that is no setting", "name", variable)
	}
	return settings, log, nil
}

// notifyReady ends the start of a systemd unit of Type=notify.
func notifyReady() error {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	conn, err := net.DialTimeout("unixgram", socket, time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte("READY=1"))
	return err
}

// check fails if the daemon would not start, or if a disk would take no leases for any reason but the operator's wish.
func check(ctx context.Context, flags *pflag.FlagSet, stdout, stderr io.Writer) error {
	settings, log, err := loadSettings(flags, stderr)
	if err != nil {
		return err
	}
	disks, err := daemon.Check(ctx, settings, log)
	if len(disks) == 0 {
		return cmp.Or(err, errors.New("no mount matches the patterns in the configuration"))
	}
	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DISK\tDEVICE\tSTATE")
	errs := []error{err}
	for _, disk := range disks {
		path := printable.Text(disk.Path)
		fmt.Fprintf(table, "%s\t%s\t%s\n", path, printable.Text(disk.Device), disk.State)
		if !slices.Contains([]allocator.DiskState{allocator.Healthy, allocator.Cordoned, allocator.Draining, allocator.Pulled}, disk.State) {
			errs = append(errs, fmt.Errorf("%s is %s: %s", path, disk.State, printable.Text(disk.Reason)))
		}
	}
	if err = errors.Join(errs...); err == nil {
		fmt.Fprintln(table, "The settings and the disks are good.")
	}
	return errors.Join(err, table.Flush())
}

// reload applies the directories that the settings now list, and notes them in running.
func reload(ctx context.Context, d *daemon.Daemon, flags *pflag.FlagSet, running *config.Config, log *slog.Logger) error {
	loaded, _, err := config.Load(flags, os.Environ())
	if err != nil {
		return err
	}
	// A file that an editor has just truncated must not take every disk away.
	if len(loaded.Disks) == 0 && len(running.Disks) > 0 {
		return errors.New("the configuration lists no directory")
	}
	next := *running
	next.Disks = loaded.Disks
	if err := d.Reload(ctx, next); err != nil {
		return err
	}
	*running = next
	log.Info("reloaded the directories", "count", max(len(next.Disks), 1))
	if !reflect.DeepEqual(loaded, next) {
		log.Warn("other settings have changed too; they take effect at the next start")
	}
	return nil
}

func newLogger(settings config.Config, out io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(settings.LogLevel)) // Load has checked it
	options := &slog.HandlerOptions{Level: level}
	if settings.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
