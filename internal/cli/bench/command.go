package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

// command is the flags. config holds those that every run shares.
type command struct {
	config     Config
	placements []string
	aheads     []int
	runs       int
	json       bool
}

// Command returns "allocd bench".
func Command() *cobra.Command {
	c := &command{config: Defaults()}
	cmd := &cobra.Command{
		Use:   "bench [--dir PATH]...",
		Short: "Compare the placements on your own disks, or on modelled ones",
		Long: `Run one stream job under each placement, and compare them.

Slots count keys in real Pebble stores, which a daemon of the benchmark's own places. Reads bypass
the page cache. Give one --dir on each disk. The benchmark loads the disks fully; it works in a
scratch folder in each directory and removes it afterwards.

With --disk-model it needs no such disks: it models four, and shows what they would give. With neither
that nor --dir it runs round-robin alone in the temporary directory, to show what the output is like.`,
		Example: `  allocd bench --disk-model cloud --keys zipf
  allocd bench --dir /mnt/d1 --dir /mnt/d2 --dir /mnt/d3 --dir /mnt/d4 --keys zipf
  allocd bench --dir /mnt/d1 --dir /mnt/d2 --placement round-robin,spread --runs 3 --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; put --dir before each directory, and commas between placements", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&c.config.Dirs, "dir", nil, "a directory `PATH` on a disk to measure; repeat it for each disk")
	flags.StringVar(&c.config.Model, "disk-model", "", "run on four modelled disks of a `KIND`, cloud or spinning, in place of --dir")
	flags.StringSliceVar(&c.placements, "placement", nil, "a `LIST` from one-disk, random, round-robin, least-load, even, spread, mirror (default all; on a model round-robin, spread, mirror)")
	flags.IntSliceVar(&c.aheads, "ahead", nil, "how many events a slot looks ahead; give a `LIST` to compare several (default 0; on a model 0,16)")
	flags.StringVar(&c.config.Keys, "keys", c.config.Keys, "how events fall on the slots: uniform or zipf")
	flags.DurationVar(&c.config.Duration, "duration", c.config.Duration, "how long to measure each run")
	flags.DurationVar(&c.config.Warmup, "warmup", c.config.Warmup, "how long to run before measuring")
	flags.IntVar(&c.runs, "runs", 1, "runs of each placement; the figures are medians")
	flags.IntVar(&c.config.Slots, "slots", c.config.Slots, "number of slots, each with a store")
	flags.Var((*size)(&c.config.StoreSize), "store-size", "data in each slot's store")
	flags.Var((*size)(&c.config.TableSize), "table-size", "size of a table file and of the memtable; 0 for the engine's own sizes")
	flags.Var((*size)(&c.config.ValueSize), "value-size", "size of a key's value")
	flags.IntVar(&c.config.ReadPercent, "read-percent", c.config.ReadPercent, "share of events that read their key before they write it")
	flags.BoolVar(&c.config.Buffered, "buffered", false, "read through the page cache, as a real job does; the stores must then outgrow memory")
	flags.DurationVar(&c.config.CheckpointEvery, "checkpoint-every", 0, "take checkpoints this often, into the temporary directory")
	flags.DurationVar(&c.config.SlowAt, "slow-at", 0, "drop the last modelled disk to a tenth of its speed, this far into the measurement")
	flags.Int64Var(&c.config.Seed, "seed", c.config.Seed, "seed of the first run's keys and random placement; each further run adds one")
	flags.BoolVar(&c.json, "json", false, "print one JSON document")
	return cmd
}

func (c *command) run(cmd *cobra.Command) error {
	variants, notes, err := c.plan()
	if err != nil {
		return err
	}
	progress := newProgress(cmd.ErrOrStderr())
	defer progress.clear()
	for _, note := range notes {
		progress.say("note: " + note)
	}
	results, err := c.compare(cmd.Context(), variants, progress)
	if err != nil {
		return err
	}
	for _, note := range caveats(c.config, results) {
		progress.say("note: " + note)
		notes = append(notes, note)
	}
	if !c.json {
		return writeTables(cmd.OutOrStdout(), c.config, results)
	}
	return json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
		Model   string    `json:"disk_model,omitempty"`
		Keys    string    `json:"keys"`
		Slots   int       `json:"slots"`
		Notes   []string  `json:"notes"`
		Results []summary `json:"results"`
	}{c.config.Model, c.config.Keys, c.config.Slots, append([]string{}, notes...), results})
}

// plan checks every flag before the first run starts.
func (c *command) plan() (variants []Variant, notes []string, err error) {
	if c.runs < 1 || c.runs > 1000 {
		return nil, nil, fmt.Errorf("--runs is %d; give 1 to 1000", c.runs)
	}
	placements, aheads := allPlacements(), []int{0}
	var dirsErr error
	switch {
	case c.config.Model != "" && len(c.config.Dirs) > 0:
		return nil, nil, errors.New("--disk-model stands in for your disks; give either that or --dir")
	case c.config.Model != "":
		c.config.Dirs, placements, aheads = ModelDirs(), []Placement{RoundRobin, Spread, Mirror}, []int{0, 16}
	case len(c.config.Dirs) == 0:
		c.config.Dirs, placements = []string{os.TempDir()}, []Placement{RoundRobin}
		notes = append(notes, fmt.Sprintf("no --dir was given, so this measures %q alone; to compare placements, give one --dir on each disk, or --disk-model cloud", os.TempDir()))
	default:
		if notes, dirsErr = sharedFileSystems(c.config.Dirs); c.placements == nil && len(notes) == len(c.config.Dirs)-1 {
			placements = slices.DeleteFunc(placements, func(p Placement) bool { return p == Mirror })
			notes = append(notes, "mirror is left out, since it needs two devices")
		}
	}
	if c.placements != nil {
		placements = nil
		for _, name := range c.placements {
			placements = append(placements, Placement(strings.TrimSpace(name)))
		}
	}
	if len(c.aheads) > 0 {
		aheads = c.aheads
	}
	for _, c.config.Ahead = range aheads {
		for _, c.config.Placement = range placements {
			if err := c.config.validate(); err != nil {
				return nil, nil, err
			}
			if !slices.Contains(variants, c.config.Variant) {
				variants = append(variants, c.config.Variant)
			}
		}
	}
	if len(variants) == 0 {
		return nil, nil, errors.New("--placement names nothing; leave it out to run them all")
	}
	return variants, notes, dirsErr
}

func sharedFileSystems(dirs []string) (notes []string, err error) {
	first := map[any]string{}
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		if err != nil {
			return nil, fmt.Errorf("--dir %q: %w; give a directory that exists", dir, errors.Unwrap(err))
		}
		device := info.Sys().(*syscall.Stat_t).Dev
		if other, ok := first[device]; ok {
			notes = append(notes, fmt.Sprintf("%q and %q are on one file system, so no placement can gain by using both", other, dir))
		} else {
			first[device] = dir
		}
	}
	return notes, nil
}

// compare lets the variants take turns, so that a change in the machine's load touches them all.
func (c *command) compare(ctx context.Context, variants []Variant, progress *progress) ([]summary, error) {
	runs := map[Variant][]Result{}
	for round := range c.runs {
		for i, variant := range variants {
			label := fmt.Sprintf("[%d/%d] %s: ", round*len(variants)+i+1, c.runs*len(variants), variant)
			config := c.config
			config.Variant, config.Seed = variant, config.Seed+int64(round)
			config.Progress = func(phase, detail string) { progress.show(label+phase, detail) }
			result, err := Run(ctx, config)
			if err != nil && ctx.Err() != nil && !errors.Is(err, errLeftBehind) {
				return nil, errors.New("interrupted; the scratch folders are removed")
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", variant, err)
			}
			progress.say(fmt.Sprintf("%s%.0f events/s; all %d counts are right", label, result.EventsPerSecond, result.KeysChecked))
			runs[variant] = append(runs[variant], result)
		}
	}
	var results []summary
	for _, variant := range variants {
		results = append(results, summarise(variant, runs[variant]))
	}
	return results, nil
}

// size is a flag that takes a number of bytes.
type size int64

func (s *size) Type() string { return "size" }
func (s *size) String() string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(bytesText(int64(*s)))
}

func (s *size) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return errors.New("give a size such as 512KiB or 8MiB")
	}
	*s = size(n)
	return nil
}
