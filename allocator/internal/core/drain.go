package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
)

// A holder counts as a pin once it has taken timeToStop over an eviction, or sent maxUnreported
// heartbeats that say nothing of the disk.
const timeToStop, maxUnreported = 30 * time.Second, 5

const tooFewDisks = "its store has too few other disks to move to; add a disk, or uncordon one that is draining"

// Drain is the progress of emptying a disk.
type Drain struct {
	// RemainingBytes is what has yet to move, of TotalBytes.
	RemainingBytes uint64 `json:"remaining_bytes"`
	TotalBytes     uint64 `json:"total_bytes"`
	// Moving counts the leases that are on their way off the disk, by their holders' work or the daemon's.
	Moving int `json:"moving"`
	// Pins are the leases that keep something on the disk until someone acts. Pinned counts them.
	Pinned int   `json:"pinned"`
	Pins   []Pin `json:"pins"`
	// Holders is whatever else keeps the disk from being pulled. It is nil until that has been looked
	// for, which waits until nothing is moving. Partial is set if the daemon cannot see every process.
	Holders []string `json:"holders,omitzero"`
	Partial bool     `json:"partial,omitempty"`
	// Drained is set once nothing needs the disk or holds it. Summary says where things stand, in a sentence.
	Drained bool   `json:"drained"`
	Summary string `json:"summary"`
}

// Owner names a lease and its slot.
type Owner struct {
	Lease        string `json:"lease"`
	Job          string `json:"job"`
	Operator     string `json:"operator"`
	Slot         int    `json:"slot"`
	JobName      string `json:"job_name,omitempty"`
	OperatorName string `json:"operator_name,omitempty"`
}

func (l *lease) named() Owner {
	return Owner{l.ID, l.Job, l.Operator, l.Slot, l.JobName, l.OperatorName}
}

// Pin is a lease that keeps a disk from being empty, and what to do about it.
type Pin struct {
	Owner
	Reason string `json:"reason"`
}

// Holders is the outcome of a search for what has a disk's file system open. Package holders describes it.
type Holders struct {
	Holders         []string
	Partial, OnRoot bool
}

// drainOf says where a lease stands with a draining disk: moving, pinned for a reason, or neither and so clear of it.
func (n *Node) drainOf(l *lease, d *disk) (moving bool, bytes uint64, pin string) {
	const orEvict = "; stop its task, or drain with --evict, and it is moved"
	report, reported := l.usage.of(d.ID)
	switch {
	case l.state == Stale || (l.state == ended && d.Emptied) || (l.state != ended && slices.Contains(l.Vacated, d.ID)):
		return false, 0, ""
	case l.state == ended && l.survey.locked:
		return false, 0, "it is released, but its holder still has the lock; stop that process"
	case l.state == ended || l.state == placing:
		return d.present(), 0, ""
	case l.MountedAt != "":
		return false, 0, "it is mounted as a volume; delete the pod that has it"

	// The daemon moves these.
	case !d.reachable() && l.Placement == Mirror && l.state != Active:
		return false, 0, "the disk cannot be read; start the mirror's owner, and it rebuilds these copies from its others"
	case !d.reachable() && (l.Placement == Single || l.state != Active):
		return false, 0, "the disk cannot be read, so nothing can be moved off it; mend the disk, replace it, or release the lease"
	case l.survey.locked && l.state != Active && l.choreEnded.Sub(l.evictedAt) > timeToStop:
		return false, 0, "a holder that has left it, or is silent, still has the lock; stop that process"
	case n.mustLeave(l, d):
		if _, pin = n.destination(l, d); n.toExtend(l, n.Disks.devices(nil)) != nil {
			pin = ""
		}
		if bytes = l.survey.byDisk[d.ID]; l.MovingTo != "" && l.movingFrom == d.ID {
			bytes -= min(bytes, l.copiedBytes)
		}
		return pin == "", bytes, pin
	case l.state != Active:
		return false, 0, cmp.Or(l.obstacle, "its caller gives no sign of life, so it may be in use; drain with --evict, and it is moved")
	case l.Placement == Single:
		return false, 0, cmp.Or(l.obstacle, "it is a single lease in use"+orEvict)

	// A running store moves itself.
	case report.StoredBytes > 0 && !n.hasOtherDisks(l):
		return false, 0, tooFewDisks
	case l.silentOn(d.ID):
		return false, 0, cmp.Or(l.obstacle, "its holder does not report what it stores here"+orEvict)
	case report.PinnedBytes > 0:
		pin = "it has local checkpoints here, until newer ones replace them"
	case l.stuckOn(d.ID):
		pin = cmp.Or(l.obstacle, "this is the home of a store that cannot move it"+orEvict)
	}
	return !reported || report.StoredBytes > 0 || pin == "", report.StoredBytes, pin
}

