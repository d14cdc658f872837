package contract

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/allocd/allocd/spreadfs"
	"github.com/allocd/allocd/spreadfs/spreadmetrics"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/statemetrics"
)

// The daemon's metrics are checked in httpapi, where a test can make every one of them appear.
func TestReleasedTaskMetrics(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fs, err := spreadfs.Open(t.Context(), spreadfs.Options{Dirs: []spreadfs.Dir{{Path: t.TempDir()}}})
	must(err)
	defer fs.Close()
	store, err := statebackend.Open(t.Context(), statebackend.Config{
		Budget: statebackend.NewBudget(1 << 20), Checkpoints: checkpoint.NewMemory(checkpoint.Limits{}),
	})
	must(err)
	defer store.Close()
	pending, err := store.Checkpoint(t.Context(), 1, nil)
	must(err)
	_, err = pending.Wait(t.Context())
	must(err)

	state := statemetrics.NewCollector()
	defer state.Watch(store)()
	registry := prometheus.NewRegistry()
	registry.MustRegister(state, spreadmetrics.NewCollector(fs, "store"))
	families, err := registry.Gather()
	must(err)
	Keep(t, "task-metrics", Metrics(families))
}
