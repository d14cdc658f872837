package cli

import (
	"context"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"
)

func releaseCommand() *cobra.Command {
	var c connection
	cmd := &cobra.Command{
		Use:   "release LEASE…",
		Short: "End leases by id, and delete their directories",
		Long: `End leases by id, and delete their directories.

A task that still holds one is told to stop, and its directory goes when it lets go of the lock.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, ids []string) error {
			daemon, err := c.open()
			if err != nil {
				return err
			}
			defer daemon.Close()
			for _, id := range ids {
				ctx, cancel := context.WithTimeout(cmd.Context(), callTimeout)
				err := daemon.Do(ctx, http.MethodDelete, "/v1/leases/"+url.PathEscape(id), nil, nil)
				cancel()
				if err != nil {
					return hint(err)
				}
			}
			return nil
		},
	}
	c.addFlags(cmd.Flags())
	return cmd
}
