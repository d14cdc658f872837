// Package checkpointcmd is the "allocd checkpoint" command.
package checkpointcmd

import "github.com/spf13/cobra"

// Command returns "allocd checkpoint".
func Command() *cobra.Command {
	return &cobra.Command{Use: "checkpoint"}
}
