package flink_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allocd/allocd/internal/testutil/rig"
)

var rounds = flag.Int("rounds", 3, "how often a benchmark measures each side")

const (
	settle = 3 * time.Second // for a load's last compactions
	warmUp = 5 * time.Second
	window = 10 * time.Second
)

// track is a cluster on four disks whose speed a benchmark sets.
type track struct {
	*cluster
	node  node
	disks []limited // none if their speed stays as it is
	iops  int
}

type limited interface{ SetLimits(limits rig.Limits) error }

// entrant is one way to run a job.
type entrant struct {
	name, class string
	options     config
}

// startTrack gives stock Flink the same disks as allocd.
func startTrack(b *testing.B, paths []string, disks []limited, iops int, more config) *track {
	tr := &track{node: startNode(b, paths), disks: disks, iops: iops}
	tr.setLimits(b, iops)
	b.Cleanup(func() { tr.setLimits(b, 0) })
	return tr.another(b, more)
}

// another starts one more cluster on a track's node.
func (tr *track) another(b *testing.B, more config) *track {
	own := strings.Join(tr.node.disks, "/stock,") + "/stock"
	return &track{node: tr.node, disks: tr.disks, iops: tr.iops, cluster: startCluster(b, install(b, newest), config{
		"restart-strategy.type": "none",
		// Short queues, so that the source feels the slowest subtask within the warm-up.
		"taskmanager.memory.segment-size": "4kb",

		"state.backend.type": plugin, option + "address": tr.node.Addr, option + "required": "true", option + "timeout": "1min",
		"state.backend.rocksdb.localdir": own, "state.backend.forst.local-dir": own,
		"execution.checkpointing.dir": "file://" + b.TempDir(), "execution.checkpointing.incremental": "true",
		"execution.checkpointing.interval": "1h", "execution.checkpointing.min-pause": "0",
	}.with(more))}
}

func (tr *track) setLimits(t testing.TB, iops int) {
	for _, disk := range tr.disks {
		must(t, disk.SetLimits(rig.Limits{IOPS: iops}))
	}
}

// unlimited saves time on work that is not measured. The daemon is down meanwhile: if it learned those speeds,
// it would take the first disk to meet its limit for one that has slowed.
func (tr *track) unlimited(work func()) {
	if len(tr.disks) > 0 {
		tr.node.Stop(syscall.SIGTERM)
		defer tr.node.Start()
	}
	tr.setLimits(tr.t, 0)
	work()
	tr.setLimits(tr.t, tr.iops)
}

// load starts a job of Load.java, and returns when its state is on the disks.
func (tr *track) load(b *testing.B, e entrant, args ...string) *job {
	j := tr.submit(b, e.class, e.options.with(config{"parallelism.default": "8"}), args...)
	await(b, "the subtasks have their leases", func() bool { return j.subtasksRun() || j.ended() })
	tr.unlimited(func() {
		j.awaitRunning().checkpoint()
		time.Sleep(settle)
	})
	return j
}

// run lets a loaded job go until during returns, and gives the times at which events were done.
func (tr *track) run(j *job, during func()) (done timeline) {
	j.order("measure")
	during()
	j.order("finish")
	tr.unlimited(func() { done = parseTimeline(j.accumulators()["done"]) })
	return done
}

// rate is the events per second of a warm job.
func (tr *track) rate(j *job) float64 {
	var start time.Time
	done := tr.run(j, func() {
		time.Sleep(warmUp)
		start = time.Now()
		time.Sleep(window)
	})
	return done.rate(start, window)
}

// timeline counts events by tenths of a second, as Load.java does.
type timeline map[int64]float64

func tenth(at time.Time) int64 { return at.UnixMilli() / 100 % 1_000_000_000 }

func parseTimeline(histogram string) timeline {
	counts := timeline{}
	for _, pair := range regexp.MustCompile(`(\d+)=(\d+)`).FindAllStringSubmatch(histogram, -1) {
		counts[int64(number(pair[1]))] = number(pair[2])
	}
	return counts
}

func (counts timeline) rate(start time.Time, span time.Duration) float64 {
	var sum float64
	for at := tenth(start); at < tenth(start.Add(span)); at++ {
		sum += counts[at]
	}
	return sum / span.Seconds()
}

// race measures the entrants in turns, and reports each one's median against the first's.
func race(b *testing.B, unit string, entrants []entrant, measure func(entrant) float64) {
	figures := map[string][]float64{}
	for range *rounds {
		for _, e := range entrants {
			figure := measure(e)
			figures[e.name] = append(figures[e.name], figure)
			loadAverage, _ := os.ReadFile("/proc/loadavg")
			fmt.Printf("%s %s: %.1f %s, at a load average of %s\n", b.Name(), e.name, figure, unit, bytes.Fields(loadAverage)[0])
		}
	}
	for _, e := range entrants {
		own := figures[e.name]
		fmt.Printf("%s %s: median %.1f %s (%.1f to %.1f), %.2f times %s\n", b.Name(), e.name,
			median(own), unit, slices.Min(own), slices.Max(own), median(own)/median(figures[entrants[0].name]), entrants[0].name)
		b.ReportMetric(median(own), e.name+"-"+unit)
	}
	b.ReportMetric(0, "ns/op")
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// number reads digits that a pattern or the kernel has vouched for.
func number(digits string) float64 {
	value, _ := strconv.ParseFloat(digits, 64)
	return value
}

// field reads one of the numbers in a kernel's file.
func field(t testing.TB, path string, index int) float64 {
	text, err := os.ReadFile(path)
	must(t, err)
	return number(strings.Fields(string(text))[index])
}
