// Package stripe is the "allocd stripe" command.
package stripe

import "github.com/spf13/cobra"

// Command returns "allocd stripe".
func Command() *cobra.Command {
	return &cobra.Command{Use: "stripe"}
}
