// Package version is the "allocd version" command.
package version

import "github.com/spf13/cobra"

// Command returns "allocd version".
func Command() *cobra.Command {
	return &cobra.Command{Use: "version"}
}
