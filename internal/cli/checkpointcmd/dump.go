package checkpointcmd

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

// readerMemory is enough for Pebble to read a part once from end to end.
const readerMemory = 16 << 20

func dumpCommand() *cobra.Command {
	var states []string
	cmd := readCommand("dump", "Print the keys and values of a checkpoint as JSON lines, by default of the newest complete one", func(cmd *cobra.Command, s selection) error {
		c, err := s.newest()
		if err != nil {
			return err
		}
		// When "head" closes the pipe, the signal would end the process before it has removed its files.
		broken := make(chan os.Signal, 1)
		signal.Notify(broken, syscall.SIGPIPE)
		defer signal.Stop(broken)
		config := statebackend.Config{Checkpoints: s.store, Job: c.Job, Operator: c.Operator, Savepoint: c.Savepoint, RestoreID: s.id}
		if c.Savepoint != "" {
			config.RestoreID = 0
		}
		out := &output{Writer: cmd.OutOrStdout()}
		err = withPebble(config, func(config statebackend.Config) error {
			return statebackend.DumpCheckpoint(cmd.Context(), config, out, states...)
		})
		if errors.Is(out.err, syscall.EPIPE) {
			return nil
		}
		return err
	})
	cmd.Flags().StringArrayVar(&states, "state", nil, "only the state with this `name`; may be repeated")
	return cmd
}

// output tells a reader that has had enough from a connection to the store that broke.
type output struct {
	io.Writer
	err error
}

func (o *output) Write(p []byte) (n int, _ error) {
	n, o.err = o.Writer.Write(p)
	return n, o.err
}

// withPebble lets a config read Pebble's files, in a temporary folder.
func withPebble(config statebackend.Config, use func(statebackend.Config) error) (err error) {
	if config.Dir, err = os.MkdirTemp("", "allocd-checkpoint-"); err != nil {
		return err
	}
	config.Engine, config.Budget = pebblestate.New(pebblestate.Options{}), statebackend.NewBudget(readerMemory)
	return errors.Join(use(config), os.RemoveAll(config.Dir))
}
