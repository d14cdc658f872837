package core

import "cmp"

const (
	// One slow disk holds a job to a pace at which the others never show their limits. So while
	// requests queue at a disk that is nearlyFull, the disks of unknown capacity are offered up to
	// optimism times their present rate, if their queues are shorter by more than queueNoise times.
	nearlyFull, queueNoise, optimism = 0.85, 3, 2
	// largeRequest is the mean size from which bandwidth, not IOPS, is taken to be the limit.
	largeRequest = 32 << 10
	// Learned bandwidth varies with the mix of reads and writes, so disks above this part of the best are taken to be alike.
	alikeBandwidth = 0.55
	// firstReadings is how many a device may take to show its load.
	firstReadings = 3
)

// diskFacts is what the advice on one directory is made from.
type diskFacts struct {
	usable   bool  // it may take new files
	load     *Load // nil if unknown
	blind    bool  // its load is not about to be known
	capacity Rate  // a zero field is unknown
	learned  bool  // the capacity is neither declared nor calibrated
	peak     Rate  // the most that it was seen to do
}

func (d *disk) facts() diskFacts {
	// To a holder, an overloaded disk is as good as before: moving files off it would only add to its load.
	state, _ := d.state()
	facts := diskFacts{usable: state == Healthy || state == Overloaded && !d.Cordoned}
	if d.reachable() {
		facts.load, facts.peak = d.mount.reading.Load, d.mount.reading.Peak
		capacity, source := d.mount.capacity()
		facts.capacity, facts.learned = capacity, source == "learned"
		facts.blind = d.mount.device == "" || d.mount.unread > firstReadings
	}
	return facts
}

// weights gives each of a store's directories its share of the IO. The shares sum to one, unless
// no directory is usable. They follow capacity and not load: stores that all fled from the busiest
// disk would only make another the busiest.
func weights(disks []diskFacts) []float64 {
	var work Rate
	for _, disk := range disks {
		if disk.load != nil {
			work.IOPS += disk.load.rate().IOPS
			work.BytesPerSecond += disk.load.rate().BytesPerSecond
		}
	}
	shares := capacities(disks, scarce(work, disks))
	var sum float64
	for _, share := range shares {
		sum += share
	}
	for i := range shares {
		if sum > 0 {
			shares[i] /= sum
		}
	}
	return shares
}

// capacities returns what each disk can do by the scarce measure, as known or guessed, or 0 if it is not usable.
func capacities(disks []diskFacts, measure func(Rate) float64) []float64 {
	fullQueue, unknownQueue := 0.0, 0.01
	for _, disk := range disks {
		switch limit := measure(disk.capacity); {
		case !disk.usable || disk.load == nil:
		case limit == 0:
			unknownQueue = max(unknownQueue, disk.load.QueueDepth)
		case measure(disk.load.rate()) >= nearlyFull*limit:
			fullQueue = max(fullQueue, disk.load.QueueDepth)
		}
	}
	headroom := min(optimism, fullQueue/unknownQueue/queueNoise)
	// A disk that has never shown its limit is taken to match the best.
	best, busiest := 1.0, 0.0
	for _, disk := range disks {
		if !disk.usable {
			continue
		}
		if best = max(best, cmp.Or(measure(disk.capacity), measure(disk.peak))); measure(disk.capacity) == 0 && disk.load != nil {
			busiest = max(busiest, measure(disk.load.rate()))
		}
	}
	// While they have room that they have shown, there is no need to guess at more.
	if busiest >= nearlyFull*best {
		best = max(best, headroom*busiest)
	}
	limits := make([]float64, len(disks))
	for i, disk := range disks {
		if disk.usable {
			limits[i] = cmp.Or(measure(disk.capacity), best)
		}
		if disk.learned && measure(Rate{BytesPerSecond: 1}) > 0 && limits[i] > alikeBandwidth*best {
			limits[i] = best
		}
	}
	return limits
}

// scarce picks the side of a rate that limits the present work: bandwidth if the requests are large,
// and otherwise IOPS. It falls back on the side for which some capacity is known.
func scarce(work Rate, disks []diskFacts) func(Rate) float64 {
	var known Rate
	for _, disk := range disks {
		known.IOPS += disk.capacity.IOPS
		known.BytesPerSecond += disk.capacity.BytesPerSecond
	}
	if known.BytesPerSecond > 0 && (known.IOPS == 0 || work.BytesPerSecond > largeRequest*work.IOPS) {
		return func(r Rate) float64 { return r.BytesPerSecond }
	}
	return func(r Rate) float64 { return r.IOPS }
}