// hasOtherDisks reports whether a store has a disk that is not draining for each copy that it keeps.
func (n *Node) hasOtherDisks(l *lease) bool {
	staying := slices.DeleteFunc(slices.Clone(l.Disks), func(id string) bool { d := n.Disks.byID[id]; return d.Draining || !d.present() })
	return len(staying) > 1 || (len(staying) == 1 && l.Placement == Spread)
}

// progress sums up the leases on a draining disk.
func (n *Node) progress(d *disk) *Drain {
	drain := &Drain{Pins: []Pin{}}
	for _, l := range n.leases.byID {
		moving, bytes, pin := l.litter() == d.ID && d.present(), uint64(0), ""
		if slices.Contains(l.Disks, d.ID) {
			moving, bytes, pin = n.drainOf(l, d)
		}
		if moving {
			drain.Moving, drain.RemainingBytes = drain.Moving+1, drain.RemainingBytes+bytes
		}
		if pin != "" {
			drain.Pins = append(drain.Pins, Pin{l.named(), pin})
		}
	}
	d.drainBytes = max(d.drainBytes, drain.RemainingBytes)
	drain.TotalBytes, drain.Pinned = d.drainBytes, len(drain.Pins)
	return drain
}

// ToSearch notes which draining disks no lease needs, and returns those on which nothing is moving.
// The shell looks for their holders, and answers with Searched.
func (n *Node) ToSearch(now time.Time) (sites []Site) {
	for _, m := range n.Disks.mounts {
		if d := m.disk; d.Draining {
			drain := n.progress(d)
			n.Disks.change(m, now, func() { d.Emptied = drain.Moving+drain.Pinned == 0 })
			if drain.Moving == 0 && m.mounted() && m.overdue == 0 && (m.trash == 0 || !m.works()) {
				sites, m.searching = append(sites, m.site()), true
				continue
			}
		}
		m.forgetHolders()
	}
	return sites
}

// Searched takes what holds a disk open.
func (s *DiskSet) Searched(m *Mount, holders Holders) {
	if m.searching {
		m.holders = &holders
	}
}

func (n *Node) viewDrain(m *Mount) *Drain {
	drain := n.progress(m.disk)
	slices.SortFunc(drain.Pins, func(x, y Pin) int {
		return cmp.Or(cmp.Compare(x.Job, y.Job), cmp.Compare(x.Operator, y.Operator), cmp.Compare(x.Slot, y.Slot), cmp.Compare(x.Lease, y.Lease))
	})
	if m.holders != nil && drain.Moving == 0 {
		found := *m.holders
		found.Holders = slices.Clone(found.Holders)
		for _, other := range n.Disks.mounts {
			if !found.OnRoot && other != m && other.disk.present() && !other.disk.Emptied && other.sharesHardware(m) {
				found.Holders = append(found.Holders, fmt.Sprintf("the directory %q is on the same disk, and is not drained", other.path))
			}
		}
		if !found.OnRoot && strings.HasPrefix(m.path, n.config.DataDir+"/") {
			found.Holders = append(found.Holders, "the daemon's data directory is on it")
		}
		drain.Conclude(m.path, found)
	}
	switch {
	case drain.Moving > 0:
		drain.Summary = fmt.Sprintf("%s is draining: %s on the move.", m.path, english.Plural(drain.Moving, "lease is", "leases are"))
	case drain.Pinned > 0:
		drain.Drained, drain.Summary = false, fmt.Sprintf("%s is not drained: %s it.", m.path, english.Plural(drain.Pinned, "lease pins", "leases pin"))
	case !m.mounted():
		drain.Drained, drain.Summary = true, m.path+" is not mounted, and no lease needs it."
	case m.overdue > 0:
		drain.Conclude(m.path, Holders{Holders: []string{"the daemon still waits for it to answer a call"}})
	case drain.Holders == nil:
		drain.Summary = m.path + " is draining: no lease needs it, and the last checks are under way."
	}
	return drain
}

// Conclude ends a drain that no lease holds up, by what was found to have the disk open.
func (d *Drain) Conclude(path string, found Holders) {
	d.Holders, d.Partial, d.Drained = append([]string{}, found.Holders...), found.Partial, len(found.Holders) == 0
	switch {
	case !d.Drained:
		d.Summary = path + " is not drained: no lease needs it, but something else does."
	case found.OnRoot:
		d.Summary = path + " is drained, but is part of the root file system, so there is nothing to unmount."
	case found.Partial:
		d.Summary = path + " is drained, and may be unmounted and pulled, unless a process that allocd cannot see uses it."
	default:
		d.Summary = path + " is drained, and may be unmounted and pulled."
	}
}
