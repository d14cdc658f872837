// Package bench is "allocd bench": it runs one stream job under each placement and compares them.
//
// A source hands keys to slots through short queues, so the slowest slot sets the pace, as in a real
// job. Each slot counts its keys through statebackend on Pebble, in directories that it leased from a daemon which
// runs in this process. Reads bypass the page cache.
package bench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/internal/cli/bench/diskmodel"
)

// Placement is a way to put a job's stores on disks.
type Placement string

// The placements, which docs/bench.md describes.
const (
	OneDisk    Placement = "one-disk"
	Random     Placement = "random"
	RoundRobin Placement = "round-robin"
	LeastLoad  Placement = "least-load"
	Even       Placement = "even" // files go to the disks in turn and stay there: a stand-in for striping
	Spread     Placement = "spread"
	Mirror     Placement = "mirror"
)

// allPlacements starts from the simplest.
func allPlacements() []Placement {
	return []Placement{OneDisk, Random, RoundRobin, LeastLoad, Even, Spread, Mirror}
}

func (p Placement) policy() string {
	if p == Random || p == LeastLoad {
		return string(p)
	}
	return string(RoundRobin)
}

func (p Placement) lease() client.Placement {
	switch p {
	case Even, Spread:
		return client.Spread
	case Mirror:
		return client.Mirror
	}
	return client.Single
}

// How events fall on the slots. Within a slot every key is as likely as any other.
const (
	Uniform = "uniform"
	Zipf    = "zipf" // slot n gets a share in proportion to 1/(n+1)
)

// Config describes one run.
type Config struct {
	Dirs []string
	// Model names a kind of disk to model in each directory, whose real disk is then hardly used.
	Model string
	Variant
	Keys  string
	Slots int
	Seed  int64

	StoreSize   int64 // of each slot
	TableSize   int64 // of a table file and of the memtable; 0 leaves the engine's own sizes
	ValueSize   int64
	ReadPercent int // of events that read their key before they write it

	Buffered        bool          // reads go through the page cache
	CheckpointEvery time.Duration // 0 for never

	Warmup   time.Duration
	Duration time.Duration

	// Shuffle makes the slots ask for their leases in an order drawn from Seed, not busiest first.
	Shuffle bool
	// FirstStart, if set, runs the job that long and ends it, so that the measured start is its second.
	FirstStart time.Duration
	// Fault, if set, is called FaultAt into the measurement.
	Fault   func() error
	FaultAt time.Duration
	// SlowAt, if above 0, is how far into the measurement the last modelled disk drops to a tenth of its speed.
	SlowAt time.Duration
	// Modelled, if set, is given each modelled disk before the run.
	Modelled func(name string, disk *diskmodel.Disk)
	// Progress, if set, is told what the run is doing, several times a second while events flow.
	Progress func(phase, detail string)
}

// Defaults returns a run that lacks only Dirs and Placement.
func Defaults() Config {
	return Config{
		Keys: Uniform, Slots: 8, Seed: 1,
		StoreSize: 8 << 20, TableSize: 256 << 10, ValueSize: 128, ReadPercent: 100,
		Warmup: 15 * time.Second, Duration: 10 * time.Second,
	}
}

// maxKeys bounds the memory that the keys and their counts take, at eight bytes a key.
const maxKeys = 1 << 28

func (c Config) keysPerSlot() int { return int(c.StoreSize / c.ValueSize) }

// tableSize is about that of the largest tables, if the engine chooses.
func (c Config) tableSize() int64 { return cmp.Or(c.TableSize, 8<<20) }

func (c Config) validate() error {
	_, modelled := diskmodel.Named(c.Model)
	switch {
	case c.Model != "" && !modelled:
		return fmt.Errorf("--disk-model %q is unknown; choose cloud or spinning", c.Model)
	case modelled && c.Buffered:
		return errors.New("a modelled disk has no page cache; leave out --buffered or --disk-model")
	case c.SlowAt != 0 && !modelled:
		return errors.New("only a modelled disk can be slowed; give --disk-model with --slow-at")
	case c.SlowAt < 0 || c.SlowAt > 0 && c.SlowAt >= c.Duration:
		return fmt.Errorf("--slow-at is %v; give a time within the --duration, %v", c.SlowAt, c.Duration)
	case c.Ahead < 0 || c.Ahead > 1024:
		return fmt.Errorf("--ahead is %d; give 0 to 1024", c.Ahead)
	case c.CheckpointEvery != 0 && c.CheckpointEvery < 100*time.Millisecond:
		return fmt.Errorf("--checkpoint-every is %v; give 100ms or more", c.CheckpointEvery)
	case len(c.Dirs) == 0:
		return errors.New("there is no directory to run on; give --dir")
	case !slices.Contains(allPlacements(), c.Placement):
		return fmt.Errorf("--placement %q is unknown; choose from %s", c.Placement, strings.Trim(fmt.Sprint(allPlacements()), "[]"))
	case c.Keys != Uniform && c.Keys != Zipf:
		return fmt.Errorf("--keys %q is unknown; choose uniform or zipf", c.Keys)
	case c.Slots < 1 || c.Slots > 256:
		return fmt.Errorf("--slots is %d; give 1 to 256", c.Slots)
	case c.Duration < 100*time.Millisecond || c.Duration > 24*time.Hour:
		return fmt.Errorf("--duration is %v; give 100ms to 24h", c.Duration)
	case c.Warmup < 0 || c.Warmup > 24*time.Hour:
		return fmt.Errorf("--warmup is %v; give 0s to 24h", c.Warmup)
	case c.ReadPercent < 0 || c.ReadPercent > 100:
		return fmt.Errorf("--read-percent is %d; give 0 to 100", c.ReadPercent)
	case c.tableSize() < 64<<10 || c.TableSize > 1<<30:
		return fmt.Errorf("--table-size is %s; give 64KiB to 1GiB, or 0 for the engine's own sizes", bytesText(c.TableSize))
	case c.ValueSize < 8 || c.ValueSize > min(c.tableSize()/8, 1<<20):
		return fmt.Errorf("--value-size is %s; give 8 bytes to %s, or a larger --table-size", bytesText(c.ValueSize), bytesText(min(c.tableSize()/8, 1<<20)))
	case c.StoreSize < c.tableSize():
		return fmt.Errorf("--store-size is %s; give at least the size of a table, %s", bytesText(c.StoreSize), bytesText(c.tableSize()))
	case c.keysPerSlot() > maxKeys/c.Slots:
		return fmt.Errorf("the stores would hold over %d keys; lower --store-size or raise --value-size", maxKeys)
	}
	return nil
}

func (c Config) report(phase, detail string) {
	if c.Progress != nil {
		c.Progress(phase, detail)
	}
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) }
