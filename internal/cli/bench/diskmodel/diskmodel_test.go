package diskmodel

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/allocd/allocd/diskload"
)

// drive keeps so many requests in flight for some seconds of made-up time, and returns when that ends.
func drive(d *Disk, start time.Time, seconds, depth, bytes int, write bool) time.Time {
	end, ends := start.Add(time.Duration(seconds)*time.Second), slices.Repeat([]time.Time{start}, depth)
	for ; ends[0].Before(end); ends = ends[1:] {
		ends = append(ends, d.Submit(ends[0], write, bytes))
	}
	return end
}

func near(got, want float64) bool { return math.Abs(got-want) <= 0.02*want }

func TestModelsKeepToTheirParameters(t *testing.T) {
	for _, c := range []struct {
		model                string
		depth, bytes, slow   int
		perSecond, latencyMS float64
	}{
		{"cloud", 1, 4096, 1, 250, 4},
		{"cloud", 2, 4096, 1, 500, 4},
		{"cloud", 30, 4096, 1, 750, 40},
		{"cloud", 30, 4096, 10, 75, 400},
		{"cloud", 4, 250_000, 1, 125, 32}, // 31.25 MB/s
		{"spinning", 1, 4096, 1, 200, 5},
		{"spinning", 16, 4096, 1, 200, 80},
		{"spinning", 1, 4096, 10, 20, 50},
		{"spinning", 1, 150_000, 1, 1000.0 / 6, 6},
	} {
		for _, write := range []bool{false, true} {
			model, _ := Named(c.model)
			d := New(model)
			d.SlowDown(c.slow)
			const seconds = 60
			n := d.Counters(drive(d, time.Unix(1e9, 0), seconds, c.depth, c.bytes, write))
			requests, spent := n.Reads, n.ReadTime
			if write {
				requests, spent = n.Writes, n.WriteTime
			}
			perSecond, latencyMS := float64(requests)/seconds, 1000*spent.Seconds()/float64(requests)
			if !near(perSecond, c.perSecond) || !near(latencyMS, c.latencyMS) || !near(n.BusyTime.Seconds(), seconds) ||
				n.ReadBytes+n.WriteBytes != requests*uint64(c.bytes) {
				t.Errorf("%+v, write %v: %.0f a second, %.1f ms, %+v", c, write, perSecond, latencyMS, n)
			}
		}
	}
}

func TestWritesDelayReadsAndLargeOnesCountAsSeveral(t *testing.T) {
	model, _ := Named("spinning")
	d, now := New(model), time.Unix(1e9, 0)
	written := d.Submit(now, true, 4*MaxRequest)
	read := d.Submit(now, false, 4096)
	if n := d.Counters(read); n.Writes != 4 || n.Reads != 1 || read.Sub(written) < model.Latency {
		t.Errorf("%+v; the read ended %v after the write", n, read.Sub(written))
	}
}

func TestTheMonitorLearnsAModelledDisk(t *testing.T) {
	for _, name := range []string{"cloud", "spinning"} {
		model, _ := Named(name)
		d, now, monitor := New(model), time.Unix(1e9, 0), diskload.NewMonitor()
		dir := t.TempDir()
		monitor.Attach(dir, name, func() diskload.Counters { return d.Counters(now) })
		for range 5 {
			now = drive(d, now, 1, 16, 4096, false)
			if device, err := monitor.Resolve(dir); err != nil || device.Name != name || monitor.Sample(now) != nil {
				t.Fatal(device, err)
			}
		}
		load, _ := monitor.Load(name)
		if capacity, _ := monitor.Capacity(name); !load.Saturated || !near(capacity.IOPS, model.SmallIOPS()) {
			t.Errorf("%s: %+v, %+v", name, load, capacity)
		}
	}
}
