package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/allocd/allocd/internal/cli/csi"
)

func csiCommand() *cobra.Command {
	var daemon connection
	config := csi.Config{CgroupDir: "/sys/fs/cgroup"}
	cmd := &cobra.Command{
		Use:   "csi",
		Short: "Give Kubernetes pods leases as inline volumes",
		Long: `Run the CSI driver, which gives Kubernetes pods leases as inline volumes.

It needs the right to mount, and must see the daemon's disks and the kubelet's directory under
the host's paths. The Helm chart runs it beside the daemon.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Node == "" {
				if config.Node, err = os.Hostname(); err != nil {
					return err
				}
			}
			if config.Daemon, err = daemon.open(); err != nil {
				return err
			}
			defer config.Daemon.Close()
			config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return csi.Serve(cmd.Context(), config)
		},
	}
	cmd.Flags().StringVar(&config.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root `directory`")
	cmd.Flags().StringVar(&config.Node, "node-name", "", "this node's `name` in the cluster (default the host name)")
	daemon.addFlags(cmd.Flags())
	return cmd
}
