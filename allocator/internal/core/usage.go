package core

import (
	"math"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/shares"
)

const (
	// A lease's shown rate follows the last few seconds. The one that plans its next start follows minutes.
	shownWindow      = 3 * time.Second
	rememberedWindow = 2 * time.Minute
	// bytesPerOp turns bandwidth into IOPS, for slots that move much data in few requests.
	bytesPerOp = 64 << 10
)

// usage is what the present holder of a lease has reported. Its methods accept nil.
type usage struct {
	at   time.Time
	dirs []dirUsage
	// ops and seconds both fade, so their quotient is a mean that favours the recent past.
	ops, seconds float64
	// outdated is set when reports have stopped coming, as when the holder has died.
	outdated bool
}

type dirUsage struct {
	DirIO
	// rate, reads and moved mean something only if rated is set: a first report may have no known start.
	rate  Rate
	reads shares.Reads
	moved float64 // bytes a second
	rated bool
	// shunned is set once the holder has been told to put no more files there.
	shunned bool
}

func (u *usage) of(disk string) (dirUsage, bool) {
	if u != nil {
		if i := slices.IndexFunc(u.dirs, func(dir dirUsage) bool { return dir.Disk == disk }); i >= 0 {
			return u.dirs[i], true
		}
	}
	return dirUsage{}, false
}

func (u *usage) rate() (sum Rate) {
	if u != nil {
		for _, dir := range u.dirs {
			sum.IOPS += dir.rate.IOPS
			sum.BytesPerSecond += dir.rate.BytesPerSecond
		}
	}
	return sum
}

func (u *usage) stored() (sum uint64) {
	if u != nil {
		for _, dir := range u.dirs {
			sum += min(dir.StoredBytes, maxBytes) + min(dir.PinnedBytes, maxBytes)
		}
	}
	return min(sum, maxBytes)
}

// movesHome reports whether the holder's store can move its home off a disk.
func (u *usage) movesHome() bool {
	return u != nil && slices.ContainsFunc(u.dirs, func(dir dirUsage) bool { return dir.Home })
}

func (u *usage) cost() float64 { return min(u.rate().cost(), maxIOPS) }

func (r Rate) cost() float64 { return max(r.IOPS, r.BytesPerSecond/bytesPerOp) }

// takeReport turns a holder's counters into rates, and reports whether the lease's record has changed.
func (n *Node) takeReport(l *lease, report []DirIO, now time.Time) (changed bool) {
	if len(report) == 0 {
		return false
	}
	last := l.usage
	if last == nil {
		last = &usage{at: l.taken}
	}
	was := l.summary(false)
	if i := slices.IndexFunc(report, func(dir DirIO) bool { return dir.Home }); i >= 0 {
		l.followHome(report[i].Disk)
	}
	l.dropEmptyAnnexes(report)
	next := &usage{at: now}
	seconds := max(now.Sub(last.at).Seconds(), 1e-3)
	var vacated []string
	var cost float64
	for _, id := range l.Disks {
		counts, reported := onDisk(report, id)
		d := n.Disks.byID[id]
		shunned, wasVacated := d.Draining || !d.reachable(), slices.Contains(l.Vacated, id)
		if !reported {
			if shunned && wasVacated {
				vacated = append(vacated, id)
			}
			continue
		}
		dir := dirUsage{DirIO: counts, shunned: shunned}
		// The counters of a holder that outlived the daemon have no known start.
		before, seen := last.of(id)
		if seen || !l.taken.IsZero() {
			rate := Rate{
				(rise(before.ReadOps, dir.ReadOps) + rise(before.WriteOps, dir.WriteOps)) / seconds,
				(rise(before.ReadBytes, dir.ReadBytes) + rise(before.WriteBytes, dir.WriteBytes)) / seconds,
			}
			cost += rate.cost()
			d.movedBytes += uint64(rise(before.MovedBytes, dir.MovedBytes))
			old := 0.0
			if seen {
				old = math.Exp(-seconds / shownWindow.Seconds())
			}
			blend := func(mean, latest float64) float64 { return old*mean + (1-old)*latest }
			dir.rated, dir.rate = true, Rate{IOPS: blend(before.rate.IOPS, rate.IOPS), BytesPerSecond: blend(before.rate.BytesPerSecond, rate.BytesPerSecond)}
			dir.moved = blend(before.moved, rise(before.MovedBytes, dir.MovedBytes)/seconds)
			dir.reads = shares.Reads{
				PerSecond: blend(before.reads.PerSecond, rise(before.ReadOps, dir.ReadOps)/seconds),
				InFlight:  blend(before.reads.InFlight, rise(before.ReadMicros, dir.ReadMicros)/1e6/seconds),
			}
		}
		// Only a report that came after the advice shows that no new file is on its way there.
		told := before.shunned || wasVacated
		needsHome := id == l.home() && l.Placement != Mirror
		if told && shunned && dir.StoredBytes == 0 && dir.PinnedBytes == 0 && !needsHome && len(l.dirsOn(id)) == 1 {
			vacated = append(vacated, id)
		}
		next.dirs = append(next.dirs, dir)
	}
	if !last.at.IsZero() {
		fade := math.Exp(-seconds / rememberedWindow.Seconds())
		next.ops, next.seconds = fade*last.ops+cost*seconds, fade*last.seconds+seconds
	}
	changed = !slices.Equal(vacated, l.Vacated)
	l.usage, l.Vacated = next, vacated
	// A mirror has no need of its first home, and its holder is to let go of that too.
	if _, left := n.needed(l); slices.Contains(vacated, l.home()) && n.Disks.byID[l.home()].Draining && len(left) > 0 {
		l.setHome(left[0].ID)
	}
	return changed || l.summary(false) != was
}

// reoccupy ends a lease's absence from the disks that are offered to its holder again, which may write
// there and never report it. It says whether there were any.
func (n *Node) reoccupy(l *lease) bool {
	before := len(l.Vacated)
	l.Vacated = slices.DeleteFunc(slices.Clone(l.Vacated), func(id string) bool { d := n.Disks.byID[id]; return d.reachable() && !d.Draining })
	return len(l.Vacated) < before
}

// rise takes a counter that has fallen to have started again.
func rise(before, now uint64) float64 {
	if now < before {
		return float64(now)
	}
	return float64(now - before)
}

// departedIO is the IO of holders that have left, which still shows in their disk's smoothed figures.
// Taken for another program's, it would steer a job that restarts at once away from its own plan.
type departedIO struct {
	iops float64
	at   time.Time
}

// departedWindow is a little longer than a Meter's smoothing, since reports are not exact.
const departedWindow = 2500 * time.Millisecond

func (d departedIO) left(now time.Time) float64 {
	return d.iops * math.Exp(-now.Sub(d.at).Seconds()/departedWindow.Seconds())
}

// depart notes that a lease's holder has stopped.
func (n *Node) depart(l *lease, now time.Time) {
	if n.leases.memory.remember(l, now); l.usage == nil {
		return
	}
	for _, dir := range l.usage.dirs {
		d := n.Disks.byID[dir.Disk]
		d.departed = departedIO{d.departed.left(now) + dir.rate.IOPS, now}
	}
}
