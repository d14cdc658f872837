package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allocd/allocd/allocator/internal/diskdir"
)

const (
	// Heartbeats carry advice and reports, so they come oftener than the TTL needs, as long as that
	// leaves the daemon heartbeatGap for each.
	spreadHeartbeat = time.Second
	singleHeartbeat = 2 * time.Second
	heartbeatGap    = 5 * time.Millisecond
)

// Lease returns one lease.
func (n *Node) Lease(id string) (Lease, error) {
	l, err := n.find(id, false)
	if err != nil {
		return Lease{}, err
	}
	return n.view(l), nil
}

// Filter narrows a list of leases. Its zero value lets all through.
type Filter struct {
	Job  string
	Disk string
	// Unused keeps only the leases that nobody uses, stale ones too, and sorts the oldest first.
	Unused bool
	// Hottest keeps only that many leases, those with the most IO, and sorts them by it.
	Hottest int
	// Limit keeps only that many leases.
	Limit int
	// Search keeps the leases that have this text, in any case, in a name, an id or a path.
	Search string
}

func (n *Node) matches(l *lease, f Filter) bool {
	if (f.Unused && !l.unused()) || (!f.Unused && !l.live()) || (f.Job != "" && l.Job != f.Job) || (f.Disk != "" && !slices.Contains(l.Disks, f.Disk)) {
		return false
	}
	if f.Search == "" {
		return true
	}
	texts := []string{l.Job, l.Operator, l.MountedAt, cmp.Or(l.JobName, l.Job) + " / " + cmp.Or(l.OperatorName, l.Operator)}
	for _, id := range l.Disks {
		texts = append(texts, diskdir.StatePath(n.Disks.byID[id].Path, l.Name))
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(f.Search)) })
}

// Leases lists leases by job, operator and slot.
func (n *Node) Leases(filter Filter) []Lease {
	ids := n.LeaseIDs(filter)
	views := make([]Lease, len(ids))
	for i, id := range ids {
		views[i], _ = n.Listed(id)
	}
	return views
}

// Listed returns a lease that LeaseIDs has named, unless it has gone since.
func (n *Node) Listed(id string) (Lease, bool) {
	if l := n.leases.byID[id]; l != nil {
		return n.view(l), true
	}
	return Lease{}, false
}

// LeaseIDs names the leases that Leases lists.
func (n *Node) LeaseIDs(filter Filter) []string {
	type ranked struct {
		*lease
		heat float64
	}
	var found []ranked
	for _, l := range n.leases.byID {
		if !n.matches(l, filter) {
			continue
		}
		entry := ranked{lease: l}
		if filter.Unused {
			entry.heat = -float64(l.UnusedSince.Unix())
		} else if filter.Hottest > 0 && l.state == Active {
			entry.heat = 1 + n.heat(l, filter.Disk)
		}
		found = append(found, entry)
	}
	slices.SortFunc(found, func(x, y ranked) int {
		return cmp.Or(cmp.Compare(y.heat, x.heat), cmp.Compare(x.Job, y.Job), cmp.Compare(x.Operator, y.Operator), cmp.Compare(x.Slot, y.Slot),
			cmp.Compare(x.Generation, y.Generation))
	})
	found = found[:min(len(found), cmp.Or(filter.Hottest, len(found)), cmp.Or(filter.Limit, len(found)))]
	ids := make([]string, len(found))
	for i, entry := range found {
		ids[i] = entry.ID
	}
	return ids
}

// heat is a lease's IO on one disk, by the measure that limits that disk, or on all of them.
func (n *Node) heat(l *lease, disk string) float64 {
	if rate := l.ioOn(disk); rate != nil && n.Disks.byID[disk].mount != nil && n.Disks.byID[disk].mount.reading.Load != nil {
		return rate.by(n.Disks.byID[disk].mount.byBandwidth())
	} else if rate != nil {
		return rate.cost()
	} else if disk != "" || l.usage == nil || l.usage.outdated {
		return 0
	}
	return l.usage.cost()
}

func (n *Node) heartbeatInterval(l *lease) time.Duration {
	interval := spreadHeartbeat
	if l.Placement == Single {
		interval = singleHeartbeat
	}
	return min(max(interval, time.Duration(n.leases.counts[Active])*heartbeatGap), n.config.LeaseTTL/3)
}

func (n *Node) view(l *lease) Lease {
	view := Lease{
		ID: l.ID, Job: l.Job, Operator: l.Operator, Slot: l.Slot, JobName: l.JobName, OperatorName: l.OperatorName,
		Placement: l.Placement, Epoch: l.Epoch, Fresh: l.fresh, State: l.state, Policy: l.Policy, Reason: l.Reason,
		ExpiresAt: l.expires.UTC().Truncate(time.Millisecond), HeartbeatMS: max(n.heartbeatInterval(l).Milliseconds(), 1),
		Restorable: l.Restorable, MountedAt: l.MountedAt, User: l.User, SizeBytes: l.survey.bytes(),
	}
	if l.unused() {
		view.UnusedSince = l.UnusedSince.UTC().Truncate(time.Millisecond)
	}
	var facts []diskFacts
	for i, id := range l.Disks {
		d := n.Disks.byID[id]
		// The holder lets go of a directory that is not listed.
		if i > 0 && (d.mount == nil || d.Draining) && slices.Contains(l.Vacated, id) {
			continue
		}
		dir := Dir{Disk: id}
		if dir.State, _ = d.state(); dir.State == Overloaded {
			dir.State = map[bool]DiskState{false: Healthy, true: Cordoned}[d.Cordoned]
		}
		dir.Path, dir.LockPath = d.paths(l.Name)
		report, _ := l.usage.of(id)
		if dir.StoredBytes, dir.IO = report.StoredBytes, l.ioOn(id); dir.IO != nil {
			view.IO = new(l.usage.rate())
		}
		fact := d.facts()
		if fact.usable = fact.usable || l.Placement == Single; d.reachable() {
			m := d.mount
			dir.FreeBytes = m.space.FreeBytes
			if share := m.utilization(); share != nil {
				dir.Utilization = *share
			}
			if fact.load != nil {
				dir.LatencyMS = fact.load.LatencyMS
			}
		}
		view.Dirs, facts = append(view.Dirs, dir), append(facts, fact)
	}
	for i, weight := range weights(facts) {
		view.Dirs[i].Weight = weight
	}
	l.adviseShares(view.Dirs, facts)
	view.Dirs = l.withAnnexes(view.Dirs, n.Disks)
	view.Disk, view.Path, view.LockPath = l.home(), view.Dirs[0].Path, view.Dirs[0].LockPath
	return view
}

