package diskload

import (
	"math"
	"slices"
	"time"
)

// Load is what a device has been doing over the last second or two.
type Load struct {
	ReadIOPS, WriteIOPS                     float64
	ReadBytesPerSecond, WriteBytesPerSecond float64
	// Latency is the mean time of a request, waiting included. While the device completes nothing,
	// it is the time for which that has been so.
	Latency time.Duration
	// QueueDepth is the mean number of requests in flight.
	QueueDepth float64
	// Busy is the share of time, from 0 to 1, with a request in flight. It says little by itself.
	Busy float64
	// Stalled means that requests are in flight, and none has completed for a second.
	Stalled bool
	// Saturated means that more requests would only wait longer.
	Saturated bool
	// Binds is the limit that a saturated device has met. It is empty if the device is not saturated,
	// completes nothing, or is held up by cache flushes.
	Binds Limit
}

// Limit is one of the two things that a device can run out of.
type Limit string

// The limits.
const (
	IOPS      Limit = "iops"
	Bandwidth Limit = "bandwidth"
)

const (
	smoothing = 1500 * time.Millisecond
	// The kernel's times move in steps of up to 10 ms, so a shorter interval is mostly noise.
	minInterval = 100 * time.Millisecond
)

// tracker turns the readings of one Device.Name into its load and capacity. The Monitor's lock guards it.
type tracker struct {
	counters []*counter      // their sum is the load; empty if the kernel keeps no figures
	attached func() Counters // stands in for counters; see Monitor.Attach
	members  []string        // the hardware that learner has learned from

	readings []reading // one for each counter; nil if the last attempt failed
	readAt   time.Time

	known    bool // two readings in a row could be compared; until then smoothed means nothing
	smoothed activity
	backlog  backlog
	learner  learner // outlasts a failed reading, but not a reset of the counters
}

// watch follows a change of the counters, as when an NVMe path comes or goes, or of the hardware.
func (t *tracker) watch(files, members []string) {
	if !slices.EqualFunc(t.counters, files, func(c *counter, file string) bool { return c.path == file }) {
		for _, c := range t.counters {
			c.close()
		}
		t.counters, t.readings, t.known = nil, nil, false
		for _, file := range files {
			t.counters = append(t.counters, &counter{path: file})
		}
	}
	if !slices.Equal(t.members, members) {
		t.members, t.learner = members, learner{}
	}
}

// read returns nil if the load is unknown.
func (t *tracker) read() (readings []reading, _ error) {
	if t.attached != nil {
		return []reading{t.attached().reading()}, nil
	}
	for _, c := range t.counters {
		r, err := c.read()
		if err != nil {
			return nil, err
		}
		readings = append(readings, r)
	}
	return readings, nil
}

func (t *tracker) update(readings []reading, now time.Time) {
	if readings == nil || t.readings == nil {
		t.readings, t.readAt, t.known = readings, now, false
		return
	}
	before, elapsed := t.readings, now.Sub(t.readAt)
	if elapsed >= 0 && elapsed < minInterval {
		return
	}
	t.readings, t.readAt = readings, now
	if elapsed < 0 {
		return
	}
	var sum activity
	for i := range readings {
		a, ok := between(before[i], readings[i], elapsed)
		if !ok {
			// The name may now belong to another disk, so what was learned goes too.
			t.known, t.backlog, t.learner = false, backlog{}, learner{}
			return
		}
		sum = sum.plus(a)
	}
	t.observe(sum, elapsed)
}

func (t *tracker) observe(a activity, elapsed time.Duration) {
	a = t.backlog.correct(a, elapsed)
	weight := 1 - math.Exp(-elapsed.Seconds()/smoothing.Seconds())
	if !t.known {
		weight, t.known = 1, true
	}
	blend := func(mean *float64, value float64) {
		// Without an end to the decay, an idle disk would show its last latency for ever.
		if *mean += weight * (value - *mean); value == 0 && *mean < 1e-6 {
			*mean = 0
		}
	}
	blendFlow := func(mean *flow, value flow) {
		blend(&mean.iops, value.iops)
		blend(&mean.bytes, value.bytes)
		blend(&mean.queue, value.queue)
	}
	blendFlow(&t.smoothed.read, a.read)
	blendFlow(&t.smoothed.write, a.write)
	blend(&t.smoothed.busy, a.busy)
	blend(&t.smoothed.flushing, a.flushing)
	t.smoothed.stuck = a.stuck
	t.learner.observe(a, t.smoothed, elapsed)
}

func (t *tracker) load() Load {
	a := t.smoothed
	return Load{
		ReadIOPS: a.read.iops, WriteIOPS: a.write.iops,
		ReadBytesPerSecond: a.read.bytes, WriteBytesPerSecond: a.write.bytes,
		Latency:    max(a.total().latency(), t.backlog.stuckFor),
		QueueDepth: max(a.total().queue, a.stuck),
		Stalled:    t.backlog.stuckFor >= time.Second,
		Busy:       a.busy,
		Saturated:  t.learner.saturated,
		Binds:      t.binds(),
	}
}

func (t *tracker) binds() Limit {
	if !t.learner.saturated || t.backlog.stuckFor >= lonePatience/2 {
		return ""
	}
	return t.learner.binds(t.smoothed)
}
