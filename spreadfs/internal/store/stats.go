package store

import (
	"slices"
	"time"

	"github.com/allocd/allocd/spreadfs/internal/disk"
	"github.com/allocd/allocd/spreadfs/internal/plan"
)

// Stats describe a store. Counts run from Open.
type Stats struct {
	Dirs []DirStats
	// Tables counts the immutable files. Degraded counts those with fewer sound copies than asked for.
	Tables, Degraded int
	// Moves counts the copies made to balance, drain or rebuild. MovedBytes includes unfinished ones.
	Moves, MovedBytes uint64
	// HedgedReads took so long that the other copy was asked too. Failovers failed on one copy and
	// were served by the other.
	HedgedReads, Failovers uint64
	// DamagedCopies were found, by a read or the scrub, to be missing, short or changed.
	DamagedCopies uint64
}

// DirStats describe one directory.
type DirStats struct {
	ID, Path string
	// Home says that the directory holds the mutable files, and Failed that a fault keeps it out of use.
	Home, Failed bool
	// Released says that the directory has been drained, and that the store neither needs it nor has
	// anything open there. Its disk may be unmounted.
	Released bool
	// Weight is the share of the IO that the store aims to give it.
	Weight float64
	// Tables and StoredBytes count the copies of immutable files here.
	Tables      int
	StoredBytes uint64
	// These include the IO of moves. They leave out lookups that the page cache is known to have served.
	// Sequential reads count as one for each 256 KiB, as the kernel's readahead makes them.
	Reads, ReadBytes, Writes, WriteBytes uint64
	// ReadTime sums the time that the reads took.
	ReadTime time.Duration
	// MovedBytes were copied into this directory.
	MovedBytes uint64
	// Latency is the mean of recent lookups, or 0 if there were none.
	Latency time.Duration
}

// Stats does no IO, so it answers while a disk hangs.
func (s *Store) Stats() Stats {
	l, counts := s.catalogue.layout()
	stats := Stats{DamagedCopies: s.reads.damaged.Load(), Moves: s.moves.Load(), HedgedReads: s.reads.hedges.Load(), Failovers: s.reads.failovers.Load()}
	var shares float64
	for i, site := range l.Sites {
		d := s.disks.All()[i]
		dir := DirStats{
			ID: d.ID, Path: d.Path, Home: s.roster.isHome(d), Failed: !d.Works() && d.Health() != disk.Left, Released: d.Released(),
			Reads: d.Reads.Load(), ReadBytes: d.ReadBytes.Load(), Writes: d.Writes.Load(), WriteBytes: d.WriteBytes.Load(),
			ReadTime: time.Duration(d.ReadTime.Load()), MovedBytes: d.MovedBytes.Load(), Latency: time.Duration(d.Usual.Load()),
		}
		if site.Fitness == plan.Preferred {
			dir.Weight = site.Share()
		}
		shares += dir.Weight
		stats.MovedBytes += dir.MovedBytes
		stats.Dirs = append(stats.Dirs, dir)
	}
	for i := range stats.Dirs {
		stats.Dirs[i].Weight = ratio(stats.Dirs[i].Weight, shares)
	}
	for group, count := range counts {
		t := l.Tables[group]
		if stats.Tables += count; len(t.Sound) < l.Copies {
			stats.Degraded += count
		}
		for _, i := range slices.Concat(t.Sound, t.Unsound) {
			stats.Dirs[i].Tables += count
			stats.Dirs[i].StoredBytes += uint64(t.Size)
		}
	}
	return stats
}