// paths are those of a folder's directory and its lock. A disk that has lost its place has none, and
// another disk's must not stand in for them.
func (d *disk) paths(folder string) (dir, lock string) {
	if d.Path == "" || d.Path == displacedPath {
		return "", ""
	}
	return diskdir.StatePath(d.Path, folder), diskdir.LockPath(d.Path, folder)
}

// DiskLoads is ListDisks without what takes a look at every lease: their counts, the blame and the drain.
func (n *Node) DiskLoads() []Disk {
	views := make([]Disk, len(n.Disks.mounts))
	for i, m := range n.Disks.mounts {
		views[i] = m.view()
	}
	return views
}

// ListDisks lists the configured disks, in their order.
func (n *Node) ListDisks() []Disk {
	views, blames := n.DiskLoads(), n.blames()
	byID := map[string]*Disk{}
	for i, m := range n.Disks.mounts {
		if views[i].Load != nil {
			views[i].Blame = blames[m.device]
		}
		if byID[m.disk.ID] = &views[i]; m.disk.Draining {
			views[i].Drain = n.viewDrain(m)
		}
	}
	for _, l := range n.leases.byID {
		for _, id := range l.Disks {
			switch view := byID[id]; {
			case view == nil || l.state == placing:
			case !l.live():
				view.Leftovers++
			case view.Drain == nil || !slices.Contains(l.Vacated, id):
				if view.Leases++; l.state == Active {
					view.ActiveLeases++
				}
			}
		}
	}
	return views
}

// DroppedDisks lists the disks that have left the configuration, and that leases still need.
func (n *Node) DroppedDisks() []Disk {
	needs := map[*disk]int{}
	for _, l := range n.leases.current {
		gone, _ := n.needed(l)
		for _, d := range gone {
			if d.mount == nil && !d.Replaced {
				needs[d]++
			}
		}
	}
	views := []Disk{}
	for d, leases := range needs {
		view := Disk{ID: d.ID, Path: cmp.Or(d.Path, "disk "+d.ID), Device: "unknown", Labels: []string{}, CapacitySource: "unknown", Leases: leases}
		view.State, view.Reason = d.state()
		views = append(views, view)
	}
	slices.SortFunc(views, func(x, y Disk) int { return cmp.Or(cmp.Compare(x.Path, y.Path), cmp.Compare(x.ID, y.ID)) })
	return views
}

func (m *Mount) view() Disk {
	d := m.disk
	view := Disk{
		ID: d.ID, Path: m.path, Device: "unknown", Cordoned: d.Cordoned,
		Labels: append([]string{}, m.labels...), Leftovers: d.strays, Trash: m.trash, MovedBytes: d.movedBytes, Timeouts: m.timeouts,
	}
	view.State, view.Reason = d.state()
	view.Capacity, view.CapacitySource = m.capacity()
	// What was measured at this path belongs to a disk that is not there now.
	if view.State == Missing || view.State == Foreign || view.State == Pulled {
		return view
	}
	view.Device = cmp.Or(m.device, view.Device)
	view.SizeBytes, view.FreeBytes, view.Fill, view.InodeFill = m.space.SizeBytes, m.space.FreeBytes, m.space.Fill, m.space.InodeFill
	view.Load, view.Utilization = m.reading.Load, m.utilization()
	if !slices.Equal(m.members, []string{m.device}) {
		for i, member := range m.members {
			view.Members = append(view.Members, Member{Device: member, Load: m.memberLoads[i], Laggard: member == m.reading.Laggard})
		}
	}
	return view
}

// Stats returns the counts.
func (n *Node) Stats(now time.Time) Stats {
	stats := n.stats
	stats.Leases, stats.Unused, stats.FallbackTickets = maps.Clone(n.leases.counts), map[bool]Unused{}, n.placer.fallbackTickets
	delete(stats.Leases, Stale)
	for _, disk := range n.DroppedDisks() {
		stats.Stranded += disk.Leases
	}
	for _, l := range n.leases.byID {
		if l.unused() {
			sum := stats.Unused[l.Restorable]
			stats.Unused[l.Restorable] = Unused{
				sum.Leases + 1, sum.Bytes + *cmp.Or(l.survey.bytes(), new(uint64)), max(sum.OldestSeconds, now.Sub(l.UnusedSince).Seconds()),
			}
		}
	}
	return stats
}

// Size is the number of leases that a Tick visits.
func (n *Node) Size() int { return len(n.leases.byID) }
