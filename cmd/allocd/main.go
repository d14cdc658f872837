// Command allocd leases state directories on a node's disks to the slots of stream jobs.
package main

import (
	"os"

	"github.com/allocd/allocd/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
