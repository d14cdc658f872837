package core

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allocd/allocd/internal/policy"
)

// shunFullFor is how long a disk that ran out of room is the last choice. Whatever filled it is
// likely to be started again.
const shunFullFor = 5 * time.Minute

// placer turns what is known of the disks and the leases into a policy's snapshot, and its choice into disks.
type placer struct {
	config Config
	out    *Effects
	disks  *DiskSet
	leases *leaseTable

	counter         counter
	random          *rand.Rand
	fallbackTickets uint64
}

// counter is stored with each grant.
type counter struct {
	// Next is the embedded counter's next ticket.
	Next uint64 `json:"next"`
	// Generation is the highest that any lease has had.
	Generation uint64 `json:"generation"`
}

// place chooses the disks of a new lease, home first, and moves the counter on.
func (p *placer) place(r Request, clusterTicket *uint64, now time.Time) (disks []string, reason string, err error) {
	devices, err := p.candidates(r, now)
	if err != nil {
		return nil, "", err
	}
	// A spread store needs room in its home too, as a restore may pass through there.
	homes := p.roomiest(r, devices, now)
	snapshot := p.snapshot(r, homes, now)
	switch {
	case clusterTicket != nil:
		snapshot.Ticket, reason = *clusterTicket, "; the ticket is the cluster's"
	case p.config.Policy == policy.Random:
		snapshot.Ticket = p.random.Uint64()
	case p.config.ClusterCounter && policy.NeedsTicket(p.config.Policy):
		p.fallbackTickets++
		reason = "; the ticket is from the embedded counter, as the cluster's is unavailable"
	}
	choice := policy.Choose(p.config.Policy, snapshot)

	home := homes[choice.Device][choice.Dir]
	disks = []string{home.disk.ID}
	if r.Placement != Single {
		first := slices.IndexFunc(devices, func(dirs device) bool { return slices.Contains(dirs, home) })
		for i := 1; i < len(devices); i++ {
			device := devices[(first+i)%len(devices)]
			disks = append(disks, device[choice.Dir%len(device)].disk.ID)
		}
		reason += fmt.Sprintf("; that is its home, and it has a directory on each of %d devices", len(disks))
	}
	// The clock keeps generations rising even if the journal and the older lease are both out of reach.
	p.counter = counter{Next: p.counter.Next + 1, Generation: max(p.counter.Generation+1, uint64(max(0, now.UnixMicro())))}
	p.out.store(counterKey, p.counter)
	return disks, choice.Reason + reason, nil
}

// candidates returns the devices that can give a request what it asks for.
func (p *placer) candidates(r Request, now time.Time) ([]device, error) {
	devices := p.disks.devices(r.Labels)
	switch {
	case len(devices) == 0:
		return nil, p.noUsableDisk("no disk can take a lease", r.Labels)
	case len(devices) == 1 && r.Placement == Mirror:
		return nil, p.noUsableDisk("a mirror needs two devices for its two copies, and only "+devices[0].name()+" can take one", r.Labels)
	}
	var free uint64
	if r.Placement == Single {
		if fit := narrow(devices, func(m *Mount) bool { return m.space.FreeBytes >= r.ExpectedBytes }); len(fit) > 0 {
			return fit, nil
		}
		for _, m := range slices.Concat(devices...) {
			free = max(free, m.space.FreeBytes)
		}
	} else {
		for _, device := range devices {
			free += device[0].space.FreeBytes
		}
		if r.Placement == Mirror {
			free /= 2
		}
	}
	if free < r.ExpectedBytes {
		return nil, Refuse(CodeNoUsableDisk, "the request expects to store %s, and there is room for at most %s",
			humanize.IBytes(r.ExpectedBytes), humanize.IBytes(free))
	}
	return devices, nil
}

// roomiest leaves out the disks where a lease is likely to run out of space, as long as others remain.
func (p *placer) roomiest(r Request, devices []device, now time.Time) []device {
	size := max(r.ExpectedBytes, p.leases.memory.recall(r.owner()).Bytes)
	for _, roomy := range []func(*Mount) bool{
		func(m *Mount) bool { return m.space.FreeBytes >= size },
		func(m *Mount) bool { return m.space.FreeBytes >= size+uint64(p.leases.tally(m.disk.ID).comingBytes) },
		func(m *Mount) bool { return now.Sub(m.disk.fullAt) > shunFullFor },
		// A compaction writes before it deletes. And a slot that died of a full disk had got to the size that is free there.
		func(m *Mount) bool { return m.space.FreeBytes >= 2*size },
	} {
		if better := narrow(devices, roomy); len(better) > 0 {
			devices = better
		}
	}
	return devices
}

func narrow(devices []device, keep func(*Mount) bool) (kept []device) {
	for _, dirs := range devices {
		if dirs = slices.DeleteFunc(slices.Clone(dirs), func(m *Mount) bool { return !keep(m) }); len(dirs) > 0 {
			kept = append(kept, dirs)
		}
	}
	return kept
}

