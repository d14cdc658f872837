package pebblestate

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/prometheus/procfs"

	"github.com/allocd/allocd/internal/testenv"
	sb "github.com/allocd/allocd/statebackend"
)

const (
	benchMemory = 32 << 20
	valueSize   = 256 // random bytes, which do not compress
	benchKeys   = 10 * benchMemory / valueSize
)

// BenchmarkLargeState is a read-modify-write under uniform keys, on state of ten times the budget.
// The hand-written side has the same table layout, and all of the same memory for Pebble's cache and
// memtables. Run it in a process of its own, because it measures the resident memory.
func BenchmarkLargeState(b *testing.B) {
	resident := watchResident(b)
	budget := sb.NewBudget(benchMemory)
	s := must(sb.Open(b.Context(), sb.Config{Engine: New(Options{}), Dir: b.TempDir(), Budget: budget}))
	defer s.Close()
	values := must(sb.NewValue(s, "values", sb.Uint64(), sb.Bytes()))
	load(func(key uint64, value []byte) { check(values.Set(key, value)) })
	typed := func(key uint64) {
		check(values.Update(key, func(v []byte) []byte {
			v[0]++
			return v
		}))
	}
	turn(typed)
	turn(typed)
	peak, estimate := resident(), budget.Used()

	o := layout(benchMemory / 8)
	o.CacheSize, o.MemTableSize, o.DisableWAL, o.L0StopWritesThreshold = benchMemory, benchMemory/8, true, 32
	o.Logger = newHealth(nil)
	plain := must(pebble.Open(b.TempDir(), o))
	defer plain.Close()
	var key, scratch []byte
	// Scattered, as the engine's keys are: a load in key order would leave a tree with no overlap.
	encode := func(k uint64) []byte { return binary.BigEndian.AppendUint64(key[:0], k*0x9e3779b97f4a7c15) }
	load(func(k uint64, value []byte) { key = encode(k); check(plain.Set(key, value, pebble.NoSync)) })
	byHand := func(k uint64) {
		key = encode(k)
		value, closer, err := plain.Get(key)
		check(err)
		scratch = append(scratch[:0], value...)
		check(closer.Close())
		scratch[0]++
		check(plain.Set(key, scratch, pebble.NoSync))
	}
	turn(byHand)
	turn(byHand)

	var typedTime, handTime float64
	var ratios []float64
	for b.Loop() {
		for range 5 {
			ours, theirs := turn(typed), turn(byHand)
			typedTime, handTime, ratios = typedTime+ours, handTime+theirs, append(ratios, ours/theirs)
		}
	}
	slices.Sort(ratios)
	for unit, value := range map[string]float64{
		"typed-ns": typedTime / float64(len(ratios)), "by-hand-ns": handTime / float64(len(ratios)),
		"ratio": ratios[len(ratios)/2], "ratio-min": ratios[0], "ratio-max": ratios[len(ratios)-1],
		"state-MiB": float64(s.Stats().StateBytes) / (1 << 20), "estimate-MiB": float64(estimate) / (1 << 20), "peak-resident-MiB": float64(peak) / (1 << 20),
	} {
		b.ReportMetric(value, unit)
	}
}

func load(set func(key uint64, value []byte)) {
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueSize)
	for key := range uint64(benchKeys) {
		must(random.Read(value))
		set(key, value)
	}
}

// turn returns the nanoseconds that an update takes. It is long enough for several flushes.
func turn(update func(key uint64)) float64 {
	const events = 30_000
	began := time.Now()
	for range events {
		update(rand.Uint64N(benchKeys))
	}
	return float64(time.Since(began)) / events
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
