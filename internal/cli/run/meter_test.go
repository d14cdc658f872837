package run

import (
	"testing"
	"time"
)

func TestRequestsAreEstimatedFromCallsAndTheDevice(t *testing.T) {
	const page, mib = 4 << 10, 1 << 20
	for name, c := range map[string]struct {
		process flow
		device  *flow
		want    uint64
	}{
		"only pipes and the cache":      {flow{1e6, 0}, &flow{200, 200 * page}, 0},
		"small reads beside large ones": {flow{200, 200 * page}, &flow{300, 200*page + 100*mib}, 200},
		"large reads beside small ones": {flow{100, 100 * mib}, &flow{300, 200*page + 100*mib}, 100},
		"a quiet one beside a busy one": {flow{5, 5 * page}, &flow{201, 201 * page}, 5},
		"most reads hit the cache":      {flow{1e6, 50 * page}, &flow{200, 200 * page}, 50},
		"small writes that are merged":  {flow{2560, 10 * mib}, &flow{10, 10 * mib}, 10},
		"large calls that are split":    {flow{10, 10 * mib}, &flow{80, 10 * mib}, 80},
		"asynchronous IO":               {flow{0, 100 * 4 * page}, &flow{200, 200 * 4 * page}, 100},
		"writes that wait in the cache": {flow{100, 100 * page}, &flow{}, 0},
		"small reads, device unknown":   {flow{200, 200 * page}, nil, 200},
		"a mapped file, device unknown": {flow{0, 3 * mib}, nil, 3},
	} {
		if got := requests(c.process, c.device); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestBufferedWritesCountWhenTheDeviceGetsThem(t *testing.T) {
	var dirty dirtyPages
	start := time.Now()
	for i, step := range []struct {
		after   time.Duration
		written flow
		device  uint64
		want    flow
	}{
		{0, flow{40, 4000}, 0, flow{}},
		{2 * time.Second, flow{}, 1000, flow{10, 1000}},
		{4 * time.Second, flow{1, 500}, 3200, flow{30, 3200}},
		{6 * time.Second, flow{}, 9000, flow{1, 300}}, // the rest is another program's
		{8 * time.Second, flow{5, 500}, 0, flow{}},
		{2 * writtenBackWithin, flow{}, 9000, flow{}}, // those went to another disk
	} {
		dirty.add(step.written, start.Add(step.after))
		if got := dirty.take(step.device); got != step.want {
			t.Errorf("step %d: got %v, want %v", i, got, step.want)
		}
	}
}

func TestReadsThatTheDeviceShowsOneReportEarlyAreNotLost(t *testing.T) {
	pages := func(n uint64) traffic { return traffic{read: flow{n, n * smallestRequest}} }
	var m meter
	var own traffic
	for _, step := range [][2]uint64{{60, 100}, {100, 200}, {40, 200}, {500, 200}} { // the last are of another disk
		own = own.plus(m.claim(pages(step[0]), pages(step[1])))
	}
	if own != pages(200) {
		t.Errorf("got %+v", own)
	}
}
