package allocator

const (
	// optimism is how much more than its present rate a disk is offered while another is saturated,
	// until it shows a limit of its own. Without it, one slow disk would hold the job to a pace at
	// which the others never show theirs.
	optimism = 2
	// largeRequest is the mean size from which bandwidth, not IOPS, is taken to be the limit.
	largeRequest = 32 << 10
)

// diskFacts is what the advice on one directory is made from.
type diskFacts struct {
	usable   bool  // it may take new files
	load     *Load // nil if unknown
	capacity Rate  // a zero field is unknown
	peak     Rate  // the most that it was seen to do
}

// weights gives each of a store's directories its share of the IO. The shares sum to one, unless
// no directory is usable. They follow capacity and not load: stores that all fled from the busiest
// disk would only make another the busiest.
func weights(disks []diskFacts) []float64 {
	measure := scarce(disks)
	saturated := false
	for _, disk := range disks {
		saturated = saturated || disk.usable && disk.load != nil && disk.load.Saturated && measure(disk.capacity) > 0
	}
	// A disk that has never shown its limit is taken to match the best.
	best := 1.0
	for _, disk := range disks {
		switch {
		case !disk.usable:
		case measure(disk.capacity) > 0:
			best = max(best, measure(disk.capacity))
		case saturated && disk.load != nil && !disk.load.Saturated:
			best = max(best, measure(disk.peak), optimism*measure(disk.load.rate()))
		default:
			best = max(best, measure(disk.peak))
		}
	}
	shares := make([]float64, len(disks))
	var sum float64
	for i, disk := range disks {
		switch {
		case !disk.usable:
		case measure(disk.capacity) > 0:
			shares[i] = measure(disk.capacity)
		default:
			shares[i] = best
		}
		sum += shares[i]
	}
	for i := range shares {
		if sum > 0 {
			shares[i] /= sum
		}
	}
	return shares
}

// scarce picks the side of a rate that limits the present work: bandwidth if the requests are large,
// and otherwise IOPS. It falls back on the side for which some capacity is known.
func scarce(disks []diskFacts) func(Rate) float64 {
	var work, known Rate
	for _, disk := range disks {
		if disk.load != nil {
			work.IOPS += disk.load.rate().IOPS
			work.BytesPerSecond += disk.load.rate().BytesPerSecond
		}
		known.IOPS += disk.capacity.IOPS
		known.BytesPerSecond += disk.capacity.BytesPerSecond
	}
	if known.BytesPerSecond > 0 && (known.IOPS == 0 || work.BytesPerSecond > largeRequest*work.IOPS) {
		return func(r Rate) float64 { return r.BytesPerSecond }
	}
	return func(r Rate) float64 { return r.IOPS }
}
