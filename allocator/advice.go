package allocator

// diskFacts is what the advice on one directory is made from.
type diskFacts struct {
	usable   bool  // it may take new files
	load     *Load // nil if unknown
	capacity Rate  // a zero field is unknown
	peak     Rate  // the most that it was seen to do
}

// weights gives each of a store's directories its share of the IO. The shares sum to one, unless
// no directory is usable. A disk that has never shown its limit is taken to match the best.
func weights(disks []diskFacts) []float64 {
	best := 1.0
	for _, disk := range disks {
		if disk.capacity.IOPS > 0 {
			best = max(best, disk.capacity.IOPS)
		} else {
			best = max(best, disk.peak.IOPS)
		}
	}
	shares := make([]float64, len(disks))
	var sum float64
	for i, disk := range disks {
		switch {
		case !disk.usable:
		case disk.capacity.IOPS > 0:
			shares[i] = disk.capacity.IOPS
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
