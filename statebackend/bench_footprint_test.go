package statebackend_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// BenchmarkSpace gives the bytes that each window or timer takes, at two sizes a factor of ten apart.
func BenchmarkSpace(b *testing.B) {
	start := time.Unix(1_700_000_000, 0)
	for _, what := range []string{"windows", "timers"} {
		for _, engine := range []string{"heap", "pebble"} {
			for _, n := range []int64{200_000, 2_000_000} {
				b.Run(fmt.Sprint(what, "/", engine, "/", n), func(b *testing.B) {
					config := sb.Config{Checkpoints: checkpoint.NewDir(b.TempDir())}
					if engine == "pebble" {
						config.Engine, config.Dir, config.Budget = pebbleEngine(), b.TempDir(), sb.NewBudget(32<<20)
					}
					before, s := liveBytes(), open(b, config)
					counts, timers := must(sb.NewValue(s, "counts", sb.Pairs(sb.Int64(), sb.Time()), sb.Int64())), must(sb.NewTimers(s, "timers", sb.Int64()))
					for key := range n {
						if at := start.Add(time.Duration(key%100) * time.Minute); what == "windows" {
							check(counts.Set(sb.PairOf(key, at), key))
						} else {
							check(timers.Set(key, at))
						}
					}
					b.ReportMetric(float64(save(s, 1).Bytes)/float64(n), "checkpoint-B/each")
					b.ReportMetric(float64(liveBytes()-before)/float64(n), "go-heap-B/each")
					if engine == "pebble" {
						b.ReportMetric(float64(s.Stats().StateBytes)/float64(n), "disk-B/each")
					}
					b.ReportMetric(0, "ns/op")
				})
			}
		}
	}
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
