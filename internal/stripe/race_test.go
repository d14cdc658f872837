package stripe

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"testing"
)

var (
	raceIOPS  = flag.Int("race-iops", 200, "the limit of a drive in BenchmarkRace")
	raceFlags = flag.String("race-flags", "--store-size 4MiB --value-size 1KiB --warmup 15s --duration 15s", "flags for allocd bench in BenchmarkRace")
)

const (
	raceDrives = 4 // with a file system each; as many again make the stripe
	separate   = "--dir /mnt/vde --dir /mnt/vdf --dir /mnt/vdg --dir /mnt/vdh"
)

// raceResult is the part of the JSON of "allocd bench" that the race reports.
type raceResult struct {
	EventsPerSecond float64 `json:"events_per_second"`
	P99MS           float64 `json:"p99_ms"`
	ReadsPerEvent   float64 `json:"reads_per_event"`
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
		// Without limits the emulated CPU sets the pace, which shows how far it is from doing so above.
		{"unlimited", "zipf", [...]int{0, 0, 0, 0}},
	} {
		b.Run(scenario.name, func(b *testing.B) {
			for drive := range 2 * raceDrives {
				must(b, m.Throttle(b.Context(), drive, scenario.iops[drive%raceDrives], 0))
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
			var answer struct{ Results []raceResult }
			out := m.sh(b, fmt.Sprintf("allocd bench --json --seed %d %s %s", len(runs)+1, args, *raceFlags))
			must(b, json.Unmarshal([]byte(out), &answer))
			runs = append(runs, answer.Results[0])
		}
		slices.SortFunc(runs, func(a, b raceResult) int { return cmp.Compare(a.EventsPerSecond, b.EventsPerSecond) })
		middle := runs[(len(runs)-1)/2]
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(middle.EventsPerSecond, "events/s")
		b.ReportMetric(runs[0].EventsPerSecond, "min")
		b.ReportMetric(runs[len(runs)-1].EventsPerSecond, "max")
		b.ReportMetric(middle.P99MS, "p99-ms")
		b.ReportMetric(middle.EventsPerSecond*middle.ReadsPerEvent, "reads/s")
	}
}
