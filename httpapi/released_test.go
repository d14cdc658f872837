package httpapi

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/allocd/allocd/internal/contract"
)

func TestReleasedMetrics(t *testing.T) {
	s := start(t)
	lease := s.lease("POST", "/v1/leases", owner, 201)
	s.call("POST", "/v1/leases/"+lease.ID+"/heartbeat", `{"dirs":[{"disk":"`+lease.Disk+`","read_ops":5}]}`, 200)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(s.call("GET", "/metrics", "", 200)))
	must(t, err)
	contract.Keep(t, "daemon-metrics", contract.Metrics(slices.Collect(maps.Values(families))))
}
