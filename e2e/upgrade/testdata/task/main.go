// This program is built in release 1's tree and in today's. It counts events in a store on a lease, checks every
// count that it reads, and checkpoints until its input ends. Its arguments are its name, placement, engine and checkpoints.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

// A batch touches each key once, so the next start reads all that this one wrote.
const keys = 500

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, daemon := context.Background(), must(client.New(client.Config{}))
	lease := must(daemon.Acquire(ctx, client.Request{Job: os.Args[1], Operator: "count", Placement: client.Placement(os.Args[2])}))
	config := statebackend.Config{Lease: lease, Checkpoints: checkpoint.NewDir(os.Args[4])}
	if os.Args[3] == "pebble" {
		config.Engine = pebblestate.New(pebblestate.Options{})
	}
	store := must(statebackend.Open(ctx, config))
	counts := must(statebackend.NewValue(store, "counts", statebackend.Int(), statebackend.Int()))
	batches, _ := strconv.Atoi(string(store.Restored().Offset)) // zero at the first start
	fmt.Println(lease.Lease().ID, batches)

	stop := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(stop)
	}()
	for id := store.Restored().NextID; ; id++ {
		for key := range keys {
			must(0, counts.Update(key, func(n int) int {
				if n != batches {
					log.Fatalf("key %d has %d after %d batches", key, n, batches)
				}
				return n + 1
			}))
		}
		batches++
		must(must(store.Checkpoint(ctx, id, []byte(strconv.Itoa(batches)))).Wait(ctx))
		fmt.Println(lease.Lease().ID, batches)
		select {
		case <-lease.Lost():
			log.Fatal(lease.Err())
		case <-stop:
			must(0, store.Close())
			must(0, lease.Keep(ctx))
			return
		case <-time.After(200 * time.Millisecond):
		}
	}
}
