// Package policy chooses a disk for a new lease. Each choice is a pure function of a snapshot.
package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// The policies.
const (
	RoundRobin       = "round-robin"
	StrictRoundRobin = "strict-round-robin"
	LeastLoad        = "least-load"
	Random           = "random"
)

// Check refuses a name that is no policy.
func Check(name string) error {
	names := []string{RoundRobin, StrictRoundRobin, LeastLoad, Random}
	if !slices.Contains(names, name) {
		return fmt.Errorf("%q is no policy; use one of %s", name, strings.Join(names, ", "))
	}
	return nil
}

// NeedsTicket reports whether a policy takes its Ticket from the counter.
func NeedsTicket(name string) bool { return name == RoundRobin || name == StrictRoundRobin }

// Count is a number of active leases.
type Count struct {
	Peers int // of the asking job and operator
	All   int
	// Weight is their size or load, in units of the asking slot's. It is zero if that is unknown.
	Weight float64
}

func (c Count) compare(other Count) int {
	return cmp.Or(cmp.Compare(c.Peers, other.Peers), cmp.Compare(c.Weight, other.Weight), cmp.Compare(c.All, other.All))
}

// Device is a set of usable directories that share hardware, and so one turn and one load.
type Device struct {
	Name string
	Dirs []Count
	Load Load
}

func (d Device) count() Count {
	var sum Count
	for _, dir := range d.Dirs {
		sum.Peers += dir.Peers
		sum.All += dir.All
		sum.Weight += dir.Weight
	}
	return sum
}

// Snapshot is all that a choice depends on.
type Snapshot struct {
	Devices []Device // at least one
	// Ticket is the counter's value for the round-robin policies, a random number for Random, and
	// otherwise any number that rises by one with each grant.
	Ticket uint64
	// Remembered is the IOPS that the asking slot had in its last run, or zero. Coming has the same
	// for its job's other slots that hold no active lease yet, and Typical is the job's mean.
	Remembered, Typical float64
	Coming              []float64
	// Peers has the remembered IOPS of its operator's slots.
	Peers []float64
}

// Choice is a directory, by its place in the snapshot, and why it was chosen.
type Choice struct {
	Device, Dir int
	Reason      string
}

// Choose applies the named policy.
func Choose(name string, s Snapshot) Choice {
	devices := uint64(len(s.Devices))
	start := int(s.Ticket % devices)
	choice := Choice{Device: start}
	switch name {
	case StrictRoundRobin:
		choice.Reason = fmt.Sprintf("ticket %d mod %d devices is %s", s.Ticket, devices, s.Devices[start].Name)
	case Random:
		choice.Reason = fmt.Sprintf("%s was drawn at random from %d devices", s.Devices[start].Name, devices)
	case LeastLoad:
		choice = leastLoad(s, start)
	default:
		choice = roundRobin(s, start)
	}

	// Directories on one device take turns.
	dirs := s.Devices[choice.Device].Dirs
	choice.Dir = int(s.Ticket / devices % uint64(len(dirs)))
	if name == RoundRobin || name == LeastLoad {
		choice.Dir = firstLeast(len(dirs), choice.Dir, func(i, j int) int { return dirs[i].compare(dirs[j]) })
	}
	return choice
}

// roundRobin looks past the bare remainder, because nodes that share a counter each see only some
// of its tickets. It counts the operator's own slots first, so that a heavy and a light operator
// that start in turns do not split the disks between them. Weights come next, so that two
// heavy operators do not meet while a disk has only light ones.
func roundRobin(s Snapshot, start int) Choice {
	best := firstLeast(len(s.Devices), start, func(i, j int) int { return s.Devices[i].count().compare(s.Devices[j].count()) })
	device := s.Devices[best]
	count := device.count()
	least := "fewest"
	if count.Weight > 0 {
		least = "lightest"
	}
	return Choice{Device: best, Reason: fmt.Sprintf(
		"ticket %d starts at device %d of %d; from there %s has the %s active leases (%d of this operator, %d in all)",
		s.Ticket, start+1, len(s.Devices), device.Name, least, count.Peers, count.All)}
}

// firstLeast goes once around n items from start, and returns the first that none is less than.
func firstLeast(n, start int, compare func(i, j int) int) int {
	best := start
	for step := 1; step < n; step++ {
		if i := (start + step) % n; compare(i, best) < 0 {
			best = i
		}
	}
	return best
}
