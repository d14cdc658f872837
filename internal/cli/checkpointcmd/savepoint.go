package checkpointcmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint/anystore"
)

func saveCommand() *cobra.Command {
	var name, to string
	var native bool
	cmd := selectCommand("save", "Copy a job's newest complete checkpoint to a savepoint, which no retention deletes", func(cmd *cobra.Command, s selection) (err error) {
		if len(s.checkpoints) == 0 {
			return s.whyEmpty()
		}
		c := s.checkpoints[0]
		if i := slices.IndexFunc(s.checkpoints, func(o statebackend.CheckpointInfo) bool { return o.Job != c.Job }); i >= 0 {
			return fmt.Errorf("both job %q and job %q match; choose with --job", c.Job, s.checkpoints[i].Job)
		}
		config := statebackend.Config{Checkpoints: s.store, Savepoints: s.store, Job: c.Job, Operator: c.Operator}
		if cmd.Flags().Changed("to") {
			if config.Savepoints, err = anystore.Open(to, s.options); err != nil {
				return err
			}
		}
		create := func(config statebackend.Config) error {
			return statebackend.CreateSavepoint(cmd.Context(), config, name, s.id)
		}
		if native {
			err = create(config)
		} else {
			err = withPebble(config, create)
		}
		if err != nil {
			return err
		}
		made, err := statebackend.ListSavepoints(cmd.Context(), config.Savepoints)
		if err != nil {
			return fmt.Errorf("the savepoint is stored, but cannot be shown: %w", err)
		}
		s.checkpoints, s.savepoints = s.checkpoints[:0], slices.DeleteFunc(made, func(c statebackend.CheckpointInfo) bool { return c.Savepoint != name })
		return writeList(cmd.OutOrStdout(), s)
	})
	cmd.Flags().StringVar(&name, "savepoint", "", "the `name` to give it")
	cmd.Flags().StringVar(&to, "to", "", "put it in another `STORE`")
	cmd.Flags().BoolVar(&native, "native", false, "copy Pebble's files as they are: faster, but only Pebble can start from them")
	_ = cmd.MarkFlagRequired("savepoint") // it exists
	return cmd
}

func deleteCommand() *cobra.Command {
	var name string
	var options anystore.Options
	cmd := storeCommand("delete", "Delete a savepoint", &options)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if name == "" {
			return errors.New("name the savepoint with --savepoint; a job deletes its own checkpoints")
		}
		store, err := openStore(args[0], options)
		if err != nil {
			return err
		}
		return statebackend.DeleteSavepoint(cmd.Context(), store, name)
	}
	cmd.Flags().StringVar(&name, "savepoint", "", "its `name`")
	return cmd
}
