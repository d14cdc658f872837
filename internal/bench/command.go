// Package bench is the "allocd bench" command.
package bench

import "github.com/spf13/cobra"

// Command returns "allocd bench".
func Command() *cobra.Command {
	return &cobra.Command{Use: "bench"}
}
