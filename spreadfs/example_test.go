package spreadfs_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/spreadfs"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A mirrored store loses a whole directory, its home at that, and keeps its data.
func Example() {
	root, err := os.MkdirTemp("", "spreadfs")
	check(err)
	defer os.RemoveAll(root)
	options := spreadfs.Options{Copies: 2}
	for _, disk := range []string{"a", "b", "c"} {
		options.Dirs = append(options.Dirs, spreadfs.Dir{Path: filepath.Join(root, disk)})
	}

	fs, err := spreadfs.Open(context.Background(), options)
	check(err)
	db, err := pebble.Open(fs.Home(), &pebble.Options{FS: fs})
	check(err)
	check(db.Set([]byte("greeting"), []byte("hello"), pebble.Sync))
	check(db.Flush())
	check(db.Close())
	check(fs.Close())

	check(os.RemoveAll(fs.Home()))

	fs, err = spreadfs.Open(context.Background(), options)
	check(err)
	defer fs.Close()
	db, err = pebble.Open(fs.Home(), &pebble.Options{FS: fs})
	check(err)
	defer db.Close()
	value, closer, err := db.Get([]byte("greeting"))
	check(err)
	defer closer.Close()
	fmt.Println(string(value))
	// Output: hello
}

func ExampleOpenLease() {
	ctx := context.Background()
	daemon, err := client.New(client.Config{})
	check(err)
	lease, err := daemon.Acquire(ctx, client.Request{Job: "pv", Operator: "count", Slot: 3, Placement: client.Spread})
	check(err)
	fs, err := spreadfs.OpenLease(ctx, lease, spreadfs.LeaseOptions{})
	check(err)
	db, err := pebble.Open(fs.Home(), &pebble.Options{FS: fs})
	check(err)

	// Work with db until the task ends or lease.Lost() closes.

	check(db.Close())
	check(fs.Close())
	check(lease.Keep(ctx))
}
