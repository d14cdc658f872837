// Package statemetrics exports the statistics of state stores to Prometheus. It is a package of its
// own so that statebackend links no Prometheus client.
//
//	metrics := statemetrics.NewCollector()
//	prometheus.MustRegister(metrics)
//	defer metrics.Watch(store)()
package statemetrics

import (
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/allocd/allocd/statebackend"
)

// Collector is a prometheus.Collector for any number of stores. It is safe for concurrent use.
type Collector struct {
	metrics []metric

	mu     sync.Mutex
	stores map[owner]*statebackend.Store
}

type owner struct {
	job, operator string
	slot          int
}

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	// read reports false if the figure does not exist yet.
	read func(statebackend.Stats) (float64, bool)
}

// NewCollector returns a collector that watches no store yet.
func NewCollector() *Collector {
	c := &Collector{stores: map[owner]*statebackend.Store{}}
	type stats = statebackend.Stats
	add := func(kind prometheus.ValueType, exists func(stats) bool, name, help string, read func(stats) float64) {
		// Prometheus has its own use for the label "job".
		desc := prometheus.NewDesc("allocd_state_"+name, help, []string{"job_name", "operator", "slot", "engine"}, nil)
		c.metrics = append(c.metrics, metric{desc, kind, func(s stats) (float64, bool) {
			if !exists(s) {
				return 0, false
			}
			return read(s), true
		}})
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	always := func(stats) bool { return true }
	budgeted := func(s stats) bool { return s.Budget != nil }
	stored := func(s stats) bool { return s.Checkpoints > 0 }

	add(gauge, always, "size_bytes", "Estimated size of the state: in memory for the heap, on disk for Pebble.",
		func(s stats) float64 { return float64(s.StateBytes) })
	add(gauge, budgeted, "budget_limit_bytes", "Size of the memory budget, which other stores may share.",
		func(s stats) float64 { return float64(s.Budget.Limit()) })
	add(gauge, budgeted, "budget_used_bytes", "Estimated use of the memory budget, by all stores that share it.",
		func(s stats) float64 { return float64(s.Budget.Used()) })
	add(counter, budgeted, "budget_refusals_total", "Calls that the memory budget refused.",
		func(s stats) float64 { return float64(s.Budget.Refusals()) })
	add(counter, always, "checkpoints_total", "Checkpoint parts stored.",
		func(s stats) float64 { return float64(s.Checkpoints) })
	add(counter, always, "checkpoint_failures_total", "Checkpoint parts that failed or were abandoned.",
		func(s stats) float64 { return float64(s.FailedCheckpoints) })
	add(counter, always, "checkpoint_cleanup_failures_total", "Times that old checkpoints could not be deleted.",
		func(s stats) float64 { return float64(s.FailedCleanups) })
	add(counter, always, "checkpoint_uploaded_bytes_total", "Bytes that stored parts sent to the checkpoint store.",
		func(s stats) float64 { return float64(s.UploadedBytes) })
	add(gauge, stored, "last_checkpoint_timestamp_seconds", "When the latest stored part was taken.",
		func(s stats) float64 { return float64(s.LastTime.UnixMilli()) / 1000 })
	add(gauge, stored, "last_checkpoint_size_bytes", "Size of the latest stored part, shared files included.",
		func(s stats) float64 { return float64(s.LastBytes) })
	add(gauge, stored, "last_checkpoint_pause_seconds", "How long processing paused for the latest stored part.",
		func(s stats) float64 { return s.LastPause.Seconds() })
	add(gauge, stored, "last_checkpoint_duration_seconds", "How long the latest stored part took in all.",
		func(s stats) float64 { return s.LastDuration.Seconds() })
	return c
}

// Watch exports a store, in place of any other of the same job, operator and slot, until the
// returned function is called.
func (c *Collector) Watch(store *statebackend.Store) (stop func()) {
	stats := store.Stats()
	key := owner{stats.Job, stats.Operator, stats.Slot}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stores[key] = store
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.stores[key] == store {
			delete(c.stores, key)
		}
	}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		descs <- m.desc
	}
}

// Collect implements prometheus.Collector. It does no IO.
func (c *Collector) Collect(samples chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, store := range c.stores {
		stats := store.Stats()
		for _, m := range c.metrics {
			if value, ok := m.read(stats); ok {
				samples <- prometheus.MustNewConstMetric(m.desc, m.kind, value, stats.Job, stats.Operator, strconv.Itoa(stats.Slot), stats.Engine)
			}
		}
	}
}
