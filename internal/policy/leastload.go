package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// nominalIOPS stands in when no device's capacity is known. Only ratios matter then.
	nominalIOPS = 1000
	// slotsPerDevice sizes a slot of which nothing is known.
	slotsPerDevice = 4
	// quietShare is the part of a slot that a settled lease counts for beyond what it is seen to do.
	quietShare = 0.25
	// noiseShare is the part of a slot below which measured IO is ignored, so that probes and
	// journal commits do not decide between idle disks.
	noiseShare = 0.1
	// Slots are alike if none is heavier than alike times another. Such slots are kept apart even on a
	// device that is fuller than the best by a little over one of them, or by evenShare of its load.
	alike, evenSlots, evenShare = 1.5, 1.25, 0.2
)

// Load is what is known of a device's work and strength.
type Load struct {
	Known      bool
	IOPS       float64
	QueueDepth float64
	Latency    time.Duration
	// AtLimit is set while the device is seen to do all that it can.
	AtLimit bool
	// BandwidthShare is the part of its bandwidth in use, or zero if that is unknown.
	BandwidthShare float64
	// DepartedIOPS is the part of IOPS that comes from leases which have just ended.
	DepartedIOPS float64
	// Capacity is in IOPS, or zero if unknown. Peak is the most that the device was seen to do.
	Capacity, Peak float64

	// Leases that were granted a moment ago show little or no IO yet. NewSlots counts them, of which
	// UnratedSlots have no remembered load. ExpectedIOPS is what the others are still to add.
	NewSlots, UnratedSlots int
	ExpectedIOPS           float64
}

// leastLoad takes the device that will be least full, for its capacity, with the slot on it. If the
// slot's job has run before, its heavier slots are given their places first, whether or not they have
// asked yet. So a light slot that comes early does not take the disk that a heavy one needs.
func leastLoad(s Snapshot, start int) Choice {
	capacity := capacities(s.Devices)
	slot := cmp.Or(s.Typical, slices.Max(capacity)/slotsPerDevice)
	demand := demands(s.Devices, capacity, slot)

	place := func(iops float64, apart bool) int {
		// Rounding lets equal devices tie, so that the counts decide.
		fill := func(i int) float64 { return math.Round((demand[i] + iops) / capacity[i] * 1e9) }
		best := firstLeast(len(s.Devices), start, func(i, j int) int {
			return cmp.Or(cmp.Compare(fill(i), fill(j)), s.Devices[i].count().compare(s.Devices[j].count()))
		})
		if limit := fill(best) + 1e9*max(evenSlots*iops, evenShare*demand[best])/slices.Max(capacity); apart {
			best = firstLeast(len(s.Devices), best, func(i, j int) int {
				if fill(i) > limit {
					return 1
				}
				return cmp.Or(cmp.Compare(s.Devices[i].count().Peers, s.Devices[j].count().Peers), cmp.Compare(fill(i), fill(j)))
			})
		}
		demand[best] += iops
		return best
	}
	own := cmp.Or(s.Remembered, slot)
	// Among slots that are alike, the small differences of the last run are noise, and no basis for a plan.
	even, heavy := len(s.Peers) == 0 || slices.Max(s.Peers) <= alike*slices.Min(s.Peers), own
	if even {
		heavy *= alike
	}
	heavier := 0
	for _, iops := range slices.Backward(slices.Sorted(slices.Values(s.Coming))) {
		if iops > heavy {
			place(iops, false)
			heavier++
		}
	}
	best := place(own, even)

	device := s.Devices[best]
	reason := fmt.Sprintf("%s has the most headroom of %d devices: ", device.Name, len(s.Devices))
	if load := device.Load; load.Known {
		reason += fmt.Sprintf("%.0f IOPS, queue %.1f, %.1f ms a request", load.IOPS, load.QueueDepth, load.Latency.Seconds()*1000)
	} else {
		reason += "load unknown"
	}
	if device.Load.Capacity > 0 {
		reason += fmt.Sprintf(", capacity %.0f IOPS", device.Load.Capacity)
	}
	reason += fmt.Sprintf(", %d active leases", device.count().All)
	if s.Remembered > 0 {
		reason += fmt.Sprintf("; planned for this slot's remembered %.0f IOPS and %d heavier slots to come", s.Remembered, heavier)
	}
	return Choice{Device: best, Reason: reason}
}

// capacities takes a device that has never shown its limit to be as good as the best one seen.
func capacities(devices []Device) []float64 {
	capacity := make([]float64, len(devices))
	var best, peak float64
	for i, device := range devices {
		load := device.Load
		if capacity[i] = load.Capacity; capacity[i] == 0 && load.AtLimit {
			capacity[i] = load.IOPS
		}
		if best = max(best, capacity[i]); capacity[i] == 0 {
			peak = max(peak, load.Peak, load.IOPS)
		}
	}
	for i := range capacity {
		capacity[i] = cmp.Or(capacity[i], max(cmp.Or(best, nominalIOPS), peak))
	}
	return capacity
}

// demands is the IOPS that each device is asked for, now and by the slots that are about to start.
func demands(devices []Device, capacity []float64, slot float64) []float64 {
	demand := make([]float64, len(devices))
	var known, sum float64
	for i, device := range devices {
		if load := device.Load; load.Known {
			// A saturated device's rate hides how much more is wanted of it. Its queue does not.
			measured := max(load.IOPS, load.BandwidthShare*capacity[i], load.QueueDepth*slot)
			measured *= 1 - min(1, load.DepartedIOPS/max(load.IOPS, 1))
			demand[i] = max(0, measured-noiseShare*slot)
			known, sum = known+1, sum+demand[i]
		}
	}
	for i, device := range devices {
		load := device.Load
		settled := float64(device.count().All - load.NewSlots)
		if load.Known {
			demand[i] += settled * quietShare * slot
		} else {
			// Unknown is not idle: each lease counts in full, on top of what the others average.
			demand[i] = settled*slot + sum/max(known, 1) + noiseShare*slot
		}
		demand[i] += float64(load.UnratedSlots)*slot + load.ExpectedIOPS
	}
	return demand
}
