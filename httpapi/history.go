package httpapi

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/allocd/allocd/allocator"
)

const (
	historyStep = 2 * time.Second
	historySpan = 5 * time.Minute
)

// history has the disks' recent load, so that the status page opens with its charts filled.
type history struct {
	mu      sync.Mutex
	samples []sample
}

type sample struct {
	At time.Time `json:"at"`
	// Disks is keyed by id, and lacks those whose load was unknown.
	Disks map[string]point `json:"disks"`
}

type point struct {
	IOPS           float32  `json:"iops"`
	BytesPerSecond float32  `json:"bytes_per_second"`
	LatencyMS      float32  `json:"latency_ms"`
	QueueDepth     float32  `json:"queue_depth"`
	Utilization    *float64 `json:"utilization,omitempty"`
}

func (h *history) record(ctx context.Context, source *allocator.Allocator) {
	ticker := time.NewTicker(historyStep)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			h.add(now, source.DiskLoads())
		}
	}
}

func (h *history) add(now time.Time, disks []allocator.Disk) {
	next := sample{At: now.UTC().Truncate(time.Millisecond), Disks: map[string]point{}}
	for _, disk := range disks {
		if load := disk.Load; load != nil {
			next.Disks[disk.ID] = point{
				IOPS:           float32(load.ReadIOPS + load.WriteIOPS),
				BytesPerSecond: float32(load.ReadBytesPerSecond + load.WriteBytesPerSecond),
				LatencyMS:      float32(load.LatencyMS), QueueDepth: float32(load.QueueDepth), Utilization: disk.Utilization,
			}
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples, next)
	h.samples = slices.Delete(h.samples, 0, max(0, len(h.samples)-int(historySpan/historyStep)))
}

func (h *history) serve(w http.ResponseWriter, _ *http.Request) error {
	h.mu.Lock()
	samples := append([]sample{}, h.samples...)
	h.mu.Unlock()
	return reply(w, http.StatusOK, map[string]any{"samples": samples})
}
