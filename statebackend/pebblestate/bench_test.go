package pebblestate

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/prometheus/procfs"

	"github.com/allocd/allocd/internal/testutil/testenv"
	sb "github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

var benchMiB = flag.Int64("budget-mib", 32, "the memory of each side in BenchmarkLargeState")

const valueSize = 256 // random bytes, which do not compress

// BenchmarkLargeState is a read-modify-write under uniform keys, on state of ten times the budget.
// The hand-written side has the same table layout, and all of the same memory for Pebble's cache and
// memtables. Run it once in a process of its own, because it measures the resident memory.
func BenchmarkLargeState(b *testing.B) {
	memory := *benchMiB << 20
	keys := uint64(10 * memory / valueSize)
	for b.Loop() {
		resident := watchResident(b)
		typed := timeTyped(b, memory, keys)
		b.ReportMetric(float64(resident())/(1<<20), "peak-resident-MiB")
		byHand := timeByHand(b, memory, keys)
		b.ReportMetric(typed, "typed-ns")
		b.ReportMetric(byHand, "by-hand-ns")
		b.ReportMetric(typed/byHand, "ratio")
	}
}

func timeTyped(b *testing.B, memory int64, keys uint64) float64 {
	budget := sb.NewBudget(memory)
	s := must(sb.Open(b.Context(), sb.Config{Engine: New(Options{}), Dir: b.TempDir(), Budget: budget, Checkpoints: checkpoint.NewDir(b.TempDir())}))
	defer s.Close()
	values := must(sb.NewValue(s, "values", sb.Uint64(), sb.Bytes()))
	load(keys, func(key uint64, value []byte) { check(values.Set(key, value)) })
	defer func() { b.ReportMetric(float64(budget.Used())/(1<<20), "estimate-MiB") }()
	return steady(keys, func(key uint64) {
		check(values.Update(key, func(v []byte) []byte {
			v[0]++
			return v
		}))
	})
}

func timeByHand(b *testing.B, memory int64, keys uint64) float64 {
	o := Options{}.tuned(memory / 8)
	o.CacheSize, o.MemTableSize, o.DisableWAL, o.L0StopWritesThreshold = memory, uint64(memory/8), true, 32
	o.Logger = newHealth(nil)
	plain := must(pebble.Open(b.TempDir(), o))
	defer plain.Close()
	var key, scratch []byte
	// Scattered, as the engine's keys are: a load in key order would leave a tree with no overlap.
	encode := func(k uint64) []byte { return binary.BigEndian.AppendUint64(key[:0], k*0x9e3779b97f4a7c15) }
	load(keys, func(k uint64, value []byte) { key = encode(k); check(plain.Set(key, value, pebble.NoSync)) })
	return steady(keys, func(k uint64) {
		key = encode(k)
		value, closer, err := plain.Get(key)
		check(err)
		scratch = append(scratch[:0], value...)
		check(closer.Close())
		scratch[0]++
		check(plain.Set(key, scratch, pebble.NoSync))
	})
}

func load(keys uint64, set func(key uint64, value []byte)) {
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueSize)
	for key := range keys {
		must(random.Read(value))
		set(key, value)
	}
}

// steady returns the nanoseconds that an update takes, once compactions have worked off the load.
// It spans dozens of flushes with no break, so that a store pays for its own compactions.
func steady(keys uint64, update func(key uint64)) float64 {
	run := func(events uint64) float64 {
		began := time.Now()
		for range events {
			update(rand.Uint64N(keys))
		}
		return float64(time.Since(began)) / float64(events)
	}
	run(keys / 6)
	return run(keys / 3)
}

// watchResident samples the process's anonymous memory, until asked for its highest rise.
func watchResident(b *testing.B) (peak func() uint64) {
	self, err := procfs.Self()
	if err != nil {
		testenv.Missing(b, "/proc")
	}
	read := func() uint64 { return must(self.NewStatus()).RssAnon }
	start := read()
	var stop atomic.Bool
	highest := make(chan uint64)
	go func() {
		top := start
		for ; !stop.Load(); time.Sleep(20 * time.Millisecond) {
			top = max(top, read())
		}
		highest <- top - start
	}()
	return func() uint64 {
		stop.Store(true)
		return <-highest
	}
}
