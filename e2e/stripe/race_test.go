package stripe_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	raceIOPS = flag.Int("race-iops", 32, "the reads a second that a drive allows in BenchmarkRace")
	// A table must span the stripe several times, as real ones do, or the first drives get more than their share.
	// At these rates it takes most of a minute to read the tables' indexes and filters.
	raceFlags = flag.String("race-flags", "--store-size 8MiB --table-size 1MiB --value-size 512 --warmup 60s --duration 30s", "flags for allocd bench in BenchmarkRace")
)

const (
	// With a write limit as low as the read limit, filling the stores would take minutes a run.
	writesPerRead = 5
	// The race of writes. Its flags win over those of the reads.
	writesBandwidth = 512 << 10
	writesFlags     = "--keys zipf --read-percent 0 --value-size 2KiB --store-size 4MiB --table-size 512KiB --warmup 15s --duration 30s"
	raceDrives      = 4 // with a file system each; as many again make the stripe
	separate        = "--dir /mnt/vde --dir /mnt/vdf --dir /mnt/vdg --dir /mnt/vdh"
)

// raceResult is the part of the JSON of "allocd bench" that the race reports.
type raceResult struct {
	EventsPerSecond float64 `json:"events_per_second"`
	P99MS           float64 `json:"p99_ms"`
	cpu             float64 // the share of the measurement in which the guest's CPU was not idle
	driveReads      []int   // a second, on each drive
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
		name, args string
		iops       [raceDrives]int
	}{
		{"uniform", "--keys uniform", [...]int{full, full, full, full}},
		{"zipf", "--keys zipf", [...]int{full, full, full, full}},
		{"slow", "--keys zipf", [...]int{full, full, full, full / 4}},
	} {
		b.Run(scenario.name, func(b *testing.B) {
			for drive := range 2 * raceDrives {
				reads := scenario.iops[drive%raceDrives]
				must(b, m.Throttle(b.Context(), drive, reads, writesPerRead*reads))
			}
			b.Run("stripe", m.race("--dir /mnt/stripe --placement one-disk "+scenario.args))
			for _, placement := range []string{"one-disk", "round-robin", "even", "spread", "mirror"} {
				b.Run(placement, m.race(separate+" --placement "+placement+" "+scenario.args))
			}
		})
	}
	b.Run("writes", func(b *testing.B) {
		for drive := range 2 * raceDrives {
			must(b, m.ThrottleBytes(b.Context(), drive, writesBandwidth))
		}
		b.Run("stripe", m.race("--dir /mnt/stripe --placement one-disk "+writesFlags))
		for _, placement := range []string{"round-robin", "spread"} {
			b.Run(placement, m.race(separate+" --placement "+placement+" "+writesFlags))
		}
	})
}

func (m machine) race(args string) func(*testing.B) {
	return func(b *testing.B) {
		var runs []raceResult
		for b.Loop() {
			runs = append(runs, m.bench(b, fmt.Sprintf("--seed %d %s %s", len(runs)+1, *raceFlags, args)))
			b.Logf("%+v", runs[len(runs)-1])
		}
		slices.SortFunc(runs, func(a, b raceResult) int { return cmp.Compare(a.EventsPerSecond, b.EventsPerSecond) })
		middle := runs[(len(runs)-1)/2]
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(middle.EventsPerSecond, "events/s")
		b.ReportMetric(runs[0].EventsPerSecond, "min")
		b.ReportMetric(runs[len(runs)-1].EventsPerSecond, "max")
		b.ReportMetric(middle.P99MS, "p99-ms")
		b.ReportMetric(100*middle.cpu, "%cpu")
	}
}

// bench runs "allocd bench" once. Each line of its progress is stamped with the guest's uptime, its
// idle ticks and each drive's reads, to tell whether the drives or the CPU set the pace.
func (m machine) bench(b *testing.B, args string) raceResult {
	progress := m.sh(b, "allocd bench --json "+args+` 2>&1 >/tmp/json | while read -r line; do
		read -r up _ </proc/uptime
		read -r _ _ _ _ idle waiting _ </proc/stat
		printf '%s %s ' $up $((idle + waiting))
		for drive in /sys/block/vd?; do read -r reads _ <$drive/stat; printf '%s ' $reads; done
		echo "$line"
	done`)
	stamp := func(phase string) (fields [2 + 2*raceDrives]float64) {
		line := strings.NewReader(regexp.MustCompile(`.*: ` + phase).FindString(progress))
		for i := range fields {
			if _, err := fmt.Fscan(line, &fields[i]); err != nil {
				b.Fatalf("allocd bench never got to %s:\n%s", phase, progress)
			}
		}
		return fields
	}
	start, end := stamp("measuring"), stamp("checking")
	perSecond := func(field int) float64 { return (end[field] - start[field]) / (end[0] - start[0]) }

	var answer struct{ Results []raceResult }
	must(b, json.Unmarshal([]byte(m.sh(b, "cat /tmp/json")), &answer))
	result := answer.Results[0]
	result.cpu = 1 - perSecond(1)/100
	for drive := range 2 * raceDrives {
		result.driveReads = append(result.driveReads, int(math.Round(perSecond(2+drive))))
	}
	return result
}
