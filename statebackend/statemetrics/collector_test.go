package statemetrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/statemetrics"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestMetricsFollowTheLatestStoreOfASlot(t *testing.T) {
	config := statebackend.Config{Job: `a "job"`, Budget: statebackend.NewBudget(1000), Checkpoints: checkpoint.NewMemory(checkpoint.Limits{})}
	old, store := must(statebackend.Open(t.Context(), config)), must(statebackend.Open(t.Context(), config))
	defer old.Close()
	defer store.Close()
	collector := statemetrics.NewCollector()
	stopOld := collector.Watch(old)
	stop := collector.Watch(store)
	stopOld()

	values := must(statebackend.NewValue(store, "values", statebackend.Int(), statebackend.Int()))
	for key := 0; values.Set(key, 0) == nil; key++ {
	}
	part := must(must(store.Checkpoint(t.Context(), 1, nil)).Wait(t.Context()))

	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for name, want := range map[string]int64{
		"size_bytes": 960, "budget_used_bytes": 960, "budget_limit_bytes": 1000, "budget_refusals_total": 1,
		"checkpoints_total": 1, "checkpoint_failures_total": 0, "checkpoint_uploaded_bytes_total": part.Bytes, "last_checkpoint_size_bytes": part.Bytes,
	} {
		line := fmt.Sprintf("allocd_state_%s{engine=\"heap\",job_name=\"a \\\"job\\\"\",operator=\"default\",slot=\"0\"} %d\n", name, want)
		if !strings.Contains(page.Body.String(), line) {
			t.Errorf("no %s in\n%s", line, page.Body)
		}
	}
	if problems := must(testutil.CollectAndLint(collector)); len(problems) > 0 {
		t.Error(problems)
	}
	stop()
	if n := testutil.CollectAndCount(collector); n != 0 {
		t.Errorf("%d series are left", n)
	}
}
