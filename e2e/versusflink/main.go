// Command versusflink runs the same jobs on package statebackend and on Flink's
// state backends, one after the other. See docs/benchmarks/state-vs-flink.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"
)

const (
	memoryBytes  = 512 << 20
	warmUpRounds = 1
)

type workload struct {
	job          job
	keys, events int64 // events in a round
	rounds       int
	pause        time.Duration // between checkpoints, or 0 for none
	cpuTime      bool
}

// measured holds the nanoseconds an event of each round.
type measured struct {
	state       []float64 // spent on state
	bare        []float64 // spent by Flink without state, and already taken out of state
	checkpoints int64     // that ended within those rounds
	checksum    int64     // of every result
}

// contest is one of Flink's backends and our answer to it.
type contest struct {
	flink, ours string
	events      int64
}

func contests() []contest {
	return []contest{{"hashmap", "heap", 5_000_000}, {"rocksdb", "pebble", 500_000}}
}

func main() {
	flinkHome := flag.String("flink-home", os.Getenv("FLINK_HOME"), "a Flink 2.1 installation")
	only := flag.String("only", "", "hashmap or rocksdb (default both)")
	var w workload
	flag.StringVar(&w.job.name, "job", "", "update, windows or visitors (default all)")
	flag.Int64Var(&w.keys, "keys", 0, "distinct keys (default 1,000,000 for update, 100,000 for windows and 10,000 for visitors)")
	flag.Int64Var(&w.events, "events", 0, "events in a round (default 5,000,000 against hashmap and 500,000 against rocksdb)")
	flag.IntVar(&w.rounds, "rounds", 3, "measured rounds")
	flag.DurationVar(&w.pause, "checkpoint-pause", time.Second, "time from the end of a checkpoint to the next; 0 for none")
	flag.BoolVar(&w.cpuTime, "cpu-time", false, "measure CPU time instead of elapsed time, for a machine with other load")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := compare(ctx, os.Stdout, *flinkHome, *only, w)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "versusflink:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, out io.Writer, flinkHome, only string, w workload) error {
	chosen := slices.DeleteFunc(contests(), func(c contest) bool { return only != "" && c.flink != only })
	chosenJobs := slices.DeleteFunc(jobs(), func(j job) bool { return w.job.name != "" && j.name != w.job.name })
	switch {
	case len(chosen) == 0 || len(chosenJobs) == 0:
		return errors.New("-only must be hashmap or rocksdb, and -job update, windows or visitors")
	case w.keys < 0 || w.events < 0 || w.rounds < 1 || w.pause != 0 && w.pause < 10*time.Millisecond:
		return errors.New("-keys, -events and -rounds must be positive, and -checkpoint-pause 0 or at least 10ms")
	}
	scratch, err := os.MkdirTemp("", "allocd-versus-flink-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	flink, err := compileFlinkJobs(ctx, flinkHome, scratch)
	if err != nil {
		return err
	}

	clock := "Elapsed"
	if w.cpuTime {
		clock = "CPU"
	}
	fmt.Fprintf(out, "%s nanoseconds an event: median (least–most) of %d rounds\n\n", clock, w.rounds)
	const row = "%-9v %-9v %-8v %-23v %-11v %-20v %-12v %v\n"
	fmt.Fprintf(out, row, "JOB", "KEYS", "AGAINST", "FLINK", "SUBTRACTED", "ALLOCD", "CHECKPOINTS", "SPEED")
	for _, j := range chosenJobs {
		for _, c := range chosen {
			w := w
			w.job, w.keys, w.events = j, cmp.Or(w.keys, j.keys), cmp.Or(w.events, c.events)
			theirs, ours, err := c.run(ctx, scratch, flink, w)
			if err != nil {
				return fmt.Errorf("%s against %s: %w", j.name, c.flink, err)
			}
			fmt.Fprintf(out, row, j.name, w.keys, c.flink, spread(theirs.state), int(median(theirs.bare)), spread(ours.state),
				fmt.Sprintf("%d and %d", theirs.checkpoints, ours.checkpoints), fmt.Sprintf("%.1f×", median(theirs.state)/median(ours.state)))
		}
	}
	return nil
}

func (c contest) run(ctx context.Context, scratch string, flink flinkJobs, w workload) (theirs, ours measured, _ error) {
	dir, err := os.MkdirTemp(scratch, "run")
	if err != nil {
		return theirs, ours, err
	}
	defer os.RemoveAll(dir)
	if theirs, err = flink.run(ctx, dir, c.flink, w); err != nil {
		return theirs, ours, err
	}
	runtime.GC() // the previous store's garbage is not this one's cost
	if ours, err = runOurs(ctx, filepath.Join(dir, c.ours), c.ours, w); err == nil && ours.checksum != theirs.checksum {
		err = fmt.Errorf("the results differ: ours sum to %d, and Flink's to %d", ours.checksum, theirs.checksum)
	}
	return theirs, ours, err
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func spread(figures []float64) string {
	return fmt.Sprintf("%.0f (%.0f–%.0f)", median(figures), slices.Min(figures), slices.Max(figures))
}
