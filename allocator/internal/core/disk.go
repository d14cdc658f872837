package core

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/diskdir"
)

// identity is the stored form of a disk. A disk is its marker, wherever that is mounted.
type identity struct {
	ID string `json:"id"`
	// Path is where it was last seen, or is expected.
	Path string `json:"path"`
	// Marked is set once a marker may exist. From then on a directory without one is a missing disk.
	Marked bool `json:"marked,omitempty"`
	// Provisional is set if the id was made up while the journal was lost. Any marker replaces it.
	Provisional bool `json:"provisional,omitempty"`
	// Unread is set if it may hold leases that the journal does not know.
	Unread bool `json:"unread,omitempty"`
	// Replaced is set when another disk has been adopted in its place. Nobody waits for it then.
	Replaced bool `json:"replaced,omitempty"`

	room
	service
	Calibrated Rate `json:"calibrated,omitzero"`
	Learned    Rate `json:"learned,omitzero"`
}

type disk struct {
	identity
	// mount is nil if no configured directory expects the disk. Otherwise mount.disk is this one.
	mount *Mount
	// goneSince is when it last ceased to be present, and fullAt when it was last seen to lack room.
	goneSince, fullAt time.Time
	departed          departedIO
	// copiedAt is when the daemon was last copying a lease from it or to it. copying is set for as long as that shows in its load.
	copiedAt time.Time
	copying  bool
	// drainBytes is the most that its present drain has had left to move.
	drainBytes uint64
	movedBytes uint64
	// strays counts the folders on it that hold data but no readable record.
	strays int
}

// Mount is a configured directory, and what is known of whatever is mounted there. The shell uses
// it only as a handle.
type Mount struct {
	path     string
	labels   []string
	declared Rate
	// disk is the one that is there, or is expected. It is never nil.
	disk *disk

	health
	// seen is the id in the marker at the latest look, if looked says that there has been one.
	seen   string
	looked bool
	space  diskdir.Space
	// trash counts the ended leases that are still to be removed.
	trash    int
	timeouts uint64
	// holders is the latest search for what holds a draining disk open, or nil if there has been none since its leases left.
	holders *Holders
	// searching is set while a search is under way whose outcome will still count.
	searching bool

	device      string
	members     []string
	reading     Reading
	unread      int     // the readings in a row that had no load
	memberLoads []*Load // in the order of members
}

// Path never changes, so it may be called without holding the node.
func (m *Mount) Path() string { return m.path }

// Site is a disk as it was mounted at one moment.
type Site struct {
	Disk  string
	Mount *Mount
}

// forgetHolders is for any change after which an earlier search would mislead.
func (m *Mount) forgetHolders() { m.holders, m.searching = nil, false }

func (m *Mount) site() Site { return Site{m.disk.ID, m} }

func (m *Mount) sharesHardware(other *Mount) bool {
	if len(m.members) == 0 || len(other.members) == 0 {
		return m.space.FileSystem == other.space.FileSystem
	}
	return slices.ContainsFunc(m.members, func(member string) bool { return slices.Contains(other.members, member) })
}

// capacity prefers what the operator declared, then what was measured, then what was learned. While
// the disk is saturated below that figure, it is what the disk really does that counts.
func (m *Mount) capacity() (capacity Rate, source string) {
	d := m.disk
	capacity = Rate{
		cmp.Or(m.declared.IOPS, d.Calibrated.IOPS, d.Learned.IOPS),
		cmp.Or(m.declared.BytesPerSecond, d.Calibrated.BytesPerSecond, d.Learned.BytesPerSecond),
	}
	switch load, learned := m.reading.Load, m.reading.Learned.IOPS; {
	case load != nil && load.Saturated && learned > 0 && learned < capacity.IOPS/2:
		return Rate{learned, capacity.BytesPerSecond}, "learned"
	case m.declared != Rate{}:
		return capacity, "declared"
	case d.Calibrated != Rate{}:
		return capacity, "calibrated"
	case d.Learned != Rate{}:
		return capacity, "learned"
	}
	return capacity, "unknown"
}

// againstCapacity marks a load that has reached a declared or calibrated limit. The meter knows
// neither, and sees no waiting where requests are held back before they reach the device.
func (m *Mount) againstCapacity(load *Load) *Load {
	const reached = 0.95
	if load == nil {
		return nil
	}
	share := func(rate, declared, calibrated float64) float64 {
		return rate / cmp.Or(declared, calibrated, math.Inf(1))
	}
	rate, marked := load.rate(), *load
	iops := share(rate.IOPS, m.declared.IOPS, m.disk.Calibrated.IOPS)
	bandwidth := share(rate.BytesPerSecond, m.declared.BytesPerSecond, m.disk.Calibrated.BytesPerSecond)
	if max(iops, bandwidth) >= reached {
		if marked.Saturated, marked.Limit = true, "iops"; bandwidth > iops {
			marked.Limit = "bandwidth"
		}
	}
	return &marked
}

// utilization is nil unless the limit is known that the present load would meet. IOPS and bandwidth
// are learned apart, and a share of the one that does not bind would make a busy disk look idle.
func (m *Mount) utilization() *float64 {
	capacity, source := m.capacity()
	if m.reading.Load == nil || capacity == (Rate{}) || (source == "learned" && capacity.by(m.byBandwidth()) == 0) {
		return nil
	}
	var share float64
	rate := m.reading.Load.rate()
	if capacity.IOPS > 0 {
		share = rate.IOPS / capacity.IOPS
	}
	if capacity.BytesPerSecond > 0 {
		share = max(share, rate.BytesPerSecond/capacity.BytesPerSecond)
	}
	return &share
}

// DiskConfig is a directory to lease from.
type DiskConfig struct {
	Path   string
	Labels []string
	// Capacity is what the operator declares. A zero field is measured or learned.
	Capacity Rate
}

// Reading is what is measured of a device.
type Reading struct {
	Load *Load // nil if unknown
	// Learned is the capacity that showed while the device was saturated. Peak is a lower bound of it.
	Learned, Peak Rate
	// Stalled is set while requests are in flight and none completes.
	Stalled bool
	// Laggard is the member that holds the others back, if any.
	Laggard string
}
