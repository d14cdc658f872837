package statebackend

import "time"

// Stats describes a store at one moment.
type Stats struct {
	Job, Operator string
	Slot          int
	// Engine is "heap" or "pebble".
	Engine string
	// StateBytes estimates the state's size: in memory for the heap, on disk for Pebble.
	StateBytes int64
	// Budget is that of the Config, and may be nil.
	Budget *Budget

	// Checkpoints and FailedCheckpoints count this slot's parts since Open.
	Checkpoints, FailedCheckpoints int64
	// FailedCleanups counts the times that old checkpoints could not be deleted. The next
	// checkpoint tries again.
	FailedCleanups int64
	UploadedBytes  int64

	// These describe the latest part that was stored. Pause is how long Checkpoint took to return.
	LastID                  uint64
	LastTime                time.Time
	LastBytes               int64
	LastPause, LastDuration time.Duration
}

// Stats is safe to call from any goroutine, even after Close.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.StateBytes = s.heapBytes.Load()
	if s.db != nil {
		stats.StateBytes = s.db.Size()
	}
	return stats
}

func (s *Store) count(update func(*Stats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update(&s.stats)
}
