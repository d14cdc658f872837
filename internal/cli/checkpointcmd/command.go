// Package checkpointcmd is the "allocd checkpoint" command.
package checkpointcmd

import "github.com/spf13/cobra"

// Command returns "allocd checkpoint".
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Keep checkpoints for tasks, or examine those in any store",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(serveCommand(), listCommand(), inspectCommand(), verifyCommand(), dumpCommand(), saveCommand(), deleteCommand())
	return cmd
}
