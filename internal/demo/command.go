// Package demo is the "allocd demo" command.
package demo

import "github.com/spf13/cobra"

// Command returns "allocd demo".
func Command() *cobra.Command {
	return &cobra.Command{Use: "demo"}
}
