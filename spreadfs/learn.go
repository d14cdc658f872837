package spreadfs

import (
	"slices"
	"time"
)

// Without advice a store judges the disks by its own lookups. Where they queue, the rate that it gets
// is its part of that disk's capacity. Where they do not, there is more to be had.

const (
	capacityMemory = 4 * time.Second
	// capacityDrift is the time constant with which a disk that keeps up is trusted with more.
	capacityDrift = 2 * time.Minute
	// optimism is how much more a disk is offered than it serves, until it has been seen to queue.
	optimism = 2
	// leastTrim keeps some lookups on a slow disk, so that its recovery can be seen.
	leastTrim = 0.02
)

// capacities returns the sites' estimates after a further span of time.
func (l layout) capacities(elapsed time.Duration) []float64 {
	queues := make([]bool, len(l.sites))
	sites := l.open(willing)
	for _, i := range sites {
		queues[i] = slices.ContainsFunc(sites, func(other int) bool { return l.sites[other].latency > 0 && l.slower(i, other) }) &&
			!slices.ContainsFunc(sites, func(other int) bool { return l.slower(other, i) })
	}
	capacities := make([]float64, len(l.sites))
	for i, s := range l.sites {
		switch keep := decay(elapsed, capacityMemory); {
		case queues[i] && s.capacity == 0:
			capacities[i] = s.rate
		case queues[i]:
			capacities[i] = keep*s.capacity + (1-keep)*s.rate
		case s.rate > 1.5*s.capacity:
			capacities[i] = 0 // the estimate was wrong
		case s.capacity > 0 && slices.Contains(queues, true):
			capacities[i] = max(s.capacity/decay(elapsed, capacityDrift), keep*s.capacity+(1-keep)*s.rate)
		default:
			capacities[i] = s.capacity
		}
	}
	return capacities
}

// trims returns the factors that bring the sites' weights in line with their capacities.
func (l layout) trims() []float64 {
	trims := make([]float64, len(l.sites))
	var top float64
	for i, s := range l.sites {
		if trims[i] = s.capacity / s.weight; s.capacity == 0 {
			top = max(top, optimism*s.rate/s.weight)
		}
		top = max(top, trims[i])
	}
	for i, s := range l.sites {
		if l.advised || s.capacity == 0 {
			trims[i] = 1
		} else {
			trims[i] = max(leastTrim, trims[i]/top)
		}
	}
	return trims
}
