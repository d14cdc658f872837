package checkpointcmd

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/checkpoint/anystore"
)

// selection is the checkpoints and savepoints that a command line names.
type selection struct {
	location                string
	options                 anystore.Options
	store                   checkpoint.Store
	checkpoints, savepoints []statebackend.CheckpointInfo
	total                   int // in the store, selected or not
	id                      uint64
	json                    bool
}

// storeCommand builds a command that takes a store's location.
func storeCommand(name, short string, options *anystore.Options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name + " STORE",
		Short: short,
		Long:  short + ".\n\n" + storeHelp,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("%s takes one STORE; say the rest with flags, such as --savepoint\n%s", name, storeHelp)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&options.S3Endpoint, "s3-endpoint", "", "`URL` of the S3 server (default $AWS_ENDPOINT_URL)")
	cmd.Flags().BoolVar(&options.S3VirtualHost, "s3-virtual-host", false, "put the bucket in the host name, not in the path")
	return cmd
}

// selectCommand builds a command that works on a selection.
func selectCommand(name, short string, run func(*cobra.Command, selection) error) *cobra.Command {
	var s selection
	var job, operator string
	cmd := storeCommand(name, short, &s.options)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		s.location = args[0]
		if s.store, err = openStore(s.location, s.options); err != nil {
			return err
		}
		if s.checkpoints, err = statebackend.ListCheckpoints(cmd.Context(), s.store); err != nil {
			return err
		}
		if s.savepoints, err = statebackend.ListSavepoints(cmd.Context(), s.store); err != nil {
			return err
		}
		given := cmd.Flags().Changed
		unwanted := func(c statebackend.CheckpointInfo) bool {
			return given("job") && c.Job != job || given("operator") && c.Operator != operator || given("id") && c.ID != s.id
		}
		s.total = len(s.checkpoints) + len(s.savepoints)
		s.checkpoints, s.savepoints = slices.DeleteFunc(s.checkpoints, unwanted), slices.DeleteFunc(s.savepoints, unwanted)
		return run(cmd, s)
	}
	flags := cmd.Flags()
	flags.StringVar(&job, "job", "", "only the job with this `name`")
	flags.StringVar(&operator, "operator", "", "only the operator with this `name`")
	flags.Uint64Var(&s.id, "id", 0, "only the checkpoint with this `number`")
	flags.BoolVar(&s.json, "json", false, "print JSON")
	return cmd
}

// readCommand is selectCommand for one that can look at a savepoint instead.
func readCommand(name, short string, run func(*cobra.Command, selection) error) *cobra.Command {
	var savepoint string
	cmd := selectCommand(name, short, func(cmd *cobra.Command, s selection) error {
		if cmd.Flags().Changed("savepoint") {
			s.checkpoints = s.checkpoints[:0]
			s.savepoints = slices.DeleteFunc(s.savepoints, func(c statebackend.CheckpointInfo) bool { return c.Savepoint != savepoint })
		}
		return run(cmd, s)
	})
	cmd.Flags().StringVar(&savepoint, "savepoint", "", "only the savepoint with this `name`")
	return cmd
}

func (s selection) all() []statebackend.CheckpointInfo {
	return slices.Concat(s.checkpoints, s.savepoints)
}

// whyEmpty is for a selection without checkpoints.
func (s selection) whyEmpty() error {
	if s.total > 0 {
		return fmt.Errorf("no checkpoint in %q matches; \"allocd checkpoint list\" without flags shows what is there", s.location)
	}
	return fmt.Errorf("%q holds no checkpoints; a store is the folder above JOB/OPERATOR/chk-ID", s.location)
}

func writeJSON(w io.Writer, document any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}
