// Package cli is the allocd command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/internal/cli/bench"
	"github.com/allocd/allocd/internal/cli/checkpointcmd"
	"github.com/allocd/allocd/internal/cli/demo"
	"github.com/allocd/allocd/internal/cli/doctor"
	"github.com/allocd/allocd/internal/cli/export"
	"github.com/allocd/allocd/internal/cli/stripe"
	"github.com/allocd/allocd/internal/version"
)

// exitCode is the error of a command that has nothing to say but its exit code.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Main runs a command line and returns its exit code. SIGINT and SIGTERM cancel the command's context.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends a command that is slow to stop

	root := Root()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "allocd:", err)
		return 1
	}
	return 0
}

// Root returns the tree of commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "allocd",
		Short:         "Lease state directories on a node's disks to the slots of stream jobs",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	root.AddCommand(
		serveCommand(), runCommand(), keeperCommand(), statusCommand(), diskCommand(), releaseCommand(), csiCommand(), flinkJarCommand(),
		demo.Command(), doctor.Command(), bench.Command(), stripe.Command(), checkpointcmd.Command(), export.Command(), version.Command(),
	)
	return root
}
