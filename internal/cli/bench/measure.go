package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allocd/allocd/spreadfs"
)

const (
	// step is the resolution of the time series.
	step = 250 * time.Millisecond
	// stallTime is how long the job may go without finishing an event. A store on a dead disk tries
	// again for a minute, and its own error says more.
	stallTime = 2 * time.Minute
)

// totals is everything that counts up during a run, at one moment.
type totals struct {
	at                                  time.Time
	events, flushes, compactions, parts int64
	disks                               []spreadfs.DirStats // summed over the stores
}

func (j *job) totals(st *stream) totals {
	t := totals{disks: make([]spreadfs.DirStats, len(j.meter.disks))}
	for _, s := range j.stores {
		t.flushes += s.flushes.Load()
		t.compactions += s.compactions.Load()
		for _, dir := range s.fs.Stats().Dirs {
			sum := &t.disks[slices.Index(j.meter.disks, j.meter.diskOf(dir.Path))]
			sum.Reads, sum.ReadBytes, sum.ReadTime = sum.Reads+dir.Reads, sum.ReadBytes+dir.ReadBytes, sum.ReadTime+dir.ReadTime
			sum.WriteBytes, sum.MovedBytes = sum.WriteBytes+dir.WriteBytes, sum.MovedBytes+dir.MovedBytes
		}
	}
	t.at, t.events, t.parts = time.Now(), st.done.Load(), st.parts.Load()
	return t
}

func (j *job) measure(ctx context.Context) (Result, error) {
	st := &stream{}
	st.latency.Store(&histogram{})
	j.meter.on.Store(true)
	flowing, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		st.flow(flowing, ctx, j)
	}()
	defer func() {
		stop()
		j.meter.on.Store(false)
		<-stopped
	}()

	if _, err := j.watch(ctx, st, "warming up", j.config.Warmup); err != nil {
		return Result{}, err
	}
	latency := &histogram{}
	st.latency.Store(latency)
	if j.config.Fault != nil {
		defer time.AfterFunc(j.config.FaultAt, func() {
			if err := j.config.Fault(); err != nil {
				j.fail(err)
			}
		}).Stop()
	}
	if j.config.SlowAt > 0 {
		defer time.AfterFunc(j.config.SlowAt, func() { j.meter.disks[len(j.meter.disks)-1].model.SlowDown(10) }).Stop()
	}
	before := j.totals(st)
	series, err := j.watch(ctx, st, "measuring", j.config.Duration)
	if err != nil {
		return Result{}, err
	}
	after := j.totals(st)
	result := j.resultOf(before, after)
	result.P50MS, result.P99MS, result.Series = latency.quantileMS(0.5), latency.quantileMS(0.99), series
	return result, nil
}

// watch lets the events flow for a while, and returns their rate at each step. It takes longer than
// asked if that is what it takes to see one event.
func (j *job) watch(ctx context.Context, st *stream, phase string, duration time.Duration) ([]Point, error) {
	var series []Point
	var last, lastFlow time.Duration
	start, first := time.Now(), st.done.Load()
	for lastEvents := first; last < duration || lastEvents == first; {
		next := last.Truncate(step) + step
		if last < duration {
			next = min(next, duration)
		}
		if err := sleep(ctx, next-time.Since(start)); err != nil {
			return nil, err
		}
		now, events := time.Since(start), st.done.Load()
		if events > lastEvents {
			lastFlow = now
		} else if now-lastFlow > stallTime {
			err := fmt.Errorf("no event was finished for %v; look for a disk that hangs", stallTime)
			j.fail(err) // which bounds the wait for the slot that is stuck
			return nil, err
		}
		series = append(series, Point{now.Seconds(), float64(events-lastEvents) / (now - last).Seconds()})
		last, lastEvents = now, events
		j.config.report(phase, fmt.Sprintf("%.0f of %g s, %.0f events/s", now.Seconds(), duration.Seconds(), float64(events-first)/now.Seconds()))
	}
	return series, nil
}

func (j *job) resultOf(before, after totals) Result {
	seconds, events := after.at.Sub(before.at).Seconds(), after.events-before.events
	r := Result{
		Seed: j.config.Seed, Events: events, EventsPerSecond: float64(events) / seconds,
		Flushes: after.flushes - before.flushes, Compactions: after.compactions - before.compactions,
		Checkpoints: (after.parts - before.parts) / int64(len(j.stores)),
	}
	var reads, bytes, moved uint64
	for i, d := range j.meter.disks {
		a, b := after.disks[i], before.disks[i]
		r.Disks = append(r.Disks, DiskLoad{
			Path: d.dir, DirectReads: (d.direct || d.model != nil) && !j.config.Buffered, Slots: []int{}, NeededBy: []int{},
			ReadsPerSecond:      float64(a.Reads-b.Reads) / seconds,
			ReadBytesPerSecond:  float64(a.ReadBytes-b.ReadBytes) / seconds,
			WriteBytesPerSecond: float64(a.WriteBytes-b.WriteBytes) / seconds,
			ReadLatencyMS:       1000 * (a.ReadTime - b.ReadTime).Seconds() / float64(max(a.Reads-b.Reads, 1)),
		})
		reads, moved = reads+a.Reads-b.Reads, moved+a.MovedBytes-b.MovedBytes
		bytes += a.ReadBytes - b.ReadBytes + a.WriteBytes - b.WriteBytes
	}
	for _, s := range j.stores {
		home := &r.Disks[slices.Index(j.meter.disks, j.meter.diskOf(s.lease.Path()))]
		home.Slots = append(home.Slots, s.slot)
		for _, dir := range s.fs.Stats().Dirs {
			if load := &r.Disks[slices.Index(j.meter.disks, j.meter.diskOf(dir.Path))]; j.config.Placement != Mirror && (dir.Home || dir.Tables > 0) {
				load.NeededBy = append(load.NeededBy, s.slot)
			}
		}
	}
	r.ReadsPerEvent = float64(reads) / float64(events)
	r.MoveShare = 2 * float64(moved) / float64(max(bytes, 1)) // each is read, then written
	return r
}
