package statebackend_test

import (
	"runtime"
	"testing"
	"time"

	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

const (
	arrivalGap  = 10 * time.Microsecond // 100,000 events a second
	arrivalSpan = 10 * time.Second
)

// arrive handles events on a fixed schedule, and returns how long after its arrival each was done.
// An event that waits behind a pause counts that wait.
func arrive(latencies []time.Duration, handle func()) {
	began := time.Now()
	for i := range latencies {
		due := time.Duration(i) * arrivalGap
		for time.Since(began) < due {
		}
		handle()
		latencies[i] = time.Since(began) - due
	}
}

// BenchmarkArrivalLatency updates 10 million entries while the collector is forced to run twice a
// second and one snapshot follows another. The other cases show what the machine and each of the two add.
func BenchmarkArrivalLatency(b *testing.B) {
	b.Run("no-state", arriveAtNothing)
	b.Run("no-state-busy", func(b *testing.B) { // a second processor is taken, as by a snapshot
		go func() {
			for b.Context().Err() == nil {
			}
		}()
		arriveAtNothing(b)
	})
	b.Run("collections", func(b *testing.B) { arriveAtHeap(b, true, false) })
	b.Run("snapshots", func(b *testing.B) { arriveAtHeap(b, false, true) })
	b.Run("both", func(b *testing.B) { arriveAtHeap(b, true, true) })
}

func arriveAtNothing(b *testing.B) {
	latencies := make([]time.Duration, arrivalSpan/arrivalGap)
	for b.Loop() {
		arrive(latencies, func() {})
	}
	reportLatencies(b, latencies)
}

func arriveAtHeap(b *testing.B, collect, snapshot bool) {
	latencies := make([]time.Duration, arrivalSpan/arrivalGap)
	s, counts := filledCounts(b, sb.Config{Checkpoints: checkpoint.NewDir(b.TempDir()), Keep: 1}, 10*million)
	keys, id := uniform(1), uint64(1)
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if collect {
		defer collectEvery(500 * time.Millisecond)()
	}
	var pending *sb.Pending
	for b.Loop() {
		arrive(latencies, func() {
			if snapshot && (pending == nil || isDone(pending)) {
				pending, id = must(s.Checkpoint(b.Context(), id, nil)), id+1
			}
			check(counts.Update(keys.next(10*million), increment))
		})
	}
	runtime.ReadMemStats(&after)
	if snapshot {
		must(pending.Wait(b.Context()))
	}
	equal(b, s.Stats().FailedCheckpoints, 0)
	reportLatencies(b, latencies)
	b.ReportMetric(float64(after.NumGC-before.NumGC), "collections")
	b.ReportMetric(float64(s.Stats().Checkpoints), "snapshots")
}

func isDone(p *sb.Pending) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

func collectEvery(period time.Duration) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-time.After(period):
				runtime.GC()
			case <-stopped:
				return
			}
		}
	}()
	return func() { close(stopped) }
}
