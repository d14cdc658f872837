package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/allocd/allocd/internal/cli/bench"
	"github.com/allocd/allocd/internal/testutil/rig"
)

const (
	randomSeeds = 10
	trialTime   = 10 * time.Minute // only ends a run that hangs
)

// trial is one run, on a rig of its own.
type trial struct {
	bench.Config
	name      bench.Placement // as the scenario has it
	index     int             // among the runs of its placement
	disks     []rig.Spec
	neighbour bool
	fault     func(*rig.Rig) error
}

func (o options) trials(s scenario) []*trial {
	var trials []*trial
	for _, placement := range s.placements {
		if len(o.placements) > 0 && !slices.Contains(o.placements, string(placement)) {
			continue
		}
		runs := cmp.Or(s.runs, o.runs)
		if placement == bench.Random {
			runs = randomSeeds
		}
		for i := range runs {
			t := &trial{Config: bench.Defaults(), name: placement, index: i}
			t.Placement, t.Keys, t.Seed = placement, bench.Zipf, int64(i+1)
			if plain, events, ok := strings.Cut(string(placement), "+"); ok {
				t.Placement = bench.Placement(plain)
				t.Ahead, _ = strconv.Atoi(events) // ahead wrote it
			}
			if !t.moves() {
				t.Warmup = 5 * time.Second
			}
			t.disks = slices.Repeat([]rig.Spec{{Size: 2 << 30, Limits: slowed(1)}}, diskCount)
			s.adjust(t)
			trials = append(trials, t)
		}
	}
	// Runs that are compared with one another take place at about the same time.
	slices.SortStableFunc(trials, func(a, b *trial) int { return a.index - b.index })
	return trials
}

// measure runs a scenario and saves its results. A run that fails counts with a rate of zero.
func (o options) measure(ctx context.Context, s scenario) error {
	trials := o.trials(s)
	outcomes := make([]bench.Result, len(trials))
	var rigs errgroup.Group
	rigs.SetLimit(o.parallel)
	for i, t := range trials {
		rigs.Go(func() (err error) {
			if ctx.Err() != nil {
				return nil
			}
			label := fmt.Sprintf("%s [%d/%d] %s", s.name, i+1, len(trials), t.name)
			busy := watchCPU()
			if outcomes[i], err = t.run(ctx); err != nil {
				fmt.Fprintf(os.Stderr, "%s FAILED: %v\n", label, err)
			} else {
				fmt.Fprintf(os.Stderr, "%s: %.0f events/s; the machine's CPUs were %.0f%% busy\n", label, outcomes[i].EventsPerSecond, 100*busy())
			}
			return nil
		})
	}
	if err := errors.Join(rigs.Wait(), context.Cause(ctx)); err != nil {
		return err
	}
	byPlacement := results{}
	for i, t := range trials {
		byPlacement[t.name] = append(byPlacement[t.name], outcomes[i])
	}
	return byPlacement.save(o.results, s.name)
}

// moves says whether the stores move their tables, and so need time to settle.
func (t *trial) moves() bool { return t.Placement == bench.Spread || t.Placement == bench.Mirror }

func (t *trial) needsRig() bool { return t.Model == "" }

func (t *trial) run(ctx context.Context) (result bench.Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	if !t.needsRig() {
		t.Dirs = bench.ModelDirs()
		return bench.Run(ctx, t.Config)
	}
	r, err := rig.Up(ctx, t.disks...)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	if t.neighbour {
		stop, err := startNeighbour(ctx, r.Disks[diskCount-1].Path)
		if err != nil {
			return result, err
		}
		defer func() {
			if failure := stop(); failure != nil {
				result = bench.Result{}
				fmt.Fprintln(os.Stderr, failure)
			}
		}()
	}
	config := t.Config
	config.Dirs = r.Paths()
	if t.fault != nil {
		config.FaultAt, config.Fault = faultAt*time.Second, func() error { return t.fault(r) }
	}
	result, err = bench.Run(ctx, config)
	if t.fault != nil && result.Events > 0 {
		return result, nil // all that can have failed is the removal of files from a dead disk
	}
	return result, err
}

// watchCPU tells how busy the machine has been since the call. The rig's devices run on kernel threads,
// so without idle time a run measures the scheduler as well as the disks.
func watchCPU() func() float64 {
	read := func() (busy, idle float64) {
		fs, _ := procfs.NewDefaultFS() // a rig cannot run without /proc
		stat, _ := fs.Stat()
		cpu := stat.CPUTotal
		return cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal, cpu.Idle + cpu.Iowait
	}
	busyBefore, idleBefore := read()
	return func() float64 {
		busy, idle := read()
		return (busy - busyBefore) / (busy - busyBefore + idle - idleBefore)
	}
}
