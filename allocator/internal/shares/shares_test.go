package shares

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

const tick = 500 * time.Millisecond

// job is a stream job on four disks. Its stores follow their shares at once, and it runs as fast as
// its fullest disk lets it, up to its input.
type job struct {
	Planner
	capacities, other []float64
	weights           []float64 // of the slots
	input             float64
	oneAtATime        bool // a slot has one read in flight, on disks that serve one at a time
	noise, patience   float64
	stores            []Store
	random            *rand.Rand
}

func newJob(weights ...float64) *job {
	j := &job{capacities: []float64{1000, 1000, 1000, 1000}, other: make([]float64, 4), weights: weights, input: math.Inf(1), random: rand.New(rand.NewPCG(1, 1))}
	for slot := range weights {
		s := Store{Home: slot % 4, Has: []bool{true, true, true, true}, Shares: make([]float64, 4), Reads: make([]Reads, 4)}
		s.Shares[s.Home] = 1
		j.stores = append(j.stores, s)
	}
	return j
}

func zipf() *job    { return newJob(1, 1./2, 1./3, 1./4, 1./5, 1./6, 1./7, 1./8) }
func uniform() *job { return newJob(1, 1, 1, 1, 1, 1, 1, 1) }

// run returns the IOPS that the job ends at.
func (j *job) run(t *testing.T, d time.Duration) (total float64) {
	for ; d > 0; d -= tick {
		parts, pace := make([]float64, 4), j.input
		for slot, s := range j.stores {
			for disk, share := range s.Shares {
				parts[disk] += share * j.weights[slot]
			}
		}
		for disk, part := range parts {
			if j.capacities[disk] > 0 {
				pace = min(pace, (j.capacities[disk]-j.other[disk])/part)
			}
		}
		var disks []Disk
		for disk, capacity := range j.capacities {
			load := pace * parts[disk]
			d := Disk{ID: strconv.Itoa(disk), Capacity: capacity, Other: j.other[disk], Saturated: load+j.other[disk] > 0.9*capacity}
			d.Reads = Reads{load, load / 1000}
			if d.Saturated && !j.oneAtATime {
				d.Reads.InFlight = 16
			}
			d.Queue = d.Reads.InFlight
			disks = append(disks, d)
		}
		total = 0
		for slot := range j.stores {
			s := &j.stores[slot]
			s.Load, total = pace*j.weights[slot]*(1+j.noise*j.random.NormFloat64()), total+pace*j.weights[slot]
			for disk, d := range disks {
				// A read also waits for half of one of another store's, if there is one.
				own := s.Shares[disk] * s.Load
				s.Reads[disk] = Reads{own, own * d.Reads.latency() * (1 + (d.Reads.PerSecond-own)/2000)}
			}
		}
		j.Update(disks, j.stores, tick, max(1, j.patience))
		for slot, s := range j.stores {
			if sum := s.Shares[0] + s.Shares[1] + s.Shares[2] + s.Shares[3]; math.Abs(sum-1) > 1e-9 || slices.Min(s.Shares) < 0 {
				t.Fatalf("slot %d has the shares %v", slot, s.Shares)
			}
		}
	}
	return total
}

func (j *job) away() (slots []int) {
	for slot, s := range j.stores {
		if s.Shares[s.Home] < 1 {
			slots = append(slots, slot)
		}
	}
	return slots
}

func TestAnEvenLoadStaysAtHomeThoughEveryDiskIsFull(t *testing.T) {
	j := uniform()
	j.noise = 0.07
	if j.run(t, time.Hour); j.away() != nil {
		t.Errorf("slots %v have left home", j.away())
	}
}

func TestOnlyTheHotStoreSpreadsAndReturnsWhenTheLoadEnds(t *testing.T) {
	j := zipf()
	if iops := j.run(t, 3*time.Second); iops < 3900 || !slices.Equal(j.away(), []int{0}) {
		t.Errorf("%.0f IOPS with slots %v away", iops, j.away())
	}
	j.noise = 0.02
	if iops := j.run(t, time.Hour); iops < 3700 || !slices.Equal(j.away(), []int{0}) {
		t.Errorf("after an hour, %.0f IOPS with slots %v away", iops, j.away())
	}
	j.input = 100
	if j.run(t, gatherAfter/2); j.away() == nil {
		t.Error("a lull was enough to gather the store")
	}
	if j.run(t, gatherAfter); j.away() != nil {
		t.Errorf("slots %v are still away", j.away())
	}
}

func TestLargeStoresWaitOutABurst(t *testing.T) {
	j := zipf()
	j.patience = 30
	if j.run(t, 10*time.Second); j.away() != nil {
		t.Errorf("slots %v have left home at once", j.away())
	}
	if j.run(t, time.Minute); j.away() == nil {
		t.Error("the hot store never left")
	}
}

func TestSkewThatTheDisksBearSpreadsNothing(t *testing.T) {
	j := zipf()
	j.input = 600
	if j.run(t, time.Minute); j.away() != nil {
		t.Errorf("slots %v have left home", j.away())
	}
}

func TestASlotWithOneReadInFlightGetsItsDiskToItself(t *testing.T) {
	j := zipf()
	j.oneAtATime = true
	if j.run(t, time.Hour); !slices.Equal(j.away(), []int{4}) || j.stores[4].Shares[3] != 1 {
		t.Errorf("slots %v are away: %+v", j.away(), j.stores)
	}
}

func TestStoresThatLieOnEveryDiskGatherUnderFullLoad(t *testing.T) {
	j := uniform()
	j.noise = 0.02
	for _, s := range j.stores {
		copy(s.Shares, []float64{0.25, 0.25, 0.25, 0.25})
	}
	if iops := j.run(t, 3*gatherAfter); iops < 3900 || j.away() != nil {
		t.Errorf("%.0f IOPS with slots %v away", iops, j.away())
	}
}

func TestLoadLeavesADiskThatIsSlowBusyOrGone(t *testing.T) {
	for name, c := range map[string]struct{ capacity, other, want float64 }{
		"slow": {100, 0, 3100}, "busy": {1000, 950, 3050}, "gone": {0, 0, 3000},
	} {
		j := uniform()
		j.capacities[3], j.other[3] = c.capacity, c.other
		if iops := j.run(t, 20*time.Second); iops < 0.9*c.want || c.capacity == 0 && j.stores[3].Shares[3]+j.stores[7].Shares[3] > 0 {
			t.Errorf("%s: %.0f IOPS: %+v", name, iops, j.stores)
		}
	}
}

func TestAStoreGetsNoShareWhereItHasNoDirectory(t *testing.T) {
	j := zipf()
	j.stores[0].Has[3], j.capacities[0] = false, 0
	if j.run(t, time.Minute); j.stores[0].Shares[3] != 0 {
		t.Error(j.stores[0].Shares)
	}
}
