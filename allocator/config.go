package allocator

import (
	"context"
	"log/slog"
	"time"

	"github.com/allocd/allocd/allocator/internal/crashpoint"
	"github.com/allocd/allocd/internal/holders"
)

// Config sets up an Allocator. Every number and duration must be positive.
type Config struct {
	DataDir string
	Disks   []DiskConfig
	// Policy is "round-robin", "strict-round-robin", "least-load" or "random".
	Policy string
	// Seed makes the random policy repeatable, unless it is zero.
	Seed uint64

	// Grace and RelocateAfter give up data only if its lease is restorable.
	LeaseTTL, Grace, RelocateAfter time.Duration
	// A disk is probed every ProbeInterval, and is hung when it takes DiskTimeout to answer.
	ProbeInterval, DiskTimeout time.Duration
	// A disk is full from the fraction FullAbove of its space or inodes, until it is under UsableBelow.
	FullAbove, UsableBelow float64
	MaxLeases              int
	// TaskGroup is a group that may use every lease, or nil.
	TaskGroup *int

	// Counter is the cluster's. When it is nil or fails, the embedded counter gives the ticket.
	Counter Counter
	// Meter measures the devices. When it is nil, their load is unknown.
	Meter  Meter
	Logger *slog.Logger

	crash crashpoint.Hook
	// findHolders stands in for holders.Find in tests, where each simulated second would cost a real search.
	findHolders func(ctx context.Context, place holders.Place) (holders.Found, error)
}

// Counter hands out tickets. It bounds its own wait.
type Counter interface {
	Next(ctx context.Context) (uint64, error)
}

// Meter measures block devices. Resolve and Calibrate may hang with a disk; the others must not.
type Meter interface {
	// Resolve names the device behind a path and the physical disks beneath it, or nothing if unknown.
	// It is called again every few seconds.
	Resolve(path string) (device string, members []string)
	// Sample is called about twice a second.
	Sample(now time.Time)
	// Read returns the latest figures of a device that has these members, or of one member.
	Read(device string, members []string) Reading
	// Calibrate measures the capacity of the disk that holds a directory.
	Calibrate(ctx context.Context, dir string, duration time.Duration) (Rate, error)
}
