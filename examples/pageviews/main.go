// Pageviews counts the views and the unique visitors of each page in a web server's access log, in
// total and in five-minute windows. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/pebblestate"
)

type options struct {
	checkpoints, daemon, windows string
	startOver, pebble, final     bool
	top, checkpointEvery         int
	lateness                     time.Duration
}

func main() {
	o := options{checkpointEvery: 100_000}
	flag.StringVar(&o.checkpoints, "checkpoints", "", "`directory` for checkpoints, to resume from in the next run")
	flag.BoolVar(&o.startOver, "start-over", false, "count from nothing, although there are or were checkpoints")
	flag.BoolVar(&o.pebble, "pebble", false, "keep the state in Pebble, in a leased directory")
	flag.StringVar(&o.daemon, "addr", "", "`address` of the daemon, for -pebble (default $ALLOCD_ADDR, then 127.0.0.1:7420)")
	flag.IntVar(&o.top, "top", 20, "`number` of pages to show")
	flag.StringVar(&o.windows, "windows", "", "`file` that gets a row for each page in each five minutes")
	flag.DurationVar(&o.lateness, "lateness", 5*time.Minute, "how long a window waits for lines that are out of order")
	flag.BoolVar(&o.final, "final", false, "no more lines will come, so close the last windows")
	if flag.Parse(); flag.NArg() != 1 || o.top < 0 || o.lateness < 0 {
		fmt.Fprintln(os.Stderr, "usage: pageviews [flags] ACCESS_LOG")
		flag.PrintDefaults()
		os.Exit(2)
	}
	if err := run(context.Background(), o, flag.Arg(0), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "pageviews:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, path string, out io.Writer) (err error) {
	log, err := os.Open(path)
	if err != nil {
		return err
	}
	defer log.Close()
	// With no checkpoint store at all, Pebble would keep the last run's counts without its place in the log.
	config := statebackend.Config{Job: "pageviews", Operator: "count", Checkpoints: checkpoint.NewMemory(checkpoint.Limits{})}
	if o.final = o.final || o.checkpoints == ""; o.checkpoints != "" {
		config.Checkpoints, config.StartOver = checkpoint.NewDir(o.checkpoints), o.startOver
	}
	if o.pebble {
		config.Engine = pebblestate.New(pebblestate.Options{})
		var daemon *client.Client
		if daemon, err = client.New(client.Config{Addr: o.daemon}); err != nil {
			return err
		} else if config.Lease, err = daemon.Acquire(ctx, client.Request{Job: config.Job, Operator: config.Operator}); err != nil {
			return err
		}
		// Keep, not Release: the next run then finds its files, and need not fetch them.
		defer func() { err = errors.Join(err, config.Lease.Keep(ctx)) }()
	}
	store, err := statebackend.Open(ctx, config) // restores the newest checkpoint
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	j := &job{options: o, store: store, nextID: store.Restored().NextID}
	if err := j.run(ctx, log); err != nil {
		return err
	}
	return j.report(out)
}
