package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

const flinkJar = "allocd-flink.jar"

func flinkJarCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "flink-jar DIRECTORY",
		Short: "Copy the Flink plug-in into a directory",
		Long: `Copy the Flink plug-in that came with this program into a directory.

The image has no other program that could, so this is also what an init container runs.`,
		Example: `  allocd flink-jar "$FLINK_HOME/lib"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if info, err := os.Stat(args[0]); err != nil || !info.IsDir() {
				return fmt.Errorf("%q is no directory; give Flink's lib folder", args[0])
			}
			jar, err := shippedJar()
			if err != nil {
				return err
			}
			path := filepath.Join(args[0], flinkJar)
			if err := replaceFile(path, jar); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
}

// shippedJar looks where the tarball has it, and then where the packages and the image do.
func shippedJar() ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	places := []string{filepath.Dir(self), filepath.Join(filepath.Dir(self), "../share/allocd")}
	for _, dir := range places {
		if jar, err := os.ReadFile(filepath.Join(dir, flinkJar)); !errors.Is(err, fs.ErrNotExist) {
			return jar, err
		}
	}
	return nil, fmt.Errorf("%s is in neither %s nor %s; the packages, the tarball and the image have it, and \"make flink\" builds it", flinkJar, places[0], places[1])
}

// replaceFile leaves the old file whole for a JVM that has it open.
func replaceFile(path string, content []byte) error {
	next := path + ".new"
	defer os.Remove(next)
	if err := os.WriteFile(next, content, 0o644); err != nil {
		return err
	}
	// Flink's user must be able to read it, whatever the umask.
	if err := os.Chmod(next, 0o644); err != nil {
		return err
	}
	return os.Rename(next, path)
}
