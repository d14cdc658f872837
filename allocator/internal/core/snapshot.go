package core

import "time"

// Lease is a snapshot of an owner's right to a directory.
type Lease struct {
	ID           string     `json:"id"`
	Job          string     `json:"job"`
	Operator     string     `json:"operator"`
	Slot         int        `json:"slot"`
	JobName      string     `json:"job_name,omitempty"`
	OperatorName string     `json:"operator_name,omitempty"`
	Placement    Placement  `json:"placement"`
	Path         string     `json:"path"`
	Disk         string     `json:"disk"`
	LockPath     string     `json:"lock_path"`
	Epoch        uint64     `json:"epoch"`
	Fresh        bool       `json:"fresh"`
	State        LeaseState `json:"state"`
	Policy       string     `json:"policy"`
	Reason       string     `json:"reason"`
	ExpiresAt    time.Time  `json:"expires_at"`
	HeartbeatMS  int64      `json:"heartbeat_ms"`
	IO           *Rate      `json:"io,omitempty"` // nil unless its holder has just reported
	Dirs         []Dir      `json:"dirs"`

	Restorable bool `json:"restorable"`
	// MountedAt is where its holder has mounted it for another program, if it has.
	MountedAt string `json:"mounted_at,omitempty"`
	// User is the id of the user who made it, if that is known.
	User *int `json:"user,omitempty"`
	// SizeBytes is nil until the size is known.
	SizeBytes *uint64 `json:"size_bytes,omitempty"`
	// UnusedSince is zero while it is in use.
	UnusedSince time.Time `json:"unused_since,omitzero"`
}

// Dir is one of a lease's directories. The first is its home.
type Dir struct {
	Disk        string    `json:"disk"`
	Path        string    `json:"path"`
	LockPath    string    `json:"lock_path"`
	State       DiskState `json:"state"`
	Weight      float64   `json:"weight"`
	Share       float64   `json:"share,omitempty"`
	Utilization float64   `json:"utilization,omitempty"`
	LatencyMS   float64   `json:"latency_ms,omitempty"`
	FreeBytes   uint64    `json:"free_bytes"`
	IO          *Rate     `json:"io,omitempty"`
	StoredBytes uint64    `json:"stored_bytes,omitempty"`
}

// Rate is an amount of IO a second.
type Rate struct {
	IOPS           float64 `json:"iops"`
	BytesPerSecond float64 `json:"bytes_per_second"`
}

// Disk is a snapshot of a directory that leases are made in.
type Disk struct {
	ID       string    `json:"id"`
	Path     string    `json:"path"`
	Device   string    `json:"device"`
	State    DiskState `json:"state"`
	Reason   string    `json:"reason,omitempty"`
	Cordoned bool      `json:"cordoned"`
	Labels   []string  `json:"labels"`

	Leases       int `json:"leases"`
	ActiveLeases int `json:"active_leases"`
	// Leftovers are directories that no lease uses and that have not gone yet. Trash counts those
	// that are being removed.
	Leftovers int `json:"leftovers"`
	Trash     int `json:"trash"`

	SizeBytes uint64  `json:"size_bytes"`
	FreeBytes uint64  `json:"free_bytes"`
	Fill      float64 `json:"fill"`
	InodeFill float64 `json:"inode_fill"`

	Load *Load `json:"load,omitempty"`
	// Blame is nil while the load is unknown or slight.
	Blame *Blame `json:"blame,omitempty"`
	// Utilization is the load as a fraction of the capacity, if both are known.
	Utilization *float64 `json:"utilization,omitempty"`
	Capacity    Rate     `json:"capacity"`
	// CapacitySource is "declared", "calibrated", "learned" or "unknown".
	CapacitySource string   `json:"capacity_source"`
	Members        []Member `json:"members,omitempty"`
	Drain          *Drain   `json:"drain,omitempty"`
	// MovedBytes is what the holders have reported moving onto the disk since the daemon started.
	MovedBytes uint64 `json:"moved_bytes"`
	// Timeouts counts the operations that it has not finished in time since the daemon started.
	Timeouts uint64 `json:"timeouts"`
}

// Load is a device's recent IO, from every program that uses it.
type Load struct {
	ReadIOPS            float64 `json:"read_iops"`
	WriteIOPS           float64 `json:"write_iops"`
	ReadBytesPerSecond  float64 `json:"read_bytes_per_second"`
	WriteBytesPerSecond float64 `json:"write_bytes_per_second"`
	LatencyMS           float64 `json:"latency_ms"`
	QueueDepth          float64 `json:"queue_depth"`
	Busy                float64 `json:"busy"`
	Saturated           bool    `json:"saturated"`
	// Limit is what a saturated device has run out of: "iops" or "bandwidth". It is empty if neither.
	Limit string `json:"limit,omitempty"`
}

func (l *Load) rate() Rate {
	return Rate{l.ReadIOPS + l.WriteIOPS, l.ReadBytesPerSecond + l.WriteBytesPerSecond}
}

// Member is a physical disk beneath a volume.
type Member struct {
	Device string `json:"device"`
	Load   *Load  `json:"load,omitempty"`
	// Laggard marks the member that holds a stripe back.
	Laggard bool `json:"laggard"`
}

// Unused sums up leases that nobody uses. Bytes is over those whose size is known.
type Unused struct {
	Leases int    `json:"leases"`
	Bytes  uint64 `json:"bytes"`
	// OldestSeconds is how long the oldest has been unused.
	OldestSeconds float64 `json:"oldest_seconds"`
}

// Stats counts leases now, and events since the start.
type Stats struct {
	Leases map[LeaseState]int
	// Unused has the leases that nobody uses, by whether they are restorable.
	Unused                                           map[bool]Unused
	Grants, Relocations, Releases, Reclaims, Rebuilt uint64
	// Stranded counts the leases that need a disk which has been dropped from the configuration.
	Stranded int
	// FallbackTickets came from the embedded counter because the cluster's failed.
	FallbackTickets uint64
}
