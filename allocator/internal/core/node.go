// Package core makes every decision about a node's disks and leases, and does nothing else: no IO,
// no clock, no lock, no goroutine. Its caller, the shell in package allocator, tells it what has
// happened and when, and gets back what to do. Work on disks comes back as results; the rest
// collects in [Effects].
//
// A lease's states and moves are in lease.go, and a disk's in health.go. The events are in grant.go
// (a request), holder.go (heartbeat, release), sweep.go (time passing), restore.go (a start) and
// disks.go (probes and the operator).
package core

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allocd/allocd/allocator/internal/shares"
)

// Config is what the decisions depend on. Package allocator describes the settings.
type Config struct {
	Policy                         string
	Seed                           uint64
	LeaseTTL, Grace, RelocateAfter time.Duration
	FullAbove, UsableBelow         float64
	MaxLeases                      int
	// ClusterCounter is set if tickets should come from the cluster.
	ClusterCounter bool
	DataDir        string
	// DaemonUID is the user who owns a directory that was given to no other.
	DaemonUID int
	// NewID returns IDLength characters that no earlier call has returned, on any node.
	NewID func() string
}

// IDLength is the length of a lease's id.
const IDLength = 16

// Node is the state of one daemon. It is not safe for concurrent use.
type Node struct {
	Disks *DiskSet

	config  Config
	out     *Effects
	leases  *leaseTable
	placer  *placer
	planner shares.Planner
	stats   Stats
	// chores counts those that Tick has handed out and ChoreDone has not taken back.
	chores int
	// moving and measuring keep to one move and one round of surveys at a time.
	moving, measuring bool
}

// New returns a node with no disks and no leases.
func New(config Config) *Node {
	out := &Effects{}
	disks := &DiskSet{config: config, out: out, byID: map[string]*disk{}}
	memory := &slotMemory{out: out, jobs: map[string]map[owner]slotLoad{}}
	leases := &leaseTable{
		out: out, memory: memory, byID: map[string]*lease{},
		current: map[seat]*lease{}, placing: map[seat]*lease{}, newest: map[owner]*lease{},
		counts: map[LeaseState]int{}, tallies: map[string]*tally{},
	}
	return &Node{
		Disks: disks, config: config, out: out, leases: leases,
		placer: &placer{config: config, out: out, disks: disks, leases: leases, random: rand.New(rand.NewPCG(config.Seed, 0))},
	}
}

// Stop is the last event. It remembers what the running holders have reported.
func (n *Node) Stop(now time.Time) {
	for _, l := range n.leases.current {
		n.leases.memory.remember(l, now)
	}
}

// Effects is what the shell must do before it lets the next event in. None of it waits for a disk.
type Effects struct {
	// Entries go into the journal, in order.
	Entries []Entry
	Logs    []Log
	// Probe has the mounts to look at now, and EmptyTrash those that have something to remove.
	Probe, EmptyTrash []*Mount
}

// Entry is a change to the journal. A nil value deletes the key.
type Entry struct {
	Key   string
	Value any
}

// Log is a line for the daemon's log.
type Log struct {
	Level   slog.Level
	Message string
	Attrs   []any
}

// TakeEffects returns what has collected since the last call.
func (n *Node) TakeEffects() (effects Effects) {
	effects, *n.out = *n.out, Effects{}
	return effects
}

func (e *Effects) store(key string, value any) { e.Entries = append(e.Entries, Entry{key, value}) }

func (e *Effects) info(message string, attrs ...any) {
	e.Logs = append(e.Logs, Log{slog.LevelInfo, message, attrs})
}

func (e *Effects) warn(message string, attrs ...any) {
	e.Logs = append(e.Logs, Log{slog.LevelWarn, message, attrs})
}

// Folder is a lease's folder on each disk that can be reached, as it was at one moment. The shell
// works on it without holding the node.
type Folder struct {
	// Record is what belongs beside the data.
	Record Record
	Sites  []Site

	lease *lease
}

func (n *Node) folder(l *lease) Folder {
	// What the holder has emptied on a draining disk is left in peace, so that the disk can be unmounted.
	sites := slices.DeleteFunc(n.Disks.sites(l.Disks), func(site Site) bool {
		return l.state != ended && site.Mount.disk.Draining && site.Disk != l.home() && slices.Contains(l.Vacated, site.Disk)
	})
	return Folder{Record: l.diskRecord(), Sites: sites, lease: l}
}
