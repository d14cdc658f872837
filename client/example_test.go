package client_test

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/allocd/allocd/client"
)

func Example() {
	ctx := context.Background()
	daemon, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	lease, err := daemon.Acquire(ctx, client.Request{Job: "pageviews", Operator: "count", Slot: 3})
	if err != nil {
		log.Fatal(err)
	}
	if lease.Lease().Fresh {
		log.Print("the directory is empty: restore from a checkpoint")
	}

	// A real task works until it is done or lease.Lost() closes.
	if err := os.WriteFile(filepath.Join(lease.Path(), "offset"), []byte("42"), 0o600); err != nil {
		log.Print(err)
	}

	if err := lease.Keep(ctx); err != nil {
		log.Print(err)
	}
}