// Ready returns nil if a new lease could be placed, and otherwise the reason.
func (n *Node) Ready(now time.Time) error {
	_, err := n.placer.candidates(Request{Placement: Single}, now)
	return cmp.Or(err, n.checkLimit())
}

func (n *Node) checkLimit() error {
	if n.leases.liveCount() < n.config.MaxLeases {
		return nil
	}
	return Refuse(CodeTooManyLeases,
		"this node has its limit of %d leases; release unused ones, which \"allocd status\" lists, or raise --max-leases", n.config.MaxLeases)
}

func (p *placer) noUsableDisk(problem string, labels []string) error {
	causes := []string{problem}
	if len(p.disks.mounts) == 0 {
		causes = append(causes, "no mount matches the patterns in the configuration")
	}
	for _, m := range p.disks.mounts {
		if !m.disk.healthy() {
			causes = append(causes, m.disk.describe())
		} else if slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(m.labels, label) }) {
			causes = append(causes, fmt.Sprintf("%s lacks one of the labels %q", m.path, labels))
		}
	}
	return Refuse(CodeNoUsableDisk, "%s", strings.Join(causes, "; "))
}

func (p *placer) snapshot(r Request, devices []device, now time.Time) policy.Snapshot {
	who := r.owner()
	last := p.leases.memory.recall(who)
	size := max(r.ExpectedBytes, last.Bytes)
	s := policy.Snapshot{Ticket: p.counter.Next}
	for _, dirs := range devices {
		device := policy.Device{Name: dirs.name(), Load: dirs.load()}
		for _, m := range dirs {
			t := p.leases.tally(m.disk.ID)
			count := policy.Count{Peers: t.peers[who.jobOperator], All: t.active}
			// A lease of which nothing is known is taken to be like the one that asks.
			if size > 0 {
				count.Weight = float64(t.bytes)/float64(size) + float64(t.active-t.sized)
			} else if last.IOPS >= 1 {
				count.Weight = float64(t.iops)/last.IOPS + float64(t.active-t.rated)
			}
			device.Dirs = append(device.Dirs, count)
			device.Load.DepartedIOPS += m.disk.departed.left(now)
			device.Load.NewSlots += t.recent
			device.Load.UnratedSlots += t.unrated
			device.Load.ExpectedIOPS += float64(t.comingIOPS)
		}
		s.Devices = append(s.Devices, device)
	}
	if p.config.Policy == policy.LeastLoad {
		p.addJob(&s, r.seat(), devices)
	}
	return s
}

// addJob adds what is remembered of an owner's job to a snapshot. A slot is still to come if it has
// no lease; one that is kept or expired will come back to the disk that it has.
func (p *placer) addJob(s *policy.Snapshot, who seat, devices []device) {
	rated := 0.0
	for other, last := range p.leases.memory.jobs[who.job] {
		if last.IOPS == 0 {
			continue
		}
		if other.jobOperator == who.jobOperator {
			s.Peers = append(s.Peers, last.IOPS)
		}
		s.Typical, rated = s.Typical+last.IOPS, rated+1
		switch l := p.leases.current[seat{other, who.scope}]; {
		case other == who.owner:
			s.Remembered = last.IOPS
		case l == nil && p.leases.placing[seat{other, who.scope}] == nil:
			s.Coming = append(s.Coming, last.IOPS)
		case l != nil && l.state != Active:
			if i := slices.IndexFunc(devices, func(dirs device) bool { return slices.Contains(dirs, p.disks.byID[l.home()].mount) }); i >= 0 {
				s.Devices[i].Load.ExpectedIOPS += last.IOPS
			}
		}
	}
	s.Typical /= max(rated, 1)
}

// name is for reasons, which people read. It holds for whichever of the directories is chosen.
func (dirs device) name() string {
	var names []string
	for _, m := range dirs {
		if m.device != "" && !slices.Contains(names, m.device) {
			names = append(names, m.device)
		}
	}
	return cmp.Or(strings.Join(names, "+"), "the file system of "+dirs[0].path)
}

// load adds up the volumes, each once however many directories it has.
func (dirs device) load() policy.Load {
	var load policy.Load
	for i, m := range dirs {
		capacity, _ := m.capacity()
		load.Capacity = max(load.Capacity, capacity.IOPS)
		load.Peak = max(load.Peak, m.reading.Peak.IOPS)
		measured := m.reading.Load
		if measured == nil || slices.ContainsFunc(dirs[:i], func(earlier *Mount) bool { return earlier.device == m.device }) {
			continue
		}
		load.Known = true
		load.IOPS += measured.rate().IOPS
		load.QueueDepth += measured.QueueDepth
		load.Latency = max(load.Latency, time.Duration(measured.LatencyMS*float64(time.Millisecond)))
		load.AtLimit = load.AtLimit || measured.Saturated || measured.Busy > 0.95
		if capacity.BytesPerSecond > 0 {
			load.BandwidthShare += measured.rate().BytesPerSecond / capacity.BytesPerSecond
		}
	}
	return load
}
