package version

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
)

// Command returns "allocd version".
func Command() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version, commit and platform of this build",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(current())
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), current())
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON document")
	return cmd
}
