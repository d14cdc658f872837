package stripe

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"testing"
)

var (
	raceIOPS  = flag.Int("race-iops", 48, "the reads a second that a drive allows in BenchmarkRace")
	raceFlags = flag.String("race-flags", "--store-size 1MiB --table-size 64KiB --value-size 256 --warmup 20s --duration 20s", "flags for allocd bench in BenchmarkRace")
)

const (
	// With a write limit as low as the read limit, filling the stores would take minutes a run.
	writesPerRead = 5
	raceDrives    = 4 // with a file system each; as many again make the stripe
	separate      = "--dir /mnt/vde --dir /mnt/vdf --dir /mnt/vdg --dir /mnt/vdh"
)

// raceResult is the part of the JSON of "allocd bench" that the race reports.
type raceResult struct {
	EventsPerSecond float64 `json:"events_per_second"`
	P99MS           float64 `json:"p99_ms"`
	ReadsPerEvent   float64 `json:"reads_per_event"`
	cpu             float64 // the share of the measurement in which the guest's CPU was not idle
}

// BenchmarkRace runs "allocd bench" in a guest, on a real LVM stripe and on separate drives with the
// same limits. One iteration is one run; the figures are medians.
func BenchmarkRace(b *testing.B) {
	m := boot(b, slices.Repeat([]int64{256}, 2*raceDrives)...)
	m.build(b, "race", "--mount /mnt/stripe "+stripeDrives)
	// ext4 would otherwise zero its inode tables in the background, at the drives' expense.
	m.sh(b, `mount -o remount,noinit_itable /mnt/stripe
		for d in vde vdf vdg vdh; do mkfs.ext4 -q -b 4096 /dev/$d; mkdir /mnt/$d; mount -o noatime,noinit_itable /dev/$d /mnt/$d; done`)

	full := *raceIOPS
	for _, scenario := range []struct {
		name, keys string
		iops       [raceDrives]int
	}{
		{"uniform", "uniform", [...]int{full, full, full, full}},
		{"zipf", "zipf", [...]int{full, full, full, full}},
		{"slow", "zipf", [...]int{full, full, full, full / 4}},
	} {
		b.Run(scenario.name, func(b *testing.B) {
			for drive := range 2 * raceDrives {
				reads := scenario.iops[drive%raceDrives]
				must(b, m.Throttle(b.Context(), drive, reads, writesPerRead*reads))
			}
			b.Run("stripe", m.race("--dir /mnt/stripe --placement one-disk --keys "+scenario.keys))
			for _, placement := range []string{"one-disk", "round-robin", "even", "spread", "mirror"} {
				b.Run(placement, m.race(separate+" --placement "+placement+" --keys "+scenario.keys))
			}
		})
	}
}

func (m machine) race(args string) func(*testing.B) {
	return func(b *testing.B) {
		var runs []raceResult
		for b.Loop() {
			runs = append(runs, m.bench(b, fmt.Sprintf("--seed %d %s %s", len(runs)+1, args, *raceFlags)))
		}
		slices.SortFunc(runs, func(a, b raceResult) int { return cmp.Compare(a.EventsPerSecond, b.EventsPerSecond) })
		middle := runs[(len(runs)-1)/2]
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(middle.EventsPerSecond, "events/s")
		b.ReportMetric(runs[0].EventsPerSecond, "min")
		b.ReportMetric(runs[len(runs)-1].EventsPerSecond, "max")
		b.ReportMetric(middle.P99MS, "p99-ms")
		b.ReportMetric(middle.EventsPerSecond*middle.ReadsPerEvent, "reads/s")
		b.ReportMetric(100*middle.cpu, "%cpu")
	}
}

// bench runs "allocd bench" once, and notes the guest's uptime and idle time as it reports progress.
func (m machine) bench(b *testing.B, args string) raceResult {
	progress := m.sh(b, "allocd bench --json "+args+` 2>&1 >/tmp/json |
		while read -r line; do read -r times </proc/uptime; echo "$times $line"; done`)
	var answer struct{ Results []raceResult }
	err := json.Unmarshal([]byte(m.sh(b, "cat /tmp/json")), &answer)
	var up, idle [2]float64
	for i, phase := range []string{"measuring", "checking"} {
		line := regexp.MustCompile(`.*: ` + phase).FindString(progress)
		_, scanErr := fmt.Sscan(line, &up[i], &idle[i])
		err = errors.Join(err, scanErr)
	}
	if err != nil {
		b.Fatalf("%v\n%s", err, progress)
	}
	result := answer.Results[0]
	result.cpu = 1 - (idle[1]-idle[0])/(up[1]-up[0])
	return result
}
