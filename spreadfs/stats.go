package spreadfs

import (
	"slices"
	"time"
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
}

// DirStats describe one directory.
type DirStats struct {
	ID, Path string
	// Home says that the directory holds the mutable files, and Failed that it is out of use.
	Home, Failed bool
	// Weight is the share of the IO that the store aims to give it.
	Weight float64
	// Tables and StoredBytes count the copies of immutable files here.
	Tables      int
	StoredBytes uint64
	// These include the IO of moves. They leave out lookups that the page cache is known to have served.
	Reads, ReadBytes, Writes, WriteBytes uint64
	// MovedBytes were copied into this directory.
	MovedBytes uint64
	// Latency is the mean of recent lookups, or 0 if there were none.
	Latency time.Duration
}

// Stats does no IO, so it answers while a disk hangs.
func (s *FS) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, tables := s.snapshot()
	stats := Stats{Tables: len(tables), Moves: s.moves.Load(), HedgedReads: s.hedges.Load(), Failovers: s.failovers.Load()}
	var shares float64
	for _, i := range l.open(willing) {
		shares += l.sites[i].share()
	}
	for i, d := range s.allDirs() {
		dir := DirStats{
			ID: d.id, Path: d.path, Home: slices.Contains(s.homeDirs(), d), Failed: d.failed(),
			Reads: d.reads.Load(), ReadBytes: d.readBytes.Load(), Writes: d.writes.Load(), WriteBytes: d.writeBytes.Load(),
			MovedBytes: d.movedBytes.Load(), Latency: time.Duration(l.sites[i].latency * float64(time.Second)),
		}
		if l.sites[i].fitness == willing {
			dir.Weight = l.sites[i].share() / shares
		}
		stats.MovedBytes += dir.MovedBytes
		stats.Dirs = append(stats.Dirs, dir)
	}
	for _, it := range l.items[:len(tables)] {
		if len(it.sound) < s.copies {
			stats.Degraded++
		}
		for _, i := range slices.Concat(it.sound, it.unsound) {
			stats.Dirs[i].Tables++
			stats.Dirs[i].StoredBytes += uint64(it.size)
		}
	}
	return stats
}
